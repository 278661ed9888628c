"""Takes a study's looks on its rows. The run, its analysis and `power` all decide here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from equipoise.records import ContrastResult, Stop
from equipoise.stopping import Waves, is_unsent, sent_rows
from equipoise.study import Study
from equipoise.tasks.analysis.claims import support
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.frames import up_to_look
from equipoise.tasks.analysis.ranking import Contest
from equipoise.tasks.stats.sequential import Course, Looks, shares_of
from equipoise.units import Row, Rows


def fresh_looks(study: Study, tests: Sequence[Comparison], waves: Waves) -> Looks:
    stopping, ranking = study.spec.stopping, study.spec.ranking
    return Looks(
        shares_of(waves.sizes),
        sorted(study.arms),
        [Course(test.arms, test.contrast.alpha, test.contrast.sides, test.contrast.family) for test in tests],
        futility=bool(stopping and stopping.futility),
        ranked=ranking is not None,
        drop_losers=bool(ranking and ranking.drop_losers),
    )


def take_look(looks: Looks, tests: Sequence[Comparison], contest: Contest | None = None) -> None:
    look = looks.taken + 1
    for course, test in zip(looks.courses, tests, strict=True):
        if course.reason is None:
            frame = up_to_look(test.frame, look)
            course.seen.append(support(test, test.result(frame, with_interval=False), frame))
    if contest:
        so_far = replace(contest, frame=up_to_look(contest.frame, look))
        looks.drop(so_far.best_first(looks.survivors), so_far.lead)
    looks.decide()


def follow(study: Study, rows: Rows) -> tuple[list[Comparison], Looks | None]:
    """The registered tests, each on the data that it had when it was closed, and the looks that these rows allow."""
    sent = sent_rows(rows)
    tests = list(comparisons(study, sent))
    if (waves := study.waves) is None:
        return tests, None
    looks = fresh_looks(study, tests, waves)
    contest = Contest.of(study, sent) if looks.drop_losers else None
    unsent: dict[int, set[str]] = {}
    for row in rows[study.stage().name]:
        unsent.setdefault(waves.of_cluster.get(row.cluster, 0), set()).update([row.arm] * is_unsent(row))
    take_look(looks, tests, contest)
    # A run in progress lacks its later waves, and replies that are scored anew may ask for one that was never sent.
    while looks.going and looks.taken + 1 in unsent and unsent[looks.taken + 1].isdisjoint(looks.going):
        take_look(looks, tests, contest)
    return [
        replace(test, frame=up_to_look(test.frame, len(course.seen)), course=course, shares=looks.shares)
        for test, course in zip(tests, looks.courses, strict=True)
    ], looks


def stop_of(study: Study, waves: Waves, looks: Looks, rows: Rows) -> Stop:
    """Where the run stopped, and what that saved. A unit never sent would have cost what its like did on average."""
    alike: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in (row for stage in study.stages if stage.read for row in rows[stage.name]):
        alike[row.stage, row.arm, row.seat].append(row)
    calls, amounts = 0, []
    for members in alike.values():
        if count := sum(map(is_unsent, members)):
            costs = [row.cost_usd for row in members if row.cost_usd is not None]
            calls += count
            amounts.append(count * fmean(costs) if costs else None)
    return {
        "look": looks.taken,
        "looks": len(looks.shares),
        "reason": looks.reason,
        "clusters": waves.sizes,
        "calls_saved": calls,
        "saved_usd": None if None in amounts else sum(filter(None, amounts)),
    }


def look_flags(stop: Stop, contrasts: Sequence[ContrastResult], *, own_figures: bool) -> Iterator[str]:
    if early := [one["name"] for one in contrasts if one["stopping"]["reason"] == "efficacy"]:
        yield (
            f"{', '.join(early)}: an estimate at an early stop tends to run high, in the direction that stopped it. "
            "The p and the interval allow for the looks."
        )
    if own_figures and stop["looks"] > 1:
        yield "The adapter's own figures make no allowance for the looks. The registered contrasts do."
