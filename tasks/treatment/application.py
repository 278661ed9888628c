"""Starts a user's function or command in a child process."""

import os
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote

from equipoise.design.study import Study
from equipoise.io.files import sha256
from equipoise.processes.programs import load_command, load_function
from equipoise.processes.user_code import SAME_ORDER, Child
from equipoise.spec.applications import freeze_files

TRACING_OFF = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING_V2": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
"""The frameworks would send prompts to their vendors. A program can still switch tracing on in its own code."""
_AT_V1 = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_AT_ROOT = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
NO_PROXY_YET = "http://127.0.0.1:9"
"""Before a run there is no proxy, and the discard port stands in."""


def start_application(study: Study, name: str, proxy: str = NO_PROXY_YET, token: str = "eq-none") -> Child:
    """Start a child that answers a request's bytes with a reply's and its latency. Given None, it only loads."""
    seat, rules = study.spec.seats[name], study.spec.dispatch
    digests = {file: sha256(study.materials.content(file)) for file in freeze_files(name, seat, study.materials)}
    if seat.function:
        load = partial(load_function, study.folder, seat.function, digests)
    else:
        load = partial(load_command, study.folder, seat.command, digests, rules.max_reply_bytes)
    env = _proxy_environment(study, seat.uses, proxy, token) if seat.uses else {}
    return Child(seat.function or seat.model, load, rules.timeout_s, env)


def key_variables(study: Study) -> list[str]:
    """Return the environment variables that may hold the keys of a study's models."""
    models = [seat for seat in study.spec.seats.values() if not seat.wire.application]
    named = [variable for seat in models for variable in (seat.api_key_env, *seat.headers_env.values()) if variable]
    return [*named, "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]


def _proxy_environment(study: Study, used: Sequence[str], proxy: str, token: str) -> dict[str, str | None]:
    """Return the variables that lead the SDKs to the proxy, and that hide the study's real keys."""
    direct = ",".join(filter(None, [os.environ.get("NO_PROXY") or os.environ.get("no_proxy"), "127.0.0.1"]))
    return {
        **dict.fromkeys(key_variables(study)),
        **SAME_ORDER,
        **TRACING_OFF,
        **dict.fromkeys(_AT_V1, f"{proxy}/v1"),
        **dict.fromkeys(_AT_ROOT, proxy),
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], token),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], direct),
        **{f"EQUIPOISE_URL_{seat.upper()}": f"{proxy}/{token}/{quote(seat, safe='')}/v1" for seat in used},
    }
