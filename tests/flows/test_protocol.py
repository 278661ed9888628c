"""Which run a command takes up, and what an approval covers."""

import os
import subprocess

import pytest

import equipoise
from equipoise.design.study import Study
from equipoise.errors import CheckFailed, InputError
from equipoise.flows.approval import approval_question
from equipoise.tasks.dispatch.control import Control
from tests.support import COMMAND, edit, program, run_plain, write_study


def cut_short(folder, provider, **options):
    """Run until three more calls have been sent."""
    control, enough = Control(), len(provider.calls) + 3
    provider.answer = lambda call: (len(provider.calls) >= enough and control.stop.set()) or "yes"
    result = run_plain(folder, control=control, **options)
    provider.answer = lambda call: "yes"
    assert result["status"] == "stopped"
    return result


@pytest.fixture
def folder(tmp_path, provider):
    return write_study(tmp_path / "s", provider.url, 6, dispatch="concurrency = 1")


@pytest.mark.parametrize("options", [{}, {"reason": "A louder hint."}, {"reason": "A louder hint.", "reuse": True}])
def test_a_repeated_request_for_a_new_run_continues_it_and_pays_once(folder, provider, options):
    run_plain(folder)
    if options:
        edit(folder, "HINT", "GUESS")
    cut_short(folder, provider, new=True, **options)
    said = []
    result = run_plain(folder, new=True, control=Control(on_message=said.append), **options)
    assert (result["run"], result["units"]["scored"]) == (2, 12)
    assert len(provider.calls) == (18 if "reuse" in options else 24)
    assert "Run 2 has this design and is unfinished, so it is continued" in said[0]


def test_abandon_or_another_design_starts_afresh(folder, provider):
    cut_short(folder, provider)
    assert equipoise.freeze(folder, new=True)["run"] == 1
    assert cut_short(folder, provider, new=True, abandon=True)["run"] == 2
    edit(folder, "HINT", "GUESS")
    with pytest.raises(CheckFailed, match="design has changed"):
        run_plain(folder, new=True)
    assert run_plain(folder, new=True, reason="A louder hint.")["run"] == 3
    with pytest.raises(InputError, match="use --new"):
        run_plain(folder, abandon=True)


def approving(folder, *edits):
    """Return a control that approves, with one edit of the study during each wait, and the questions that it got."""
    questions, waiting = [], list(edits)

    def approve(quote):
        questions.append(approval_question(quote))
        if waiting:
            edit(folder, *waiting.pop(0))
        return True

    edit(folder, "concurrency = 1", "concurrency = 1\napproval = true\nceiling_usd = 0.5")
    return Control(approve=approve), questions


def test_a_ceiling_lowered_during_approval_holds(folder, provider):
    control, questions = approving(folder, ("0.5", "0.0005"))
    result = run_plain(folder, control=control)
    assert (result["status"], len(questions)) == ("stopped", 1)
    assert 0 < len(provider.calls) < 12 and "ceiling" in result["reasons"][0]


@pytest.mark.parametrize(
    ("change", "asked"),
    [(("0.5", "0.9"), "a ceiling of $0.90"), (("input = 1.0, output = 2.0", "input = 8.0, output = 16.0"), "$0.022")],
)
def test_a_higher_ceiling_or_another_design_is_asked_anew(folder, change, asked):
    control, questions = approving(folder, change)
    assert run_plain(folder, control=control)["run"] == 1
    assert [asked in question for question in questions] == [False, True]


def test_a_later_command_inherits_no_approval(folder, provider):
    control, _ = approving(folder, ("0.5", "0.0005"))
    run_plain(folder, control=control)
    sent = len(provider.calls)
    edit(folder, "0.0005", "0.5")
    assert "not approved" in run_plain(folder)["reasons"][0]
    assert len(provider.calls) == sent


@pytest.mark.slow
def test_a_new_run_in_a_read_only_folder_names_that_cause(folder, provider):
    run_plain(folder)
    # Root ignores permissions, unless it gives up that power.
    modest = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.getuid() == 0)
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        done = subprocess.run([*modest, *COMMAND, "run", folder, "--new"], capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    assert (done.returncode, done.stdout, len(provider.calls)) == (2, "", 12)
    assert done.stderr.startswith(f"{folder}/runs: it is read-only")


def test_a_run_reads_its_items_once(tmp_path, provider, monkeypatch):
    readings, read_items = [], Study.read_items
    monkeypatch.setattr(Study, "read_items", lambda study: readings.append(study) or read_items(study))
    assert run_plain(write_study(tmp_path, provider.url))["status"] == "complete"
    assert len(readings) == 1
