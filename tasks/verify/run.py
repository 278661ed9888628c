"""Recomputes a run's results from its stored bytes, sharing only the readers of replies with what made them."""

from collections.abc import Callable
from pathlib import Path

from equipoise.ledger.database import Ledger
from equipoise.results.records import Verification
from equipoise.tasks.verify.check import IndependentCheck
from equipoise.tasks.verify.figures import check_figures
from equipoise.tasks.verify.frozen import check_lock, check_plan, check_seal, read_results
from equipoise.tasks.verify.labels import check_labels
from equipoise.tasks.verify.looks import waves_of
from equipoise.tasks.verify.proxied import proxied_rule
from equipoise.tasks.verify.queries import Queries
from equipoise.tasks.verify.restated import items_alone, restated_facts, restatement_of
from equipoise.tasks.verify.tally import Tally
from equipoise.tasks.verify.walk import Walk


def verify_run(
    ledger: Ledger,
    run_id: int,
    folder: Path,
    checks: IndependentCheck | None,
    wait_for_results: Callable[[], None] = lambda: None,
) -> Verification:
    """Check a finished run, whose `folder` holds results.json and lock.json. A damaged store is a mismatch.

    The units and calls are checked first. They need no results, so `wait_for_results` is called only after them.
    """
    tally, queries = Tally(), Queries(ledger, run_id)
    with tally.reading("the ledger"):
        stored = queries.stored()
        with tally.reading("lock.json"):
            check_lock(tally, queries, stored, folder)
        walk = Walk(tally, stored, checks)
        walk.through(queries)
        wait_for_results()
        results = read_results(tally, queries, folder)
        if "stopping" in stored.design and queries.heading()["label"] == "registered":
            stored.waves = waves_of(stored)
        tables = queries.events("table_taken")
        walk.calls.tables.check(tables)
        check_seal(tally, queries, walk)
        check_plan(tally, queries, stored, walk)
        if stored.is_older:
            tally.unchecked(
                f"the scores and statistics, since Equipoise {stored.lock['equipoise']} made this run under other "
                "rules (`equipoise analyze` applies today's)"
            )
        elif results is not None:
            with tally.reading("results.json"):
                known = queries.heading() | walk.calls.bills.figures()
                known |= {"reused": len(walk.calls.reused)} if walk.calls.reused or "reused" in results else {}
                known |= {"pairwise": walk.pairwise} if walk.pairwise or "pairwise" in results else {}
                proxied = list(proxied_rule(stored, queries))
                known["rules"] = [*walk.calls.tables.treatment_rule(stored.rows, tables), *proxied]
                check_figures(tally, stored, checks, results, known, queries)
                check_labels(tally, stored, results, queries.events("agreement"))
                for erratum in (event for event in queries.events("erratum") if "restated" in event):
                    relabelled, restated = restatement_of(tally, stored, erratum)
                    facts = restated_facts(known, erratum["restated"]["labels"])
                    facts["rules"] = [*walk.calls.tables.treatment_rule(relabelled.rows, tables), *proxied]
                    tally.results_file = f"erratum-{erratum['number']}/results.json"
                    check_figures(tally, relabelled, items_alone(checks), restated, facts, queries)
    return tally.verdict()
