"""What a gate would have done to the products of an arm in which it is off."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from equipoise.adapters.pipeline.copying import copy_gate
from equipoise.adapters.pipeline.products import place
from equipoise.records import Json
from equipoise.tasks.analysis.frames import SCORE
from equipoise.units import Row, Rows

Settings = Mapping[str, Any]


def unenforced(gates: Mapping[str, Settings], rows: Rows, *, own_gate: bool) -> Iterator[Json]:
    """For each ungated arm, under each gated arm's limits. A gate of the user's speaks for itself, or not at all."""
    gated = [arm for arm in gates if gates[arm]["enabled"]]
    for arm in (arm for arm in gates if arm not in gated):
        products = [row for row in rows["gate"] if row.arm == arm and row.usable]
        for limits_of in [arm] if own_gate or not gated else gated:
            settings = {**({} if own_gate else gates[limits_of]), "enabled": True}
            verdicts = [copy_gate(row.data["source"], row.data["product"], settings) for row in products]
            refused = [
                row.fields.get("would_reject") if own_gate else verdict["reason"] is not None
                for row, verdict in zip(products, verdicts, strict=True)
            ]
            known = all(isinstance(one, bool) for one in refused)
            passing = {place(row) for row, one in zip(products, refused, strict=True) if not one}
            yield {
                "arm": arm,
                "limits_of": limits_of,
                "checked": len(products),
                "would_refuse": len(products) - len(passing) if known else None,
                "copied_share": _mean([one["measures"]["covered_share"] for one in verdicts]),
                "similarity": _mean([one["measures"]["similarity"] for one in verdicts]),
                "would_pass": [
                    {"stage": stage, **cell}
                    for stage in ("choose", "describe")
                    for cell in _accuracies([row for row in rows.get(stage, ()) if known and place(row) in passing])
                ],
            }


def _accuracies(rows: Sequence[Row]) -> Iterator[Json]:
    for seat in sorted({row.seat for row in rows}):
        scores = [score for row in rows if row.seat == seat and (score := SCORE.of(row)) is not None]
        yield {"seat": seat, "answered": len(scores), "accuracy": _mean(scores)}


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
