"""Pairs other tools' samples by item, and accounts for those that are missing, errored or repeated."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from equipoise.differences import around_difference
from equipoise.errors import InputError
from equipoise.study import abridge
from equipoise.tasks.compare.samples import Sample, Source
from equipoise.tasks.report.markdown import printable
from equipoise.units import Outcome, Row

STAGE = "compared"
Arms = Mapping[str, Mapping[str, Sequence[Sample]]]
"""The samples of each item, in each arm."""


def by_arm(sources: Sequence[Source]) -> Arms:
    """A source with no arms of its own is one arm: named after its model if those differ, or else after its path."""
    if len({source.metric for source in sources}) > 1:
        metrics = ", ".join(f"{source.name} has {source.metric}" for source in sources)
        raise InputError(f"The files were scored by different metrics: {metrics}. Compare runs of one task.")
    namings = ([one.model for one in sources], [_short(one.name) for one in sources], [one.name for one in sources])
    if not (names := next((names for names in namings if None not in names and len(set(names)) == len(names)), None)):
        raise InputError("The same run is given twice. Give each one once.")
    arms: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for source, name in zip(sources, names, strict=True):
        for sample in source.samples:
            shares_name = sample.arm and source.whole_run and len(sources) > 1
            arm = f"{name}: {sample.arm}" if shares_name else sample.arm or str(name)
            arms[printable(arm)][printable(sample.item)].append(sample)
    if alike := [(one, other) for one, other in combinations(arms, 2) if one.casefold() == other.casefold()]:
        raise InputError(
            'The arms "{}" and "{}" differ in letter case alone. Spell each arm one way.'.format(*alike[0])
        )
    if len(arms) < 2:
        raise InputError(
            f"{sources[0].name}: there is only one arm. Give a second file, or name the column of arms with --arm."
        )
    return arms


def _short(name: str) -> str:
    """Only a file's name has an ending to drop: a folder may be called "llama-3.1"."""
    path = Path(name)
    return path.stem if path.is_file() else path.name or name


def paired_rows(arms: Arms) -> list[Row]:
    """A row for each sample, and a skipped one wherever an arm lacks an item that another has."""
    items: dict[str, list[Sample]] = defaultdict(list)
    for samples in arms.values():
        for item, found in samples.items():
            items[item] += found
    if faults := list(_conflicts(items)):
        raise InputError(*abridge(faults, 5))
    rows: list[Row] = []
    for item, found in items.items():
        cluster = printable(found[0].cluster or item)
        for arm, samples in arms.items():
            for draw, sample in enumerate(samples.get(item) or [None], 1):
                place = (f"{item}/{arm}/{draw}", STAGE, item, cluster, arm, "", "", "", draw, len(rows))
                if sample is None:
                    rows.append(Row(*place, Outcome.SKIPPED, reason="this arm lacks the item"))
                else:
                    outcome = Outcome.DROPPED if sample.score is None else Outcome.SCORED
                    rows.append(
                        Row(
                            *place,
                            outcome,
                            sample.score,
                            sample.text,
                            data={"question": sample.question}
                            | ({"targets": sample.targets} if sample.targets else {}),
                            reason=sample.error,
                        )
                    )
    return rows


def _conflicts(items: Mapping[str, Sequence[Sample]]) -> Iterator[str]:
    for item, samples in items.items():
        questions = sorted({" ".join(one.question.split()) for one in samples if one.question and not one.invalid})
        if len(questions) > 1:
            shown = " against ".join(f'"{question}"' for question in around_difference(questions[0], questions[1]))
            yield f'The item "{item}" is not the same question in each arm: {shown}. Compare runs over the same items.'
        if len({sample.cluster for sample in samples}) > 1:
            yield f'The item "{item}" stands in more than one cluster. Give it one.'


def accounts(arms: Arms) -> list[dict[str, Any]]:
    everything = len({item for samples in arms.values() for item in samples})
    invalid = {arm: sum(one.invalid for found in samples.values() for one in found) for arm, samples in arms.items()}
    return [
        {"arm": arm, "items": len(samples), "missing": everything - len(samples)}
        | {"errored": sum(sample.score is None for found in samples.values() for sample in found) - invalid[arm]}
        | {"repeated": sum(len(found) > 1 for found in samples.values())}
        | ({"invalid": invalid[arm]} if any(invalid.values()) else {})
        for arm, samples in arms.items()
    ]
