"""Which wave a run sends next, and the look that decides it. The ledger holds each decision, so a resume keeps it."""

from collections.abc import Iterator

from equipoise.design.waves import Wave
from equipoise.io.files import canonical, sha256
from equipoise.ledger import events
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.analysis.looks import follow
from equipoise.tasks.dispatch.job import Job


def waves_ahead(job: Job) -> Iterator[Wave | None]:
    """Yield each wave that no look has closed, with its stopped arms. A study with no looks has one wave: None."""
    if job.study.waves is None:
        yield None
        return
    for number in range(len(job.run.events(events.Look)) + 1, len(job.study.waves.sizes) + 1):
        if look := job.run.last(events.Look):
            yield Wave(number, look["stop"], {job.run.key[code] for code in look["stopped_conditions"]})
        else:
            yield Wave(number)


def look_is_due(job: Job, wave: Wave) -> bool:
    """Return whether a look must follow this wave. The last wave needs none, since its look is the analysis itself."""
    return bool(job.study.waves and not wave.stopped and wave.number < len(job.study.waves.sizes))


def look(job: Job) -> str:
    """Take a look at the waves so far, and seal their outcomes. Return a message that shows no score."""
    study, run = job.study, job.run
    rows = graded(study.stages, {stage.name: run.rows(stage.name) for stage in study.stages})
    _, looks = follow(study, rows)
    assert looks is not None
    stopped = set(looks.arms) - {*looks.going, *run.lock["preflight"]["stopping"]["shared_arms"]}
    outcomes = sorted((row.unit, row.outcome, row.score) for found in rows.values() for row in found)
    run.note(
        events.Look,
        look=len(run.events(events.Look)) + 1,
        stop=not looks.going,
        stopped_conditions=sorted(code for code, arm in run.key.items() if arm in stopped),
        outcomes=sha256(canonical(outcomes)),
    )
    without = f", without {len(stopped)} of the {len(looks.arms)} arms" if stopped else ""
    return f"Look {looks.taken} of {len(looks.shares)}: {f'go on{without}' if looks.going else 'stop'}."
