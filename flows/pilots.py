"""Cuts a study down to a pilot."""

import math
from dataclasses import replace
from typing import Any

from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.requests import CAP_NAMES

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


PILOT_CAP = 512


def pilot_study(study: Study, blocks: int, local: bool | str) -> Study:
    """Return the study cut down to about `blocks` blocks a seat, and with `local`, moved to a local model."""
    if blocks < 1:
        raise InputError("A pilot needs at least one block.")
    # With fewer draws, a test of pass^k or pass@k would be another test.
    needs_draws = any(contrast.over_draws != "mean" for contrast in study.spec.contrasts)
    sample = min(len(study.items), math.ceil(blocks / study.spec.draws) if needs_draws else blocks)
    draws = study.spec.draws if needs_draws else min(study.spec.draws, math.ceil(blocks / sample))
    changes: dict[str, Any] = {"draws": draws}
    changes["dispatch"] = study.spec.dispatch.model_copy(update={"work_pool": None, "workers": 1})
    # A pilot has no resume, so it cannot wait for a batch.
    changes["seats"] = {name: seat.model_copy(update={"batch": False}) for name, seat in study.spec.seats.items()}
    if local:
        for used in (used for seat in study.spec.seats.values() for used in seat.uses):
            if _as_local(study.spec.seats[used], local).model != study.spec.seats[used].model:
                raise InputError(
                    f"--local: a program asks for the model of seats.{used} by name, so no other can take its place. "
                    "Leave --local out, or change the seat and the program."
                )
        changes["seats"] = {name: _as_local(seat, local) for name, seat in study.spec.seats.items()}
    return replace(study, spec=study.spec.model_copy(update=changes), sample=sample)


def _as_local(seat: Seat, model: bool | str) -> Seat:
    """Return the seat with a local model. One that is local already keeps its own, unless another is named."""
    if seat.wire.application and not seat.path:
        return seat
    if seat.wire.local:
        return seat.model_copy(update={"model": model}) if isinstance(model, str) else seat
    params = {name: value for name, value in seat.params.items() if name in ("temperature", "top_p", "seed", "stop")}
    caps = [cap for name in CAP_NAMES if isinstance(cap := seat.params.get(name), int)]
    return Seat(
        api="local",
        model=model if isinstance(model, str) else LOCAL_MODEL,
        context=8192,
        loras=seat.loras,
        params=params | {"max_tokens": min([*caps, PILOT_CAP])},
    )
