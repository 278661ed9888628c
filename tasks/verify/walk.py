"""One pass over a run's units, in which each unit's calls are read again and must lead to its stored outcome."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from sys import intern
from typing import Any

from equipoise.tasks.verify.bills import PICO
from equipoise.tasks.verify.calls import OWN_FAULTS, CallChecks, Settled, bare
from equipoise.tasks.verify.check import Expected, IndependentCheck, Step
from equipoise.tasks.verify.grades import PairCounts, fill_measures
from equipoise.tasks.verify.queries import Queries, Sending, StoredCall, UnitRow
from equipoise.tasks.verify.stored import Row, Stored, compact, digest, quoted
from equipoise.tasks.verify.tally import Tally, agrees, differing
from equipoise.units.measure import UNREADABLE
from equipoise.units.messages import Reply

LONGEST_TEXT = 200_000
_NO_FIELDS: dict[str, Any] = {}
_COMMON_SCORES: dict[float | None, float] = {0.0: 0.0, 1.0: 1.0}
_stored_json = json.JSONDecoder().raw_decode


class Walk:
    """Checks each unit against its calls and fills `stored.rows`. Of the bytes, it keeps only digests."""

    def __init__(self, tally: Tally, stored: Stored, checks: IndependentCheck | None) -> None:
        self.calls = CallChecks(tally, stored)
        self.grid = sha256()
        self.unit_digests: dict[str, bytearray] = defaultdict(bytearray)
        self.pairwise: list[PairCounts] = []
        self.outcomes_seen = 0
        self._tally, self._stored, self._checks = tally, stored, checks
        self._data: dict[str, Any] = {}
        self._keeps_text = checks and (checks.figures or checks.compute)
        self._measures = {rule["measure"] for rule in stored.design["contrasts"] + stored.design["rules"]["void_under"]}
        self._measures |= {UNREADABLE, *(name for stage in stored.stages for name in stored.measures(stage))}

    def through(self, queries: Queries) -> None:
        """Check every stored unit, call and probe of the run, and keep the rows for the later checks."""
        arms = queries.arms()
        rows: dict[str, list[Row]] = {stage: [] for stage in self._stored.stages}
        for unit, calls in queries.units():
            row = None
            try:
                record = _stored_json(unit.record)[0] if unit.record else _NO_FIELDS
                row = self._row(unit, record, arms)
                rows[row.stage].append(row)
                if self._is_whole(row, unit, calls) and not self._stored.is_older:
                    self._episode(row, unit, record.get("calls", [row.unit]), calls)
                self._shrink(row)
            except Exception as error:
                self._tally.unreadable(row or f"unit {unit.unit}", error)
        for probe in queries.probes():
            self.calls.probe(probe)
        self.calls.reused.check(queries)
        self._data.clear()
        for found in rows.values():
            found.sort(key=lambda row: row.position)
        self._stored.rows = rows
        if not self._stored.is_older:
            self.pairwise = fill_measures(self._stored)
            self._compute()

    def _row(self, columns: UnitRow, record: dict[str, Any], arms: dict[str, str]) -> Row:
        """Build a unit's row from the ledger, check its id and request, and add it to the running digests."""
        unit, stage, item, cluster, code, variant, seat, stratum, draw, position, data, request, content = columns[:13]
        outcome, score, cause = columns.outcome, columns.score, columns.cause
        self.unit_digests[stage] += sha256(f"{unit} {seat} {request or sha256().hexdigest()} {data}".encode()).digest()
        if outcome is not None:
            self.outcomes_seen += 1
            self.grid.update(f'["{unit}",{quoted(code)},"{outcome}",{bare(score)},{quoted(columns.record)}]\n'.encode())
        if data not in self._data:
            self._data[data] = json.loads(data)
        arm, route = arms.get(code, "unknown"), record.get("route")
        row = Row(
            unit, intern(stage), intern(item), intern(cluster), arm, intern(variant), intern(seat), intern(stratum),
            draw, position, self._data[data], intern(outcome or "pending"), score, record.get("text", ""),
            record.get("fields") or _NO_FIELDS, record.get("reason"), route and intern(route),
            applied=record.get("applied"), cause=cause and intern(cause), cut_off=record.get("cut_off", False),
            earlier_scores=record.get("earlier_scores", ()), transcript=record.get("transcript"),
        )  # fmt: skip
        place = f"[{quoted(stage)},{quoted(item)},{quoted(arm)},{quoted(variant)},{quoted(stratum)},{draw}]"
        self._tally.checked += 2
        if sha256(place.encode()).hexdigest()[:20] != unit:
            self._tally.mismatch(row, "its id is that of another place in the design, so its place or arm was altered")
        if request and (content is None or sha256(content).hexdigest() != request):
            self._tally.mismatch(row, f"its request {'is missing' if content is None else 'was altered'}")
        return row

    def _is_whole(self, row: Row, unit: UnitRow, calls: Sequence[StoredCall]) -> bool:
        """Check that the unit has its outcome, and every call, attempt and reply that the outcome counts."""
        whole = [self.calls.whole(row, call) for call in calls]
        if unit.sendings is None:
            self._tally.mismatch(row, "its outcome is missing")
            return False
        own = [[sending.number for sending in call.sendings] for call in calls if not call.shared]
        # Release 0.2.0 had a unit for each turn, and a continued run finishes that unit's call without it.
        if self._stored.is_older and row.outcome == "skipped":
            return all(whole)
        if len(own) <= 1 and unit.sendings <= 10_000:
            numbers = own[0] if own else []
            for number in sorted(set(numbers) ^ set(range(1, unit.sendings + 1))):
                self._tally.mismatch(row, f"its attempt {number} was {'added' if number in numbers else 'removed'}")
                whole.append(False)
        elif sum(map(len, own)) != unit.sendings or any(found != [*range(1, len(found) + 1)] for found in own):
            self._tally.mismatch(row, "an attempt of one of its calls was added or removed")
            whole.append(False)
        return all(whole)

    def _episode(self, row: Row, unit: UnitRow, used: list[str], calls: Sequence[StoredCall]) -> None:
        """Check that a unit's calls follow the retry rules and bear out its stored outcome and measures."""
        tally, stage = self._tally, self._stored.stages[row.stage]
        tally.checked += 1
        if stage["in_code"] and not calls:
            return
        by_id = {call.id: call for call in calls}
        if row.transcript and digest(self._stored.blob(row.transcript)) != row.transcript:
            tally.mismatch(row, "its transcript was altered")
        turns = [id for id in used if id in by_id and by_id[id].purpose in ("turn", "judge")]
        retries = stage["on_model_failure"] == "retry"
        settled = {
            call.id: self.calls.settle(row, call, partial(self._is_retried, row, call, turns[-1:], retries))
            for call in calls
        }
        for call in calls:
            self._check_place(row, unit, call)
        if row.outcome == "skipped":
            if used and settled.get(used[-1], Settled()).reply:
                tally.mismatch(row, "its outcome is skipped, and its last call was answered")
            return
        if not used and row.outcome == "harness_error":
            tally.unchecked("the causes of harness errors")
            return
        if not used or not by_id.keys() >= set(used):
            tally.mismatch(row, f"its outcome is {row.outcome}, and its attempts give none")
            return
        inner = [settled[id] for id in used if by_id[id].purpose == "inner"]
        self._check_measures(row, unit, [settled[id] for id in turns], inner)
        last = settled[next(id for id in reversed(used) if by_id[id].purpose != "inner")]
        last = settled[turns[-1]] if turns and not last.dropped else last
        if last.reply:  # A program that lacked a provider is not scored, unless it asked again and was answered.
            answered = {by_id[id].request for id in used if settled[id].reply}
            lacking = (settled[id] for id in used if by_id[id].purpose == "inner" and by_id[id].request not in answered)
            last = next((end for end in lacking if end.dropped and end.cause not in OWN_FAULTS), last)
        if row.route != last.route and not inner:
            tally.mismatch(row, f"its route {differing(row.route, 'its reply gives', last.route)}")
        if last.reply is None:
            self._expect_outcome(row, "dropped" if last.dropped else "none", last.cause)
        elif row.outcome == "harness_error":
            tally.unchecked("the causes of harness errors")
        else:
            steps = [Step(by_id[id].purpose, by_id[id].content, settled[id].reply) for id in used]
            self._check_reading(row, steps, last.reply, last.cause)
            if self._stored.design["seats"][row.seat].get("uses"):
                self._check_counts_of_program(row, last.reply, [end.reply for end in inner if end.reply])

    def _check_counts_of_program(self, row: Row, answer: Reply, replies: Sequence[Reply]) -> None:
        """Check a program's steps and tool calls against its model's replies, and its errors against its transcript."""
        transcript = json.loads(self._stored.blob(row.transcript)) if row.transcript else {}
        said = transcript["messages"][transcript["start"] :] if transcript else ()
        counts = {
            "steps": len(replies),
            "tool_calls": sum(len(reply.tool_calls) for reply in replies),
            "tool_errors": sum("is_error" in message for message in said),
        }
        for name, count in counts.items():
            is_ours = name not in answer.fields and name not in self._stored.scorers
            if is_ours and row.fields.get(name, count) != count:
                self._tally.mismatch(row, f"its {name} are {row.fields[name]}, and its calls give {count}")

    def _check_place(self, row: Row, unit: UnitRow, call: StoredCall) -> None:
        """Check that a call's id follows from its unit or block, its step, its seat and its request."""
        if call.id == row.unit:
            holds = (call.step, call.seat, call.request) == (1, row.seat, unit.request) and not call.shared
        else:
            owners = row.unit, [row.stage, row.item, row.variant, row.stratum, row.draw]
            ids = [digest(compact([owner, call.step, call.seat, call.request]).encode())[:20] for owner in owners]
            holds = call.id in ids[call.shared :]
        if not holds:
            self._tally.mismatch(row, f"its call at step {call.step} sent another request than the frozen one")

    def _check_measures(self, row: Row, unit: UnitRow, turns: Sequence[Settled], inner: Sequence[Settled]) -> None:
        answered = [end for end in inner if not end.dropped]
        cost, latency = _total([end.cost for end in (*turns, *answered)]), _total([end.latency_s for end in turns])
        output = _total([end.output_tokens for end in answered or turns])
        row.call = cost and cost / PICO, latency and round(latency, 6), output
        stored, found = [unit.cost, unit.latency_s, unit.output_tokens], [cost, row.call[1], output]
        if stored != found and not agrees(stored, found):
            self._tally.mismatch(row, "its cost, latency or tokens are not those of its calls")

    def _expect_outcome(self, row: Row, outcome: str, cause: str | None) -> None:
        """Record a mismatch if a row's outcome or cause is not what its attempts give."""
        if row.outcome != outcome:
            self._tally.mismatch(row, f"its outcome is {row.outcome}, and its attempts give {outcome}")
        elif row.cause != (None if outcome == "scored" else cause):
            self._tally.mismatch(row, f"its cause is {row.cause}, and its attempts give {cause}")

    def _check_reading(self, row: Row, steps: Sequence[Step], reply: Reply, cause: str | None) -> None:
        tally = self._tally
        replies = [step.reply for step in steps if step.purpose in ("turn", "judge") and step.reply]
        expected = self._expected(row, reply) or self._as_stored(row, failed=cause != "ok")
        self._expect_outcome(row, self._compare(row, expected, "its reply"), cause)
        if row.cut_off != any(turn.cut_off for turn in replies):
            tally.mismatch(row, "it is counted wrongly among the replies that were cut off")
        if row.earlier_scores:
            earlier = [self._expected(row, turn) for turn in replies[:-1]]
            scores = [self._score_of(row, found) for found in earlier if found]
            if len(scores) == len(earlier) and not agrees(list(row.earlier_scores), scores):
                tally.mismatch(row, f"its earlier scores {differing(row.earlier_scores, 'its replies give', scores)}")
        if self._checks and self._stored.stages[row.stage].get("episodes"):
            for fault in self._checks.episode(self._stored, row, steps):
                tally.mismatch(row, fault)

    def _is_retried(
        self, row: Row, call: StoredCall, last_turn: list[str], retries: bool, reply: Reply, sending: Sending
    ) -> bool:
        if not retries or call.purpose not in ("turn", "judge"):
            return False
        if [call.id] != last_turn:
            return self._breaks_off(row, reply) or (bool(sending.dead) and reply.is_blank)
        if row.outcome == "harness_error" and sending is call.sendings[-1]:
            return False
        return (self._expected(row, reply) or self._as_stored(row, failed=sending.cause != "ok")).failed

    def _breaks_off(self, row: Row, reply: Reply) -> bool:
        """Return whether a reply is a model failure before any scoring: refused, malformed, failed or cut off."""
        cut_off = reply.cut_off and self._stored.stages[row.stage]["cut_off_fails"]
        return bool(reply.refused or reply.malformed or reply.failure or cut_off)

    def _expected(self, row: Row, reply: Reply) -> Expected | None:
        """Return what a reply should have scored, or None if the verifier cannot say."""
        if self._breaks_off(row, reply):
            return Expected(text=reply.text, failed=True)
        expected = self._checks.read(self._stored, row, reply) if self._checks else None
        if expected and reply.fields:
            return expected._replace(fields={**reply.fields, **(expected.fields or _NO_FIELDS)})
        return expected

    def _as_stored(self, row: Row, *, failed: bool) -> Expected:
        """Take a row's stored score on trust, and record that it was not checked."""
        self._tally.unchecked(f'the scores and fields of the stage "{row.stage}"')
        return Expected(row.score, failed=failed)

    def _score_of(self, row: Row, expected: Expected) -> float | None:
        """Return the score that a row should have, which for a model failure is the worst."""
        stage = self._stored.stages[row.stage]
        if expected.failed:
            return stage["score_range"] and (min if stage["better"] == "higher" else max)(stage["score_range"])
        return None if expected.score is None else float(expected.score)

    def _compare(self, row: Row, expected: Expected, source: str) -> str:
        score = self._score_of(row, expected)
        self._tally.checked += 1
        if row.score != score and not agrees(row.score, score):
            self._tally.mismatch(row, f"its score {differing(row.score, source + ' gives', score)}")
        if expected.text is not None and row.text != expected.text[:LONGEST_TEXT]:
            self._tally.mismatch(row, f"its text {differing(row.text, source + ' gives', expected.text)}")
        for name, value in (expected.fields or _NO_FIELDS).items():
            kept = row.fields.get(name)
            if kept != value and not agrees(kept, value):
                self._tally.mismatch(row, f"its field {name} {differing(kept, source + ' gives', value)}")
        return "failed" if expected.failed else "scored"

    def _shrink(self, row: Row) -> None:
        """Save memory by hashing a row's text and dropping its spare fields, unless an adapter reads them.

        Where no adapter's check will read a text, it only has to be told apart from the others.
        """
        if not self._keeps_text:
            row.text = intern(row.text if len(row.text) < 20 else str(hash(row.text)))
            row.reason, row.score = None, _COMMON_SCORES.get(row.score, row.score)
            if row.fields:
                row.fields = {name: row.fields[name] for name in self._measures & row.fields.keys()} or _NO_FIELDS

    def _compute(self) -> None:
        compute = (self._checks and self._checks.compute) or (lambda stored, row: None)
        for name, stage in self._stored.stages.items():
            for row in self._stored.rows[name] if stage["in_code"] else ():
                if row.outcome == "harness_error":
                    self._tally.unchecked("the causes of harness errors")
                elif row.outcome in ("scored", "failed"):
                    with self._tally.reading(row):
                        expected = compute(self._stored, row) or self._as_stored(row, failed=not row.usable)
                        outcome = self._compare(row, expected, "the check")
                        if outcome != row.outcome:
                            self._tally.mismatch(row, f"its outcome is {row.outcome}, and the check gives {outcome}")


def _total(amounts: Sequence[Any]) -> Any:
    """Return the sum, or None if there are no amounts or any is unknown."""
    return sum(amounts) if amounts and None not in amounts else None
