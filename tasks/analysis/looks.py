"""Takes a study's looks on its rows. The run, its analysis and `power` all decide here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from equipoise.design.study import Study
from equipoise.design.waves import Waves, is_unsent, sent_rows
from equipoise.results.contrasts import Stop
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.frames import up_to_look
from equipoise.tasks.analysis.ranking import Contest
from equipoise.tasks.stats.sequential import Looks, shares_of
from equipoise.units.rows import Row, Rows


def fresh_looks(study: Study, tests: Sequence[Comparison], waves: Waves) -> Looks:
    """Return the study's looks before any is taken."""
    stopping, ranking = study.spec.stopping, study.spec.ranking
    return Looks(
        shares_of(waves.sizes),
        sorted(study.arms),
        [test.fresh_course() for test in tests],
        futility=bool(stopping and stopping.futility),
        ranked=ranking is not None,
        drop_losers=bool(ranking and ranking.drop_losers),
    )


def take_look(looks: Looks, tests: Sequence[Comparison], contests: Sequence[Contest] = ()) -> None:
    """Test each open contrast on the waves so far, drop the arms that trail, and close what is decided."""
    look = looks.taken + 1
    for course, test in zip(looks.courses, tests, strict=True):
        if course.reason is None:
            course.seen.append(test.support(up_to_look(test.frame, look)))
    if contests:
        so_far = [replace(contest, frame=up_to_look(contest.frame, look)) for contest in contests]
        looks.drop_on_every_seat([(contest.best_first(looks.survivors), contest.lead) for contest in so_far])
    looks.decide()


def follow(study: Study, rows: Rows) -> tuple[list[Comparison], Looks | None]:
    """Return the registered tests, each on its data when it was closed, and the looks that these rows allow."""
    sent = sent_rows(rows)
    tests = list(comparisons(study, sent))
    if (waves := study.waves) is None:
        return tests, None
    looks = fresh_looks(study, tests, waves)
    contests = list(Contest.by_seat(study, sent).values()) if looks.drop_losers else []
    unsent: dict[int, set[str]] = {}
    for row in rows[study.stage().name]:
        unsent.setdefault(waves.of_cluster.get(row.cluster, 0), set()).update([row.arm] * is_unsent(row))
    take_look(looks, tests, contests)
    # A run in progress lacks its later waves, and replies that are scored anew may ask for one that was never sent.
    while looks.going and looks.taken + 1 in unsent and unsent[looks.taken + 1].isdisjoint(looks.going):
        take_look(looks, tests, contests)
    return [
        replace(test, frame=up_to_look(test.frame, len(course.seen)), course=course, shares=looks.shares)
        for test, course in zip(tests, looks.courses, strict=True)
    ], looks


def stop_of(study: Study, waves: Waves, looks: Looks, rows: Rows) -> Stop:
    """Return where the run stopped and what that saved. An unsent unit is priced at the mean of its arm and seat."""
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
