"""A pairwise judge's wins, ties and losses, and how often order or length went with its verdict."""

from collections.abc import Iterator, Sequence

from equipoise.design.adapter import Stage
from equipoise.design.study import Study
from equipoise.results.arms import PairwiseTally
from equipoise.scoring.judges import ORDERS
from equipoise.tasks.analysis.frames import rows_by_seat
from equipoise.tasks.analysis.grades import Pair, pairs_of
from equipoise.units.measure import ANSWERED
from equipoise.units.rows import Rows


def pairwise_tallies(study: Study, rows: Rows) -> Iterator[PairwiseTally]:
    """Yield each pairwise judge's counts for each arm, on each seat that the results count."""
    for judge in study.stages:
        if judge.against and judge.grades:
            for seat, members in rows_by_seat(study, rows[judge.grades]).items():
                pairs = list(pairs_of(judge, members, rows[judge.name]))
                for arm in sorted({pair.row.arm for pair in pairs}):
                    yield _tally(judge, arm, seat, [pair for pair in pairs if pair.row.arm == arm])


def _tally(judge: Stage, arm: str, seat: str | None, pairs: Sequence[Pair]) -> PairwiseTally:
    """Count an arm's wins, ties and losses against the baseline, and the signs of order and length bias."""
    scores = [pair.score if pair.baseline and pair.baseline.outcome in ANSWERED else None for pair in pairs]
    judged = [pair for pair in pairs if len(pair.scores) == len(ORDERS)]
    verdicts = [tuple(pair.scores[order] for order in ORDERS) for pair in judged]
    longer_won = [
        (lead > 0) == (pair.score == 1)
        for pair in judged
        if pair.baseline
        and pair.score != 0.5
        and (lead := len(pair.row.text.strip()) - len(pair.baseline.text.strip()))
    ]
    return {
        "stage": judge.name,
        "measure": judge.supplies[0],
        "arm": arm,
        "seat": seat,
        "against": judge.against or "",
        "wins": scores.count(1),
        "ties": scores.count(0.5),
        "losses": scores.count(0),
        "missing": scores.count(None),
        "judged": len(judged),
        "first_won_twice": verdicts.count((1, 0)),
        "second_won_twice": verdicts.count((0, 1)),
        "longer_won": sum(longer_won),
        "shorter_won": len(longer_won) - sum(longer_won),
    }
