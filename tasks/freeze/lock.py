"""Freezes a design into a lock."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from equipoise import __version__
from equipoise.design.adapter import Stage
from equipoise.design.study import Study
from equipoise.errors import CheckFailed, DesignChanged, InputError
from equipoise.io.files import canonical, now, sha256, write_json
from equipoise.ledger import events
from equipoise.ledger.batches import open_batches
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import LOCK_FORMAT, Kind, Run, add_run, list_runs
from equipoise.results.lock import Amendment, FrozenStage, Lock
from equipoise.results.preflight import Verdict
from equipoise.results.records import RULEBOOK, Json, total_units
from equipoise.spec.study_file import Spec
from equipoise.tasks.analysis.status import stored_results
from equipoise.tasks.critic import answered_critiques
from equipoise.tasks.freeze.changes import changes
from equipoise.tasks.freeze.design import code_digests, design_of
from equipoise.tasks.freeze.latest import link_latest
from equipoise.units.messages import NOTHING

_SCORING = ("score", "measures")


def _design_digest(spec: Spec, design: Json) -> str:
    """Digest the design. A level that the file omits enters as 95%, so that a file has one digest in every release."""
    contrasts = [
        dumped if "level" in contrast.model_fields_set else dumped | {"level": 0.95}
        for contrast, dumped in zip(spec.contrasts, design["contrasts"], strict=True)
    ]
    return sha256(canonical(design | {"contrasts": contrasts}))


def _frozen_stage(study: Study, stage: Stage) -> FrozenStage:
    """Return what the lock records of a stage."""
    frozen = FrozenStage(
        name=stage.name,
        score_range=stage.score_range,
        better=stage.better,
        cut_off_fails=stage.cut_off_fails,
        judge=stage.judge,
        grades=stage.grades,
        on_model_failure=study.on_model_failure(stage),
        in_code=stage.compute is not None,
    )
    if stage.episodes:
        frozen["episodes"] = True
    if stage.measures:
        frozen["measures"] = [asdict(measure) for measure in stage.measures]
    if stage.against or list(stage.supplies) != ["score"]:
        frozen["supplies"] = list(stage.supplies)
    if stage.against:
        frozen["against"] = stage.against
    return frozen


def freeze_study(
    study: Study,
    ledger: Ledger,
    verdict: Verdict,
    kind: Kind = "run",
    amendment: Amendment | None = None,
    critique: Mapping[str, Any] = NOTHING,
) -> Run:
    """Start a run under the design that preflight passed."""
    if not verdict["go"]:
        raise CheckFailed("Preflight says NO-GO.", *verdict["problems"])
    design = design_of(study.spec, study.adapter.model_dump(mode="json"))
    stages = [_frozen_stage(study, stage) for stage in study.stages]
    files = {name: sha256(content) for name, content in study.materials.files.items()}
    ledger.store({files[name]: content for name, content in study.materials.files.items()})
    lock: Lock = {
        "format": LOCK_FORMAT,
        "rulebook": RULEBOOK,
        "frozen_at": now(),
        "equipoise": __version__,
        "python": platform.python_version(),
        "adapter": study.adapter.name,
        "design": design,
        "stages": stages,
        "levels": {arm: dict(levels) for arm, levels in study.levels.items()},
        "digests": {
            "design": _design_digest(study.spec, design),
            "materials": files,
            "requests": verdict["requests_digest"],
            "rules": sha256(
                canonical([stages, design["options"], *(design[key] for key in _SCORING if key in design)])
            ),
            "code": code_digests(study),
        },
        "preflight": verdict,
        "amendment": amendment,
        "critique": critique.get("findings", []),
        "critics_replies": critique.get("replies", []),
    }
    run = add_run(ledger, study.spec.name, kind, lock)
    if (run.folder(study.folder) / "results.json").exists():
        run.forget()
        raise InputError(f"{run.folder(study.folder)}: it holds a run that the ledger lacks. Move that folder aside.")
    write_json(run.folder(study.folder) / "lock.json", run.lock)
    if kind == "run":
        link_latest(run.folder(study.folder))
    return run


def freeze_next(study: Study, ledger: Ledger, verdict: Verdict, reason: str | None) -> Run:
    """Freeze the study's next run, in place of one that made no call.

    A changed design needs a reason, but for a run that reuses replies, where the changes themselves stand as one.
    """
    runs = list(list_runs(ledger, study.spec.name))
    if runs and open_batches(runs[-1]):
        raise CheckFailed(
            f"Run {runs[-1].number} has a batch open, whose replies a new run would leave uncollected. Under that "
            "run's design, finish it with `equipoise run`, or end the batch with `equipoise cancel`."
        )
    unused = runs.pop() if runs and not runs[-1].has_calls else None
    if unused and (earlier := unused.lock["amendment"]):
        reason = reason or earlier["reason"]
    changed = list(changes(study, runs[-1])) if runs else []
    if runs and not changed and runs[-1].lock["digests"]["requests"] != verdict["requests_digest"]:
        changed = ["the first stage's requests differ, though the study's files do not"]
    if changed and not reason and "reuse" in verdict:
        more = f"; and {len(changed) - 1:,} more" if len(changed) > 1 else ""
        reason = f"No reason was given. What changed: {changed[0]}{more}"
    if changed and not reason:
        raise DesignChanged(
            f"The design differs from run {runs[-1].number}'s.",
            *changed[:20],
            'Say why, with --new --reason "..."',
        )
    amendment: Amendment | None = (
        {"after": runs[-1].number, "reason": reason, "changes": changed, "seen": [_seen(run) for run in runs]}
        if changed
        else None
    )
    critique = answered_critiques(study, ledger)
    if unused and verdict["go"]:
        unused.forget()
    run = freeze_study(study, ledger, verdict, amendment=amendment, critique=critique)
    if reason and not changed:
        run.note(events.Reason, text=reason)
    return run


def _seen(run: Run) -> dict[str, Any]:
    """Return what had been seen of a run's results, for the record of an amendment."""
    results = stored_results(run)
    contrasts = (
        [
            {"name": contrast["name"], "estimate": contrast["estimate"], "p": contrast["p"]}
            for contrast in results["contrasts"]
        ]
        if results
        else []
    )
    looked = bool(results or run.events(events.Looked))
    return {"run": run.number, "units": total_units(run.cells()), "unblinded": looked, "contrasts": contrasts}
