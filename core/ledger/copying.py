"""Copies a run to another ledger: whole, or as a baseline."""

import json
from collections.abc import Iterator
from itertools import islice

import sqlalchemy as sa

from equipoise.io.files import canonical
from equipoise.ledger import schema
from equipoise.ledger.database import Ledger
from equipoise.ledger.events import Erratum, Finished, TableTaken
from equipoise.ledger.journal import spent
from equipoise.ledger.reuse import origin_call, reused_replies
from equipoise.ledger.run import Run, list_runs
from equipoise.ledger.schema import attempts, calls, conditions, events, outcomes, replies, runs, units


def copy_run(run: Run, target: Ledger) -> None:
    """Copy a run, whole, into an empty ledger, with the origin of each reply that it reused."""
    stored = [digest for event in run.events(Finished) for digest in _results_blobs(run.ledger, event["results"])]
    stored += [erratum["restated"]["results"] for erratum in run.events(Erratum) if "restated" in erratum]
    stored += run.transcript_digests()
    stored += [digest for taken in run.events(TableTaken) for digest in taken["files"].values()]
    requests = sa.union(*(sa.select(table.c.request).where(table.c.run == run.id) for table in (units, calls)))
    digests = schema.blobs.c.digest
    wanted = {
        runs: runs.c.id == run.id,
        schema.blobs: digests.in_(requests),
        **{table: table.c.run == run.id for table in (conditions, units, calls, attempts, replies, outcomes, events)},
    }
    with target.begin() as connection:
        for table, where in wanted.items():
            source = run.ledger.rows(sa.select(table).where(where))
            while batch := [row._asdict() for row in islice(source, 1000)]:
                connection.execute(table.insert(), batch)
        _copy_origins(run, connection)
        target.add(connection, f"run {run.id}", spent(run))
    for digest in {*run.lock["digests"]["materials"].values(), *stored}:
        target.store({digest: run.ledger.blob(digest)})


def _results_blobs(ledger: Ledger, digest: str | None) -> Iterator[str]:
    """Yield the digest of a run's results, and those of the results and scores that its drift alarm rests on."""
    while digest:
        yield digest
        drift = json.loads(ledger.blob(digest)).get("drift")
        if drift:
            yield drift["scores"]
        digest = drift and drift["previous"]


def copy_as_baseline(run: Run, target: Ledger, study: str) -> None:
    """Copy a run's calls and replies into another study's ledger, all or none. They add nothing to its spend."""
    number = len(list_runs(target, study, "baseline")) + 1
    for digest in run.lock["digests"]["materials"].values():
        target.store({digest: run.ledger.blob(digest)})
    asked = sa.select(calls.c.request).where(calls.c.run == run.id)
    requests = run.ledger.rows(sa.select(schema.blobs).where(schema.blobs.c.digest.in_(asked)))
    while contents := {digest: bytes(content) for digest, content in islice(requests, 1000)}:
        target.store(contents)
    with target.begin() as connection:
        insert = runs.insert().values(study=study, kind="baseline", number=number, lock=canonical(run.lock))
        copy = connection.scalar(insert.returning(runs.c.id))
        for table in (conditions, units, calls, attempts, replies, events):
            # The target numbers the events anew, in their order.
            query = sa.select(*(column for column in table.columns if column.name != "id"))
            source = run.ledger.rows(query.where(table.c.run == run.id).order_by(*table.primary_key))
            while batch := [row._asdict() | {"run": copy} for row in islice(source, 1000)]:
                connection.execute(table.insert(), batch)


def _copy_origins(run: Run, target: sa.Connection) -> None:
    """Copy the units, calls, attempts and replies from which a run's reused replies came."""
    origins = [reply["reused"] for reply in reused_replies(run)]
    of_units = {(origin["run_id"], origin["unit"]) for origin in origins}
    of_calls = {(origin["run_id"], origin_call(origin)) for origin in origins}
    for table, key, wanted in [
        (units, "unit", of_units),
        *((it, "call", of_calls) for it in (calls, attempts, replies)),
    ]:
        found = run.ledger.rows(sa.select(table).where(table.c.run.in_({id for id, _ in wanted})))
        rows = (row._asdict() for row in found if (row.run, getattr(row, key)) in wanted)
        while some := list(islice(rows, 1000)):
            target.execute(table.insert(), some)
