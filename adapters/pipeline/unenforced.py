"""What a gate would have done to the products of an arm in which it is off."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from equipoise.adapters.pipeline.copying import copy_gate
from equipoise.adapters.pipeline.products import place
from equipoise.adapters.pipeline.records import PassingAccuracy, Unenforced
from equipoise.tasks.analysis.frames import SCORE
from equipoise.units.rows import Row, Rows

Settings = Mapping[str, Any]


def unenforced(gates: Mapping[str, Settings], rows: Rows, *, own_gate: bool) -> Iterator[Unenforced]:
    """Yield what each gated arm's limits would have done to each ungated arm's products.

    A gate of the user's is not run again: it gives `would_reject` itself, or the count is unknown.
    """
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
            known = all(isinstance(refusal, bool) for refusal in refused)
            passing = {place(row) for row, refusal in zip(products, refused, strict=True) if not refusal}
            yield {
                "arm": arm,
                "limits_of": limits_of,
                "checked": len(products),
                "would_refuse": len(products) - len(passing) if known else None,
                "copied_share": _mean([verdict["measures"]["covered_share"] for verdict in verdicts]),
                "similarity": _mean([verdict["measures"]["similarity"] for verdict in verdicts]),
                "would_pass": [
                    cell
                    for stage in ("choose", "describe")
                    for cell in _accuracies(
                        stage, [row for row in rows.get(stage, ()) if known and place(row) in passing]
                    )
                ],
            }


def _accuracies(stage: str, rows: Sequence[Row]) -> Iterator[PassingAccuracy]:
    """Yield each attacker's accuracy on these rows."""
    for seat in sorted({row.seat for row in rows}):
        scores = [score for row in rows if row.seat == seat and (score := SCORE.of(row)) is not None]
        yield {"stage": stage, "seat": seat, "answered": len(scores), "accuracy": _mean(scores)}


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
