"""A bug in the code that made a run leaves every digest whole, and is found all the same. Replies are simulated."""

import shutil
from contextlib import closing
from pkgutil import resolve_name
from random import Random

import pytest

import equipoise
from equipoise.tasks.dispatch.control import Control
from tests.provider import Provider, Say, error
from tests.support import command, run_plain, write_study

MORE = """family = "both"
replicates = 99
interval = "bootstrap"
[[contrasts]]
name = "calls"
treatment = "hinted"
control = "plain"
test = "stratified_permutation"
family = "both"
"""
# The function to spoil, what becomes of it, and the place that must be named.
BUGS = {
    "a p that is not doubled": (
        "stats.paired:p_value",
        lambda real: lambda *tails: real(*tails) / 2,
        "contrasts[0].p:",
    ),
    "no Holm": ("analysis.families:holm", lambda real: list, "].p_adjusted"),
    "another stream": (
        "stats.paired:stream",
        lambda real: lambda seed, use: real(seed + 1, use),
        "contrasts[0].interval",
    ),
    "a stratified p of one side": (
        "stats.stratified:p_value",
        lambda real: lambda greater, less, _: min(greater, less),
        "contrasts[1].p:",
    ),
    "failures left out": (
        "analysis.frames:Measure.of",
        lambda real: lambda measure, row: real(measure, row) if row.usable else None,
        "contrasts[0].estimate",
    ),
    "bounds the wrong way round": (
        "analysis.contrasts:_attrition_bounds",
        lambda real: lambda *given, **options: real(*given, **options)[::-1],
        "contrasts[0].bounds",
    ),
    "a score that is lost on the way": (
        "score.reader:read_reply",
        lambda real: lambda *given: real(*given)._replace(score=0.0),
        "its score is 0, and its reply gives 1",
    ),
    "a reply thrown away": (
        "dispatch.calls:parse",
        lambda real: (
            lambda *given: (
                real(*given)._replace(cause="bad_body", reply=None) if b"YES" in given[1].body else real(*given)
            )
        ),
        "filed as bad_body",
    ),
    "a wrong price": ("wire.prices:pico", lambda real: lambda usd: real(usd) * 2, "spend_usd"),
}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing its plots would take most of the time."""
    monkeypatch.setattr("equipoise.flows.protocol.write_run_report", lambda *given: None)


def answer(call):
    usual = ["no"] * 9 if "HINT" in call.text else ["yes", "YES", "<think>no</think>yes"] * 3
    faults = [Say("yes", finish="length"), error(400, code="context_length_exceeded")]
    return Random(call.text).choice([*usual, "yes", "yes", "no", *faults])


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """A study that was frozen and stopped before its first call, so that each bug need not pay for preflight."""
    with closing(Provider()) as provider:
        provider.answer, control = answer, Control(on_progress=lambda progress: control.stop.set())
        folder = write_study(tmp_path_factory.mktemp("frozen"), provider.url, 20, more=MORE)
        assert run_plain(folder, control=control)["units"]["pending"] == 40
        yield folder


def run_with(bug, frozen, folder, monkeypatch):
    name, spoil, place = BUGS[bug]
    module, _, function = f"equipoise.tasks.{name}".partition(":")
    monkeypatch.setattr(f"{module}.{function}", spoil(resolve_name(f"{module}:{function}")))
    run_plain(shutil.copytree(frozen, folder, dirs_exist_ok=True))
    return place


def test_without_a_bug_the_study_verifies(frozen, tmp_path):
    run_plain(shutil.copytree(frozen, tmp_path, dirs_exist_ok=True))
    assert equipoise.verify(tmp_path)["verified"]


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found_and_placed(bug, frozen, tmp_path, monkeypatch):
    place = run_with(bug, frozen, tmp_path, monkeypatch)
    found = equipoise.verify(tmp_path)
    assert not found["verified"]
    assert any(place in line for line in found["mismatches"]), found["mismatches"]


def test_the_command_exits_3_on_a_bug_in_the_analysis(frozen, tmp_path, monkeypatch):
    place = run_with("a p that is not doubled", frozen, tmp_path, monkeypatch)
    done = command("verify", tmp_path)
    assert done.returncode == 3
    assert place in done.stdout + done.stderr
