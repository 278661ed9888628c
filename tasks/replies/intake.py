"""Before a stage is sent: freezes each file seat's table, or writes its sheet and stops the run."""

from collections.abc import Mapping, Sequence

from equipoise.design.adapter import Stage
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, Stopped, counted
from equipoise.io.files import sha256, write_whole
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.tasks.replies.checks import name_faults, unit_faults
from equipoise.tasks.replies.files import is_folder, read_files, round_path, stages_of
from equipoise.tasks.replies.frozen import arm_settings, planned_units
from equipoise.tasks.replies.sheet import sheet_files, sheet_rows, turns_of
from equipoise.tasks.replies.table import ReplyTable
from equipoise.units.rows import Outcome


def take_tables(study: Study, run: Run, stage: Stage, wave: int | None) -> None:
    """Freeze the tables that answer a stage's wave. While any is awaited, none is frozen and nothing is sent."""
    seats = [name for name, seat in study.spec.seats.items() if seat.path and stage.name in stages_of(study, name)]
    rounds = [
        _Round(study, run, name, stage, wave) for name in seats if not _last(run, events.TableTaken, name, stage, wave)
    ]
    rounds = [due for due in rounds if due.units]
    if awaited := [due for due in rounds if not due.is_answered()]:
        raise Stopped(*(due.send_sheet() for due in awaited))
    for due in rounds:
        due.freeze()


def _last(
    run: Run, kind: type[events.TableTaken | events.SheetWritten], seat: str, stage: Stage, wave: int | None
) -> Mapping[str, str] | None:
    """Return the files of the last such event for a seat, stage and wave."""
    noted: Sequence[events.TableTaken | events.SheetWritten] = run.events(kind)
    own = [event for event in noted if (event["seat"], event["stage"], event["wave"]) == (seat, stage.name, wave)]
    return own[-1]["files"] if own else None


class _Round:
    """What one file seat owes in one stage and wave, and the files that may answer it."""

    def __init__(self, study: Study, run: Run, seat: str, stage: Stage, wave: int | None) -> None:
        self._study, self._run, self._seat, self._stage, self._wave = study, run, seat, stage, wave
        self._stages = stages_of(study, seat)
        self._planned = [unit for name in self._stages for unit in planned_units(run, seat, name)]
        pending = (unit for unit in self._planned if unit.row.outcome is Outcome.PENDING)
        self.units = [unit for unit in pending if unit.row.stage == stage.name]
        requests = dict(run.requests([unit.row.unit for unit in self.units]))
        self._turns = {unit.row.unit: turns_of(stage, unit.row, requests[unit.row.unit]) for unit in self.units}
        self._path = round_path(study, seat, stage.name, wave)
        self._paths = list(dict.fromkeys([round_path(study, seat, self._stages[0], None), self._path]))
        # A sheet that is just as some run wrote it holds nothing, so it is neither read nor kept.
        sheets = [sheet for other in list_runs(run.ledger, run.study) for sheet in other.events(events.SheetWritten)]
        untouched = {digest for sheet in sheets for digest in sheet["files"].values()}
        files = read_files(study.folder, *self._paths)
        self._files = {name: content for name, content in files.items() if sha256(content) not in untouched}

    def is_answered(self) -> bool:
        """Say whether the replies are in, and raise for a faulty table."""
        study, seat = self._study, self._seat
        table = ReplyTable(self._files, self._stages[0], arm_settings(study))
        turns = {unit: len(texts) for unit, texts in self._turns.items()}
        faults = list(name_faults(study, seat, table))
        if faults := faults or list(unit_faults(study, seat, self._stage.name, table, self._planned, turns)):
            raise InputError(*abridge(faults))
        answered = [unit for unit in self.units if table.turns_of(unit)]
        return bool(answered) or table.has_records

    def freeze(self) -> None:
        digests = {name: sha256(content) for name, content in self._files.items()}
        self._run.ledger.store({digests[name]: content for name, content in self._files.items()})
        self._run.note(
            events.TableTaken,
            seat=self._seat,
            stage=self._stage.name,
            wave=self._wave,
            files=digests,
            paths=self._paths,
            positions=(self.units[0].row.position, self.units[-1].row.position + 1),
            first_stage=self._stages[0],
            settings=arm_settings(self._study),
        )

    def send_sheet(self) -> str:
        """Write what is not yet there of the sheet, and return what the user is to do. No saved file is replaced."""
        study, run = self._study, self._run
        if run.kind != "run":
            raise InputError(
                f"seats.{self._seat}: {self._path} has no replies, and a pilot cannot wait for them. "
                "Use `pilot --local`, which puts a small model in the seat, or `run`, which writes a sheet."
            )
        rows = sheet_rows(study, self._seat, self.units, self._turns)
        earlier = _last(run, events.SheetWritten, self._seat, self._stage, self._wave) or {}
        files = {
            name: content
            for name, content in sheet_files(self._path, rows).items()
            if name not in self._files and not (name in earlier and (study.folder / name).exists())
        }
        if files:
            digests = {**earlier, **{name: sha256(content) for name, content in files.items()}}
            run.note(events.SheetWritten, seat=self._seat, stage=self._stage.name, wave=self._wave, files=digests)
        for name, content in files.items():
            write_whole(study.folder / name, content)
        readers = len({row["reader"] for row in rows})
        size = f"{counted(len(rows), 'row')} for {counted(readers, 'reader')}"
        state = "A sheet to fill in was written to" if files else "There is no reply yet in"
        handing = "file" if is_folder(self._path) else "rows"
        return (
            f"The seat {self._seat} waits for its replies. {state} {study.folder / self._path} ({size}). "
            + f"Give each reader only their own {handing}. " * (readers > 1)
            + 'Fill in the column "reply", save it under the same name, and run again once all replies are in. '
            "A row that is still empty then counts as attrition."
        )
