"""Recomputes the results that an erratum restated under other labels."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from equipoise.results.records import Json
from equipoise.tasks.verify.check import IndependentCheck
from equipoise.tasks.verify.stored import Stored, digest
from equipoise.tasks.verify.tally import Tally


def restatement_of(tally: Tally, stored: Stored, erratum: Json) -> tuple[Stored, Json]:
    """Return the run with its rows under an erratum's labels, and the results that the erratum stored."""
    labels, content = erratum["restated"]["labels"], stored.blob(erratum["restated"]["results"])
    place = f"the ledger's copy of the results of erratum {erratum['number']}"
    tally.expect(digest(content) == erratum["restated"]["results"], place, "it was altered")
    seen, later = Counter[str](), {}
    for arm in sorted({row.arm for rows in stored.rows.values() for row in rows}):
        later[arm] = seen[labels.get(arm, arm)] * stored.design["draws"]
        seen[labels.get(arm, arm)] += 1
    rows = {
        stage: [replace(row, arm=labels.get(row.arm, row.arm), draw=row.draw + later[row.arm]) for row in members]
        for stage, members in stored.rows.items()
    }
    return replace(stored, rows=rows, unchecked=[]), json.loads(content)


def restated_facts(known: Json, labels: Mapping[str, str]) -> Json:
    """Return the facts of the run that its rows do not give, as a restatement has them."""
    relabelled = [total | {"arm": labels.get(total["arm"], total["arm"])} for total in known["usage"]]
    return {**known, "label": "restated", "usage": relabelled}


def items_alone(checks: IndependentCheck | None) -> IndependentCheck | None:
    """Return what an adapter's check gives a restatement, which has none of the adapter's own figures."""
    return checks and IndependentCheck(items=checks.items)
