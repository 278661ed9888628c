"""All that the verifier asks of the ledger."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from equipoise.ledger.database import Ledger
from equipoise.ledger.schema import PROBE
from equipoise.tasks.verify.stored import Row, Stored, digest

# Without "+ 0", PostgreSQL may scan a new run, which its statistics do not know, once for each unit.
_SENDINGS = """
SELECT u.unit, u.stage, u.item, u.cluster, u.condition, u.variant, u.seat, u.stratum, u.draw, u.position,
       u.data, u.request, b.content, o.outcome, o.score, o.sendings, o.record,
       a.number, a.attempt, a.request, a.reserved,
       r.cause, r.counts, r.dead, r.http_status, r.charged, r.detail, r.body, r.digest
FROM units u
LEFT JOIN blobs b ON b.digest = u.request
LEFT JOIN outcomes o ON o.run = u.run + 0 AND o.unit = u.unit
LEFT JOIN attempts a ON a.run = u.run + 0 AND a.unit = u.unit
LEFT JOIN replies r ON r.run = a.run + 0 AND r.unit = a.unit AND r.number = a.number
WHERE u.run = :run ORDER BY u.unit, a.number
"""
_PROBES = """
SELECT a.unit, a.number, a.attempt, a.request, a.reserved,
       r.cause, r.counts, r.dead, r.http_status, r.charged, r.detail, r.body, r.digest
FROM attempts a LEFT JOIN replies r ON r.run = a.run + 0 AND r.unit = a.unit AND r.number = a.number
WHERE a.run = :run AND a.unit > 'g' AND a.unit LIKE :probe ORDER BY a.unit
"""
_PAID = """
SELECT r.unit, r.number, a.request, u.draw, r.ended_at, r.body
FROM replies r
JOIN attempts a ON a.run = r.run + 0 AND a.unit = r.unit AND a.number = r.number
JOIN units u ON u.run = r.run + 0 AND u.unit = r.unit
WHERE r.run = :run AND r.detail NOT LIKE :reused
"""


class UnitRow(NamedTuple):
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


class Sending(NamedTuple):
    """An attempt, with its reply. `cause` is None where that is missing."""

    number: int
    attempt: int
    request: str
    reserved: int | None
    cause: str
    counts: bool
    dead: bool
    status: int | None
    charged: int | None
    detail: str
    body: bytes
    digest: str


_OWNERS = {
    "attempts": "units o WHERE o.run = t.run AND o.unit = t.unit",
    "outcomes": "units o WHERE o.run = t.run AND o.unit = t.unit",
    "replies": "attempts o WHERE o.run = t.run AND o.unit = t.unit AND o.number = t.number",
}


@dataclass(frozen=True)
class Queries:
    ledger: Ledger
    run: int

    def _all(self, sql: str, **values: Any) -> list[Any]:
        with self.ledger.begin() as connection:
            return list(connection.execute(sa.text(sql), {"run": self.run, **values}))

    def stored(self) -> Stored:
        for (lock,) in self._all("SELECT lock FROM runs WHERE id = :run"):
            return Stored(json.loads(lock), cache(self.ledger.blob), self._request)
        raise LookupError(f"there is no run with the id {self.run}")

    def _request(self, row: Row) -> Any:
        sql = "SELECT content FROM blobs JOIN units ON digest = request WHERE run = :run AND unit = :unit"
        return next((json.loads(content) for (content,) in self._all(sql, unit=row.unit)), None)

    def heading(self) -> dict[str, Any]:
        """The parts of results.json that say which run this is."""
        [(kind, number)] = self._all("SELECT kind, number FROM runs WHERE id = :run")
        label = "registered" if kind == "run" else kind
        return {"run": number, "label": label, "seal": next(reversed(self.events("sealed")), None)}

    def events(self, kind: str) -> list[dict[str, Any]]:
        found = self._all("SELECT at, detail FROM events WHERE run = :run AND kind = :kind ORDER BY id", kind=kind)
        return [{"event": kind, "at": at, **json.loads(detail)} for at, detail in found]

    def arms(self) -> dict[str, str]:
        return dict(map(tuple, self._all("SELECT condition, arm FROM conditions WHERE run = :run")))

    def blob_facts(self, name: str) -> tuple[str | None, int]:
        """A blob's true digest and its size. A large one in SQLite is read in pieces."""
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

    def units(self) -> Iterator[tuple[UnitRow, list[Sending]]]:
        """Each unit with its attempts, in the order in which the seal takes them."""
        with self.ledger.begin() as connection, self._small_cache(connection):
            found = connection.execute(
                sa.text(_SENDINGS), {"run": self.run}, execution_options={"stream_results": True}
            )
            split = len(UnitRow._fields)
            for _, group in groupby(chain.from_iterable(found.partitions(100)), itemgetter(0)):
                rows = list(group)
                yield UnitRow(*rows[0][:split]), [Sending(*row[split:]) for row in rows if row[split] is not None]

    def probes(self) -> list[tuple[str, Sending]]:
        """They sort after the units, whose ids are hexadecimal."""
        return [(row[0], Sending(*row[1:])) for row in self._all(_PROBES, probe=f"{PROBE}%")]

    def paid_replies(self, run: int) -> Iterator[Any]:
        """Another run's replies, but for those that it reused."""
        return self.ledger.rows(sa.text(_PAID).bindparams(run=run, reused='%"reused":%'))

    @contextmanager
    def _small_cache(self, connection: sa.Connection) -> Iterator[None]:
        """Requests are read once each, and would only fill SQLite's cache."""
        usual = self.ledger.path and connection.exec_driver_sql("PRAGMA cache_size").scalar()
        try:
            if usual:
                connection.exec_driver_sql("PRAGMA cache_size = -8000")
            yield
        finally:
            if usual:
                connection.exec_driver_sql(f"PRAGMA cache_size = {usual}")

    def strays(self, table: str, seen: int) -> list[str]:
        """The units named by rows that belong to nothing, where the table has more than were `seen`."""
        if self._all(f"SELECT count(*) FROM {table} WHERE run = :run")[0][0] == seen:
            return []
        sql = f"SELECT unit FROM {table} t WHERE run = :run AND NOT EXISTS (SELECT 1 FROM {_OWNERS[table]})"
        return [unit for (unit,) in self._all(f"{sql} AND unit NOT LIKE :probe LIMIT 20", probe=f"{PROBE}%")]
