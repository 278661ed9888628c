"""The pipeline's figures. The module `records` defines each."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from math import comb, fsum

import numpy as np

from equipoise.adapters.pipeline.products import products, rejected
from equipoise.adapters.pipeline.records import Accuracy, Baselines, Figures, GateCounts, Treatment
from equipoise.adapters.pipeline.unenforced import unenforced
from equipoise.design.study import Study
from equipoise.tasks.analysis.frames import SCORE
from equipoise.units.rows import Outcome, Row, Rows

PERMUTATIONS = 999


def pipeline_figures(study: Study, rows: Rows, *, own_gate: bool) -> Figures:
    """Return the pipeline's own figures."""
    definition = study.stage("gate").settings
    assert definition is not None
    settings = {arm: definition(arm)["gate"] for arm in sorted(study.arms)}
    described = study.spec.score.range if study.spec.score else (0, 1)
    outcomes = Counter((row.arm, row.outcome) for stage in ("gate", "regate") for row in rows[stage])
    return {
        "gates": list(_gate_counts(study, rows)),
        "choose": [{**cell, **_against_guessing(study, known)} for cell, known in _cells(rows["choose"], (0, 1))],
        "describe": [cell for cell, _ in _cells(rows.get("describe", ()), described)],
        "treatment": [
            Treatment(
                arm=arm,
                proven=outcomes[arm, Outcome.SCORED],
                unproven=outcomes[arm, Outcome.HARNESS_ERROR],
                settings=settings[arm],
            )
            for arm in settings
        ],
        "unenforced": list(unenforced(settings, rows, own_gate=own_gate)),
    }


def _gate_counts(study: Study, rows: Rows) -> Iterator[GateCounts]:
    """Yield, for each arm, how many products the gate checked and what became of them."""
    made = products(rows)
    for arm in sorted(study.arms):
        verdicts = [row for row in rows["gate"] if row.arm == arm and row.usable]
        fates = Counter(product.fate for product in made if product.row.arm == arm)
        yield {
            "arm": arm,
            "planned": fates.total(),
            "checked": len(verdicts),
            "rejected": sum(map(rejected, verdicts)),
            "passed": fates["passed"],
            "passed_remade": fates["passed_remade"],
            "rejected_twice": fates["rejected_twice"],
            "not_made": fates["not_made"],
            "harness_error": fates["harness_error"],
            "pending": fates["pending"],
        }


def _cells(rows: Sequence[Row], score_range: tuple[float, float]) -> Iterator[tuple[Accuracy, list[Row]]]:
    """Yield each attacker's accuracy in each arm, with the rows that have a score."""
    for arm, seat in sorted({(row.arm, row.seat) for row in rows}):
        planned = [row for row in rows if (row.arm, row.seat) == (arm, seat)]
        known = [row for row in planned if SCORE.of(row) is not None]
        total, missing = fsum(row.score or 0 for row in known), len(planned) - len(known)
        cell: Accuracy = {
            "arm": arm,
            "seat": seat,
            "planned": len(planned),
            "answered": len(known),
            "failed": sum(row.outcome is Outcome.FAILED for row in known),
            "conditional_accuracy": total / len(known) if known else None,
            "bounds": [(total + missing * end) / len(planned) for end in score_range],
        }
        yield cell, known


def _against_guessing(study: Study, rows: Sequence[Row]) -> Baselines:
    """Return what guessing would score in the forced choice, and the attacker's p-values against that."""
    if not rows:
        return {"chance": None, "permuted_accuracy": None, "tested": 0, "p_chance": None, "p_permuted": None}
    size, origins = len(rows[0].data["menu"]), Counter(row.data["origin"] for row in rows)
    offered = sum(origins[entry] for row in rows for entry in row.data["menu"])
    # Draws of an item, and items of a cluster, are not independent. The tests take one unit from each cluster.
    ranked = sorted(rows, key=lambda row: study.rank("tested", row.item, row.draw), reverse=True)
    tested = [row for _, row in sorted({row.cluster: row for row in ranked}.items())]
    count, right = len(tested), sum(row.score == 1 for row in tested)
    as_good = sum(comb(count, hits) * (size - 1) ** (count - hits) for hits in range(right, count + 1))
    return {
        "chance": 1 / size,
        "permuted_accuracy": sum(origins[row.fields.get("answer")] for row in rows) / offered,
        "tested": count,
        "p_chance": as_good / size**count,
        "p_permuted": _permutation_p(study, tested, right),
    }


def _permutation_p(study: Study, rows: Sequence[Row], right: int) -> float:
    """Return the p-value of the attacker's hits against permuted origins.

    A permuted origin counts only where it is on the unit's menu. Otherwise any guesser would beat it.
    """
    codes = {entry: code for code, entry in enumerate({entry for row in rows for entry in row.data["menu"]})}
    menus = np.array([[codes[entry] for entry in row.data["menu"]] for row in rows])
    origins = np.array([codes[row.data["origin"]] for row in rows])
    picks = np.array([codes.get(row.fields.get("answer"), -1) for row in rows])
    as_good = 0
    for turn in range(PERMUTATIONS):
        # SHAKE gives the same order in every release, which numpy's generators do not promise.
        keys = np.frombuffer(hashlib.shake_128(study.rank("permuted", turn).encode()).digest(8 * len(rows)), ">u8")
        permuted = origins[np.argsort(keys, kind="stable")]
        as_good += int((permuted == picks).sum() * len(rows) >= right * (menus == permuted[:, None]).sum())
    return (as_good + 1) / (PERMUTATIONS + 1)
