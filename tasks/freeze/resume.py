"""Decides whether a run is resumed or a new one begins, and records what a resume changes."""

from dataclasses import dataclass

from equipoise import __version__
from equipoise.design.study import Study
from equipoise.errors import DesignChanged, InputError
from equipoise.ledger import events
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import Run, list_runs
from equipoise.tasks.freeze.changes import changes, changes_between
from equipoise.tasks.freeze.design import code_digests, pace_of
from equipoise.tasks.preflight.pricing import require_prices


@dataclass(frozen=True)
class RunChoice:
    """Which run the user asks for. By default it is the study's latest."""

    new: bool = False
    reason: str = ""
    """Why the design has changed."""
    reuse: bool = False
    abandon: bool = False
    """Start a new run even if the latest is unfinished and has the same design."""
    baseline: str | None = None
    """Another study folder, whose replies are reused too."""

    def __post_init__(self) -> None:
        """Spell out what is implied: a baseline is there to be reused, and only a new run can begin to reuse."""
        object.__setattr__(self, "reuse", self.reuse or self.baseline is not None)
        object.__setattr__(self, "new", self.new or self.reuse)
        if self.abandon and not self.new:
            raise InputError("An unfinished run can be abandoned only for a new one, so use --new.")


LATEST = RunChoice()


def open_run(study: Study, ledger: Ledger, choice: RunChoice = LATEST) -> Run | None:
    """Return the run to resume, or None if one is to be frozen. A change after the first call is refused.

    A request for a new run that was cut short and is made again continues that run, so that nothing is paid for twice.
    """
    last = next(reversed(list_runs(ledger, study.spec.name)), None)
    if last is None:
        return None
    if not last.has_calls:
        return None if last.is_older or list(changes(study, last)) else last
    if choice.new and (choice.reuse or choice.reason.strip()) and list(changes(study, last)):
        return None
    require_unchanged(study, last)
    is_repeated = not last.last(events.Finished) and choice.reuse == ("reuse" in last.lock["preflight"])
    return last if not choice.new or (is_repeated and not choice.abandon) else None


def continuation_notice(run: Run) -> str:
    """Return the message for a user who asked for a new run, and is given the unfinished one."""
    return (
        f"Run {run.number} has this design and is unfinished, so it is continued, and no stored reply is paid for "
        "again. To leave it and start afresh, add --abandon."
    )


def require_unchanged(study: Study, run: Run) -> None:
    if changed := list(changes(study, run)):
        cure = 'Undo the change, or start a new run under it: equipoise run --new --reason "..."'
        offer = "Or pay only for the requests that have changed: equipoise run --reuse"
        refusal = f"The design has changed since run {run.number} made its first call."
        raise DesignChanged(refusal, *changed[:20], cure, offer)


def note_resume(study: Study, run: Run) -> None:
    """Record what may change between resumes: pace, money and the installed code."""
    unpriced = [seat["seat"] for seat in run.lock["preflight"]["seats"] if seat["worst_case_usd"] is None]
    require_prices(study, unpriced)  # A ceiling may have been added since preflight.
    last = run.last(events.Dispatch)
    if (pace := pace_of(study)) != (last and last["settings"]):
        run.note(
            events.Dispatch,
            settings=pace,
            changes=list(changes_between(last["settings"], pace, "dispatch")) if last else [],
        )
    code = code_digests(study)
    software = run.last(events.Software)
    if code != (software["code"] if software else run.lock["digests"]["code"]):
        run.note(events.Software, equipoise=__version__, code=code)
