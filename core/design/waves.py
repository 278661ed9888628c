"""The waves in which a study with looks is sent."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Self

from equipoise.units.rows import Cause, Row, Rows

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Waves:
    """The wave in which each cluster is sent, in a study with looks."""

    of_cluster: Mapping[str, int]
    """Counted from 1."""

    @classmethod
    def of(cls, clusters: Sequence[str], looks: int) -> Self:
        """Deal these clusters, in this order, into equal waves."""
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
        """Return whether an arm is still sent in this wave."""
        return not self.stopped and arm not in self.stopped_arms


def is_unsent(row: Row) -> bool:
    """Return whether a look stopped this unit before it was sent."""
    return row.cause == Cause.STOPPED_EARLY


def sent_rows(rows: Rows) -> Rows:
    """Return the rows that were sent. Units that a look stopped are no part of the sample, and are not attrition."""
    return {stage: [row for row in found if not is_unsent(row)] for stage, found in rows.items()}
