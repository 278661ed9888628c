"""The arms from best to worst, and those that could still be the best."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from equipoise.errors import listed_in_words
from equipoise.measure import Measure
from equipoise.records import ArmMean, Ranked
from equipoise.stopping import Ranking
from equipoise.study import Study
from equipoise.tasks.analysis.claims import at_most
from equipoise.tasks.analysis.contrasts import is_staged
from equipoise.tasks.analysis.frames import frame_of, rows_of_arms, with_waves
from equipoise.tasks.analysis.wording import number
from equipoise.tasks.stats import sign_flip
from equipoise.tasks.stats.boundaries import Shares, thresholds
from equipoise.tasks.stats.differences import Pairs
from equipoise.tasks.stats.paired import paired_z
from equipoise.tasks.stats.sequential import Looks
from equipoise.units import Rows


@dataclass(frozen=True)
class Contest:
    """Every arm's scores on the measure that is ranked."""

    frame: pl.DataFrame
    measure: Measure
    seed: int = 0

    @classmethod
    def of(cls, study: Study, rows: Rows) -> Self:
        stage = study.stage()
        measure = study.measure(stage, (study.spec.ranking or Ranking()).measure)
        return cls(with_waves(frame_of(rows_of_arms(study, rows), measure), study.waves), measure, study.spec.seed)

    @property
    def sign(self) -> int:
        return 1 if self.measure.better == "higher" else -1

    def in_order(self, arms: Iterable[str], means: Mapping[str, float | None]) -> list[str]:
        """An arm with no score comes last, and ties go by name."""
        return sorted(arms, key=lambda arm: (means.get(arm) is None, -self.sign * (means.get(arm) or 0), arm))

    def best_first(self, arms: Iterable[str]) -> list[str]:
        by_item = self.frame.group_by("arm", "item", maintain_order=True).agg(pl.col("score").mean())
        return self.in_order(arms, dict(by_item.group_by("arm").agg(pl.col("score").mean()).iter_rows()))

    def lead(self, one: str, other: str) -> float:
        pairs = Pairs.of(self.frame, one, other, None)
        return self.sign * paired_z((pairs.totals / pairs.scale).astype(float)) if pairs else 0.0

    def beats(self, one: str, other: str, threshold: float) -> bool:
        sides = (one, other)[:: self.sign]
        return at_most(sign_flip(self.frame, *sides, alternative="greater", seed=self.seed, replicates=0).p, threshold)

    def beaten_by(self, arm: str, order: Sequence[str], shares: Shares, alpha: float) -> str | None:
        """The first arm above this one that beats it, at alpha over the number of its rivals, on their shared items."""
        limits = thresholds(shares, alpha / max(len(order) - 1, 1))
        reached = dict(self.frame.group_by("arm").agg(pl.col("wave").max()).iter_rows())
        above = order[: order.index(arm)]
        return next((one for one in above if self.beats(one, arm, limits[min(reached[one], reached[arm]) - 1])), None)


def ranking_of(
    study: Study, ranking: Ranking, rows: Rows, arms: Sequence[ArmMean], looks: Looks | None
) -> list[Ranked]:
    """Best first, with the arms that were dropped below those that stayed."""
    contest, dropped = Contest.of(study, rows), looks.dropped if looks else {}
    means = {(one["arm"], one["measure"]): one for one in arms}
    own = {arm: one for (arm, measure), one in means.items() if measure == ranking.measure}
    order = contest.in_order(own, {arm: one["mean"] for arm, one in own.items()})
    order.sort(key=lambda arm: (own[arm]["mean"] is None, arm in dropped, -dropped.get(arm, 0)))
    beaten_by = {arm: contest.beaten_by(arm, order, looks.shares if looks else (1.0,), ranking.alpha) for arm in order}

    def mean(arm: str, measure: str) -> float | None:
        return means[arm, measure]["mean"] if (arm, measure) in means else None

    return [
        {
            "arm": arm,
            "measure": ranking.measure,
            "mean": own[arm]["mean"],
            "interval": own[arm]["interval"],
            "items": own[arm]["items"],
            "could_be_best": beaten_by[arm] is None,
            "beaten_by": beaten_by[arm],
            "alpha": ranking.alpha,
            "dropped_at": dropped.get(arm),
            "cost_usd": mean(arm, "cost_usd"),
            "latency_s": mean(arm, "latency_s"),
        }
        for arm in order
    ]


def ranking_sentence(study: Study, ranking: Sequence[Ranked]) -> str:
    first, *others = ranking
    if first["mean"] is None:
        return f"The arms cannot be ranked: none has a value of {first['measure']}."
    opening = f"{first['arm']} ranks first, with a mean {first['measure']} of {number(first['mean'])}"
    opening += f" in the stage {study.stage().name}" * is_staged(study)
    risk = f"at an error rate of {first['alpha'] * 100:g}%"
    if rivals := [one["arm"] for one in others if one["could_be_best"]]:
        named = listed_in_words(rivals) if len(rivals) <= 10 else f"{len(rivals):,} others"
        return f"{opening}; {named} could still be the best instead, {risk}."
    return f"{opening}; every other arm is ruled out as the best, {risk}."


def ranking_flags(ranking: Sequence[Ranked], study: Study, rows: Rows) -> Iterator[str]:
    if any(one["dropped_at"] for one in ranking):
        first, second = (one["arm"] for one in ranking[:2])
        yield (
            "Dropping arms is screening: it can drop the best one, and the winner's mean tends to run high. To confirm "
            f'it, run a study on fresh items with a contrast of {first} against {second}, and claim = "better".'
        )
    shares = Contest.of(study, rows).frame.group_by("arm").agg(pl.col("score").is_null().mean())
    if lacking := sorted(arm for arm, share in shares.iter_rows() if share > 0.1):
        yield f"ranking: over a tenth of the units of {', '.join(lacking)} have no score, which could change the order."
