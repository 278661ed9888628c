"""A pairwise judge's wins, ties and losses, and how often order or length went with its verdict."""

from collections.abc import Iterator, Sequence
from math import sqrt

from equipoise.adapter import Stage
from equipoise.judges import ORDERS
from equipoise.measure import ANSWERED
from equipoise.records import PairwiseTally
from equipoise.tasks.analysis.grades import Pair, pairs_of
from equipoise.units import Rows

MUCH_BY_ORDER, MUCH_BY_LENGTH = 0.2, 0.75


def pairwise_tallies(stages: Sequence[Stage], rows: Rows) -> Iterator[PairwiseTally]:
    for judge in stages:
        if judge.against and judge.grades:
            pairs = list(pairs_of(judge, rows[judge.grades], rows[judge.name]))
            for arm in sorted({pair.row.arm for pair in pairs}):
                yield _tally(judge, arm, [pair for pair in pairs if pair.row.arm == arm])


def _tally(judge: Stage, arm: str, pairs: Sequence[Pair]) -> PairwiseTally:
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


def pairwise_flags(tallies: Sequence[PairwiseTally]) -> Iterator[str]:
    for one in tallies:
        name = f"{one['measure']}, {one['arm']} against {one['against']}"
        first, second = one["first_won_twice"], one["second_won_twice"]
        if first + second > MUCH_BY_ORDER * one["judged"]:
            yield (
                f"{name}: order alone decided {first + second:,} of {one['judged']:,} pairs. The judge chose the first "
                f"reply both times in {first:,}, and the second in {second:,}. These count as ties."
            )
        longer, shorter = one["longer_won"], one["shorter_won"]
        most, decided = max(longer, shorter), longer + shorter
        if most >= MUCH_BY_LENGTH * decided and abs(longer - shorter) > 2 * sqrt(decided):
            yield (
                f"{name}: the {'longer' if longer > shorter else 'shorter'} reply won {most:,} of the {decided:,} "
                "decided pairs of unequal length, so length alone could explain the verdicts."
            )
