"""Finds the rows of a table of replies that answer nothing in the study."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from equipoise.design.adapter import Check
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, counted, listed_in_words, suggest, unknown
from equipoise.tasks.replies.files import read_files, stages_of
from equipoise.tasks.replies.frozen import arm_settings, asked_units
from equipoise.tasks.replies.table import Asked, Key, ReplyTable
from equipoise.units.rows import Row


def table_checks(study: Study, first_rows: Sequence[Row]) -> Iterator[Check]:
    """Yield what preflight says of each file seat, and raise for a faulty table before anything is paid for."""
    for name, seat in study.spec.seats.items():
        if not (seat.path and (stages := stages_of(study, name))):
            continue
        if not (files := read_files(study.folder, seat.path)):
            yield Check(
                "replies", True, f"seats.{name}: there is no {seat.path} yet, so `run` writes a sheet to fill in"
            )
            continue
        table = ReplyTable(files, stages[0], arm_settings(study))
        if faults := list(name_faults(study, name, table)):
            raise InputError(*abridge(faults))
        replies = counted(sum(bool(entry.reply) for entry in table.entries), "reply", "replies")
        yield Check("replies", True, f"seats.{name}: {seat.path} has {replies}")
        units = asked_units([row for row in first_rows if row.seat == name], {}) if table.has_records else []
        if lacking := [unit.row for unit in units if not table.turns_of(unit)]:
            text = (
                f"seats.{name}: {seat.path} has no reply for {len(lacking):,} of {len(units):,} units, such as "
                f'the item "{lacking[0].item}" in the arm {lacking[0].arm}. They will count as attrition.'
            )
            yield Check("replies", False, text, warning=True)


def name_faults(study: Study, seat: str, table: ReplyTable) -> Iterator[str]:
    """Yield a fault for each row that names an item, an arm, a stage or a draw that the study lacks."""
    records = [entry for entry in table.entries if not entry.key.id]
    items: Collection[str] = study.items
    if any(entry.key.item not in items for entry in records):
        items = _unsampled_items(study)
    stages, shown = stages_of(study, seat), 0
    for entry in records:
        key = entry.key
        if key.item not in items:
            shown += 1  # Finding the nearest name is slow among many items, and only the first faults are printed.
            near = suggest(key.item, items) if shown <= 10 else ""
            yield f'{entry.place}: there is no item "{key.item}". {near}'
        yield from unknown(entry.place, "arm", [key.arm], study.arms)
        yield from unknown(entry.place, "stage on this seat named", [key.stage or None], stages)
        if key.draw > study.spec.draws:
            yield f"{entry.place}: it is draw {key.draw}, and the study has {study.spec.draws}. Raise its draws."


def _unsampled_items(study: Study) -> Collection[str]:
    """Return the ids of all of the items, since a table may also answer those that a sample or a limit leaves out."""
    source = study.spec.items and study.spec.items.model_copy(update={"limit": None, "sample": None})
    return replace(study, spec=study.spec.model_copy(update={"items": source}), sample=None).items


def unit_faults(
    study: Study, seat: str, stage: str, table: ReplyTable, planned: Sequence[Asked], turns: Mapping[str, int]
) -> Iterator[str]:
    """Yield a fault for each row that should answer one of the seat's `planned` units, and does not.

    `turns` has the number of turns of each unit that is about to be answered.
    """
    units = {key: unit for unit in planned for key in unit.keys}
    variants: dict[str, set[str]] = defaultdict(set)
    for unit in planned:
        if unit.row.stage == stage:
            variants[unit.row.item].add(unit.row.variant)
    known_variants = {unit.row.variant for unit in planned}
    is_last = stage == stages_of(study, seat)[-1]
    for entry in table.entries:
        key = entry.key
        if key in units:
            most = turns.get(units[key].row.unit, 0)
            if most > 1 and entry.turn is None:
                yield f'{entry.place}: this unit has {most} turns. Give each its own row, numbered in a column "turn".'
            elif 0 < most < (entry.turn or 1):
                yield f"{entry.place}: it is turn {entry.turn}, and this unit has {counted(most, 'turn')}."
        elif key.id and study.sample is None:
            yield (
                f'{entry.place}: no prompt of this run has the id "{key.id[:40]}". Keep the ids as they came. '
                "If the sheet was made before the prompts changed, move it aside, and run again for a new one."
            )
        elif key.item in variants and (key.stage == stage or (is_last and not key.stage)):
            yield from _unplanned(entry.place, key, variants[key.item], known_variants, stage == study.stages[0].name)


def _unplanned(place: str, key: Key, of_item: set[str], known: set[str], is_first: bool) -> Iterator[str]:
    """Yield why a row of a planned item answers no unit. A later stage may simply have no need of it."""
    if key.variant not in known and (key.variant or len(of_item) > 1):
        names = listed_in_words(sorted(of_item))
        yield f'{place}: there is no variant "{key.variant}". ' + (
            f'The column "variant" must tell apart {names}.' if names else 'Leave the column "variant" empty.'
        )
    elif is_first:
        yield f'{place}: this seat is not asked about the item "{key.item}" in the arm "{key.arm}". Take the row out.'
