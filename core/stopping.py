"""The study file's `[stopping]` and `[ranking]`, and the waves in which a study with looks is sent."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from equipoise.errors import suggest
from equipoise.units import Outcome, Row, Rows
from equipoise.validation import Strict

if TYPE_CHECKING:
    from equipoise.study import Study

NOT_SENT = "not sent: a look had stopped it"


class Stopping(Strict):
    """The run goes in waves, and a look after each one stops what is decided."""

    looks: Annotated[int, Field(ge=1, le=20, strict=True)] = 5
    """The last of them is at the end."""
    futility: bool = True
    """Also stop a test that is unlikely to reach significance."""


class Ranking(Strict):
    """Which arm is best? It needs no contrasts."""

    measure: str = "score"
    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The chance of ruling out the arm that truly is the best."""
    drop_losers: bool = False
    """Stop the arms that trail at each look. It needs `[stopping]`."""


def stopping_faults(study: "Study") -> Iterator[str]:
    spec = study.spec
    stopping, ranking = spec.stopping, spec.ranking
    screens = bool(ranking and ranking.drop_losers)
    if stopping and not (spec.contrasts or screens):
        yield "stopping: a look would have nothing to decide. Add a contrast, or drop_losers = true under [ranking]."
    if screens and not stopping:
        yield "ranking.drop_losers: arms are dropped at looks. Add [stopping] with looks = 5."
    for at, contrast in enumerate(spec.contrasts if stopping else ()):
        if not 1e-9 <= contrast.alpha / contrast.sides <= 0.25:
            yield f"contrasts[{at}].alpha: with [stopping], give one from 1e-8 to 0.25."
    if ranking and len(study.arms) < 2:
        yield "ranking: it needs two arms or more. Add one."
    if ranking and ranking.measure not in (known := study.measures(study.stage())):
        yield f'ranking.measure: there is no measure "{ranking.measure}". {suggest(ranking.measure, known)}'


@dataclass(frozen=True)
class Waves:
    of_cluster: Mapping[str, int]
    """Counted from 1."""

    @classmethod
    def of(cls, clusters: Sequence[str], looks: int) -> Self:
        """Equal waves of these clusters, in this order."""
        looks = min(looks, len(clusters))
        return cls({cluster: at * looks // len(clusters) + 1 for at, cluster in enumerate(clusters)})

    @property
    def sizes(self) -> list[int]:
        """How many clusters each look has seen."""
        return list(accumulate(Counter(self.of_cluster.values()).values()))

    def rows_in(self, wave: int, rows: Rows) -> Rows:
        return {
            stage: [row for row in found if self.of_cluster.get(row.cluster) == wave] for stage, found in rows.items()
        }


@dataclass(frozen=True)
class Wave:
    """One wave, and what the looks before it have stopped."""

    number: int
    stopped: bool = False
    stopped_arms: Collection[str] = ()

    def sends(self, arm: str) -> bool:
        return not self.stopped and arm not in self.stopped_arms


def is_unsent(row: Row) -> bool:
    return row.outcome is Outcome.SKIPPED and row.reason == NOT_SENT


def sent_rows(rows: Rows) -> Rows:
    """Units that a look stopped are no part of the sample, and so are not attrition."""
    return {stage: [row for row in found if not is_unsent(row)] for stage, found in rows.items()}
