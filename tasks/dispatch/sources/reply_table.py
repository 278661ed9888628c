"""The source that answers a call with a row of the table that the run froze."""

from functools import cached_property

from equipoise.design.adapter import Stage
from equipoise.ledger import events
from equipoise.ledger.calls import Call
from equipoise.processes.programs import envelope
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.replies.frozen import frozen_table, planned_units
from equipoise.tasks.replies.table import Entry
from equipoise.tasks.wire.replies import RawReply


class FromTable(Source):
    """The source that answers a call with a row of a file seat's frozen table."""

    name, is_free = "file", True

    def __init__(self, job: Job, stage: Stage, seat: str) -> None:
        self._run, self._stage, self._name, self._seat = job.run, stage.name, seat, job.study.spec.seats[seat]

    @cached_property
    def _turns(self) -> dict[str, dict[int, Entry]]:
        """The rows of each unit. They come from the ledger, so a worker needs no copy of the file."""
        taken = self._run.events(events.TableTaken)
        *_, last = (event for event in taken if (event["seat"], event["stage"]) == (self._name, self._stage))
        table = frozen_table(self._run, last)
        return {unit.row.unit: table.turns_of(unit) for unit in planned_units(self._run, self._name, self._stage)}

    async def exchange(self, call: Call) -> RawReply:
        if entry := self._turns[call.unit].get(call.step):
            return RawReply(
                200, {}, envelope(entry.reply, fields=entry.fields, model=self._seat.model, row=entry.place)
            )
        return RawReply(None, {}, b"", ("no_row", f"{self._seat.path} has no reply for it"))
