"""Recomputes the LoRA gate's measures, axes and decision in plain Python, by other methods than the adapter's."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import fmean, median, stdev
from typing import Any

from equipoise.results.records import Json
from equipoise.tasks.verify.check import Expected, IndependentCheck
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.messages import Reply

Seeds = dict[str, list[list[Row]]]
MEASURES = ("in_band", "on_beat", "ran_on")
STRAIGHT = str.maketrans("“”„«»‘’‚‹›", '"' * 5 + "'" * 5)


def _words(text: str) -> list[str]:
    """Return a text's words in lower case."""
    return re.findall(r"[^\W_]+(?:'[^\W_]+)*", text.replace("İ", "i").replace("’", "'").lower())


def _stem(word: str) -> str:
    """Return a word without its common English ending."""
    word = word.removesuffix("'s")
    for ending in ("ing", "ed", "es", "e", "s"):
        root = word.removesuffix(ending)
        if root != word and len(root) >= 3 and "'" not in root[-3:] and not word.endswith("ss"):
            return root
    return word


def read(stored: Stored, row: Row, reply: Reply) -> Expected:
    """Return a passage's length, and whether it is in band, is on beat and ran on."""
    (fewest, most), length = stored.options["band"], len(reply.text.split())
    wanted = set(row.data["beat_words"])
    covered = len(wanted & set(map(_stem, _words(reply.text)))) / len(wanted)
    fields = {
        "words": length,
        "in_band": int(fewest <= length <= most),
        "on_beat": int(covered >= stored.options["beat_share"]),
        "ran_on": int(reply.cut_off or length > most),
    }
    return Expected(fields["in_band"], fields)


def items(stored: Stored) -> dict[str, Item]:
    """Return the fixture: each work's first passage by rank, then each work's second, and so on."""
    options, turns = stored.options, Counter[str]()
    placed = []
    for pair in sorted(_pairs(stored), key=lambda pair: stored.rank("fixture", str(pair["id"]))):
        if pair["split"] == "held_out" and options["band"][0] <= len(pair["response"].split()) <= options["band"][1]:
            turns[work := str(pair["work"])] += 1
            placed.append((turns[work], stored.rank("work", work), str(pair["id"]), pair))
    return {id: Item(id, pair) for _, _, id, pair in sorted(placed)[: options["beats"]]}


def check(stored: Stored) -> Iterator[str]:
    """Yield a fault for each request that does not select its arm's adapter alone, with its draw's seed."""
    fixture, listed = items(stored), stored.options.get("seeds")
    for row in stored.rows["write"]:
        lora, seat, body = _lora(stored, row.arm), stored.design["seats"][row.seat], stored.request(row)
        if seat["server"] == "vllm" and seat["api"] != "local":
            selected = body["model"] == (lora or seat["model"])
        else:
            scales = {selection["id"]: selection["scale"] for selection in body.get("lora", ())}
            selected = scales == {at: name == lora for at, name in enumerate(seat["loras"])}
        if not selected or row.data["lora"] != lora:
            yield f"{row.place}: its request does not select its arm's adapter alone"
        if body.get("seed") != (listed[row.draw - 1] if listed else int(stored.rank("generation", row.draw)[:7], 16)):
            yield f"{row.place}: its request does not have its draw's seed"
        if row.item not in fixture:
            yield f"{row.place}: its item is not in the fixture that the seed draws"


def _pairs(stored: Stored) -> Sequence[Any]:
    """Return the rows of the frozen table of beats and passages."""
    return stored.table(stored.options["pairs"], "id", "work", "split", "beat", "response").rows


def _lora(stored: Stored, arm: str) -> Any:
    """Return an arm's LoRA adapter, or None for the base."""
    return stored.design["arms"][arm]["lora"]


def _files(stored: Stored, pattern: str) -> list[str]:
    """Return the text of each frozen file that matches a glob pattern."""
    parts = [re.escape(part) for part in str(PurePosixPath(pattern)).split("**/")]
    shape = "(?:.*/)?".join(parts)
    for old, new in ((r"\*", "[^/]*"), (r"\?", "[^/]"), (r"\[!", "[^"), (r"\[", "["), (r"\]", "]"), (r"\-", "-")):
        shape = shape.replace(old, new)
    return [stored.text(name) for name in sorted(stored.materials) if re.fullmatch(shape, name)]


def _plain(text: str, stripped: bool) -> str:
    """Return a text in lower case with single spaces, and if `stripped`, without punctuation."""
    text = text.lower().translate(STRAIGHT)
    return " ".join(re.findall(r"[^\W_]+", text.replace("'", "")) if stripped else text.split())


def _voice(stored: Stored, seeds: Seeds, base: str, reference: Sequence[str], stripped: bool) -> Json:
    """Recompute each arm's bigram distance from the reference texts, and whether it beats the base arm's."""
    rules = stored.options["voice"]
    texts = {
        arm: [[text + " " for row in rows if (text := _plain(row.text, stripped))] for rows in seeds[arm]]
        for arm in seeds
    }
    lengths = {arm: min(len("".join(seed)) for seed in texts[arm]) for arm in texts}
    lengths = {arm: length for arm, length in lengths.items() if length >= rules["least_chars"]}
    if base not in lengths:
        return {"sample_chars": None, "overall_floor": None, "arms": {}}
    size, length = rules["chunk_chars"], min(lengths.values())
    books = [_plain(book, stripped) for book in reference]
    counts = [Counter(pairwise(book[end - size : end])) for book in books for end in range(size, len(book) + 1, size)]
    totals: Counter[tuple[str, str]] = Counter()
    for count in counts:
        totals.update(count)
    columns = {
        pair: [count[pair] for count in counts]
        for pair in sorted(totals, key=lambda pair: (-totals[pair], pair))[: rules["bigrams"]]
    }
    scales = {pair: (fmean(column), stdev(column)) for pair, column in columns.items() if len(set(column)) > 1}

    def delta(seed: list[str]) -> float:
        total, seen, kept = len("".join(seed)), 0, ""
        for text in seed:
            seen += len(text)
            kept += text[: seen * length // total - len(kept)]
        bigrams, scale = Counter(pairwise(kept)), (size - 1) / (length - 1)
        return fmean(abs(bigrams[pair] * scale - mean) / deviation for pair, (mean, deviation) in scales.items())

    deltas = {arm: [delta(seed) for seed in texts[arm]] for arm in lengths}
    arms: Json = {
        arm: {"delta": fmean(by_seed), "by_seed": by_seed, "spread": max(by_seed) - min(by_seed)}
        for arm, by_seed in deltas.items()
    }
    overall = max(figures["spread"] for figures in arms.values())
    for arm in arms.keys() - {base}:
        gap, floor = arms[base]["delta"] - arms[arm]["delta"], max(arms[base]["spread"], arms[arm]["spread"])
        arms[arm] |= {"gap": gap, "floor": floor, "passed": gap > floor, "passed_overall": gap > overall}
    return {"sample_chars": length, "overall_floor": overall, "arms": arms}


def _marks(texts: Iterable[str]) -> Json:
    """Return the rate of each kind of punctuation in 10,000 words."""
    text = " ".join(_plain(text, False) for text in texts)
    around = [f" {text} "[match.start() : match.start() + 3] for match in re.finditer("'", text)]
    inner = [bool(re.match(r"\w'\w|s'", context)) for context in around]
    endings = r"n't\b|\w'(?:d|m|ll|re|ve)\b|\b(?:he|she|it|let|that|here|there|what|where|who)'s\b"
    counts = {
        "quotation_marks": text.count('"') + inner.count(False),
        "contractions": len(re.findall(endings, text)),
        "dashes": len(re.findall("[—–―]+|-{2,}| - ", text)),
    }
    length = len(text.split())
    return {name: count * 10_000 / length if length else None for name, count in counts.items()}


def _longest_runs(texts: Sequence[str], corpus: Sequence[str], n: int) -> list[int]:
    """Return each text's longest run in the corpus. The texts are indexed, where the adapter indexes the corpus."""
    places: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for number, text in enumerate(texts):
        words = _words(text)
        for at in range(len(words) - n + 1):
            places.setdefault(tuple(words[at : at + n]), []).append((number, at))
    longest = [0] * len(texts)
    for book in corpus:
        words = _words(book)
        runs: dict[tuple[int, int], int] = {}
        for at in range(len(words) - n + 1):
            matches = places.get(tuple(words[at : at + n]), ())
            runs = {(number, start): runs.get((number, start - 1), n - 1) + 1 for number, start in matches}
            for (number, _), length in runs.items():
                longest[number] = max(longest[number], length)
    return longest


def void(stored: Stored) -> bool:
    """Return whether the corpus lacks the training passages, and so could not show a copy of them."""
    n, corpus = stored.options["copying"]["words"], _files(stored, stored.options["corpus"])
    trained = [pair for pair in _pairs(stored) if pair["split"] == "train"]
    trained.sort(key=lambda pair: stored.rank("saturation", str(pair["id"])))
    probes = [pair["response"] for pair in trained[:50] if len(_words(pair["response"])) >= n]
    return not (all(_longest_runs(probes, corpus, n)) and any(len(_words(book)) >= n for book in corpus))


def _copying(stored: Stored, seeds: Seeds, base: str) -> Json:
    """Recompute the copying axis."""
    rules = stored.options["copying"]
    rows = [row for arm in seeds.values() for seed in arm for row in seed]
    runs = _longest_runs([row.text for row in rows], _files(stored, stored.options["corpus"]), rules["words"])
    axis: Json = {"saturated": not void(stored), "most_share": None, "most_run": None, "arms": {}}
    for arm in seeds:
        own = [run for run, row in zip(runs, rows, strict=True) if row.arm == arm]
        hits = len(own) - own.count(0)
        axis["arms"][arm] = {"hits": hits, "share": Fraction(hits, len(own)), "longest": max(own) or None}
    if base in seeds and axis["saturated"]:
        axis["most_share"] = axis["arms"][base]["share"] + Fraction(repr(rules["share_margin"]))
        axis["most_run"] = max(axis["arms"][base]["longest"] or 0, rules["words"] - 1) + rules["run_margin"]
        for checkpoint in (axis["arms"][arm] for arm in seeds if arm != base):
            checkpoint["passed"] = not (
                checkpoint["share"] > axis["most_share"] or (checkpoint["longest"] or 0) > axis["most_run"]
            )
    return axis


def _damage(seeds: Seeds, base: str) -> Json:
    """Recompute the damage axis."""
    arms: Json = {arm: {} for arm in seeds}
    for name in MEASURES:
        for arm in seeds:
            rates = [Fraction(sum(row.usable and row.fields[name] for row in rows), len(rows)) for rows in seeds[arm]]
            arms[arm][name] = {"rate": sum(rates) / len(rates), "spread": max(rates) - min(rates)}
        for arm in seeds.keys() - {base} if base in seeds else ():
            own, plain = arms[arm][name], arms[base][name]
            change, floor = own["rate"] - plain["rate"], max(own["spread"], plain["spread"])
            passed = change > floor if name == "in_band" else (change if name == "ran_on" else -change) <= floor
            own |= {"change": change, "floor": floor, "passed": passed}
            arms[arm]["passed"] = arms[arm].get("passed", True) and passed
    return {"arms": arms}


def _loss(stored: Stored, checkpoints: Sequence[str]) -> Json:
    """Recompute the figures of the loss curve."""
    rules = stored.options["loss"]
    state = json.loads(stored.text(rules["path"])) if rules["path"].endswith(".json") else {}
    rows = state["log_history"] if "log_history" in state else stored.table(rules["path"], "step", "eval_loss").rows
    losses = {int(row["step"]): float(row["eval_loss"]) for row in rows if row.get("eval_loss") not in (None, "")}
    moves = {step: abs(losses[step] - losses[before]) for before, step in pairwise(sorted(losses))}
    jitter, (minimum, best) = median(moves.values()), min((loss, step) for step, loss in losses.items())
    distances = {}
    for arm in checkpoints:
        named = re.findall(r"checkpoint-(\d+)", _lora(stored, arm))
        step = stored.design["arms"][arm].get("step", int(named[0]) if named else None)
        distances[arm] = (losses[step] - minimum) / jitter if step in losses and jitter else None
    return {
        "jitter": jitter,
        "minimum": minimum,
        "best_step": best,
        "ties": sorted(step for step in losses if losses[step] - minimum <= rules["tie_jitters"] * jitter),
        "sudden": [step for step, move in moves.items() if move > rules["sudden_jitters"] * jitter],
        "distances": distances,
    }


def _decision(figures: Json, base: str, checkpoints: Sequence[str], default: str, rule: str) -> tuple[str, str | None]:
    """Apply the registered rule, and return its outcome and the checkpoint that ships, if any."""
    if not figures["copying"]["saturated"]:
        return "void", None
    voice, copying = figures["voice"][figures["voice"]["decides"]]["arms"], figures["copying"]["arms"]
    axes = (voice, copying, figures["damage"]["arms"])
    verdicts = {arm: [axis.get(arm, {}).get("passed") for axis in axes] for arm in checkpoints}
    first_fatal = ["all-axes", "no-copying", "damage-only"].index(rule)
    left = {arm: verdict for arm, verdict in verdicts.items() if False not in verdict[first_fatal:]}
    unread = {arm for arm in left if None in left[arm]}
    voices = {verdict[0] for verdict in (left or verdicts).values()}
    if default in unread or (unread and True not in voices):
        return "undecided", None
    if voices - {None} == {False}:
        return "negative", None
    by_gap = sorted((arm for arm in left if arm not in unread), key=lambda arm: -voice[arm]["gap"])
    if rule == "all-axes" and by_gap and default not in left:
        return "challenger", by_gap[0]
    for arm in by_gap if None not in verdicts[default] else ():
        near = voice[default]["gap"] - voice[arm]["gap"] <= max(voice[arm]["spread"], voice[default]["spread"])
        own = copying[arm]["share"]
        if near and copying[default]["share"] - own > abs(own - copying[base]["share"]):
            return "displaced", arm
    return ("default", default) if default in left else ("disqualified", None)


def figures(stored: Stored) -> Json:
    """Recompute the LoRA gate's own figures."""
    options, rows = stored.options, sorted(stored.rows["write"], key=lambda row: row.item)
    checkpoints = [arm for arm in stored.arms if _lora(stored, arm) is not None]
    (base,) = set(stored.arms) - set(checkpoints)
    texts = {(row.arm, row.item, row.draw): row for row in rows if row.outcome in ("scored", "failed")}
    arms: Json = {}
    seeds: Seeds = {}
    for arm in stored.arms:
        own, planned = [row for row in texts.values() if row.arm == arm], sum(row.arm == arm for row in rows)
        draws = sorted({row.draw for row in own})
        gated = len(draws) == len({row.draw for row in rows}) > 1 and len(own) / planned >= options["least_answered"]
        arms[arm] = {"planned": planned, "texts": len(own), "gated": gated}
        if arm != base:
            twins = [(row, texts.get((base, row.item, row.draw))) for row in own]
            arms[arm]["same_as_base"] = sum(twin is not None and twin.text == row.text for row, twin in twins)
        if gated:
            seeds[arm] = [[row for row in own if row.draw == draw] for draw in draws]
    reference = _files(stored, options["voice"]["reference"] or options["corpus"])
    marks = {arm: _marks(row.text for seed in seeds[arm] for row in seed) for arm in seeds}
    limit, quotes = options["voice"]["quote_trigger"], marks[base]["quotation_marks"] if base in marks else None
    fired = None if limit is None or quotes is None else quotes > limit
    voice = {"decides": "stripped" if fired else "punctuated", "trigger_fired": fired, "marks": marks}
    voice |= {name: _voice(stored, seeds, base, reference, name == "stripped") for name in ("punctuated", "stripped")}
    recomputed: Json = {
        "arms": arms,
        "voice": voice | {"reference_marks": _marks(reference)},
        "copying": _copying(stored, seeds, base),
        "damage": _damage(seeds, base),
        "loss": _loss(stored, checkpoints),
    }
    outcome, ships = _decision(recomputed, base, checkpoints, options["default"], options.get("rule", "damage-only"))
    return dict(json.loads(json.dumps(recomputed | {"decision": {"outcome": outcome, "ships": ships}}, default=float)))


CHECK = IndependentCheck(read=read, figures=figures, void=void, items=items, check=check)
