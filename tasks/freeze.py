"""Freezes a design into a lock, and names what has changed since."""

import ast
import json
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from equipoise import __version__
from equipoise.adapter import Stage
from equipoise.differences import ABSENT, around_difference, pairs, place
from equipoise.errors import CheckFailed, InputError, counted
from equipoise.files import canonical, decode, now, sha256, write_json
from equipoise.ledger import events
from equipoise.ledger.batches import open_batches
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import LOCK_FORMAT, Kind, Run, add_run, list_runs
from equipoise.materials import Materials
from equipoise.records import Amendment, FrozenStage, Json, Lock, Verdict
from equipoise.scorers import SHARED_KEYS
from equipoise.spec import Spec
from equipoise.study import STUDY_FILE, Study, read_study_file
from equipoise.tables import fold, read_table
from equipoise.tasks.analysis.results import total_units
from equipoise.tasks.analysis.stored import stored_results
from equipoise.tasks.critic import answered_critiques
from equipoise.tasks.preflight.pricing import require_prices
from equipoise.units import NOTHING

SEAT_PACE = {
    "requests_per_minute",
    "tokens_per_minute",
    "concurrency",
    "shared_limit",
    "api_key_env",
    "api_key_secret",
    "headers_env",
}
_SCORING = ("score", "measures")
_NOT_DESIGN: dict[str, Any] = {
    "name": True,
    "dispatch": True,
    "critic": True,
    "seats": {"__all__": SEAT_PACE},
}


def design_of(spec: Spec, options: Mapping[str, Any]) -> dict[str, Any]:
    """All that the study registers, with its defaults spelled out."""
    design = spec.model_dump(mode="json", exclude=_NOT_DESIGN)
    return design | {"options": options, "score": design["score"] and SHARED_KEYS | design["score"]}


def _design_digest(spec: Spec, design: Json) -> str:
    """A level that the file leaves to the rulebook enters as 95%, so that a file has one digest under them all."""
    contrasts = [
        dumped if "level" in contrast.model_fields_set else dumped | {"level": 0.95}
        for contrast, dumped in zip(spec.contrasts, design["contrasts"], strict=True)
    ]
    return sha256(canonical(design | {"contrasts": contrasts}))


def pace_of(study: Study) -> dict[str, Any]:
    seats = {name: seat.model_dump(include=SEAT_PACE, exclude_none=True) for name, seat in study.spec.seats.items()}
    return study.spec.dispatch.model_dump(mode="json") | {"seats": seats}


def _code_digests(study: Study) -> dict[str, str]:
    """The user's code is among the materials. This is the installed code that plans and scores."""
    module = sys.modules.get(type(study.adapter).__module__)
    names = ["equipoise.tasks.score", "equipoise.scorers"]
    if module and module.__spec__:
        alone = module.__spec__.parent in ("", "equipoise.adapters", "equipoise.tasks")
        names.append(module.__name__ if alone else module.__spec__.parent or "")
    digests = {}
    for name in names:
        origin = Path(getattr(find_spec(name), "origin", None) or "")
        files = sorted(origin.parent.glob("*.py")) if origin.stem == "__init__" else [origin]
        digests[name] = sha256(b"".join(file.read_bytes() for file in files if file.is_file()))
    return digests


def _frozen_stage(study: Study, stage: Stage) -> FrozenStage:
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
    if stage.measures:
        frozen["measures"] = [asdict(one) for one in stage.measures]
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
        "rulebook": study.rulebook.number,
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
            "code": _code_digests(study),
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
    return run


def open_run(study: Study, ledger: Ledger, *, new: bool = False, reason: str | None = None) -> Run | None:
    """The run to resume, or None if one is to be frozen. A change after the first call is refused."""
    last = next(reversed(list_runs(ledger, study.spec.name)), None)
    if last is None:
        return None
    if not last.has_calls:
        return None if list(changes(study, last)) else last
    if not (new and reason and reason.strip()):
        require_unchanged(study, last)
    return None if new else last


def require_unchanged(study: Study, run: Run) -> None:
    if changed := list(changes(study, run)):
        cure = 'Undo the change, or start a new run under it: equipoise run --new --reason "..."'
        offer = "Add --reuse to pay only for the requests that have changed."
        refusal = f"The design has changed since run {run.number} made its first call."
        raise CheckFailed(refusal, *changed[:20], cure, offer)


def freeze_next(study: Study, ledger: Ledger, verdict: Verdict, reason: str | None) -> Run:
    """Freeze the study's next run, in place of one that made no call."""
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
    if changed and not reason:
        raise CheckFailed(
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
    results = stored_results(run)
    contrasts = (
        [{"name": one["name"], "estimate": one["estimate"], "p": one["p"]} for one in results["contrasts"]]
        if results
        else []
    )
    looked = bool(results or run.events(events.Looked))
    return {"run": run.number, "units": total_units(run.cells()), "unblinded": looked, "contrasts": contrasts}


def note_resume(study: Study, run: Run) -> None:
    """Record what may change between resumes: pace, money and the installed code."""
    unpriced = [seat["seat"] for seat in run.lock["preflight"]["seats"] if seat["worst_case_usd"] is None]
    require_prices(study, unpriced)  # A ceiling may have been added since preflight.
    last = run.last(events.Dispatch)
    if (pace := pace_of(study)) != (last and last["settings"]):
        run.note(
            events.Dispatch,
            settings=pace,
            changes=list(_differences(last["settings"], pace, "dispatch")) if last else [],
        )
    code = _code_digests(study)
    software = run.last(events.Software)
    if code != (software["code"] if software else run.lock["digests"]["code"]):
        run.note(events.Software, equipoise=__version__, code=code)


def changes(study: Study, run: Run) -> Iterator[str]:
    """How the study now differs from the run's. Comments, key order, line ends and pace are no change."""
    for name, digest in run.lock["digests"]["materials"].items():
        try:
            content = study.materials.content(name, digest if "://" in name else None)
        except InputError:
            yield f"{name}: it is missing"
            continue
        if sha256(content) == digest:
            continue
        frozen = run.ledger.blob(digest)
        if name == STUDY_FILE:
            current = design_of(study.spec.under(run.rulebook), study.adapter.model_dump(mode="json"))
            for change in _differences(_frozen_design(study, run, frozen), current):
                yield f"{STUDY_FILE}: " + re.sub(r"^options\b", study.adapter.name, change)
        elif found := _material_change(name, frozen, content):
            yield f"{name}: {found}"
    yield from (
        f"{name}: it is new" for name in sorted(study.materials.files.keys() - run.lock["digests"]["materials"].keys())
    )


def _frozen_design(study: Study, run: Run, frozen: bytes) -> dict[str, Any]:
    """The frozen file as today's code reads it, so that a key added by a later release is no change."""
    raw = read_study_file(Materials(study.folder, {STUDY_FILE: frozen}))
    try:
        options = type(study.adapter).model_validate(raw.pop(run.lock["adapter"], {})).model_dump(mode="json")
    except ValueError:
        options = run.lock["design"]["options"]
    return design_of(Spec.model_validate(raw).under(run.rulebook), options)


def _differences(old: Any, new: Any, *start: str) -> Iterator[str]:
    for path, *values in pairs(old, new, start):
        before, after = (None if value is ABSENT else value for value in values)
        if before != after:
            was, is_now = around_difference(*(json.dumps(one, ensure_ascii=False) for one in (before, after)))
            yield f"{place(path)}: was {was}, is now {is_now}"


def _material_change(name: str, frozen: bytes, content: bytes) -> str | None:
    try:
        if name.endswith(".py"):
            return "the code has changed" if _code(frozen) != _code(content) else None
        if name.lower().endswith((".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")):
            old, new = (
                [
                    {fold(key): str(value) for key, value in row.items()}
                    for row in read_table(one, name, frozen=True).rows
                ]
                for one in (frozen, content)
            )
            at = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), None)
            if at is not None:
                return next(_differences(old[at], new[at], f"row {at + 1} of the data"))
            return f"it had {counted(len(old), 'row')}, and has {len(new)}" if len(old) != len(new) else None
        return next(
            _differences(*(decode(one, name, frozen=True) for one in (frozen, content)), "the text has changed"), None
        )
    except (InputError, SyntaxError):
        return "the file has changed"


def _code(source: bytes) -> str:
    return ast.dump(ast.parse(source))
