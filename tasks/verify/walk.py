"""One pass over a run's units, in which each attempt is read again and must lead to the stored outcome."""

import json
from collections import Counter, defaultdict
from hashlib import sha256
from sys import intern
from typing import Any

from equipoise.measure import UNREADABLE
from equipoise.stopping import NOT_SENT
from equipoise.tasks.verify import bills
from equipoise.tasks.verify.check import Expected, IndependentCheck
from equipoise.tasks.verify.grades import fill_measures
from equipoise.tasks.verify.queries import Queries, Sending, UnitRow
from equipoise.tasks.verify.reused import Reused
from equipoise.tasks.verify.stored import Row, Stored, quoted
from equipoise.tasks.verify.tally import Tally, agrees, differing
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.units import ANSWERED_CAUSES, FAILED_EARLIER, GIVEN_UP, Reply

LONGEST_TEXT = 200_000
NEVER_WHOLE = ("deadline", "broken_connection", "too_large", "lost", "not_connected")
NEVER_SERVABLE = ("too_long", "moderated")
NOT_COUNTED = ("throttled", "not_connected")
_NO_FIELDS: dict[str, Any] = {}
_COMMON_SCORES: dict[float | None, float] = {0.0: 0.0, 1.0: 1.0}
_TRUTH = ("false", "true")
_stored_json = json.JSONDecoder().raw_decode


class Walk:
    """Fills `stored.rows`, and keeps of the bytes only their digests."""

    def __init__(self, tally: Tally, stored: Stored, checks: IndependentCheck | None) -> None:
        self.bills, self.reused = bills.Bills(), Reused(tally)
        self.grid, self.attempts = sha256(), sha256()
        self.unit_digests: dict[str, bytearray] = defaultdict(bytearray)
        self._readings: dict[tuple[str, str, str], Counter[bool]] = defaultdict(Counter)
        self.pairwise: list[dict[str, Any]] = []
        self.seen = {"attempts": 0, "replies": 0, "outcomes": 0}
        self._tally, self._stored, self._checks = tally, stored, checks
        seats, billing = stored.design["seats"], stored.rulebook.billing
        listed = {one["seat"]: one for one in stored.lock["preflight"]["seats"] if "price" in one}
        self._seats = {
            name: (seat["api"], bills.rates_of(seat | listed.get(name, {}), billing)) for name, seat in seats.items()
        }
        self._data: dict[str, Any] = {}
        self._keeps_text = (checks and (checks.figures or checks.compute)) or any(
            "against" in stage or "follow_ups" in stored.options for stage in stored.stages.values()
        )
        self._measures = {one["measure"] for one in stored.design["contrasts"] + stored.design["rules"]["void_under"]}
        self._measures |= {UNREADABLE, *(name for stage in stored.stages for name in stored.measures(stage))}

    def through(self, queries: Queries) -> None:
        arms = queries.arms()
        rows: dict[str, list[Row]] = {stage: [] for stage in self._stored.stages}
        for unit, sendings in queries.units():
            row = None
            try:
                row = self._unit(unit, arms)
                rows[row.stage].append(row)
                self._history(row, unit, sendings)
                self._failed_earlier(row)
                self._count_guesses(row)
                self._shrink(row)
            except Exception as error:
                self._tally.unreadable(row or f"unit {unit.unit}", error)
        self._probes(queries)
        self.reused.check(queries)
        self._data.clear()
        for found in rows.values():
            found.sort(key=lambda row: row.position)
        self._stored.rows = rows
        self.pairwise = fill_measures(self._stored)
        self._compute()

    def _unit(self, columns: UnitRow, arms: dict[str, str]) -> Row:
        unit, stage, item, cluster, code, variant, seat, stratum, draw, position, data = columns[:11]
        request, content, outcome, score, _, record = columns[11:]
        sent = request or sha256().hexdigest()
        self.unit_digests[stage] += sha256(f"{unit} {seat} {sent} {data}".encode()).digest()
        if outcome is not None:
            self.seen["outcomes"] += 1
            self.grid.update(f'["{unit}",{quoted(code)},"{outcome}",{_bare(score)},{quoted(record)}]\n'.encode())
        if data not in self._data:
            self._data[data] = json.loads(data)
        kept = _stored_json(record)[0] if record else _NO_FIELDS
        arm, route = arms.get(code, "unknown"), kept.get("route")
        row = Row(
            unit, intern(stage), intern(item), intern(cluster), arm, intern(variant), intern(seat), intern(stratum),
            draw, position, self._data[data], intern(outcome or "pending"), score, kept.get("text", ""),
            kept.get("fields") or _NO_FIELDS, kept.get("reason"), route and intern(route),
            applied=kept.get("applied"),
        )  # fmt: skip
        place = f"[{quoted(stage)},{quoted(item)},{quoted(arm)},{quoted(variant)},{quoted(stratum)},{draw}]"
        self._tally.checked += 2
        if sha256(place.encode()).hexdigest()[:20] != unit:
            self._tally.mismatch(row, "its id is that of another place in the design, so its place or arm was altered")
        if request and (content is None or sha256(content).hexdigest() != request):
            self._tally.mismatch(row, f"its request {'is missing' if content is None else 'was altered'}")
        return row

    def _history(self, row: Row, unit: UnitRow, sendings: list[Sending]) -> None:
        """The attempts must be those that the rules allow, and end as the outcome says."""
        tally, frozen, expected = self._tally, unit.request, unit.sendings
        self.seen["attempts"] += len(sendings)
        if expected is None:
            tally.mismatch(row, "its outcome is missing")
        elif len(sendings) != expected or (sendings and (sendings[0].number, sendings[-1].number) != (1, expected)):
            numbers = [sending.number for sending in sendings]
            for number in sorted(set(numbers) ^ set(range(1, min(expected, 10_000) + 1))):
                tally.mismatch(row, f"its attempt {number} was {'added' if number in numbers else 'removed'}")
        used, ending = 0, None
        for sending in sendings:
            if sending.request != frozen:
                tally.mismatch(row, f"its attempt {sending.number} sent another request than the frozen one")
            if ending or sending.attempt != used + 1:
                tally.mismatch(row, f"its attempt {sending.number} is not one that the rule of one retry allows")
            if sending.cause is None:
                tally.mismatch(row, f"the reply to its attempt {sending.number} is missing")
                return
            used += bool(sending.counts)
            ending = self._sending(row, sending, last=sending is sendings[-1])
        tally.checked += 1
        if ending is None and self._stored.stages[row.stage]["in_code"] and not frozen:
            return
        if expected == len(sendings) and row.outcome != (ending or "skipped"):
            tally.mismatch(row, f"its outcome is {row.outcome}, and its attempts give {ending or 'none'}")

    def _probes(self, queries: Queries) -> None:
        for name, sending in queries.probes():
            self.seen["attempts"] += 1
            cost = sending.reserved
            if sending.cause is None:  # The process ended while it was in flight.
                self.bills.assumed += cost or 0
            else:
                _, _, cost = self._stored_and_billed(name, name, name.split(" ", 2)[2], sending)
            self.bills.probes.append(cost)

    def _stored_and_billed(
        self, place: Row | str, unit: str, seat: str, sending: Sending
    ) -> tuple[ParsedReply, list[int] | None, int | None]:
        """Check an attempt's digest and its charge, and give its reply, tokens and cost."""
        number, attempt, request, reserved, cause, counts, dead, status, charged, detail, content, sealed = sending
        tally = self._tally
        self.seen["replies"] += 1
        self.attempts.update(f'["{sealed}"]\n'.encode())
        facts = (
            f'["{unit}",{number},{attempt},"{request}",{_bare(reserved)},"{cause}",{_TRUTH[counts]},{_TRUTH[dead]},'
            f'{_bare(status)},{_bare(charged)},{quoted(detail)},"{sha256(content).hexdigest()}"]'
        )
        tally.checked += 3
        if sha256(facts.encode()).hexdigest() != sealed:
            tally.mismatch(place, f"its attempt {number} or the reply to it was altered")

        (api, rates), billing = self._seats[seat], self._stored.rulebook.billing
        raw = RawReply(status, {}, content)
        parsed = ParsedReply(cause) if cause in NEVER_WHOLE else parse(FORMATS[api], raw, self._stored.rulebook)
        tokens = bills.tokens_in(api, parsed.billed, billing)
        if api not in bills.BILLED_APIS:
            tokens = list(parsed.usage) if parsed.usage else None
            tally.unchecked(f'how "{api}" counts tokens')
        cost = bills.cost_of(parsed.billed, tokens, rates, billing)
        if isinstance(place, Row) and '"reused":' in detail:
            self.reused.add(place, sending, json.loads(detail)["reused"], cost)
            cost = 0
        elif cost is None:
            cost = reserved if counts and not parsed.unbilled else 0
            self.bills.assumed += cost or 0
        if cost != charged:
            tally.mismatch(place, f"its attempt {number} was charged {charged} picodollars, and its reply gives {cost}")
        return parsed, tokens, cost

    def _sending(self, row: Row, sending: Sending, *, last: bool) -> str | None:
        """Check one attempt, and give the outcome with which it ends the unit, if it does."""
        number, attempt, _, reserved, cause, counts, dead, _, _, detail, _, _ = sending
        parsed, tokens, cost = self._stored_and_billed(row, row.unit, row.seat, sending)
        tally, served = self._tally, parsed.served
        reused = '"reused":' in detail
        if last and self._stored.rulebook.call_measures:
            kept = json.loads(detail)
            known = cost if tokens or cost != reserved or "billed" in kept else None
            worth = kept["reused"]["worth"] if reused else known
            row.call = worth and worth / bills.PICO, kept.get("latency_s"), tokens[3] if tokens else None
        if cause != "not_connected" and not reused:
            self.bills.add(row, cost, tokens, served)
        self.bills.retried += attempt == 2 and bool(counts)
        if last and row.outcome != "skipped" and row.route != served.get("route"):
            tally.mismatch(row, f"its route {differing(row.route, 'its reply gives', served.get('route'))}")

        reply = None if cause == "cached_reply" else parsed.reply
        if reply is None or cause not in ANSWERED_CAUSES:
            if reply or cause in ANSWERED_CAUSES:
                tally.mismatch(row, f"its attempt {number} is filed as {cause}, which its reply does not bear out")
            if bool(dead) != bool(counts) or (counts and cause in NOT_COUNTED):
                tally.mismatch(row, f"its attempt {number} ({cause}) is counted wrongly")
            return "dropped" if dead and (attempt == 2 or cause in NEVER_SERVABLE) else None
        if last and row.outcome == "harness_error":
            tally.unchecked("the causes of harness errors")
            return row.outcome
        expected = self._expected(row, reply) or self._as_stored(row, failed=cause != "ok")
        again = expected.failed and self._stored.stages[row.stage]["on_model_failure"] == "retry"
        if not counts or bool(dead) != again:
            tally.mismatch(row, f"its attempt {number} is filed as {cause}, which its reply does not bear out")
        if again:
            return "dropped" if attempt == 2 else None
        return self._compare(row, expected, "its reply")

    def _expected(self, row: Row, reply: Reply) -> Expected | None:
        cut_off = reply.cut_off and self._stored.stages[row.stage]["cut_off_fails"]
        if reply.refused or reply.malformed or reply.failure or cut_off:
            return Expected(text=reply.text, failed=True)
        expected = self._checks.read(self._stored, row, reply) if self._checks else None
        if expected and reply.fields:
            return expected._replace(fields={**reply.fields, **(expected.fields or _NO_FIELDS)})
        return expected

    def _as_stored(self, row: Row, *, failed: bool) -> Expected:
        self._tally.unchecked(f'the scores and fields of the stage "{row.stage}"')
        return Expected(row.score, failed=failed)

    def _compare(self, row: Row, expected: Expected, source: str) -> str:
        score, stage = expected.score, self._stored.stages[row.stage]
        if expected.failed:
            score = stage["score_range"] and (min if stage["better"] == "higher" else max)(stage["score_range"])
        self._tally.checked += 1
        if row.score != score and not agrees(row.score, None if score is None else float(score)):
            self._tally.mismatch(row, f"its score {differing(row.score, source + ' gives', score)}")
        if expected.text is not None and row.text != expected.text[:LONGEST_TEXT]:
            self._tally.mismatch(row, f"its text {differing(row.text, source + ' gives', expected.text)}")
        for name, value in (expected.fields or _NO_FIELDS).items():
            if (kept := row.fields.get(name)) != value and not agrees(kept, value):
                self._tally.mismatch(row, f"its field {name} {differing(kept, source + ' gives', value)}")
        return "failed" if expected.failed else "scored"

    def _failed_earlier(self, row: Row) -> None:
        """The adapter's check holds this against the earlier turn's row."""
        if row.outcome == "skipped" and (row.reason or "").endswith(f": {FAILED_EARLIER}"):
            stage = self._stored.stages[row.stage]
            if stage["score_range"] or "measures" in stage:
                row.outcome = "failed"
                row.score = stage["score_range"] and stage["score_range"][stage["better"] == "lower"]

    def _count_guesses(self, row: Row) -> None:
        for name, marked in row.fields.items():
            if type(marked) is bool and f".{name}".endswith(".marked"):
                self._readings[row.stage, name[: -len(".marked")] or "score", row.arm][marked] += 1

    def guesses(self) -> list[dict[str, Any]]:
        return [
            {"stage": stage, "measure": measure, "arm": arm, "readings": counts.total(), "guessed": counts[False]}
            for (stage, measure, arm), counts in sorted(self._readings.items())
        ]

    def _shrink(self, row: Row) -> None:
        """Where no adapter's check will read a text, it only has to be told apart from the others."""
        if not self._keeps_text:
            row.text = intern(row.text if len(row.text) < 20 else str(hash(row.text)))
            row.reason = intern(str(row.reason)) if row.reason in (NOT_SENT, GIVEN_UP) else None
            row.score = _COMMON_SCORES.get(row.score, row.score)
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
                        if (outcome := self._compare(row, expected, "the check")) != row.outcome:
                            self._tally.mismatch(row, f"its outcome is {row.outcome}, and the check gives {outcome}")


def _bare(number: float | None) -> str:
    return "null" if number is None else repr(number)
