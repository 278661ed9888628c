"""One run in the ledger: its lock, its events, its plan and its outcomes."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from sys import intern
from typing import Any, Literal, ParamSpec, TypeVar, cast

import sqlalchemy as sa

from equipoise.errors import InputError
from equipoise.io.files import canonical, now, write_whole
from equipoise.ledger import schema
from equipoise.ledger.database import Ledger, usd
from equipoise.ledger.events import Event, Planned, Sealed, SheetWritten, TableTaken
from equipoise.ledger.schema import attempts, calls, conditions, events, outcomes, replies, runs, units
from equipoise.results.lock import Lock
from equipoise.results.records import RULEBOOK, Cell, Results
from equipoise.units.messages import NOTHING, Transcript
from equipoise.units.rows import Outcome, Row

Kind = Literal["run", "pilot", "critique", "baseline"]
"""A baseline is a copy of another study folder's run, which is there only for its replies."""
LOCK_FORMAT = 1
_read_json = json.JSONDecoder().raw_decode  # The ledger's JSON has no spaces around it to skip.
P = ParamSpec("P")
E = TypeVar("E", bound=Event)


def _looked_up(found: sa.Table, known: sa.Table, *keys: str) -> sa.ColumnElement[bool]:
    """Join each known row to the rows of the same run that have its keys in another table.

    PostgreSQL's statistics lag behind a new run, so it takes the run for one row, and would scan the whole run for
    each known row. Adding 0 hides which run is meant, and leaves it the lookup by key.
    """
    return sa.and_(found.c.run == known.c.run + 0, *(found.c[name] == known.c[name] for name in keys))


UNIT_OUTCOME = _looked_up(outcomes, units, "unit")
UNIT_CALL = _looked_up(calls, units, "unit")
CALL_UNIT = _looked_up(units, calls, "unit")
CALL_ATTEMPT = _looked_up(attempts, calls, "call")
ATTEMPT_REPLY = _looked_up(replies, attempts, "call", "number")
# An attempt that is still in flight stands at its reservation.
CHARGED = sa.case((replies.c.cause.is_(None), attempts.c.reserved), else_=replies.c.charged)
_NO_USAGE = sa.and_(*(sa.func.coalesce(replies.c.detail, "").not_like(f'%"{key}":%') for key in ("usage", "billed")))
_ASSUMED = sa.case((sa.and_(attempts.c.reserved == CHARGED, _NO_USAGE), attempts.c.reserved))
REUSED = attempts.c.source == "reused"
CONNECTED = replies.c.cause.is_distinct_from("not_connected")
ATTEMPTS_OF_UNITS = calls.join(attempts, CALL_ATTEMPT).outerjoin(replies, ATTEMPT_REPLY).join(units, CALL_UNIT)
"""Each attempt with its call and unit. A shared call stands once for each unit that refers to it."""
_REQUESTS = (
    sa.select(units.c.unit, schema.blobs.c.content)
    .join(schema.blobs, units.c.request == schema.blobs.c.digest)
    .where(units.c.run == sa.bindparam("run"), units.c.unit.in_(sa.bindparam("units", expanding=True)))
)


@dataclass(frozen=True)
class Run:
    """One frozen run of a study, with the queries that read it from the ledger."""

    ledger: Ledger
    id: int
    study: str
    kind: Kind
    number: int
    lock: Lock

    @property
    def label(self) -> str:
        """The name of the run's folder, such as "2" or "pilot-1"."""
        return str(self.number) if self.kind == "run" else f"{self.kind}-{self.number}"

    @property
    def is_older(self) -> bool:
        """Whether an earlier release, with other rules, froze the run."""
        return self.lock.get("rulebook") != RULEBOOK

    def folder(self, study_folder: Path) -> Path:
        """Return the folder of the run's results and report."""
        return study_folder / "runs" / self.label

    @cached_property
    def key(self) -> Mapping[str, str]:
        """The arm of each condition code."""
        query = sa.select(conditions.c.condition, conditions.c.arm).where(conditions.c.run == self.id)
        return {code: arm for code, arm in self.ledger.rows(query)}  # noqa: C416

    def materials(self) -> dict[str, bytes]:
        """Return the bytes of each file that the run froze, by name."""
        return {name: self.ledger.blob(digest) for name, digest in self.lock["digests"]["materials"].items()}

    def request(self, unit: str) -> bytes | None:
        """Return the body of a unit's first request, or None if the unit sends nothing."""
        return dict(self.requests([unit])).get(unit)

    def requests(self, of_units: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Return the id and the first request's body of each of these units that has a request."""
        for at in range(0, len(of_units), 1000):
            yield from self.ledger.rows(_REQUESTS, run=self.id, units=of_units[at : at + 1000])

    def note(self, kind: Callable[P, Event], /, *nothing: P.args, **detail: P.kwargs) -> None:
        with self.ledger.begin() as connection:
            self.note_in(connection, kind, detail)

    def note_in(self, connection: sa.Connection, kind: Callable[..., Event], detail: Mapping[str, Any]) -> None:
        row = {"run": self.id, "at": now(), "kind": _stored_name(kind), "detail": canonical(detail)}
        connection.execute(events.insert().values(row))

    def history(self, *where: sa.ColumnElement[bool]) -> list[Any]:
        """Return the run's events that meet the conditions, oldest first."""
        found = self.ledger.rows(sa.select(events).where(events.c.run == self.id, *where).order_by(events.c.id))
        return [{"event": event.kind, "at": event.at, **json.loads(event.detail)} for event in found]

    def events(self, kind: type[E]) -> list[E]:
        """Return the run's events of one kind, oldest first."""
        return self.history(events.c.kind == _stored_name(kind))

    def last(self, kind: type[E]) -> E | None:
        """Return the run's latest event of one kind, or None."""
        return next(reversed(self.events(kind)), None)

    @property
    def has_calls(self) -> bool:
        """Whether any request may have reached a model or a reader. A request that was rejected at once did not."""
        reached = sa.or_(replies.c.counts, replies.c.dead, replies.c.counts.is_(None))
        query = sa.select(attempts.c.call).outerjoin(replies, ATTEMPT_REPLY).where(attempts.c.run == self.id, reached)
        return self.ledger.scalar(query.limit(1)) is not None or bool(self.last(Sealed) or self.last(SheetWritten))

    def count_attempts(self) -> int:
        return int(self.ledger.scalar(sa.select(sa.func.count()).where(attempts.c.run == self.id)))

    def is_planned(self, stage: str, wave: int | None = None) -> bool:
        """Return whether a stage's units are stored for a wave, or with no wave given, for any wave."""
        return any(event["stage"] == stage and wave in (None, event.get("wave")) for event in self.events(Planned))

    def planned_so_far(self, stage: str) -> tuple[int, int, int]:
        """Return how many units, blocks and slices the stage has from earlier waves."""
        ends = (sa.func.max(units.c.position) + 1, sa.func.max(units.c.block) + 1, sa.func.max(units.c.slice))
        query = sa.select(*ends).where(units.c.run == self.id, units.c.stage == stage)
        [(count, blocks, slices)] = self.ledger.rows(query)
        return count or 0, blocks or 0, slices or 0

    def plan(
        self,
        stage: str,
        rows: Iterable[Mapping[str, Any]],
        skips: Mapping[str, tuple[str, str]],
        digest: str,
        wave: int | None = None,
    ) -> None:
        """Store a stage's units, all or none. Each row has the columns of `units`, with `arm` for `condition`.

        `skips` has the cause and the reason for each unit that is not to be sent.
        """
        codes = {arm: code for code, arm in self.key.items()}
        known = set(codes)
        names = units.columns.keys()

        def stored(row: Mapping[str, Any]) -> tuple[Any, ...]:
            code = codes.get(row["arm"]) or codes.setdefault(row["arm"], secrets.token_hex(6))
            return tuple(map({**row, "run": self.id, "stage": stage, "condition": code}.get, names))

        stream = map(stored, rows)
        with self.ledger.begin() as connection:
            while batch := list(islice(stream, 5000)):
                self.ledger.insert(connection, units, batch)
            if new := [{"run": self.id, "condition": codes[arm], "arm": arm} for arm in codes.keys() - known]:
                connection.execute(conditions.insert(), new)
            if skips:
                skipped = {"run": self.id, "outcome": Outcome.SKIPPED, "sendings": 0}
                ended = [
                    skipped | {"unit": unit, "cause": str(cause), "record": canonical({"reason": reason})}
                    for unit, (cause, reason) in skips.items()
                ]
                connection.execute(outcomes.insert(), ended)
            self.note_in(connection, Planned, {"stage": stage, "digest": digest} | ({"wave": wave} if wave else {}))
        vars(self).pop("key", None)

    def rows(self, stage: str) -> list[Row]:
        """Return a stage's units with their outcomes, unblinded, in the order of dispatch."""
        return sorted(self._rows(units.c.stage == stage), key=lambda row: row.position)

    def rows_by_item(self) -> Iterator[Row]:
        """Yield the units of all stages one by one, with each item's together, and q2's before q10's."""
        return self._rows(sa.true(), sa.func.length(units.c.item), units.c.item)

    def _rows(self, which: sa.ColumnElement[bool], *order: sa.ColumnElement[Any]) -> Iterator[Row]:
        """Yield the units that meet a condition, each with its outcome."""
        place = [
            units.c[name] for name in ("unit", "stage", "item", "cluster", "condition", "variant", "seat", "stratum")
        ]
        ending = outcomes.c["outcome", "score", "record", "cause", "cost", "latency_s", "output_tokens"]
        query = sa.select(*place, units.c.draw, units.c.position, units.c.data, *ending).outerjoin(
            outcomes, UNIT_OUTCOME
        )
        query = query.where(units.c.run == self.id, which).order_by(*order)
        key, loads = self.key, lru_cache(20_000)(lambda data: json.loads(data) or NOTHING)
        shared = lru_cache(256, typed=True)(lambda value: value)  # Rows share one copy of a repeated reply or number.
        found = self.ledger.rows(query)
        for unit, stage, item, cluster, code, variant, seat, stratum, draw, at, data, *stored in found:
            outcome, score, text, cause, cost, latency_s, output_tokens = stored
            record = _read_json(text)[0] if text else NOTHING
            where = intern(item), intern(cluster), key[code], intern(variant), intern(seat), intern(stratum), draw, at
            said = shared(record.get("text", ""))
            read = shared(score), said, record.get("fields") or NOTHING, loads(data), record.get("reason")
            route = record.get("route")
            made = route and intern(route), shared(usd(cost)), latency_s, output_tokens, cause and intern(cause)
            turns = record.get("cut_off", False), record.get("earlier_scores", ()), self._transcript_in(record)
            yield Row(unit, intern(stage), *where, Outcome(outcome or "pending"), *read, *made, *turns)

    def _transcript_in(self, record: Mapping[str, Any]) -> Callable[[], Transcript] | None:
        """Return a function that loads an outcome's transcript, or None if it has none."""
        digest = record.get("transcript")
        return (lambda: Transcript.from_json(self.ledger.blob(digest))) if digest else None

    def transcript_digests(self) -> list[str]:
        query = sa.select(outcomes.c.record).where(outcomes.c.run == self.id, outcomes.c.record.like('%"transcript"%'))
        records = (json.loads(record) for (record,) in self.ledger.rows(query))
        return [record["transcript"] for record in records if "transcript" in record]

    def write_materials(self, folder: Path) -> None:
        """Write the frozen files that lie inside the study's folder into another folder."""
        tables = {name: digest for taken in self.events(TableTaken) for name, digest in taken["files"].items()}
        for name, content in (self.materials() | {name: self.ledger.blob(tables[name]) for name in tables}).items():
            if "://" not in name and (folder / name).resolve().is_relative_to(folder.resolve()):
                write_whole(folder / name, content)

    def restate(self, rows: Iterable[Row]) -> None:
        """Store new readings of replies in place of the units' outcomes. A seal no longer holds, and is removed."""
        with self.ledger.begin() as connection:
            connection.execute(events.delete().where(events.c.run == self.id, events.c.kind == "sealed"))
            for row in rows:
                of_unit = outcomes.c.run == self.id, outcomes.c.unit == row.unit
                record = json.loads(connection.scalar(sa.select(outcomes.c.record).where(*of_unit)) or "{}")
                record |= {name: getattr(row, name) for name in ("text", "reason", "cut_off", "earlier_scores")}
                record = {name: value for name, value in (record | {"fields": dict(row.fields)}).items() if value}
                reading = {"outcome": row.outcome.value, "score": row.score, "cause": row.cause}
                connection.execute(outcomes.update().where(*of_unit).values(record=canonical(record), **reading))

    def cells(self) -> list[Cell]:
        """Return how many units had each outcome, for each stage, arm and seat."""
        place = (units.c.stage, units.c.condition, units.c.seat, outcomes.c.outcome)
        query = sa.select(*place, sa.func.count()).outerjoin(outcomes, UNIT_OUTCOME).where(units.c.run == self.id)
        order = [stage["name"] for stage in self.lock["stages"]]
        key = self.key
        cells: dict[tuple[str, str, str], dict[str, Any]] = {}
        for stage, code, seat, outcome, count in self.ledger.rows(query.group_by(*place)):
            empty = {"stage": stage, "arm": key[code], "seat": seat, "planned": 0} | {each.value: 0 for each in Outcome}
            cell = cells.setdefault((stage, key[code], seat), empty)
            cell["planned"] += count
            cell[outcome or "pending"] += count
        return [cast(Cell, cells[place]) for place in sorted(cells, key=lambda place: (order.index(place[0]), place))]

    def totals(self) -> Results:
        """Return the numbers of retried and reused units, the spend, and its assumed part. An unknown cost is None."""
        second = sa.and_(attempts.c.attempt == 2, sa.func.coalesce(replies.c.counts, sa.true()))
        query = sa.select(
            sa.func.count(sa.case((second, 1))),
            sa.func.sum(CHARGED),
            sa.func.sum(_ASSUMED),
            sa.func.count() - sa.func.count(CHARGED),
            sa.func.count(sa.case((REUSED, 1))),
        ).select_from(attempts.outerjoin(replies, ATTEMPT_REPLY))
        query = query.where(attempts.c.run == self.id)
        [(retried, charged, assumed, unknown, reused)] = self.ledger.rows(query)
        of_probes = sa.select(sa.func.count()).select_from(calls.join(attempts, CALL_ATTEMPT))
        probes = self.ledger.scalar(of_probes.where(calls.c.run == self.id, calls.c.unit == ""))
        spend, part = (None if unknown else usd(amount or 0) for amount in (charged, assumed))
        totals: Results = {"retried": retried, "reused": reused, "spend_usd": spend, "assumed_usd": part}
        return totals | {"probes": probes} if probes else totals

    def bills(self) -> Iterator[tuple[str, str, str, int | None, dict[str, Any]]]:
        """Yield the stage, seat, arm, picodollars and detail of each request that may have reached a provider."""
        query = sa.select(units.c.stage, calls.c.seat, units.c.condition, CHARGED, replies.c.detail)
        query = query.select_from(ATTEMPTS_OF_UNITS).where(calls.c.run == self.id, ~calls.c.shared, CONNECTED, ~REUSED)
        key, loads = self.key, lru_cache(1024)(json.loads)
        for stage, seat, code, charged, detail in self.ledger.rows(query):
            yield stage, seat, key[code], charged, loads(detail or "{}")

    def attempts(self, *, dead: bool = False, bodies: bool = False) -> Iterator[dict[str, Any]]:
        """Yield each request that may have reached a provider, or with `dead` the attrition log."""
        any_dead = sa.select(replies.c.call).where(replies.c.run == self.id, replies.c.dead).limit(1)
        if dead and self.ledger.scalar(any_dead) is None:  # Far quicker than the joins below.
            return
        query = (
            sa.select(*units.c["unit", "stage", "item", "condition", "variant", "draw"])
            .add_columns(*calls.c["seat", "call", "step", "purpose"], *attempts.c["source", "attempt", "sent_at"])
            .add_columns(*replies.c["ended_at", "cause", "dead", "counts", "http_status", "detail"])
            .add_columns(CHARGED.label("charged"))
            .select_from(ATTEMPTS_OF_UNITS)
            .where(calls.c.run == self.id, ~calls.c.shared, replies.c.dead if dead else CONNECTED)
            .order_by(attempts.c.sent_at, attempts.c.number, calls.c.unit)
        )
        if dead:  # Dead calls are few, so the joins are made for those alone.
            died = sa.select(replies.c.call).where(replies.c.run == self.id, replies.c.dead).correlate(None)
            query = query.where(calls.c.call.in_(died))
        if bodies:
            query = query.add_columns(replies.c.body.label("reply"), schema.blobs.c.content.label("request"))
            query = query.join(schema.blobs, schema.blobs.c.digest == attempts.c.request)
        for row in self.ledger.rows(query):
            attempt = row._asdict()
            attempt |= {
                "arm": self.key[attempt.pop("condition")],
                "cause": row.cause or "in_flight",
                "dead": bool(row.dead),
                "counts": row.counts is not False,
                "cost_usd": usd(attempt.pop("charged")),
                **json.loads(attempt.pop("detail") or "{}"),
            }
            yield attempt | {"reply": row.reply or b""} if bodies else attempt

    def seal(self) -> None:
        """Freeze the digests of the complete grid and of its attempts. From here on the key may be used."""
        if self.last(Sealed) is None:
            grid = sa.select(units.c.unit, units.c.condition, outcomes.c.outcome, outcomes.c.score, outcomes.c.record)
            grid = grid.join(outcomes, UNIT_OUTCOME).where(units.c.run == self.id).order_by(units.c.unit)
            sent = (
                sa.select(replies.c.digest).where(replies.c.run == self.id).order_by(replies.c.call, replies.c.number)
            )
            self.note(Sealed, grid=self._digest(grid), attempts=self._digest(sent))

    def _digest(self, query: sa.Executable) -> str:
        """Return the SHA-256 of a query's rows."""
        digest = hashlib.sha256()
        for row in self.ledger.rows(query):
            digest.update(canonical(tuple(row)).encode() + b"\n")
        return digest.hexdigest()

    def forget(self) -> None:
        """Remove a run that made no call, so that the study can be frozen again."""
        with self.ledger.begin() as connection:
            for table in (outcomes, replies, attempts, calls, units, conditions, events):
                connection.execute(table.delete().where(table.c.run == self.id))
            connection.execute(runs.delete().where(runs.c.id == self.id))


def _stored_name(kind: Callable[..., Event]) -> str:
    """Return the name under which a kind of event is stored: `FlowRun` gives "flow_run"."""
    return re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__).lower()


def _run(ledger: Ledger, row: Any) -> Run:
    """Build a Run from its ledger row, and refuse one that a newer release froze."""
    lock = json.loads(row.lock)
    if lock["format"] > LOCK_FORMAT or lock.get("rulebook", 1) > RULEBOOK:
        raise InputError(f"{ledger.name}: a newer Equipoise froze run {row.number}. Upgrade to open it.")
    return Run(ledger, row.id, row.study, row.kind, row.number, lock)


def list_runs(ledger: Ledger, study: str, kind: Kind = "run") -> Sequence[Run]:
    """Return a study's runs, oldest first. A SQLite ledger belongs to its folder, whatever the study's name."""
    query = sa.select(runs).where(runs.c.kind == kind).order_by(runs.c.number)
    return [_run(ledger, row) for row in ledger.rows(query if ledger.path else query.where(runs.c.study == study))]


def get_run(ledger: Ledger, id: int) -> Run:
    for row in list(ledger.rows(sa.select(runs).where(runs.c.id == id))):
        return _run(ledger, row)
    raise InputError(f"{ledger.name}: it has no run with the id {id}. Give each worker the submitter's ledger.")


def add_run(ledger: Ledger, study: str, kind: Kind, lock: Lock) -> Run:
    number = max((run.number for run in list_runs(ledger, study, kind)), default=0) + 1
    insert = runs.insert().values(study=study, kind=kind, number=number, lock=canonical(lock))
    return get_run(ledger, ledger.scalar(insert.returning(runs.c.id)))
