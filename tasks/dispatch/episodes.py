"""Drives one unit's episode: it gets each reply from the ledger or from a call, and stores the unit's outcome."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from equipoise.io.files import canonical, sha256
from equipoise.ledger import events
from equipoise.ledger.calls import Call, CallOfUnit, ReplyRow, UnitEnd
from equipoise.ledger.database import usd
from equipoise.ledger.owed import exchanges
from equipoise.tasks.dispatch.calls import CallDropped, Caller, SeatGivenUp
from equipoise.tasks.dispatch.sources.source import Suspended
from equipoise.tasks.dispatch.stops import excerpt
from equipoise.tasks.episodes.reading import breaks_off, cause_of, reading_of_episode, replies_to_read
from equipoise.tasks.episodes.transcripts import transcript_of_calls
from equipoise.tasks.render.units import render_call, treatment_fault
from equipoise.tasks.score.reading import Reading, harness_error
from equipoise.tasks.wire.format import ProxiedFormat
from equipoise.tasks.wire.requests import output_cap
from equipoise.units.episode import Ask, Ending, Episode, EpisodeFault, Toolbox, single_call
from equipoise.units.messages import Message, Prompt, Reply, ToolCall, Transcript
from equipoise.units.rows import ANSWERED_CAUSES, SKIP_REASONS, Cause, Outcome

if TYPE_CHECKING:
    from equipoise.tasks.dispatch.sender import Sender

UNSTEADY_TOOLS = (
    "a tool gives another result each time that it is run, and with batches the tools run again for every step. "
    'Take random ids and clock times out of its results, or take "batch" out'
)


class _Turn(NamedTuple):
    """A call to the model under test, with its reply."""

    call: Call
    row: ReplyRow | None
    prompt: Prompt | None
    reply: Reply


class EpisodeRun:
    """One unit on its way to an outcome."""

    def __init__(self, sender: "Sender", caller: Caller) -> None:
        self._sender, self._caller, self._owed = sender, caller, caller.owed
        self._study, self._stage, self._run = sender.job.study, sender.stage, sender.job.run
        self._calls: list[Call] = []
        self._seat = self._study.spec.seats[self._owed.unit.seat]
        self._turns: list[_Turn] = []
        self._unanswered: Prompt | None = None
        """What the model under test is being asked."""
        self._is_agent = bool(self._stage.episodes and self._stage.episodes.toolboxes)
        self._treatment_fault: str | None = None
        self._toolbox: Toolbox | None = None

    async def finish(self) -> UnitEnd | None:
        """Run the episode and store its outcome. Return None if the unit is still owed."""
        try:
            end = None
            while end is None:
                end = await self._play_and_read()
        except Suspended:
            await self._sender.recorder.flush()  # A batch takes its calls from the ledger.
            return None
        except SeatGivenUp:
            end = self._end(Outcome.SKIPPED, Cause.GIVEN_UP, {"reason": SKIP_REASONS[Cause.GIVEN_UP]})
        except CallDropped as dropped:
            record = {"reason": f"{dropped.cause}: {dropped.excerpt}", **_route(self._calls[-1])}
            self._sender.first_replies.count_drop(self._calls[-1].seat, dropped.cause, record["reason"])
            # Model failures that used up the retries did not break the episode off: another scorer may accept one.
            transcript = None if dropped.cause in ANSWERED_CAUSES else self._transcript_so_far()
            end = self._end(Outcome.DROPPED, dropped.cause, record, transcript)
        except EpisodeFault as fault:
            end = self._end_as_read(harness_error(str(fault)), self._transcript_so_far())
        finally:
            if self._toolbox:
                await self._toolbox.close()
        if self._inner or not self._seat.uses:  # A dead program names no calls.
            self._note_divergence()
        self._let_go_of_calls()
        return end if await self._sender.recorder.end(end) else None

    def _let_go_of_calls(self) -> None:
        """Free the ended unit's calls, since its slice holds the unit, and any shared call, until all have ended."""
        for step in self._owed.steps:
            if step.call in self._calls or step.call.unit == self._owed.id:
                step.call.body = b""
        self._owed.steps.clear()

    async def _play_and_read(self) -> UnitEnd | None:
        """Return None after a model failure that gets another attempt, for which the episode is played again."""
        sender, stage, unit = self._sender, self._stage, self._owed.unit
        self._calls, self._turns, self._caller.inner = [], [], {}
        ending = await self._play(stage.episodes.start(unit) if stage.episodes else single_call())
        last, replies = self._turns[-1], [turn.reply for turn in self._turns]
        if self._treatment_fault:
            raise EpisodeFault(f"not made as its arm says: {self._treatment_fault}")
        transcript = self._transcript(ending, await self._tools().state() if self._is_agent else None)
        readings = [await sender.reader.aread(unit, reply) for reply in replies_to_read(stage, replies, transcript)]
        reading = reading_of_episode(replies, readings, transcript)
        if reading.outcome is Outcome.FAILED:
            retry = self._study.on_model_failure(stage) == "retry"
            because = excerpt(f"{reading.record['reason']}: {last.reply.text}") if retry else None
            if retry:
                sender.first_replies.count_reading(unit.seat, reading)
            if last.call.last is last.row:  # Otherwise a unit that shares the call has already asked for its retry.
                await sender.calls.file_as_failure(self._caller, last.call, reading.cause, because)
            if retry:
                return None
        return self._end_as_read(reading, transcript)

    async def _play(self, episode: Episode) -> Ending:
        """Drive an episode to its end, answering each request with a model's reply or a tool's result."""
        answer: Any = None
        while True:
            try:
                wanted = episode.send(answer)
            except StopIteration as stop:
                ending: Ending = stop.value
                return ending
            if isinstance(wanted, ToolCall):
                answer = await self._tools().use(wanted)
                continue
            ask = wanted if isinstance(wanted, Ask) else Ask(wanted)
            call = self._call_for(ask)
            self._calls.append(call)
            self._treatment_fault = self._treatment_fault or self._fault_in(call)
            self._unanswered = None if ask.user_seat else ask.prompt
            answer = await self._sender.calls.reply_to(self._caller, call)
            self._unanswered = None
            if ask.user_seat is None:
                self._turns.append(_Turn(call, call.last, ask.prompt, answer))
                if self._seat.uses:
                    self._take_inner_calls(answer)
                if breaks_off(self._stage, answer):
                    return Ending()

    def _tools(self) -> Toolbox:
        """Return the episode's toolbox, and open it on first use."""
        episodes = self._stage.episodes
        if not (episodes and episodes.toolboxes):
            raise EpisodeFault("the episode called a tool, and its stage has none")
        self._sender.calls.release(self._caller)  # No other unit is to wait for money while a tool runs.
        self._toolbox = self._toolbox or episodes.toolboxes.open(self._owed.unit)
        return self._toolbox

    def _call_for(self, ask: Ask) -> Call:
        """Return the call that the ledger has for this step of the episode, or else record a new one."""
        owed, step = self._owed, len(self._calls) + 1
        wanted = owed.opening if ask.prompt is None else self._new_call(ask, step)
        for _, stored_step, call in owed.steps:
            if stored_step == step and call.request == wanted.request:
                call.body = wanted.body
                return call
            if stored_step == step and self._run.is_older:  # Its release may have built the request with other bytes.
                call.body = self._run.ledger.blob(call.request)
                return call
        paid = sum(stored_step == step and call.is_answered for _, stored_step, call in owed.steps)
        others = self._stage.episodes.other_seats if self._stage.episodes else ()
        if paid > 1 and self._is_agent and self._sender.has_batches([owed.unit.seat, *others]):
            raise EpisodeFault(UNSTEADY_TOOLS)  # It is replayed after each batch, so it would buy this step for ever.
        call = owed.calls_of_slice.setdefault(wanted.id, wanted) if ask.shared else wanted
        call.body = wanted.body
        owed.steps.append(CallOfUnit(owed.id, step, call))
        self._sender.calls.record(owed.steps[-1], is_frozen=call.request == owed.opening.request)
        return call

    def _new_call(self, ask: Ask, step: int) -> Call:
        """Render what an episode asks next as a call."""
        owed, unit = self._owed, self._owed.unit
        seat, stage = ask.user_seat or unit.seat, replace(self._stage, treated=False) if ask.user_seat else self._stage
        built = render_call(self._study, stage, replace(unit, seat=seat, prompt=ask.prompt, params=ask.params))
        request = sha256(built.body)
        answerer = self._study.spec.seats[seat]
        # A program's own calls belong to one unit, and so does a table's row.
        is_shared = ask.shared and not (answerer.uses or answerer.path)
        owner = [stage.name, unit.item, unit.variant, unit.stratum, unit.draw] if is_shared else owed.id
        id = sha256(canonical([owner, step, seat, request]))[:20]
        purpose = "user" if ask.user_seat else owed.opening.purpose
        size = built.prompt_bound, output_cap(built.params)
        return Call(id, owed.id, step, purpose, seat, request, *size, built.body, unit.arm)

    def _fault_in(self, call: Call) -> str | None:
        """Read the arm's settings back from the bytes of a request, and say how they differ."""
        if sha256(call.body) != call.request:
            return "its request is not the one that was frozen"
        if self._run.is_older or call.purpose == "user" or not self._sender.is_treated(self._owed.unit):
            return None
        return treatment_fault(self._study, self._stage, self._owed.unit, call.body)

    def _take_inner_calls(self, reply: Reply) -> None:
        """Find the calls that a program's reply names. If a provider left one unanswered, the unit is dropped.

        That holds whatever the program made of the error, so that no score decides which units count.
        """
        made = {step.call.id: step.call for step in self._owed.steps}
        self._caller.inner |= {id: made[id] for id in reply.native.get("calls", ()) if id in made}
        answered = {call.request for call in self._inner if call.is_answered}
        for call in self._inner:
            if call.last and call.is_dropped and not (call.is_unservable or call.request in answered):
                raise CallDropped(call.last.cause, call.last.detail["excerpt"])

    def _transcript(self, ending: Ending, state: Any = None) -> Transcript | None:
        """Return the transcript of an episode or of a program's calls, or None for a single call."""
        first, last = self._turns[0], self._turns[-1]
        if self._seat.uses:
            return self._transcript_of_program()
        if first.prompt is None or last.prompt is None:
            return None
        messages = ending.messages or last.prompt.after(last.reply).messages
        costs = _costs_usd([turn.call for turn in self._turns])
        return Transcript(messages, len(first.prompt.messages), state, ending.out_of_steps, self._is_agent, costs)

    def _transcript_of_program(self) -> Transcript:
        answered = [call for call in self._inner if call.is_answered]
        seats = self._study.spec.seats
        wires = [*map(self._sender.calls.wire_of, answered)] or [seats[used].wire for used in self._seat.uses]
        marked = all(wire.marks_tool_errors for wire in wires)
        transcript = transcript_of_calls(self._exchanges(answered))
        return replace(transcript, costs_usd=_costs_usd(answered), errors_are_marked=marked)

    def _transcript_so_far(self) -> Transcript | None:
        """Return the transcript of an episode that broke off, or None if the model had not yet replied."""
        said = Ending(self._unanswered.messages if self._unanswered else ())
        transcript = self._transcript(said) if self._turns else None
        return transcript and replace(transcript, broke_off=True)

    def _exchanges(self, calls: Sequence[Call]) -> Iterator[tuple[list[Message], Reply]]:
        """Yield the messages of each of a program's requests, with its reply."""
        stored = exchanges(self._run, [call.last.attempt for call in calls if call.last])
        for call, (request, reply) in zip(calls, stored, strict=True):
            wire, asked = self._sender.calls.wire_of(call), []
            assert isinstance(wire, ProxiedFormat)
            with suppress(AttributeError, LookupError, TypeError):  # A provider may take a shape that we do not know.
                asked = list(wire.messages_in(json.loads(request)))
            yield asked, self._sender.calls.stored_reply(call, reply)

    def _note_divergence(self) -> None:
        """Say so if a resumed episode left behind calls that it had paid for."""
        used = {call.id for call in (*self._calls, *self._inner)}
        left = [step.step for step in self._owed.steps if step.call.id not in used and step.call.is_answered]
        if left:
            self._run.note(events.Diverged, unit=self._owed.id, step=min(left))
            unit = self._owed.unit
            self._sender.job.control.on_message(
                f"The item {excerpt(unit.item)} in the arm {unit.arm} did not repeat itself on resuming, so it went "
                f"on with new calls from step {min(left)}."
            )

    @property
    def _inner(self) -> list[Call]:
        """The calls that a user's program made while it answered."""
        return list(self._caller.inner.values())

    def _end_as_read(self, reading: Reading, transcript: Transcript | None) -> UnitEnd:
        self._sender.first_replies.count_reading(self._owed.unit.seat, reading)
        calls = [turn.call for turn in self._turns] or self._calls
        record = reading.record | (_route(calls[-1]) if calls else {})
        return self._end(reading.outcome, cause_of(reading), record, transcript)._replace(score=reading.score)

    def _end(
        self, outcome: Outcome, cause: str | None, record: Mapping[str, Any], transcript: Transcript | None = None
    ) -> UnitEnd:
        """Return the unit's outcome with the total cost, latency and output tokens of its calls."""
        owed, ids = self._owed, [call.id for call in (*self._calls, *self._inner)]
        record = record if ids == [owed.id] else {**record, "calls": ids}
        if transcript:
            record = {**record, "transcript": self._sender.recorder.add_blob(transcript.to_json())}
        sendings = sum(step.call.sendings for step in owed.steps if step.call.unit == owed.id)
        turns = [call.last for call in self._calls if call.last and call.purpose != "user"]
        inner = [call.last for call in self._inner if call.last and call.is_answered]
        cost = _total([reply.cost for reply in (*turns, *inner)])
        latency = _total([reply.detail.get("latency_s") for reply in turns])
        tokens = _total([reply.detail["usage"][3] if "usage" in reply.detail else None for reply in inner or turns])
        return UnitEnd(owed.id, outcome, cause, None, record, sendings, cost, latency and round(latency, 6), tokens)


def _route(call: Call) -> dict[str, str]:
    """Return the upstream provider that served a call as a field, or nothing if none is known."""
    return {"route": call.last.detail["route"]} if call.last and "route" in call.last.detail else {}


def _costs_usd(calls: Sequence[Call]) -> list[float | None]:
    """Return each call's cost in dollars, or None where it is unknown."""
    return [usd(call.last.cost) if call.last else None for call in calls]


def _total(amounts: list[Any]) -> Any:
    """Return the sum of the amounts, or None if one is unknown."""
    return sum(amounts) if amounts and None not in amounts else None
