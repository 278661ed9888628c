"""Copies a run to another ledger."""

import json
from itertools import islice

import sqlalchemy as sa

from equipoise.ledger import schema
from equipoise.ledger.database import Ledger
from equipoise.ledger.events import Finished
from equipoise.ledger.journal import spent
from equipoise.ledger.run import REUSED, Run
from equipoise.ledger.schema import attempts, conditions, events, outcomes, replies, runs, units


def copy_run(run: Run, target: Ledger) -> None:
    """Copy a run, whole, into an empty ledger, with the origin of each reply that it reused."""
    stored = [event["results"] for event in run.events(Finished)]
    requests = sa.select(units.c.request).where(units.c.run == run.id)
    digests = schema.blobs.c.digest
    wanted = {
        runs: runs.c.id == run.id,
        schema.blobs: digests.in_(requests) | digests.in_([*run.lock["digests"]["materials"].values(), *stored]),
        **{table: table.c.run == run.id for table in (conditions, units, attempts, replies, outcomes, events)},
    }
    with target.begin() as connection:
        for table, where in wanted.items():
            source = run.ledger.rows(sa.select(table).where(where))
            while batch := [row._asdict() for row in islice(source, 1000)]:
                connection.execute(table.insert(), batch)
        _copy_origins(run, connection)
        target.add(connection, f"run {run.id}", spent(run))


def _copy_origins(run: Run, target: sa.Connection) -> None:
    details = run.ledger.rows(sa.select(replies.c.detail).where(replies.c.run == run.id, REUSED))
    origins = {(one["run_id"], one["unit"]) for (detail,) in details if (one := json.loads(detail)["reused"])}
    for table in (units, attempts, replies) if origins else ():
        found = run.ledger.rows(sa.select(table).where(table.c.run.in_({id for id, _ in origins})))
        wanted = (row._asdict() for row in found if (row.run, row.unit) in origins)
        while batch := list(islice(wanted, 1000)):
            target.execute(table.insert(), batch)
