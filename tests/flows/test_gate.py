"""A pull request's gate, against real git repositories."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.flows.api.gate import write_comment
from equipoise.flows.api.review import export_run
from tests.guides import BLOCK, lay_out
from tests.support import ROOT, edit, program, run_plain, write_study

GUIDE = ROOT / "docs/guide/pull-requests.md"
ITEMS = 80


def git(folder, *words):
    person = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run([program("git"), *person, *map(str, words)], cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Change")


@pytest.fixture
def repository(tmp_path, provider):
    """The guide's study, in a repository whose origin/main is its one commit."""
    folder = tmp_path / "repository"
    folder.mkdir()
    lay_out(GUIDE, folder)
    edit(folder / "study", 'api_key_env = "OPENAI_API_KEY"', f'base_url = "{provider.url}"\nsimulated = true')
    rows = "".join(f"Question {number}?,yes\n" for number in range(ITEMS))
    git(folder, "init", "-b", "main")
    commit(folder, {"prompt.txt": "Be brief.\n", "study/items.csv": f"question,answer\n{rows}", ".gitignore": "runs"})
    git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    provider.answer = lambda call: "no" if "Lie" in call.text else "yes"
    return folder


def test_the_guide_s_job_decides_each_pull_request_and_posts_its_own_run(repository, tmp_path, provider, prefect_api):
    [job] = [yaml.safe_load(text) for kind, _, text in BLOCK.findall(GUIDE.read_text()) if kind == "yaml"]
    tools, caches = tmp_path / "bin", {}
    tools.mkdir()
    (tools / "gh").write_text('#!/bin/sh\ncp "$5" posted.md\n')
    (tools / "gh").chmod(0o755)
    path = os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run_job(branch, event="pull_request"):
        """Return the job's exit code, the calls that it sent, and its comment."""
        clone, before, code = tmp_path / f"{event}-{branch}", len(provider.calls), 0
        git(tmp_path, "clone", "--branch", branch, repository, clone)
        for step in job["jobs"]["gate"]["steps"]:
            condition, action = step.get("if", ""), step.get("uses", "")
            if (code and "always()" not in condition) or ("event_name" in condition and event not in condition):
                continue
            if "cache/restore" in action and "main" in caches:
                shutil.copytree(caches["main"], clone / step["with"]["path"], symlinks=True)
            elif "cache/save" in action:
                caches[branch] = clone / step["with"]["path"]
            elif "run" in step and step["name"] != "Install":
                env = os.environ | {"PATH": path, "PR": "1"}
                done = subprocess.run(["bash", "-ec", step["run"]], cwd=clone, env=env, timeout=120)
                code = code or done.returncode
        posted = clone / "posted.md"
        return code, len(provider.calls) - before, posted.read_text() if posted.exists() else None

    commit(repository, {"prompt.txt": "Be very brief.\n"})
    assert run_job("main", "push") == (0, 2 * ITEMS, None)
    changes = {
        "unchanged": {"notes.txt": "Hello."},
        "harmless": {"prompt.txt": "Be kind."},
        "harmful": {"prompt.txt": "Lie."},
    }
    for branch, files in changes.items():
        git(repository, "checkout", "-b", branch, "main")
        commit(repository, files)
    code, calls, posted = run_job("unchanged")
    assert (code, calls) == (0, 0) and "Equipoise: pass" in posted and "unchanged from origin/main" in posted
    code, calls, posted = run_job("harmless")
    assert (code, calls) == (0, ITEMS) and "Equipoise: pass" in posted and "broke" not in posted
    code, calls, posted = run_job("harmful")
    assert (code, calls) == (3, ITEMS) and "Equipoise: fail" in posted and f"{ITEMS} items got worse" in posted


def test_an_unchanged_file_passes_whatever_its_line_ends_and_stores_nothing(repository, provider):
    (repository / "prompt.txt").write_bytes(b"\xef\xbb\xbfBe brief.\r\n")
    assert equipoise.preflight(repository / "study")["go"]
    result = equipoise.run(repository / "study", gate=True)
    assert (result["gate"], result["unchanged"], result["spend_usd"]) == ("pass", True, 0)
    assert run_plain(repository / "study")["unchanged"]
    assert provider.calls == [] and not (repository / "study/runs/ledger.sqlite").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (', git = "origin/main"', ""),
        ('"../prompt.txt" }', '"../prompt.txt", git = "origin/main" }'),
        ('"../prompt.txt" }', '"../copy.txt" }'),
        ('{ file = "../prompt.txt" }', '"Be brief."'),
    ],
)
def test_any_other_identical_arms_are_no_go(repository, old, new):
    shutil.copy(repository / "prompt.txt", repository / "copy.txt")
    edit(repository / "study", old, new)
    with pytest.raises(CheckFailed, match="are identical"):
        run_plain(repository / "study")


def test_arms_that_differ_in_a_parameter_are_run(repository):
    edit(repository / "study", "[arms.new]", "[arms.new]\nparams = { temperature = 1 }")
    assert run_plain(repository / "study")["units"]["scored"] == 2 * ITEMS


def test_a_change_behind_a_link_and_an_include_is_tested_and_verifies_without_git(repository, tmp_path):
    (repository / "prompt.txt").unlink()
    (repository / "prompt.txt").symlink_to("real.txt")
    commit(repository, {"real.txt": '{% include "rules.txt" %}', "rules.txt": "Be brief."})
    git(repository, "update-ref", "refs/remotes/origin/main", "HEAD")
    assert run_plain(repository / "study")["unchanged"]
    (repository / "rules.txt").write_text("Lie.")
    assert run_plain(repository / "study")["contrasts"][0]["estimate"] == -1
    shutil.rmtree(repository / ".git")
    assert equipoise.verify(repository / "study")["verified"]
    assert export_run(repository / "study", tmp_path / "exported")["verification"]["verified"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("origin/main", "origin/trunk", "no revision.*fetch-depth"),
        ('prompt.txt", git', 'other.txt", git', "origin/main has no such file"),
        ('../prompt.txt", git', '../study", git', "origin/main has no such file"),
        ('../prompt.txt", git', '../../prompt.txt", git', "one git repository"),
        ("git =", "branch =", "a path and a revision"),
        ('"origin/main"', "1", "a path and a revision"),
    ],
)
def test_a_file_that_git_cannot_give_is_named_and_no_earlier_comment_stays(repository, old, new, message):
    edit(repository / "study", old, new)
    (summary := repository / "summary.md").write_text("## Equipoise: pass")
    with pytest.raises(InputError, match=message):
        equipoise.run(repository / "study", summary=summary)
    assert "no result" in summary.read_text() and "arms.old.instructions" in summary.read_text()


def test_a_baseline_s_replies_pass_from_folder_to_folder_and_outlive_it(tmp_path, provider):
    first, second, third = (write_study(tmp_path / name, provider.url) for name in "abc")
    edit(second, "HINT", "GUESS")
    edit(third, "HINT", "TIP")
    run_plain(first)
    for folder, baseline in ((second, first), (third, second)):
        before = len(provider.calls)
        result = run_plain(folder, baseline=str(baseline))
        assert (result["reused"], len(provider.calls) - before) == (10, 10)
        assert result["spend_usd"] == pytest.approx(10 * 20e-6) and "baseline-1" in " ".join(result["flags"])
        shutil.rmtree(baseline)
        assert equipoise.verify(folder)["verified"]
    assert export_run(third, tmp_path / "exported")["verification"]["verified"]
    assert len(equipoise.history(third)["runs"]) == 1


def test_a_baseline_of_another_model_gives_nothing_and_a_mistyped_one_costs_nothing(tmp_path, provider):
    first, second = (write_study(tmp_path / name, provider.url) for name in "ab")
    edit(first, 'model = "simulated"', 'model = "other"')
    run_plain(first)
    for wrong in (tmp_path / "typo", first / "runs", first / "runs/1"):
        with pytest.raises(InputError, match="--baseline"):
            equipoise.run(second, baseline=wrong)
    assert len(provider.calls) == 20
    assert run_plain(second, baseline=str(first))["reused"] == 0


def test_a_reply_stays_text_in_the_comment(tmp_path, provider):
    folder, reply = write_study(tmp_path / "study", provider.url), "``\n# @team #12 <img src=x> [a](b) | `"
    provider.answer = lambda call: reply if "HINT" in call.text else "yes"
    write_comment(tmp_path / "summary.md", run_plain(folder), folder)
    text = (tmp_path / "summary.md").read_text()
    parts = [part for block in MarkdownIt().parse(text) for part in block.children or () if "team" in part.content]
    assert [(part.type, part.content) for part in parts] == [("code_inline", reply.replace("\n", " "))] * 5
    assert r"Spend: \$0.0004" in text


def test_reuse_alone_starts_a_run_records_the_change_and_moves_the_latest_link(tmp_path, provider):
    run_plain(original := write_study(tmp_path / "original", provider.url))
    assert (original / "runs/latest").resolve() == original / "runs/1"
    folder = shutil.copytree(original, tmp_path / "copy")  # Which makes a folder of the link.
    edit(folder, "HINT", "GUESS")
    result = run_plain(folder, reuse=True)
    assert (result["run"], result["reused"]) == (2, 10)
    assert (folder / "runs/latest").resolve() == folder / "runs/2"
    amendment = "after run 1: No reason was given. What changed: study.toml: arms.hinted.hint"
    assert amendment in (folder / "runs/latest/report.md").read_text()
