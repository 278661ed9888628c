"""Reads the API keys of the seats that a study calls."""

import os
import re
from collections.abc import Mapping

from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.io.study_file import STUDY_FILE
from equipoise.tasks.wire.environment import environment_faults, network_faults


def used_seats(study: Study) -> list[str]:
    """Return the seats that any stage, episode or program of the study can call."""
    used = {seat for stage in study.stages for seat in (*stage.seats, *(need.seat for need in stage.needs))}
    used |= {seat for stage in study.stages if stage.episodes for seat in stage.episodes.other_seats}
    used |= {inner for seat in used for inner in study.spec.seats[seat].uses}
    return [seat for seat in study.spec.seats if seat in used]


def read_keys(study: Study, secrets: Mapping[str, str] | None) -> dict[str, str]:
    """Return each seat's API key. `secrets` holds the keys of Prefect's blocks. With None, those seats are skipped."""
    keys: dict[str, str] = {}
    faults: list[str] = []
    for name in used_seats(study):
        seat = study.spec.seats[name]
        faults += [f"{STUDY_FILE}: seats.{name}: {fault}" for fault in environment_faults(seat)]
        faults += network_faults(seat)
        if seat.api_key_secret and secrets is None:
            continue
        if source := seat.api_key_secret or seat.api_key_env:
            keys[name] = ((secrets or {})[source] if seat.api_key_secret else os.environ.get(source, "")).strip()
            if not re.fullmatch(r"[!-~]+", keys[name]):
                fault = "holds a space or a character that no key has" if keys[name] else "is not set"
                faults.append(f"{STUDY_FILE}: seats.{name}: {source} {fault}. Set it to the seat's key.")
    if faults:
        raise InputError(*faults)
    return keys
