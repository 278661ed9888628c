"""Counts the replies that the output cap cut off, and finds the results that they could account for.

A conversation counts once, whichever of its replies were cut off. A measure with no range is moved up to twice the
highest value seen. Cost, latency and tokens are only moved up.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from equipoise.design.adapter import Stage
from equipoise.design.given_up import counted_rows
from equipoise.design.study import Study
from equipoise.results.arms import Ranked
from equipoise.results.cautions import cut_off_counts, cut_off_doubt
from equipoise.results.contrasts import ContrastResult
from equipoise.tasks.analysis.claims import at_most, decision_on
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.analysis.families import family_size
from equipoise.tasks.analysis.frames import was_cut_off
from equipoise.tasks.analysis.ranking import Contest
from equipoise.units.measure import CallMeasure, Measure
from equipoise.units.rows import Outcome, Rows

_UNSENT = (Outcome.SKIPPED, Outcome.PENDING)


def cut_off_flags(study: Study, rows: Rows) -> Iterator[str]:
    """Yield, for each stage in which the cap cut off replies, how many it cut off in each arm."""
    for stage in study.stages:
        sent = [row for row in counted_rows(study, rows[stage.name]) if row.outcome not in _UNSENT]
        cut_off = Counter(row.arm for row in sent if was_cut_off(row))
        if cut_off and not _needs_no_whole_reply(study, stage, study.spec.scorers):
            yield cut_off_counts(cut_off, Counter(row.arm for row in sent), stage.name if len(rows) > 1 else None)


def cut_off_doubts(
    study: Study,
    rows: Rows,
    tests: Sequence[Comparison],
    contrasts: Sequence[ContrastResult],
    ranking: Sequence[Ranked],
) -> Iterator[str]:
    """Yield the headline's warning, if other scores for the cut-off replies could change a finding or a ranking."""
    if not any(was_cut_off(row) for members in rows.values() for row in members):
        return
    doubted = [
        test.name
        for test, entry in zip(tests, contrasts, strict=True)
        if _could_change_finding(
            test, entry, family_size(tests, test), _affected(study, rows, study.stage(test.stage), test.measure)
        )
    ]
    doubts_ranking = bool(ranking) and any(
        _could_change_ranking(
            contest,
            [ranked for ranked in ranking if ranked["seat"] == seat],
            _affected(study, rows, study.stage(), contest.measure),
        )
        for seat, contest in Contest.by_seat(study, rows).items()
    )
    if doubted or doubts_ranking:
        yield cut_off_doubt(doubted, ranking=doubts_ranking)


def _needs_no_whole_reply(study: Study, stage: Stage, measures: Collection[str]) -> bool:
    """Return whether these measures are all probabilities, which are read from a reply's first tokens."""
    scorers = study.spec.scorers
    are_probabilities = all(name in scorers and scorers[name].needs_logprobs for name in measures)
    return bool(measures) and are_probabilities and not stage.cut_off_fails


def _affected(study: Study, rows: Rows, stage: Stage, measure: Measure) -> list[int]:
    """Return the positions of the units whose value rests on a cut-off reply.

    That reply is the unit's own, the baseline's that a judge compared it with, or an earlier stage's product.
    """
    if _needs_no_whole_reply(study, stage, [measure.name]):
        return []
    makers = [earlier for earlier in study.stages[: study.stages.index(stage)] if not earlier.is_scored]
    products = {(row.item, row.arm) for maker in makers for row in rows[maker.name] if row.usable and row.cut_off}
    baselines = {
        judge.against for judge in study.stages if judge.grades == stage.name and measure.name in judge.supplies
    }
    pairs = {row.block for row in rows[stage.name] if row.arm in baselines and was_cut_off(row)}
    return [
        row.position
        for row in rows[stage.name]
        if row.arm not in baselines and (was_cut_off(row) or row.block in pairs or (row.item, row.arm) in products)
    ]


def _pushed(frame: pl.DataFrame, measure: Measure, affected: Sequence[int], raised: Collection[str]) -> pl.DataFrame:
    """Return the frame with each affected score at its highest in the `raised` arms, and its lowest in the others."""
    seen = frame["score"].drop_nulls().to_numpy()
    # With no range, a whole reply is taken to reach at most twice as far as any that was seen.
    low, high = measure.range or (2 * seen.min(initial=0), 2 * seen.max(initial=0))
    # A whole reply is no shorter, cheaper or quicker than its beginning.
    lowest = pl.col("score") if isinstance(measure, CallMeasure) else pl.lit(float(low))
    extreme = pl.when(pl.col("arm").is_in(list(raised))).then(float(high)).otherwise(lowest)
    return frame.with_columns(score=pl.when(pl.col("position").is_in(affected)).then(extreme).otherwise("score"))


def _could_change_finding(test: Comparison, entry: ContrastResult, family: int, affected: Sequence[int]) -> bool:
    """Return whether the test concludes otherwise with the affected scores all for the treatment, or all against."""
    if (
        entry["estimate"] is None
        or test.frame.filter(pl.col("position").is_in(affected), pl.col("arm").is_in(test.arms)).is_empty()
    ):
        return False
    alpha = (entry["stopping"]["looks"][-1]["threshold"] if "stopping" in entry else entry["alpha"]) / family

    def conclusion(frame: pl.DataFrame) -> str | int:
        support = test.support(frame)
        if test.claim:
            return decision_on(support.p_worst_case, support.p_opposite, alpha, "complete")
        if not at_most(support.p, alpha):
            return 0
        return 1 if (test.method.estimate(frame).estimate or 0) > 0 else -1

    if entry["significant"] and entry["p"] and not test.course:  # Holm's method can pass a p above alpha / family.
        alpha = max(alpha, entry["p"])
    raising = {*test.treatment, *(test.minus[1] if test.minus else ())}
    extremes = (_pushed(test.frame, test.measure, affected, arms) for arms in (raising, {*test.arms} - raising))
    found = conclusion(test.frame)
    return any(conclusion(frame) != found for frame in extremes)


def _could_change_ranking(contest: Contest, ranking: Sequence[Ranked], affected: Sequence[int]) -> bool:
    """Return whether another arm could lead, or be ruled out no longer, with the affected scores in its favour."""
    arms = [ranked["arm"] for ranked in ranking if not ranked["dropped_at"]]
    for ranked in ranking[1:] if affected else ():
        favoured = {ranked["arm"]}
        raised = favoured if contest.sign > 0 else {other["arm"] for other in ranking} - favoured
        other = replace(contest, frame=_pushed(contest.frame, contest.measure, affected, raised))
        if other.best_first(arms)[0] != contest.best_first(arms)[0]:
            return True
        if ranked["beaten_by"]:
            test = other.comparison(ranked["beaten_by"], ranked["arm"])
            if not at_most(test.support(test.frame).p_worst_case, ranked["alpha"] / (len(ranking) - 1)):
                return True
    return False
