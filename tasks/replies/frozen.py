"""The tables that a run has frozen, and how the files on the disk have changed since."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.io.files import canonical, sha256
from equipoise.ledger import events
from equipoise.tasks.replies.files import read_files
from equipoise.tasks.replies.table import Asked, Entry, ReplyTable
from equipoise.tasks.treatment.audit import Definitions
from equipoise.units.rows import Outcome, Row

if TYPE_CHECKING:  # Preflight uses this file, and needs no database.
    from equipoise.ledger.run import Run


def arm_settings(study: Study) -> Definitions:
    """Return each arm's parameters and values, with which a table's record of what was applied is compared."""
    return {name: {**arm.params, **arm.values} for name, arm in study.arms.items()}


def asked_units(rows: Sequence[Row], ids: Mapping[str, str]) -> list[Asked]:
    """Return one stage's rows on a file seat, each with its id on a sheet if `ids` has one."""
    variants: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        variants[row.item].add(row.variant)
    return [Asked(row, ids.get(row.unit, ""), variants[row.item]) for row in rows]


def planned_units(run: "Run", seat: str, stage: str) -> list[Asked]:
    """Return the units that a run has planned for a seat in a stage.

    A sheet's id does not show the arm. It covers the request, so a reply never passes for one to another prompt.
    Its first letter keeps a spreadsheet from reading it as a number.
    """
    rows, seed = [row for row in run.rows(stage) if row.seat == seat], run.lock["design"]["seed"]
    requests = run.requests([row.unit for row in rows])
    return asked_units(
        rows, {unit: f"u{sha256(canonical([seed, unit, sha256(body)]))[:12]}" for unit, body in requests}
    )


def frozen_table(run: "Run", taken: events.TableTaken) -> ReplyTable:
    """Return a table as the run froze it."""
    files = {name: run.ledger.blob(digest) for name, digest in taken["files"].items()}
    return ReplyTable(files, taken["first_stage"], taken["settings"], frozen=True)


def seats_with_sheets(run: "Run") -> set[str]:
    """Return the seats whose replies all came on this run's blind sheets, and none from a table of older records."""
    sent = {sheet["seat"] for sheet in run.events(events.SheetWritten)}
    tables = (taken for taken in run.events(events.TableTaken) if taken["seat"] in sent)
    return sent - {taken["seat"] for taken in tables if frozen_table(run, taken).has_records}


def table_changes(run: "Run", folder: Path) -> Iterator[str]:
    """Yield each reply that differs from the one that the run froze. Saving again, or sorting, is no change."""
    for taken in run.events(events.TableTaken):
        try:
            files = read_files(folder, *taken["paths"])
            if {name: sha256(content) for name, content in files.items()} == taken["files"]:
                continue
            if not files:
                yield f"{taken['paths'][0]}: it is missing"
                continue
            then, now = frozen_table(run, taken), ReplyTable(files, taken["first_stage"], taken["settings"])
            for unit in planned_units(run, taken["seat"], taken["stage"]):
                if unit.row.position in range(*taken["positions"]) and unit.row.outcome is not Outcome.SKIPPED:
                    yield from _changed_turns(then.turns_of(unit), now.turns_of(unit))
        except InputError as error:
            yield from error.problems


def _changed_turns(then: Mapping[int, Entry], now: Mapping[int, Entry]) -> Iterator[str]:
    """Yield a fault for each of a unit's replies that was taken out, added or changed."""
    for turn in sorted({*then, *now}):
        if turn not in now:
            yield f"{then[turn].place}: its reply was taken out after the table was frozen"
        elif turn not in then:
            yield f"{now[turn].place}: its reply was added after the table was frozen"
        elif (then[turn].reply, then[turn].fields) != (now[turn].reply, now[turn].fields):
            yield f"{now[turn].place}: it was changed after the table was frozen"
