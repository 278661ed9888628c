"""What each look decides: which tests are closed, which arms are dropped, and which go on.

The n clusters are sorted by the seeded key `[seed, "wave", cluster]`. Cluster i, counted from 0, is in wave
⌊i * looks / n⌋ + 1.

A test's z is ΣT / √ΣT² over the clusters' sums T, signed toward the alternative, or absolute if two-sided. With a
margin, z is Tango's. With strata, z is the estimate over its standard deviation under permutation. Futility uses alpha
divided by the family's size. A claim is not futile while -z / √t is past its one-sided critical value.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Literal

from equipoise.results.contrasts import StopReason
from equipoise.tasks.stats.boundaries import Shares, futility_bounds, sequential_p, thresholds
from equipoise.tasks.stats.claims import Support

TRAILING_Z = 2.0
KindOfP = Literal["p", "p_opposite", "p_worst_case"]


def look_sizes(clusters: int, looks: int) -> list[int]:
    """Return how many clusters each of so many equal looks has seen."""
    return [-(-clusters * look // looks) for look in range(1, looks + 1)]


def shares_of(sizes: Sequence[int]) -> Shares:
    """Return the share of all clusters that each look has seen."""
    return tuple(size / sizes[-1] for size in sizes)


def stops(shares: Shares, seen: Sequence[float | None], alpha: float, sides: int = 1) -> bool:
    """Return whether one of these p-values, a look each, is at its threshold."""
    limits = thresholds(shares, alpha / sides)
    return any(p is not None and p <= sides * limit * (1 + 1e-12) for p, limit in zip(seen, limits, strict=False))


def level_at(shares: Shares, look: int, level: float) -> float:
    """Return the level to ask of an interval at a look, counted from 1, to have `level` wherever the run stops."""
    return level if len(shares) == 1 else 1 - 2 * thresholds(shares, (1 - level) / 2)[look - 1]


@dataclass(eq=False)
class Course:
    """One test's results at each look so far."""

    arms: Collection[str]
    alpha: float = 0.05
    sides: int = 2
    family: str | None = None
    is_claim: bool = False
    passes_jointly: bool = False
    """Whether it is one of the claims that need no adjustment once all of them pass."""
    seen: list[Support] = field(default_factory=list)
    reason: StopReason | None = None
    """Why the test was closed, at the last look that it has seen."""

    @property
    def deciding(self) -> KindOfP:
        """The p-value that must reach a threshold for the test to stop for efficacy."""
        return "p_worst_case" if self.is_claim else "p"

    def p_values(self, kind: KindOfP | None = None) -> list[float | None]:
        """Return one p-value for each look so far: by default, the deciding one."""
        return [getattr(support, kind or self.deciding) for support in self.seen]

    def p(self, shares: Shares, kind: KindOfP = "p") -> float | None:
        """Return the sequential p-value."""
        return sequential_p(shares, self.p_values(kind), self.sides)

    def support(self, shares: Shares) -> Support:
        """Return the support of all the looks so far, as sequential p-values."""
        opposite, worst_case = self.p(shares, "p_opposite"), self.p(shares, "p_worst_case")
        return Support(self.p(shares), p_opposite=opposite, p_worst_case=worst_case)


@dataclass
class Looks:
    """A study's looks. For each one, add to `seen` of each `open` course, `drop` if it screens, then `decide`."""

    shares: Shares
    arms: Sequence[str]
    courses: Sequence[Course] = ()
    futility: bool = True
    ranked: bool = False
    drop_losers: bool = False
    taken: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    """The look at which each arm left the ranking."""

    @property
    def open(self) -> list[Course]:
        return [course for course in self.courses if course.reason is None]

    @property
    def survivors(self) -> list[str]:
        """The arms that no look has dropped."""
        return [arm for arm in self.arms if arm not in self.dropped]

    @property
    def going(self) -> list[str]:
        """The arms that the next wave needs."""
        needed = {arm for course in self.open for arm in course.arms}
        if self.drop_losers:
            needed |= set(self.survivors if len(self.survivors) > 1 else ())
        elif needed or not self.taken:
            tested = set() if self.ranked else {arm for course in self.courses for arm in course.arms}
            needed |= set(self.arms) - tested
        return [arm for arm in self.arms if arm in needed and self.taken < len(self.shares)]

    @property
    def reason(self) -> StopReason:
        """Why the run went no further."""
        if self.going or self.taken == len(self.shares):
            return "end"
        return "futility" if {course.reason for course in self.courses} == {"futility"} else "efficacy"

    def drop(self, best_first: Sequence[str], lead: Callable[[str, str], float]) -> None:
        """Drop each of these survivors that trails one which stays. `lead` is one arm's paired z over another."""
        self.drop_on_every_seat([(best_first, lead)])

    def drop_on_every_seat(self, seats: Sequence[tuple[Sequence[str], Callable[[str, str], float]]]) -> None:
        """Drop the survivors that trail on every seat. Each seat gives the two arguments of `drop`."""
        if self.taken + 1 >= len(self.shares):
            return
        staying: set[str] = set()
        for best_first, lead in seats:
            kept: list[str] = []
            for arm in best_first:
                if all(lead(other, arm) < TRAILING_Z - 1e-9 for other in kept):
                    kept.append(arm)
            staying.update(kept)
        self.dropped |= {arm: self.taken + 1 for arm in seats[0][0] if arm not in staying}

    def decide(self) -> None:
        """Close each open test that this look decides, or shows to be futile."""
        self.taken += 1
        for course in self.open:
            if self.taken == len(self.shares):
                course.reason = "end"
            elif self._passes_holm(course) or (course.passes_jointly and self._all_joint_claims_pass()):
                course.reason = "efficacy"
            elif self._passes_holm(course, "p_opposite") or self._is_futile(course):
                course.reason = "futility"

    def family_of(self, course: Course) -> list[Course]:
        """Return the tests that are adjusted together with this one, itself included."""
        return [other for other in self.courses if other is course or (course.family and other.family == course.family)]

    def planned_tail(self, course: Course) -> float:
        """Return the one-sided alpha that a test can count on, whatever the rest of its family shows."""
        return course.alpha / course.sides / (1 if course.passes_jointly else len(self.family_of(course)))

    def _all_joint_claims_pass(self) -> bool:
        joint = (course for course in self.courses if course.passes_jointly)
        return all(stops(self.shares, course.p_values(), course.alpha) for course in joint)

    def _passes_holm(self, course: Course, kind: KindOfP | None = None) -> bool:
        """Apply Holm to the sequential p-values. Thresholds give the same answer, and are far quicker to get."""
        left = self.family_of(course)
        while course in left:
            alpha = course.alpha / len(left)
            kept = [other for other in left if not stops(self.shares, other.p_values(kind), alpha, other.sides)]
            if kept == left:
                return False
            left = kept
        return True

    def _is_futile(self, course: Course) -> bool:
        """Return whether a test is unlikely to succeed. A claim whose trend would end in a fail goes on to show it."""
        latest, look = course.seen[-1], self.taken - 1
        if not self.futility or latest.p is None:
            return False
        if course.is_claim and latest.z <= NormalDist().inv_cdf(course.alpha) * self.shares[look] ** 0.5:
            return False
        return latest.z < futility_bounds(self.shares, self.planned_tail(course))[0][look]
