"""What each look decides: which tests are closed, which arms are dropped, and which go on."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from equipoise.records import StopReason
from equipoise.tasks.stats.boundaries import Shares, futility_bounds, sequential_p, thresholds
from equipoise.tasks.stats.claims import Support

TRAILING_Z = 2.0


def look_sizes(clusters: int, looks: int) -> list[int]:
    """How many clusters each of so many equal looks has seen."""
    return [-(-clusters * look // looks) for look in range(1, looks + 1)]


def shares_of(sizes: Sequence[int]) -> Shares:
    return tuple(size / sizes[-1] for size in sizes)


def stops(shares: Shares, seen: Sequence[float | None], alpha: float, sides: int = 1) -> bool:
    """Whether one of these p-values, a look each, is at its threshold."""
    limits = thresholds(shares, alpha / sides)
    return any(p is not None and p <= sides * limit * (1 + 1e-12) for p, limit in zip(seen, limits, strict=False))


def level_at(shares: Shares, look: int, level: float) -> float:
    """The level to ask of an interval at a look, counted from 1, for it to have `level` wherever the run stops."""
    return level if len(shares) == 1 else 1 - 2 * thresholds(shares, (1 - level) / 2)[look - 1]


@dataclass(eq=False)
class Course:
    """One test's way through the looks."""

    arms: Collection[str]
    alpha: float = 0.05
    sides: int = 2
    family: str | None = None
    seen: list[Support] = field(default_factory=list)
    reason: StopReason | None = None
    """Why it was closed, at the last look that it has seen."""

    def p_values(self, *, opposite: bool = False) -> list[float | None]:
        return [one.p_opposite if opposite else one.p for one in self.seen]

    def p(self, shares: Shares, *, opposite: bool = False) -> float | None:
        return sequential_p(shares, self.p_values(opposite=opposite), self.sides)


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
        kept: list[str] = []
        for arm in best_first if self.taken + 1 < len(self.shares) else ():
            if any(lead(other, arm) >= TRAILING_Z - 1e-9 for other in kept):
                self.dropped[arm] = self.taken + 1
            else:
                kept.append(arm)

    def decide(self) -> None:
        self.taken += 1
        for course in self.open:
            if self.taken == len(self.shares):
                course.reason = "end"
            elif self._shown(course) and not course.seen[-1].withheld:
                course.reason = "efficacy"
            elif self._shown(course, opposite=True) or self._futile(course):
                course.reason = "futility"

    def family_of(self, course: Course) -> list[Course]:
        return [one for one in self.courses if one is course or (course.family and one.family == course.family)]

    def _shown(self, course: Course, *, opposite: bool = False) -> bool:
        """Holm on the sequential p-values. Thresholds give the same answer, and are far quicker to get."""
        left = self.family_of(course)
        while course in left:
            alpha = course.alpha / len(left)
            kept = [one for one in left if not stops(self.shares, one.p_values(opposite=opposite), alpha, one.sides)]
            if kept == left:
                return False
            left = kept
        return True

    def _futile(self, course: Course) -> bool:
        if not self.futility or course.seen[-1].p is None:
            return False
        bounds, _ = futility_bounds(self.shares, course.alpha / course.sides / len(self.family_of(course)))
        return course.seen[-1].z < bounds[self.taken - 1]
