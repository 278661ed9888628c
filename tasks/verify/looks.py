"""Replays each look of a run from its rows, and holds what the run did against what the looks decide."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from statistics import NormalDist
from typing import Any

from equipoise.results.records import Json
from equipoise.tasks.verify.contrasts import Registered, registered
from equipoise.tasks.verify.ranking import trailing_arms
from equipoise.tasks.verify.statistics.spending import floors, limits
from equipoise.tasks.verify.stored import Row, Stored, compact, digest
from equipoise.tasks.verify.tally import About, Tally


def unsent(row: Row) -> bool:
    """Return whether a look stopped this unit before it was sent."""
    return row.cause == "stopped_early"


def waves_of(stored: Stored) -> dict[str, int]:
    """Return each cluster's wave. Look k of K has seen the first k / K of the clusters, rounded up."""
    names = {row.cluster for rows in stored.rows.values() for row in rows}
    order, looks = sorted(names, key=lambda name: stored.rank("wave", name)), stored.design["stopping"]["looks"]
    seen = [math.ceil(Fraction(len(order) * look, looks)) for look in range(looks + 1)]
    return {name: look for look in range(1, looks + 1) for name in order[seen[look - 1] : seen[look]]}


class Replay:
    """Takes the looks again on the rows that were sent. Afterwards each test is cut to the look that closed it."""

    def __init__(self, stored: Stored, reported: Sequence[Json]) -> None:
        self._stored, self._times = stored, stored.look_times
        self._reported = {entry["name"]: entry["stopping"]["looks"] for entry in reported}
        self.tests = list(registered(stored))
        self.dropped: dict[str, int] = {}
        self.going = [set(stored.arms)]
        """The arms that each wave needed."""
        self.look = 0
        while self.going[-1] and self.look < len(self._times):
            self.look += 1
            self._take()

    def _take(self) -> None:
        tests, ranking = [test for test in self.tests if not test.closed], self._stored.design.get("ranking")
        for test in tests:
            test.look_at(self.look, next(iter(self._reported.get(test.name, [])[self.look - 1 :]), {}))
        last = self.look == len(self._times)
        for test in tests:
            test.closed = "end" if last else self._verdict(test)
        needed = {arm for test in self.tests if not test.closed for arm in test.arms}
        if ranking and ranking["drop_losers"]:
            left = set(self._stored.arms) - set(self.dropped)
            self.dropped |= dict.fromkeys([] if last else trailing_arms(self._stored, left, self.look), self.look)
            needed |= left if len(left := left - set(self.dropped)) > 1 else set()
        elif needed:
            needed |= set(self._stored.arms) - {arm for test in self.tests if not ranking for arm in test.arms}
        self.going.append(needed)

    def _verdict(self, test: Registered) -> str | None:
        """Return why this look closes a test, such as "efficacy" or "futility", or None if the test goes on."""
        now, family = test.looks[-1], test.family_among(self.tests)
        joint = [member for member in family if member.is_joint]
        together = test in joint and all(self._rejected([member], member.alpha, "worst") for member in joint)
        if together or test in self._rejected(family, test.alpha, "worst"):
            return "efficacy"
        if test in self._rejected(family, test.alpha, "opposite"):
            return "futility"
        trend = now.z / math.sqrt(self._times[self.look - 1])
        heading_for_fail = test.margin and -trend >= NormalDist().inv_cdf(1 - test.alpha)
        if self._stored.design["stopping"]["futility"] and now.p is not None and not heading_for_fail:
            floor = floors(self._times, test.least_alpha(self.tests) / test.sides)[self.look - 1]
            return "futility" if now.z < floor else None
        return None

    def _rejected(self, family: Sequence[Registered], alpha: float, which: str) -> list[Registered]:
        """Return the tests that Holm's steps reject, one test at a time."""

        def crosses(test: Registered, share: float) -> bool:
            pairs = zip(test.looks, limits(self._times, share / test.sides), strict=False)
            return any(
                (p := getattr(seen, which)) is not None and p / test.sides <= at * (1 + 1e-9) for seen, at in pairs
            )

        done: list[Registered] = []
        while left := [test for test in family if test not in done]:
            if (found := next((test for test in left if crosses(test, alpha / len(left))), None)) is None:
                break
            done.append(found)
        return done

    def check_run(self, tally: Tally, rows: Sequence[Row], noted: Sequence[Json], arm_of: Mapping[str, str]) -> None:
        """Check that the run did what the looks decide. `rows` are all those planned, and `noted` the stored looks."""
        wave_of, shared = self._stored.waves, set(self._stored.lock["preflight"]["stopping"]["shared_arms"])
        stopped = [set(self._stored.arms) - going - shared for going in self.going]
        due = min(self.look, len(self._times) - 1)
        tally.expect(len(noted) == due, "the ledger", f"it records {len(noted)} looks, and the replay takes {due}")
        for look, event in enumerate(noted[:due], 1):
            where, stop = f"look {look}", not self.going[look]
            seen = sorted([row.unit, row.outcome, row.score] for row in rows if wave_of[row.cluster] <= look)
            holds = digest(compact(seen).encode()) == event["outcomes"]
            tally.expect(holds, where, "the outcomes are not those that it sealed")
            decided = event["look"], event["stop"], {arm_of[code] for code in event["stopped_conditions"]}
            holds = decided == (look, stop, stopped[look] & set(arm_of.values()))
            tally.expect(holds, where, f"its decision is not the replay's, which is to {'stop' if stop else 'go on'}")
        for row in rows:
            wave = wave_of[row.cluster]
            if unsent(row) != (wave > self.look or row.arm in stopped[wave - 1]):
                tally.mismatch(row, "no look had stopped it" if unsent(row) else "it lies past its stop, and was sent")
        tally.checked += len(rows)

    def figures(self, rows: Iterable[Row]) -> Json:
        """Return where and why the run stopped and what that saved, under their keys in the results."""
        reasons = {test.closed for test in self.tests}
        early = "futility" if reasons == {"futility"} else "efficacy"
        saved = list(self._saved(rows))
        amounts = [amount for _, amount in saved if amount is not None]
        return {
            "look": self.look,
            "looks": len(self._times),
            "reason": early if self.look < len(self._times) else "end",
            "clusters": self._stored.look_sizes,
            "calls_saved": sum(calls for calls, _ in saved),
            "saved_usd": About(math.fsum(amounts), 1e-15) if len(amounts) == len(saved) else None,
        }

    def _saved(self, rows: Iterable[Row]) -> Iterator[tuple[int, float | None]]:
        """Yield, for each stage, arm and seat, the number of unsent units and their cost at that cell's mean."""
        counts: Counter[Any] = Counter()
        paid = defaultdict(list)
        for row in rows:
            if not self._stored.stages[row.stage]["in_code"]:
                if unsent(row):
                    counts[row.stage, row.arm, row.seat] += 1
                elif row.call and row.call[0] is not None:
                    paid[row.stage, row.arm, row.seat].append(row.call[0])
        for cell, count in counts.items():
            yield count, math.fsum(paid[cell]) * count / len(paid[cell]) if paid[cell] else None
