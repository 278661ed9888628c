"""Takes each of a seat's batches from its claim to its stored replies, a step at a time, and buys none twice."""

import time
from collections.abc import Awaitable, Callable, Sequence

from equipoise.ledger import events
from equipoise.ledger.batches import Batch, batches_of, calls_in, open_batches
from equipoise.ledger.calls import ReplyRow
from equipoise.tasks.dispatch.batches import collect
from equipoise.tasks.dispatch.seats import client_maker
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.dispatch.sources.batch.anthropic import AnthropicBatches
from equipoise.tasks.dispatch.sources.batch.api import BatchApi, Lines, State, Trouble
from equipoise.tasks.dispatch.sources.batch.openai import OpenAiBatches
from equipoise.tasks.dispatch.sources.transport import Transport
from equipoise.tasks.dispatch.stops import REJECTION_CURES, Patience, excerpt
from equipoise.tasks.wire.failures import Kind

APIS: dict[str | None, Callable[..., BatchApi]] = {"openai": OpenAiBatches, "anthropic": AnthropicBatches}
MOST_RESULT_BYTES = 4 * 10**9
# A provider's lists and files can lag behind its batches.
TRIES, BETWEEN_TRIES_S = 3, 10
# By the end of one completion window, the batches that filled a queue have left it.
LONGEST_FULL_QUEUE_S = 24 * 3600
MOST_POLLS_TO_WAIT = 30
DELETE_S = 30


class BatchSeat:
    """Runs one seat's batches. A fault that only the user can mend halts the run, and others wait for a poll."""

    def __init__(self, sender: Sender, name: str, transport: Transport) -> None:
        job, seat = sender.job, sender.job.study.spec.seats[name]
        self._sender, self._run, self._name, self._say = sender, job.run, name, job.control.on_message
        client = client_maker(job, name)(transport, max_bytes=MOST_RESULT_BYTES)
        self._api = APIS[seat.wire.batch_api(seat)](client)
        self._patience = Patience(job, name, sender.signals)
        self._failing_since: float | None = None
        self._fruitless = 0
        """Batches in a row of which no call reached the model."""
        self._full_rounds: dict[int, float] = {}
        """When the queue was found full, for each round since it last took a batch."""
        self._queue_free_at = 0.0
        self._cancelled: set[str] = set()
        self._not_ours: set[tuple[str, str]] = set()
        self.finished: dict[str, int] = {}
        """Of each batch's calls, as far as the provider tells."""

    async def create(self, batch: Batch) -> None:
        # In an outage, each further try would put one more batch in doubt.
        in_doubt = any(batch.seat == self._name and batch.in_doubt for batch in open_batches(self._run))
        if not (in_doubt and self._failing_since) and time.monotonic() >= self._queue_free_at:
            await self._patiently(self._create, batch)

    async def poll(self, batch: Batch) -> None:
        await self._patiently(self._poll, batch)

    async def withdraw(self, batch: Batch, ending: str = "withdrawn") -> None:
        """Give back the claims of a batch that was never created."""
        calls = calls_in(self._run, batch)
        collect.store(self._sender, batch, ending, [collect.unsent(line.attempt) for line in calls])
        await self._delete_files(batch)

    async def _patiently(self, step: Callable[[Batch], Awaitable[None]], batch: Batch) -> None:
        """Take one step on a batch. A passing fault waits for the next poll, and a lasting one halts the run."""
        try:
            await step(batch)
        except Trouble as trouble:
            if trouble.reply.kind in (Kind.FATAL, Kind.UNSERVABLE):
                raise self._turned_away(batch, trouble) from None
            self._failing_since = self._failing_since or time.monotonic()
            self._patience.failing(time.monotonic() - self._failing_since, trouble.reply)
        else:
            self._failing_since = None
            self._patience.answered(up=True)

    async def _create(self, batch: Batch) -> None:
        requests = {
            batch.custom_id(line.call.id): self._sender.job.as_sent(line.call.body)
            for line in calls_in(self._run, batch)
        }
        body, batch.file = await self._api.prepare(batch, requests)
        if self._sender.signals.halted:
            return
        self._run.note(events.BatchAskedFor, token=batch.token, file=batch.file)
        batch.asked_at = self._run.events(events.BatchAskedFor)[-1]["at"]
        try:
            state = await self._api.create(body)
        except Trouble as trouble:
            if not trouble.changed_nothing:
                await self._find(batch)
                return
            self._run.note(events.BatchNotCreated, token=batch.token)
            batch.asked_at = None
            if not trouble.queue_full:
                raise
            await self.withdraw(batch, "queue_full")
            self._wait_for_queue(batch, trouble.reply.message)
        else:
            self._created(batch, state, "Created")

    def _created(self, batch: Batch, state: State, how: str) -> None:
        """Record the provider's id for a batch, and tell the user."""
        self._run.note(events.BatchCreated, token=batch.token, id=state.id, by_hand=False)
        batch.id = state.id
        self._say(f"{how} {self._named(batch)}, with {batch.calls:,} calls.")

    async def _find(self, batch: Batch) -> None:
        """Search the provider's list for a batch whose creation got no reply, and halt if it is absent.

        It stays in doubt while an open batch may yet prove to be it. A list that lacks it proves nothing.
        """
        assert batch.asked_at is not None
        for tries_left in reversed(range(TRIES)):
            known, may_be_open = {batch.id for batch in batches_of(self._run)}, False
            async for state in self._api.listed(batch.asked_at):
                ours = state.id not in known and await self._is_ours(batch, state)
                if ours:
                    return self._created(batch, state, "Found again")
                may_be_open |= ours is None
            if may_be_open or self._sender.signals.halted:
                return None
            if tries_left:
                await self._pause()
        raise Halted(
            f"The seat {self._name} was asked for a batch of {batch.calls:,} calls at {batch.asked_at}. No reply came, "
            f"and its list does not show it. Run again in a few minutes, to look once more. {_how_to_settle(batch)}"
        )

    async def _is_ours(self, batch: Batch, state: State) -> bool | None:
        if (batch.token, state.id) in self._not_ours:
            return False
        if (ours := self._api.is_ours(batch, state)) is None and state.ending:
            lines = await self._api.lines(state)
            ours = any(name.startswith(batch.token) for name in lines)
            if lines and not ours:
                self._not_ours.add((batch.token, state.id))
        return ours

    async def _poll(self, batch: Batch) -> None:
        """Fetch a batch's state, then collect its replies if it has ended, or cancel it if asked."""
        if batch.lost:
            calls = calls_in(self._run, batch)
            return self._store(batch, "lost", [collect.lost(line.attempt) for line in calls])
        if batch.id is None:
            await self._find(batch)
        if batch.id is None:
            return None
        state = await self._api.state(batch.id)
        self.finished[batch.token] = state.answered + state.failed
        if state.ending:
            await self._collect(batch, state)
        elif batch.cancelled and batch.id not in self._cancelled:
            try:
                await self._api.cancel(batch.id)
            except Trouble as trouble:
                if trouble.reply.status not in (400, 409):  # It has just ended, or is being cancelled.
                    raise
            self._cancelled.add(batch.id)
            self._say(f"Cancelling {self._named(batch)}. That can take ten minutes.")
        return None

    async def _collect(self, batch: Batch, state: State) -> None:
        calls = calls_in(self._run, batch)
        names = {batch.custom_id(line.call.id) for line in calls}
        lines: Lines = {}
        for tries_left in reversed(range(TRIES)):
            lines |= await self._api.lines(state)
            if not tries_left or names <= lines.keys() or not collect.may_have_run(state, lines):
                break
            await self._pause()
            if self._sender.signals.halted:
                return
            state = await self._api.state(state.id)
        if names.isdisjoint(lines) and (lines or collect.may_have_run(state, lines)):
            raise Halted(
                f"The results of {self._named(batch)} hold none of its calls. Run again later. {_how_to_settle(batch)}"
            )
        assert state.ending is not None
        rows = collect.rows_of(self._sender, batch, calls, state, lines)
        self._store(batch, state.ending, rows)
        # Results that could not all be read are left for the user to look at.
        await self._delete_files(batch, () if any(row.cause == "lost" for row in rows) else state.result_files)
        if batch.cancelled:
            return
        if state.ending == "queue_full":
            self._wait_for_queue(batch, state.error)
        else:
            self._full_rounds, self._queue_free_at = {}, 0.0
            self._stop_if_futile(batch, state, rows)

    async def _delete_files(self, batch: Batch, results: Sequence[str] = ()) -> None:
        """Delete an ended batch's files at the provider. The ledger holds all that was in them."""
        for file in filter(None, (batch.file, *results)):
            try:
                await self._sender.signals.unless_halted(self._api.delete_file(file), DELETE_S)
            except Trouble as trouble:
                why = f"{trouble.reply.cause}: {excerpt(trouble.reply.message)}"
                self._say(f"The file {excerpt(file)} of {self._named(batch)} could not be deleted ({why}).")

    def _wait_for_queue(self, batch: Batch, why: str) -> None:
        """Put off the seat's next batch, for longer after each round that finds the provider's queue full."""
        if batch.round in self._full_rounds:
            return
        job, now = self._sender.job, time.monotonic()
        polls = min(2 ** len(self._full_rounds) - 1, MOST_POLLS_TO_WAIT)
        self._full_rounds[batch.round] = now
        rules, full = job.study.spec.dispatch, f"The batch queue of the seat {self._name} is full ({excerpt(why)})."
        waited_s = now - min(self._full_rounds.values())
        if (polls and job.control.detach) or waited_s > (rules.max_throttle_s or LONGEST_FULL_QUEUE_S):
            raise Halted(f"{full} Run again when its other batches have ended, or ask the provider for a larger queue.")
        self._queue_free_at = now + polls * rules.poll_s
        self._say(f"{full} Waiting for room, with smaller batches.")

    def _stop_if_futile(self, batch: Batch, state: State, rows: Sequence[ReplyRow]) -> None:
        """Halt the run if a batch was cancelled, or if another would not reach the model either.

        What was not sent goes in another batch, unless that would only end in the same way.
        """
        if state.ending == "cancelled":
            raise Halted(f"Someone cancelled {self._named(batch)}. What had finished is kept. Run again for the rest.")
        if any(row.counts for row in rows):
            self._fruitless = 0
            return
        self._fruitless += 1
        was_busy = state.ending != "failed" and all(row.cause in ("unsent", "throttled") for row in rows)
        if not was_busy or self._fruitless >= TRIES:
            why = excerpt(state.error or rows[0].detail["excerpt"])
            raise Halted(f"No call of {self._named(batch)} reached the model ({why}). Fix that, then run again.")

    def _store(self, batch: Batch, ending: str, rows: Sequence[ReplyRow]) -> None:
        collect.store(self._sender, batch, ending, rows)
        dead, unsent = sum(row.dead for row in rows), sum(not row.counts for row in rows)
        counts = f"{len(rows) - dead - unsent:,} answered, {dead:,} dead, {unsent:,} not sent"
        self._say(f"Collected {self._named(batch)} ({ending.replace('_', ' ')}): {counts}.")

    async def _pause(self) -> None:
        """Wait a little before the provider is asked again."""
        await self._sender.signals.sleep(min(self._sender.job.study.spec.dispatch.poll_s, BETWEEN_TRIES_S))

    def _named(self, batch: Batch) -> str:
        """Return the words by which a message names a batch."""
        return f"the batch {excerpt(batch.name)} of the seat {self._name}"

    def _turned_away(self, batch: Batch, trouble: Trouble) -> Halted:
        """Return the stop for a provider that refused a request about a batch, with its cure."""
        reply = trouble.reply
        said = f"HTTP {reply.status}: {excerpt(reply.message)}"
        if batch.asked_at:
            return Halted(
                f"The provider would not tell of {self._named(batch)} ({said}). Check that the seat has the key and "
                f"the address that created it, then run again. {_how_to_settle(batch)}"
            )
        known = reply.cause in ("bad_key", "no_credit")
        cure = REJECTION_CURES[reply.cause] if known else "Check that it offers batches."
        return Halted(f"The seat {self._name} would not take a batch ({said}). {cure}")


def _how_to_settle(batch: Batch) -> str:
    """Return the commands with which the user can settle a batch that is in doubt."""
    command = f"equipoise settle DIR {batch.token}"
    if batch.id and not batch.by_hand:
        return f"If its results are gone for good, count its calls as lost with: {command} --lost"
    return (
        "Or look for it in the provider's console, and say what you find.\n"
        f"  It is there:  {command} --id ID\n"
        f"  It is not:    {command} --never-created"
    )
