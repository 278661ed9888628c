"""Each turn's mean score in a study of conversations, and how many answers changed between turns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from equipoise.design.study import Study
from equipoise.results.arms import TurnMean
from equipoise.tasks.analysis.frames import rows_by_seat
from equipoise.units.measure import ANSWERED, Measure
from equipoise.units.rows import Row, Rows


def turn_means(study: Study, rows: Rows) -> Iterator[TurnMean]:
    """Yield each arm's figures for each turn. A judge grades only the last reply, so a judged score has none."""
    stage = study.stage()
    turns = 1 + max((len(row.earlier_scores) for row in rows[stage.name]), default=0)
    is_judged = any(judge.grades == stage.name and "score" in judge.supplies for judge in study.stages)
    if turns == 1 or is_judged or stage.score_range is None:
        return
    measure = study.measure(stage, "score")
    scores = {row.unit: _turn_scores(row, measure, turns) for row in rows[stage.name]}
    wrong, right = stage.score_range if stage.better == "higher" else stage.score_range[::-1]
    is_right_or_wrong = all(score in (wrong, right, None) for own in scores.values() for score in own)
    for seat, members in rows_by_seat(study, rows[stage.name]).items():
        for arm in sorted({row.arm for row in members}):
            conversations = [(row.item, scores[row.unit]) for row in members if row.arm == arm]
            for turn in range(turns):
                changes = Counter((own[turn - 1], own[turn]) for _, own in conversations)
                counts_changes = turn > 0 and is_right_or_wrong
                scored = [(item, score) for item, own in conversations if (score := own[turn]) is not None]
                yield {
                    "arm": arm,
                    "seat": seat,
                    "turn": turn + 1,
                    "mean": _mean_of_items(scored),
                    "units": len(scored),
                    "right_to_wrong": changes[right, wrong] if counts_changes else None,
                    "wrong_to_right": changes[wrong, right] if counts_changes else None,
                }


def _turn_scores(row: Row, measure: Measure, turns: int) -> list[float | None]:
    """Return a conversation's score at each turn. One that a model failure ended keeps that score to the end."""
    earlier = list(row.earlier_scores) if row.outcome in ANSWERED else []
    return earlier + [measure.of(row)] * (turns - len(earlier))


def _mean_of_items(scored: Sequence[tuple[str, float]]) -> float | None:
    """Return the mean of the items' mean scores, or None if there are none."""
    by_item = defaultdict(list)
    for item, score in scored:
        by_item[item].append(score)
    return fmean(map(fmean, by_item.values())) if by_item else None
