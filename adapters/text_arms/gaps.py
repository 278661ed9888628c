"""Where the primary contrast's gain lies, locus by locus, and whether there was room for one."""

from collections.abc import Sequence
from statistics import fmean

import polars as pl

from equipoise.adapters.text_arms.records import Ceiling, PrimaryGaps
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.analysis.frames import SCORE, frame_of
from equipoise.tasks.render.text_arms import Locus
from equipoise.units.rows import Row

TIE = 1e-9


def primary_gaps(test: Comparison, read: Sequence[Row], loci: Sequence[Locus], predicted: int | None) -> PrimaryGaps:
    """Return the contrast's estimate on each locus's hits. The largest is the furthest in the tested direction."""
    read = [row for row in read if test.seat in (None, row.stratum)]
    frame, gaps = frame_of(read), []
    for at, locus in enumerate(loci):
        hits = pl.Series([row.fields["answers"][at] == locus.answer for row in read], dtype=pl.Float64)
        scored = frame.with_columns(score=hits)
        gaps.append(test.method.estimate(scored).estimate)
    sizes = [{"greater": gap, "less": -gap}.get(test.alternative, abs(gap)) for gap in gaps if gap is not None]
    largest = [number for number, size in enumerate(sizes, 1) if size > TIE and max(sizes) - size <= TIE]
    return {
        "name": test.name,
        "gaps": gaps,
        "largest": largest,
        "predicted": predicted,
        "predicted_is_largest": largest == [predicted] if predicted and sizes else None,
    }


def ceiling(test: Comparison, rows: Sequence[Row], best: float, near: float) -> Ceiling:
    """Return the share of targeted loci that the contrast's control got right. A test for a fall has no ceiling."""
    scores = [score for row in rows if row.arm in test.control and (score := SCORE.of(row)) is not None]
    share = fmean(scores) / best if scores else None
    reached = test.alternative != "less" and share is not None and share >= near - TIE
    return {"arms": sorted(test.control), "share": share, "near": near, "reached": reached}
