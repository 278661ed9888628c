"""Pairs other tools' samples by item, and accounts for those that are missing, errored or repeated."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from equipoise.design.study import abridge
from equipoise.errors import InputError
from equipoise.io.differences import around_difference
from equipoise.tasks.compare.samples import Sample, Source
from equipoise.tasks.report.markdown import printable
from equipoise.units.rows import Outcome, Row

STAGE = "compared"
Arms = Mapping[str, Mapping[str, Sequence[Sample]]]
"""The samples of each item, in each arm."""


def by_arm(sources: Sequence[Source]) -> Arms:
    """Group the samples by arm and item.

    A source with no arms of its own is one arm, named after its model if those differ, or else after its path.
    """
    if len({source.metric for source in sources}) > 1:
        metrics = ", ".join(f"{source.name} has {source.metric}" for source in sources)
        raise InputError(f"The files were scored by different metrics: {metrics}. Compare runs of one task.")
    names = source_names(sources)
    arms: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for source, name in zip(sources, names, strict=True):
        for sample in source.samples:
            arm = (
                arm_name(name, sample.arm)
                if sample.arm and source.whole_run and len(sources) > 1
                else sample.arm or name
            )
            arms[printable(arm)][printable(sample.item)].append(sample)
    if faults := list(_graded_otherwise(arms)):
        raise InputError(*abridge(faults, 5))
    if alike := [(arm, other) for arm, other in combinations(arms, 2) if arm.casefold() == other.casefold()]:
        raise InputError(
            'The arms "{}" and "{}" differ in letter case alone. Spell each arm one way.'.format(*alike[0])
        )
    if len(arms) < 2:
        raise InputError(
            f"{sources[0].name}: there is only one arm. Give a second file, or name the column of arms with --arm."
        )
    return {arm: _graded(samples) for arm, samples in arms.items()}


def source_names(sources: Sequence[Source]) -> list[str]:
    """Return a name for each source that tells it from the others."""
    namings = (
        [source.model for source in sources],
        [_short(source.name) for source in sources],
        [source.name for source in sources],
    )
    names = next((names for names in namings if None not in names and len(set(names)) == len(names)), None)
    if not names:
        raise InputError("The same run is given twice. Give each one once.")
    return list(map(str, names))


def arm_name(source: str, arm: str) -> str:
    """Return the name of one of a source's own arms, among those of several sources."""
    return printable(f"{source}: {arm}")


def _graded(samples: Mapping[str, Sequence[Sample]]) -> dict[str, list[Sample]]:
    """Return each item's graded samples, and leave out the items that have none."""
    graded = {item: [sample for sample in repeats if sample.graded] for item, repeats in samples.items()}
    return {item: repeats for item, repeats in graded.items() if repeats}


def _graded_otherwise(arms: Arms) -> Iterator[str]:
    """Yield a fault for each item whose assertions differ between arms, since a weaker one would pass as a gain."""
    first: dict[str, tuple[str, str]] = {}
    for arm, samples in arms.items():
        for item, repeats in samples.items():
            if repeats[0].assertions is None:
                continue
            assertions = "; ".join(sorted({sample.assertions or "none" for sample in repeats}))
            earlier_arm, earlier = first.setdefault(item, (arm, assertions))
            if earlier != assertions:
                shown = " against ".join(map(printable, around_difference(earlier, assertions)))
                yield (
                    f'The item "{item}" has other assertions in {earlier_arm} than in {arm}: {shown}. '
                    "Run both with the same tests."
                )


def _short(name: str) -> str:
    """Return a path's last part. Only a file's name loses its ending: a folder may be called "llama-3.1"."""
    path = Path(name)
    return path.stem if path.is_file() else path.name or name


def paired_rows(arms: Arms) -> list[Row]:
    """Return a row for each sample, and a skipped one wherever an arm lacks an item that another has."""
    items: dict[str, list[Sample]] = defaultdict(list)
    for samples in arms.values():
        for item, of_item in samples.items():
            items[item] += of_item
    if faults := list(_conflicts(items)):
        raise InputError(*abridge(faults, 5))
    rows: list[Row] = []
    for item, of_item in items.items():
        cluster = printable(of_item[0].cluster or item)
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
    """Yield a fault for each item whose question or cluster differs between samples."""
    for item, samples in items.items():
        questions = sorted(
            {" ".join(sample.question.split()) for sample in samples if sample.question and not sample.invalid}
        )
        if len(questions) > 1:
            shown = " against ".join(f'"{question}"' for question in around_difference(questions[0], questions[1]))
            yield f'The item "{item}" is not the same question in each arm: {shown}. Compare runs over the same items.'
        if len({sample.cluster for sample in samples}) > 1:
            yield f'The item "{item}" stands in more than one cluster. Give it one.'


def accounts(arms: Arms) -> list[dict[str, Any]]:
    """Return each arm's counts of items and of unusual samples. The rarer kinds appear only if some arm has one."""
    everything = len({item for samples in arms.values() for item in samples})
    table: list[dict[str, Any]] = []
    for arm, items in arms.items():
        samples = [sample for repeats in items.values() for sample in repeats]
        table.append(
            {
                "arm": arm,
                "items": len(items),
                "missing": everything - len(items),
                "errored": sum(sample.score is None and not sample.invalid for sample in samples),
                "repeated": sum(len(repeats) > 1 for repeats in items.values()),
                "invalid": sum(sample.invalid for sample in samples),
                "scored_with_error": sum(sample.score is not None and bool(sample.error) for sample in samples),
                "cached": sum(sample.cached for sample in samples),
            }
        )
    unused = [kind for kind in ("invalid", "scored_with_error", "cached") if not any(row[kind] for row in table)]
    return [{key: count for key, count in row.items() if key not in unused} for row in table]
