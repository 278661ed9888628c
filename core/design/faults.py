"""Finds the faults of a study that its file's types cannot show, such as a name that refers to nothing."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from equipoise.design.measure_faults import measure_faults, measure_name_faults
from equipoise.design.study import Study
from equipoise.errors import EquipoiseError, InputError, describe, suggest, unknown
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.scorers import table_of
from equipoise.spec.applications import freeze_files
from equipoise.spec.contrasts import Contrast, Difference, listed, statistical_tests
from equipoise.spec.study_file import Spec
from equipoise.units.measure import OF_THE_CALL

FEWEST_MONITORED = 3


def name_faults(study: Study, raw: Mapping[str, Any]) -> Iterator[str]:
    """Yield an error for each missing, unknown or repeated name, and for seat settings that conflict."""
    spec = study.spec
    seats, arms = (list(raw[key]) if isinstance(raw.get(key), dict) else [] for key in ("seats", "arms"))
    arms += study.levels
    if not seats:
        yield "seats: a study needs a seat. Add a table such as [seats.small], with its api and model."
    if not arms:
        yield "arms: a study needs arms. Add tables such as [arms.plain] and [arms.changed]."
    for name, arm in study.arms.items():
        yield from unknown(f"arms.{name}.seat", "seat", [arm.seat], seats)
    if spec.seats and not study.seats and not all(arm.seat for arm in study.arms.values()):
        yield "arms: each seat is an arm's own or the judge's, and an arm has none. Give that arm a seat."
    for name, scorer in spec.scorers.items():
        yield from unknown(f"{table_of(name)}.seat", "seat", [scorer.seat], seats)
    yield from measure_name_faults(spec)
    yield from _agent_faults(spec, seats)
    yield from _file_seat_faults(study)
    yield from unknown("rules.give_up", "seat", spec.rules.give_up, seats)
    yield from unknown("critic.seats", "seat", spec.critic.seats if spec.critic else [], seats)
    yield from unknown("rules.void_under", "arm", [floor.arm for floor in spec.rules.void_under], arms)
    for name, seat in spec.seats.items():
        models = [other for other in spec.seats if not spec.seats[other].wire.application]
        yield from unknown(f"seats.{name}.uses", "model's seat", seat.uses, models)
        for used in sorted({*seat.uses} & {*spec.rules.give_up}):
            yield f'rules.give_up: the seat {name} cannot answer without "{used}". Give up {name} instead.'
        for used in {*seat.uses} & {*models}:
            if spec.seats[used].batch:
                yield f'seats.{used}.batch: a program cannot wait a day for each of its calls. Take "batch" out.'
        try:
            freeze_files(name, seat, study.materials)
        except InputError as error:
            yield from error.problems
        if seat.batch and spec.dispatch.work_pool:
            yield f'seats.{name}.batch: the provider does a batch\'s work, and no worker. Take "work_pool" out.'
        if seat.concurrency and seat.concurrency < spec.dispatch.workers:
            yield (
                f"seats.{name}.concurrency: it is shared among the workers, "
                f"so it must be {spec.dispatch.workers} or more."
            )
    for at, contrast in enumerate(spec.contrasts):
        yield from _contrast_faults(study, f"contrasts[{at}]", contrast, arms)
        if contrast.name in [earlier.name for earlier in spec.contrasts[:at]]:
            yield f'contrasts[{at}].name: "{contrast.name}" is taken. Give each contrast its own name.'


def _agent_faults(spec: Spec, seats: Sequence[str]) -> Iterator[str]:
    if spec.rules.on_model_failure == "retry" and (spec.agent or any(seat.uses for seat in spec.seats.values())):
        yield 'rules.on_model_failure: a failed episode cannot be redrawn. Take "retry" out, and use draws.'
    if spec.agent is None:
        return
    if spec.adapter != "prompt":
        yield f'agent: only the adapter "prompt" runs an agent\'s loop, and this study has "{spec.adapter}".'
    yield from unknown("agent.user.seat", "seat", [spec.agent.user.seat] if spec.agent.user else [], seats)


def _file_seat_faults(study: Study) -> Iterator[str]:
    """Yield an error for each use of a file seat that no table can serve."""
    spec, owners = study.spec, dict[PurePosixPath, str]()
    for name, seat in spec.seats.items():
        if seat.path is None:
            continue
        if (owner := owners.setdefault(PurePosixPath(seat.path), name)) != name:
            yield f"seats.{name}.path: it is the path of the seat {owner} too. Give each seat its own table."
        if spec.agent and (
            name in study.seats or name in (spec.agent.user and spec.agent.user.seat, *_own_seats(study))
        ):
            yield f"seats.{name}: a table cannot take part in an agent's loop, whose prompts are not known in advance."
        if spec.critic and name in spec.critic.seats:
            yield f"critic.seats: the seat {name} is a table, and a critique cannot wait for one. Give a model."
        places = (_own_seats(study).count(name) or len(study.arms)) * spec.draws
        if seat.readers and seat.readers < places:
            yield (
                f"seats.{name}.readers: nobody may read one passage twice, so these arms and draws need "
                f"{places} readers or more. Raise it."
            )


def _own_seats(study: Study) -> list[str]:
    """Return the seats that arms name as their own."""
    return [arm.seat for arm in study.arms.values() if arm.seat]


def _contrast_faults(study: Study, place: str, contrast: Contrast, arms: Sequence[str]) -> Iterator[str]:
    factors = study.spec.factors
    if contrast.factor is not None and contrast.factor not in factors:
        yield from unknown(f"{place}.factor", "factor", [contrast.factor], factors)
        return
    noun, known = ("level", list(factors[contrast.factor])) if contrast.factor else ("arm", arms)
    differences: dict[str, Difference | None] = {place: contrast, f"{place}.minus": contrast.minus}
    used: list[str] = []
    for where, difference in differences.items():
        for key in ("treatment", "control") if difference else ():
            used += listed(getattr(difference, key))
            yield from unknown(f"{where}.{key}", noun, listed(getattr(difference, key)), known)
    if len(set(used)) < len(used):
        yield f"{place}: the same {noun} appears twice. Each may be on one side only."
    if contrast.test != Contrast.model_fields["test"].default:  # The default takes every key, and is slow to import.
        yield from (f"{place}.{fault}" for fault in statistical_tests()[contrast.test].faults(contrast))


def stage_faults(study: Study, *, whole: bool) -> list[str]:
    """Return the faults in the study's items and stages. Unless the file is `whole`, only the items are read."""
    try:
        if not whole:
            if study.spec.items:
                study.read_items()
            return []
        if not study.items or not study.stages:
            return [f"{STUDY_FILE}: the adapter gave no items or no stages. Check its options."]
    except EquipoiseError as error:
        return error.problems
    except Exception as error:
        return [f"{STUDY_FILE}: the adapter raised {describe(error)}. Fix its options, or the adapter."]
    faults = []
    for at, stage in enumerate(study.stages):
        faults += unknown(f'the stage "{stage.name}"', "seat", stage.seats, study.spec.seats)
        if (stage.read is None) == (stage.compute is None):
            faults.append(f'the stage "{stage.name}" needs one of `read` and `compute`.')
        elif stage.read and not (stage.needs if at else stage.seats):
            faults.append(f'the stage "{stage.name}" calls a model, so it needs `seats`, and after the first, `needs`.')
    scored = [stage.name for stage in study.stages if stage.is_scored]
    for at, contrast in enumerate(study.spec.contrasts):
        faults += unknown(f"contrasts[{at}].stage", "scored stage", [contrast.stage], scored)
    faults += unknown(
        "rules.void_under", "scored stage", [floor.stage for floor in study.spec.rules.void_under], scored
    )
    return [
        f"{STUDY_FILE}: {fault}"
        for fault in (*faults, *measure_faults(study), *stopping_faults(study), *monitor_faults(study))
    ]


def stopping_faults(study: Study) -> Iterator[str]:
    """Yield the faults in `[stopping]` and `[ranking]`."""
    spec = study.spec
    stopping, ranking = spec.stopping, spec.ranking
    screens = bool(ranking and ranking.drop_losers)
    if stopping and not (spec.contrasts or screens):
        yield "stopping: a look would have nothing to decide. Add a contrast, or drop_losers = true under [ranking]."
    if screens and not stopping:
        yield "ranking.drop_losers: arms are dropped at looks. Add [stopping] with looks = 5."
    for at, contrast in enumerate(spec.contrasts if stopping else ()):
        if not 1e-9 <= contrast.alpha / contrast.sides <= 0.25:
            yield f"contrasts[{at}].alpha: with [stopping], give one from 1e-8 to 0.25."
    if ranking and len(study.arms) < 2:
        yield "ranking: it needs two arms or more. Add one."
    if ranking and ranking.measure not in (known := study.measures(study.stage())):
        yield f'ranking.measure: there is no measure "{ranking.measure}". {suggest(ranking.measure, known)}'


def monitor_faults(study: Study) -> Iterator[str]:
    """Yield the faults in `[monitor]`."""
    if (monitor := study.spec.monitor) is None:
        return
    known = [name for name in study.measures(study.stage()) if name not in OF_THE_CALL]
    if monitor.measure in OF_THE_CALL:
        yield (
            f"monitor.measure: the alarm watches scores, and {monitor.measure} moves with a server's load or prices. "
            "Name the score, or a measure of the replies."
        )
    elif monitor.measure not in known:
        yield f'monitor.measure: there is no measure "{monitor.measure}". {suggest(monitor.measure, known)}'
    if study.spec.stopping:
        yield "monitor: it compares every item in every run, and a look leaves some unsent. Take [stopping] out."
    seats = {seat for stage in study.stages for seat in (*stage.seats, *(need.seat for need in stage.needs))}
    if seats and all(study.spec.seats[seat].path for seat in seats):
        yield (
            "monitor: every reply comes from a table, and a changed table starts a new baseline, so no fall could "
            "raise the alarm. Take [monitor] out, and use `equipoise compare` on two runs."
        )
    clusters = {item.cluster for item in study.items.values()}
    if (study.spec.draws if len(study.items) == 1 else len(clusters)) < FEWEST_MONITORED:
        yield (
            f"monitor: with under {FEWEST_MONITORED} items or clusters, no fall could raise the alarm. "
            "Add items. A study of one item needs as many draws."
        )
