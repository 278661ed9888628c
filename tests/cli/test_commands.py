"""The command's contract: JSON on standard output, exit codes, and no traceback."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import httpx
import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.cli.terminal import watching
from tests.provider import error
from tests.support import edit, run_plain, start, write_study


def call(*words):
    done = CliRunner().invoke(group, list(map(str, words)), catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout) if "--json" in words else done.output


def test_bad_input_exits_2_with_its_cure(tmp_path):
    code, said = call("preflight", tmp_path, "--json")
    assert (code, "equipoise init prompt" in said["problems"][0]) == (2, True)
    assert call("init", "promt", tmp_path) == (2, 'There is no template "promt". Did you mean "prompt"?\n')
    assert call("init", "prompt", tmp_path)[0] == 0
    assert call("init", "prompt", tmp_path)[0] == 2
    assert call("status", tmp_path)[0] == 2
    assert call("export", tmp_path, "--format", "xml", "--json")[1]["exit_code"] == 2


def test_a_missing_key_exits_2_and_nothing_is_sent(tmp_path, provider):
    code, said = call("run", write_study(tmp_path, provider.url, seat='api_key_env = "NOT_SET_ANYWHERE"'))
    assert (code, "NOT_SET_ANYWHERE is not set" in said, provider.calls) == (2, True, [])


def test_a_no_go_exits_3_and_what_user_code_prints_stays_out_of_the_json(tmp_path):
    edit(write_study(tmp_path, items=2), 'kind = "exact"', 'kind = "python"\nfunction = "mine.py:score"')
    (tmp_path / "mine.py").write_text("print('noise')\nscore = max\n")
    code, verdict = call("preflight", tmp_path, "--json")
    assert (code, verdict["go"]) == (3, False)


def test_each_command_on_a_stored_run(tmp_path, provider):
    provider.answer = lambda call: error(500, "\x1b[2J[red]boom") if call.text == "Question 3?" else "yes"
    run_plain(folder := write_study(tmp_path / "s", provider.url))
    code, status = call("status", folder, "--json")
    assert (code, status["run"], status["report"], status["retried"]) == (0, 1, "runs/1/report.html", 1)
    assert {"name", "estimate", "interval", "p", "p_adjusted", "exact", "bounds"} <= status["contrasts"][0].keys()
    assert "\\x1b[2J[red]boom" in call("status", folder)[1]
    assert call("export", folder, "--table", "attempts")[1].count("server_error") == 2
    assert call("history", folder, "--json")[1]["runs"][0]["served"] == ["small: simulated"]
    assert [call(word, folder)[0] for word in ("analyze", "verify", "report", "freeze", "run")] == [0] * 5
    assert (
        call("erratum", folder, "--fault", "f", "--effect", "e", "--figure", "units.scored=18", "--json")[1]["figures"][
            0
        ]["replacement"]
        == 18
    )
    shutil.copytree(folder, tmp_path / "elsewhere")
    edit(tmp_path / "elsewhere/runs/1/results.json", '"retried": 1', '"retried": 0')
    code, said = call("verify", tmp_path / "elsewhere")
    assert (code, "retried" in said) == (3, True)


def test_the_history_shows_a_change_of_the_served_model(tmp_path, provider):
    from tests.provider import Say

    folder = write_study(tmp_path, provider.url)
    for fingerprint in ("old", "old", "new"):
        provider.answer = lambda call, fingerprint=fingerprint: Say("yes", extra={"system_fingerprint": fingerprint})
        run_plain(folder, new=True)
    assert [run["served_changed"] for run in equipoise.history(folder)["runs"]] == [False, False, True]
    assert "CHANGED: small: simulated new" in (folder / "runs/history.html").read_text()


def test_listening_beyond_loopback_needs_authentication():
    from equipoise.deployments.serve import _check_address

    with pytest.raises(equipoise.InputError, match="PREFECT_SERVER_API_AUTH_STRING"):
        _check_address("0.0.0.0", 4200, protected=False)


@pytest.mark.parametrize(
    ("words", "heavy"),
    [
        (["--help"], {"pydantic", "numpy", "rich"}),
        (["init", "prompt", "new"], {"pydantic", "numpy", "sqlalchemy"}),
        (["status", "."], {"pydantic", "numpy", "jinja2"}),
        (["preflight", "."], {"prefect", "sqlalchemy"}),
    ],
)
def test_quick_commands_load_nothing_heavy(tmp_path, provider, words, heavy):
    write_study(tmp_path, provider.url)
    if "status" in words:
        run_plain(tmp_path)
    code = f"import sys, atexit; atexit.register(lambda: print(*sys.modules)); sys.argv[1:] = {words}"
    code += "; import equipoise.cli.__main__"
    done = subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "click" in done.stdout.split()
    assert not heavy & set(done.stdout.split())


def test_every_public_name_exists():
    assert all(getattr(equipoise, name).__doc__ for name in equipoise.__all__)


def test_ctrl_c_ends_view(tmp_path, provider):
    run_plain(write_study(tmp_path, provider.url))
    with start("view", tmp_path) as process:
        try:
            assert httpx.get(process.stdout.readline().split()[1], timeout=60).status_code == 200
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 0
        finally:
            process.kill()


def test_ctrl_c_at_the_question_of_price_is_a_no(monkeypatch):
    keyboard, terminal = pty.openpty()
    verdict = {"units": 2, "worst_case_usd": 1, "ceiling_usd": 1, "seats": []}
    with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with watching() as control:
            print("y", file=keys, flush=True)
            assert control.approve(verdict)
            control.stop.set()
            assert not control.approve(verdict)


def test_python_exports_a_folder_as_the_command_does(tmp_path, provider):
    run_plain(folder := write_study(tmp_path / "study", provider.url))
    equipoise.export(folder, format="folder", output=tmp_path / "copy")
    assert equipoise.verify(tmp_path / "copy")["verified"]
