"""The arms from best to worst, and those that could still be the best."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from equipoise.design.study import Study
from equipoise.results.arms import ArmMean, Ranked
from equipoise.results.cautions import ranking_cautions
from equipoise.spec.contrasts import Contrast
from equipoise.spec.stopping import Ranking
from equipoise.tasks.analysis.claims import ClaimTest, at_most, without_failures
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.analysis.frames import frame_of, rows_by_seat, up_to_look, with_waves
from equipoise.tasks.stats.boundaries import Shares, thresholds
from equipoise.tasks.stats.claims import Claim
from equipoise.tasks.stats.means import Mean, mean_interval
from equipoise.tasks.stats.paired import paired_z
from equipoise.tasks.stats.sequential import Looks
from equipoise.units.measure import CallMeasure, Measure
from equipoise.units.rows import Rows


@dataclass(frozen=True)
class Contest:
    """Every arm's scores on the measure that is ranked."""

    frame: pl.DataFrame
    measure: Measure
    seed: int = 0

    @classmethod
    def of(cls, study: Study, rows: Rows) -> Self:
        """Return the contest on the first seat, which has the size and the range of every other seat's."""
        return next(iter(cls.by_seat(study, rows).values()))

    @classmethod
    def by_seat(cls, study: Study, rows: Rows) -> dict[str | None, Self]:
        """Return each seat's contest. With a single seat the key is None."""
        stage = study.stage()
        measure = study.measure(stage, (study.spec.ranking or Ranking()).measure)
        return {
            seat: cls(with_waves(frame_of(members, measure), study.waves), measure, study.spec.seed)
            for seat, members in rows_by_seat(study, rows[stage.name]).items()
        }

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return 1 if self.measure.better == "higher" else -1

    @property
    def charges_failures(self) -> bool:
        """Whether some failed calls stand at the worst value in the order, so that failing is never cheap."""
        return isinstance(self.measure, CallMeasure) and bool(self.frame["failed"].any())

    @cached_property
    def ordering_frame(self) -> pl.DataFrame:
        """The scores by which the arms are ordered and screened."""
        if not self.charges_failures:
            return self.frame
        ends = self.measure.range_holding(self.frame["score"].drop_nulls().to_numpy())
        worst = ends and ends[self.measure.better == "lower"]
        return self.frame.with_columns(score=pl.when("failed").then(worst).otherwise("score"))

    def in_order(self, arms: Iterable[str], means: Mapping[str, float | None]) -> list[str]:
        """Return the arms from the best mean down. An arm with no score comes last, and ties go by name."""
        return sorted(arms, key=lambda arm: (means.get(arm) is None, -self.sign * (means.get(arm) or 0), arm))

    def best_first(self, arms: Iterable[str]) -> list[str]:
        """Return the arms in the order of their items' mean scores."""
        by_item = self.ordering_frame.group_by("arm", "item", maintain_order=True).agg(pl.col("score").mean())
        return self.in_order(arms, dict(by_item.group_by("arm").agg(pl.col("score").mean()).iter_rows()))

    def comparison(self, leader: str, rival: str) -> Comparison:
        """Return the test of the claim that `leader` is better than `rival`."""
        contrast = Contrast(name="ranking", treatment=leader, control=rival, claim="better")
        frame = without_failures(self.frame) if self.charges_failures else self.frame
        return Comparison(contrast, frame, [leader], [rival], measure=self.measure, seed=self.seed)

    def lead(self, leader: str, rival: str) -> float:
        """Return the z of `leader` over `rival`: the paired z for right-or-wrong pairs, and else the claim's."""
        claim = Claim("better", better=self.measure.better)
        sample = ClaimTest(self.comparison(leader, rival), claim, self.ordering_frame).sample
        if sample and sample.counted_changes:
            return self.sign * paired_z(sample.groups[0].totals)
        return claim.z(sample.changes) if sample and sample.changes else 0.0

    def beaten_by(self, arm: str, order: Sequence[str], shares: Shares, alpha: float) -> str | None:
        """Return the first arm above this one that beats it, at alpha over the number of its rivals."""
        limits = thresholds(shares, alpha / max(len(order) - 1, 1))
        reached = dict(self.frame.group_by("arm").agg(pl.col("wave").max()).iter_rows())
        for leader in order[: order.index(arm)]:
            test, look = self.comparison(leader, arm), min(reached[leader], reached[arm])
            if at_most(test.support(up_to_look(test.frame, look)).p_worst_case, limits[look - 1]):
                return leader
        return None


def ranking_of(
    study: Study, ranking: Ranking, rows: Rows, arms: Sequence[ArmMean], looks: Looks | None
) -> list[Ranked]:
    """Return the arms best first on each seat, with those that were dropped below those that stayed."""
    return [
        ranked
        for seat, contest in Contest.by_seat(study, rows).items()
        for ranked in _ranked(contest, ranking, [entry for entry in arms if entry["seat"] == seat], looks)
    ]


def _ranked(contest: Contest, ranking: Ranking, arms: Sequence[ArmMean], looks: Looks | None) -> list[Ranked]:
    """Return the ranking on one seat, whose means `arms` are."""
    dropped = looks.dropped if looks else {}
    means = {(entry["arm"], entry["measure"]): entry for entry in arms}
    own = {
        arm: Mean(entry["mean"], entry["interval"], entry["items"], entry["units"])
        for (arm, measure), entry in means.items()
        if measure == ranking.measure
    }
    if contest.charges_failures:
        frame = contest.ordering_frame
        ends = contest.measure.range_holding(frame["score"].drop_nulls().to_numpy())
        own = {arm: mean_interval(frame.filter(pl.col("arm") == arm), ends) for arm in own}
    order = contest.in_order(own, {arm: found.mean for arm, found in own.items()})
    order.sort(key=lambda arm: (own[arm].mean is None, arm in dropped, -dropped.get(arm, 0)))
    beaten_by = {arm: contest.beaten_by(arm, order, looks.shares if looks else (1.0,), ranking.alpha) for arm in order}

    def mean(arm: str, measure: str) -> float | None:
        return means[arm, measure]["mean"] if (arm, measure) in means else None

    return [
        {
            "arm": arm,
            "seat": arms[0]["seat"],
            "measure": ranking.measure,
            "mean": own[arm].mean,
            "interval": own[arm].interval,
            "items": own[arm].items,
            "could_be_best": beaten_by[arm] is None,
            "beaten_by": beaten_by[arm],
            "alpha": ranking.alpha,
            "dropped_at": dropped.get(arm),
            "cost_usd": mean(arm, "cost_usd"),
            "latency_s": mean(arm, "latency_s"),
        }
        for arm in order
    ]


def ranking_flags(ranking: Sequence[Ranked], study: Study, rows: Rows) -> Iterator[str]:
    """Return the warnings about a ranking: screening, failed calls and missing scores."""
    contests = Contest.by_seat(study, rows).values()
    shares = pl.concat(contest.frame.group_by("arm").agg(pl.col("score").is_null().mean()) for contest in contests)
    lacking = sorted({arm for arm, share in shares.iter_rows() if share > 0.1})
    return ranking_cautions(ranking, lacking, charges_failures=any(contest.charges_failures for contest in contests))
