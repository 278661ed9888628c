"""Reads the scores that other tools and people write, and settles their range and their direction."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from equipoise.design.study import abridge
from equipoise.errors import InputError
from equipoise.tasks.compare.samples import Direction, Source

_RIGHT = "c correct right true t yes y pass passed success succeeded ok ✓ ✔ ✅"
_WRONG = "i incorrect wrong false f no n fail failed failure ✗ ✘ ❌"
_WORDS = dict.fromkeys(_RIGHT.split(), 1.0) | dict.fromkeys(_WRONG.split(), 0.0) | {"partial": 0.5}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "error", "skip", "skipped")


def read_scores(
    name: str, metric: str, values: Iterable[tuple[str, Any]], *, from_inspect: bool = False
) -> list[float | None]:
    """Return the score of each value, or None where it is missing. Each value comes with its place, for a message."""
    placed = list(values)
    words = _WORDS | {"p": 0.5} if from_inspect else _words_among({_plain(value) for _, value in placed})
    scores, faults = [], []
    for place, value in placed:
        try:
            scores.append(_as_score(value, words))
        except ValueError:
            cure = "Give a number with a decimal point, PASS or FAIL, or nothing."
            if _plain(value) == "p":
                cure = "That could be a pass or partial credit. Write PASS or 0.5."
            faults.append(f'{name}, {place}: {metric} is "{str(value)[:40]}". {cure}')
    if faults:
        raise InputError(*abridge(faults))
    return scores


def _words_among(column: set[str]) -> Mapping[str, float]:
    """Return what words mean in a column. P is partial credit beside Inspect's C and I, and a pass beside F."""
    if column & {"c", "i"}:  # Beside C, an F is a school grade.
        return {word: score for word, score in _WORDS.items() if word != "f"} | {"p": 0.5}
    return _WORDS | {"p": 1.0} if "f" in column else _WORDS


def _plain(value: Any) -> str:
    """Return a word in its plain spelling. A number stays as typed, since normalising would make 10² into 102."""
    text = "" if value is None else str(value).strip().casefold()
    word = unicodedata.normalize("NFKC", text).rstrip(".\N{VARIATION SELECTOR-16}")
    return word if word in _WORDS else text


def _as_score(value: Any, words: Mapping[str, float]) -> float | None:
    """Return the score that a number, a word or a list of those stands for. Raise ValueError for anything else."""
    if isinstance(value, list):
        parts = [score for part in value if (score := _as_score(part, words)) is not None]
        return fmean(parts) if parts and len(parts) == len(value) else None
    text = _plain(value)
    if text in _MISSING:
        return None
    number = words[text] if text in words else float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not math.isfinite(number) or abs(number) > 1e100 or "_" in text:
        raise ValueError(text)
    return number


def list_notes(metric: str, values: Iterable[Any]) -> list[str]:
    note = f"{metric} holds lists. Each counts as its mean, so a long list weighs no more than a short one."
    return [note] if any(isinstance(value, list) for value in values) else []


def score_range(sources: Sequence[Source], given: Sequence[float] | None) -> tuple[float, float] | None:
    """Return the range that the user gave, which must hold every score. Without one, only 0s and 1s have a range."""
    scored = [(source, sample, sample.score) for source in sources for sample in source.samples]
    registered = {source.range for source in sources}
    if given is None and len(registered) == 1 and None not in registered:
        return registered.pop()
    if given is None:
        return (0, 1) if all(score in (0, 1, None) for _, _, score in scored) else None
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -1e100 <= low < high <= 1e100:
        raise InputError("--range: give the lowest possible score and then the highest, such as --range 0 1.")
    outside = [
        f'{source.name}: the item "{sample.item}" has the score {score:g}, outside --range {low:g} {high:g}. '
        "Give the lowest and the highest score that an item could get."
        for source, sample, score in scored
        if score is not None and not low <= score <= high
    ]
    if outside:
        raise InputError(*abridge(outside, 5))
    return low, high


def direction(sources: Sequence[Source], given: Direction | None) -> Direction:
    """Return which scores are better. What a log says of that stands, and the user may not contradict it."""
    if given not in (None, "higher", "lower"):
        raise InputError(f'--better: give "higher" or "lower", and not "{given}".')
    metric = sources[0].metric
    stated = {source.better: source.name for source in sources if source.better}
    if len(stated) > 1:
        raise InputError(
            f"A higher {metric} is better in {stated['higher']}, and a lower one in {stated['lower']}. "
            "Compare runs of one task."
        )
    for better, name in stated.items():
        if given not in (None, better):
            raise InputError(f"--better {given}: in {name}, a {better} {metric} is better. Leave --better out.")
        return better
    if given is None and (unsure := [source.name for source in sources if source.may_be_a_loss]):
        raise InputError(
            f"{unsure[0]}: nothing says whether a higher {metric} is better. Keep lm-eval's results_*.json beside "
            "the samples, under their own names, or give --better higher or --better lower."
        )
    return given or "higher"
