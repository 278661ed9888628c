"""All that the verifier asks of the ledger."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from equipoise.ledger.database import Ledger
from equipoise.tasks.verify.stored import Row, Stored, digest

# Without "+ 0", PostgreSQL may scan a new run, which its statistics do not know, once for each unit.
_CALL_COLUMNS = """c.call, c.step, c.purpose, c.seat, c.request, c.shared, c.api, q.content,
       a.number, a.attempt, a.request, a.reserved, a.source,
       r.cause, r.counts, r.dead, r.http_status, r.charged, r.detail, r.body, r.digest"""
_ATTEMPTS = """LEFT JOIN attempts a ON a.run = c.run + 0 AND a.call = c.call
LEFT JOIN replies r ON r.run = a.run + 0 AND r.call = a.call AND r.number = a.number"""
_UNITS = f"""
SELECT u.unit, u.stage, u.item, u.cluster, u.condition, u.variant, u.seat, u.stratum, u.draw, u.position,
       u.data, u.request, b.content, o.outcome, o.score, o.sendings, o.record,
       o.cause, o.cost, o.latency_s, o.output_tokens, {_CALL_COLUMNS}
FROM units u
LEFT JOIN blobs b ON b.digest = u.request
LEFT JOIN outcomes o ON o.run = u.run + 0 AND o.unit = u.unit
LEFT JOIN calls c ON c.run = u.run + 0 AND c.unit = u.unit
LEFT JOIN blobs q ON q.digest = NULLIF(c.request, u.request)
{_ATTEMPTS}
WHERE u.run = :run ORDER BY u.unit, c.call, a.number
"""
_PROBES = f"""
SELECT {_CALL_COLUMNS} FROM calls c LEFT JOIN blobs q ON q.digest = c.request {_ATTEMPTS}
WHERE c.run = :run AND c.unit = '' ORDER BY c.call
"""
_PAID = f"""
SELECT c.call, a.number, a.request, u.draw, r.ended_at, r.body
FROM calls c JOIN units u ON u.run = c.run + 0 AND u.unit = c.unit {_ATTEMPTS}
WHERE c.run = :run AND NOT c.shared AND a.source <> 'reused' AND r.body IS NOT NULL
"""


class UnitRow(NamedTuple):
    """A unit and its outcome, as the verifier's query returns them."""

    unit: str
    stage: str
    item: str
    cluster: str
    condition: str
    variant: str
    seat: str
    stratum: str
    draw: int
    position: int
    data: str
    request: str | None
    content: bytes | None
    outcome: str | None
    score: float | None
    sendings: int | None
    record: str
    cause: str | None
    cost: int | None
    latency_s: float | None
    output_tokens: int | None


class Sending(NamedTuple):
    """An attempt, with its reply. `cause` is None where that is missing."""

    number: int
    attempt: int
    request: str
    reserved: int | None
    source: str
    cause: str
    counts: bool
    dead: bool
    status: int | None
    charged: int | None
    detail: str
    body: bytes
    digest: str


class StoredCall(NamedTuple):
    """A call with its attempts, as the verifier reads it from the ledger."""

    id: str
    step: int
    purpose: str
    seat: str
    request: str
    shared: bool
    api: str | None
    content: bytes | None
    """Its request's bytes."""
    sendings: list[Sending]


_OWNERS = {
    "calls": ("unit", "units o WHERE o.run = t.run AND (o.unit = t.unit OR t.unit = '')"),
    "outcomes": ("unit", "units o WHERE o.run = t.run AND o.unit = t.unit"),
    "attempts": ("call", "calls o WHERE o.run = t.run AND o.call = t.call AND NOT o.shared"),
    "replies": ("call", "attempts o WHERE o.run = t.run AND o.call = t.call AND o.number = t.number"),
}


def _calls(rows: Sequence[Any], start: int, unit: UnitRow | None = None) -> list[StoredCall]:
    """Return the calls in rows of `_CALL_COLUMNS`, which begin at the column `start`."""
    calls: list[StoredCall] = []
    for row in rows:
        id, step, purpose, seat, request, shared, api, content, *sending = row[start:]
        if id is not None and not (calls and calls[-1].id == id):
            content = unit.content if unit and request == unit.request else content
            calls.append(StoredCall(id, step, purpose, seat, request, bool(shared), api, content, []))
        if sending[0] is not None:
            calls[-1].sendings.append(Sending(*sending))
    return calls


@dataclass(frozen=True)
class Queries:
    """The verifier's own SQL for reading one run."""

    ledger: Ledger
    run: int

    def _all(self, sql: str, **values: Any) -> list[Any]:
        """Return all rows of a query about this run."""
        with self.ledger.begin() as connection:
            return list(connection.execute(sa.text(sql), {"run": self.run, **values}))

    def stored(self) -> Stored:
        """Return the run's lock with access to its files and requests. Its rows are not yet read."""
        for (lock,) in self._all("SELECT lock FROM runs WHERE id = :run"):
            return Stored(json.loads(lock), lru_cache(32)(self.ledger.blob), self._request)
        raise LookupError(f"there is no run with the id {self.run}")

    def _request(self, row: Row) -> Any:
        """Return a unit's first request as JSON, or None if it has none."""
        sql = "SELECT content FROM blobs JOIN units ON digest = request WHERE run = :run AND unit = :unit"
        return next((json.loads(content) for (content,) in self._all(sql, unit=row.unit)), None)

    def heading(self) -> dict[str, Any]:
        """Return the parts of results.json that say which run this is."""
        [(kind, number)] = self._all("SELECT kind, number FROM runs WHERE id = :run")
        label = "registered" if kind == "run" else kind
        return {"run": number, "label": label, "seal": next(reversed(self.events("sealed")), None)}

    def events(self, kind: str) -> list[dict[str, Any]]:
        """Return the run's events of one kind, oldest first."""
        found = self._all("SELECT at, detail FROM events WHERE run = :run AND kind = :kind ORDER BY id", kind=kind)
        return [{"event": kind, "at": at, **json.loads(detail)} for at, detail in found]

    def arms(self) -> dict[str, str]:
        """Return the arm of each condition code."""
        return dict(map(tuple, self._all("SELECT condition, arm FROM conditions WHERE run = :run")))

    def reused_units(self) -> set[str]:
        """Return the units of which any reply was reused."""
        sql = f"SELECT c.unit FROM calls c {_ATTEMPTS} WHERE c.run = :run AND a.source = 'reused'"
        return {unit for (unit,) in self._all(sql)}

    def runs_before(self) -> list[tuple[Any, dict[str, Any]]]:
        """Return each earlier run's lock, latest first, with its end and acceptance as of this run's end."""
        same_study = "" if self.ledger.path else "AND r.study = t.study"
        sql = f"""SELECT r.id, r.lock, e.kind, e.detail FROM runs t
            JOIN runs r ON r.kind = t.kind AND r.number < t.number {same_study}
            LEFT JOIN events e ON e.run = r.id AND e.kind IN ('finished', 'accepted')
                AND e.id < (SELECT min(id) FROM events WHERE run = :run AND kind = 'finished')
            WHERE t.id = :run ORDER BY r.number DESC"""
        runs = (list(rows) for _, rows in groupby(self._all(sql), itemgetter(0)))
        return [(json.loads(rows[0][1]), {row[2]: json.loads(row[3]) for row in rows if row[2]}) for rows in runs]

    def blob_facts(self, name: str) -> tuple[str | None, int]:
        """Return a blob's true digest and its size. A large blob in SQLite is read in pieces."""
        if self.ledger.path is None:
            found = self._all("SELECT content FROM blobs WHERE digest = :name", name=name)
            return next(((digest(content), len(content)) for (content,) in found), (None, 0))
        for (row,) in self._all("SELECT rowid FROM blobs WHERE digest = :name", name=name):
            with self.ledger.begin() as connection:
                driver: Any = connection.connection.driver_connection
                with driver.blobopen("blobs", "content", row, readonly=True) as blob:
                    hashed = hashlib.sha256()
                    while piece := blob.read(2**20):
                        hashed.update(piece)
                    return hashed.hexdigest(), len(blob)
        return None, 0

    def units(self) -> Iterator[tuple[UnitRow, list[StoredCall]]]:
        """Yield each unit with its calls, in the order in which the seal takes them."""
        with self.ledger.begin() as connection:
            found = connection.execute(sa.text(_UNITS), {"run": self.run}, execution_options={"stream_results": True})
            split = len(UnitRow._fields)
            for _, group in groupby(chain.from_iterable(found.partitions(100)), itemgetter(0)):
                rows = list(group)
                unit = UnitRow(*rows[0][:split])
                yield unit, _calls(rows, split, unit)

    def probes(self) -> list[StoredCall]:
        """Return the calls that only tested whether a seat was up."""
        return _calls(self._all(_PROBES), 0)

    def digest_of_attempts(self) -> str:
        """Digest the stored digests of the run's replies, in the order in which the seal takes them."""
        query = sa.text("SELECT digest FROM replies WHERE run = :run ORDER BY call, number").bindparams(run=self.run)
        hashed = hashlib.sha256()
        for (stored,) in self.ledger.rows(query):
            hashed.update(f'["{stored}"]\n'.encode())
        return hashed.hexdigest()

    def paid_replies(self, run: int) -> Iterator[Any]:
        """Return the replies that another run paid for, without those that it reused."""
        return self.ledger.rows(sa.text(_PAID).bindparams(run=run))

    def strays(self, table: str, seen: int) -> list[str]:
        """Name each unit or call that has a row with no owner, where the table has more rows than were `seen`."""
        if self._all(f"SELECT count(*) FROM {table} WHERE run = :run")[0][0] == seen:
            return []
        key, owners = _OWNERS[table]
        sql = f"SELECT {key} FROM {table} t WHERE run = :run AND NOT EXISTS (SELECT 1 FROM {owners}) LIMIT 20"
        return [f"{key} {name}" for (name,) in self._all(sql)]
