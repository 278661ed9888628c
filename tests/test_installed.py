"""The package as users get it: installed outside the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from equipoise import __version__
from equipoise.flows.api.running import TEMPLATES
from equipoise.processes.children import free_port
from tests.guides import INSTALL
from tests.support import ROOT, final_state, lacking, point_at, program, shared

DEPENDENCIES = str(Path(pytest.__file__).parents[1])
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGE = ("core", "tasks", "adapters", "flows", "deployments", "cli", "experiments")


INSTALLS = {
    line for page in ("README.md", "docs/guide/install.md") for line in INSTALL.findall((ROOT / page).read_text())
}


@pytest.fixture(scope="module")
def uv():
    return shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools/uv/bin") or lacking("uv is not installed")


@pytest.fixture(scope="module")
def root(uv, tmp_path_factory):
    """A folder with the package as a wheel in `dist`, and as a bare git repository in `repository`."""
    root = tmp_path_factory.mktemp("installed")
    for name in PACKAGE:
        shutil.copytree(ROOT / name, root / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, root / "source")
    git = [
        program("git"),
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init"], ["add", "."], ["commit", "-m", "Release"], ["clone", "--bare", ".", root / "repository"]):
        subprocess.run([*git, *words], cwd=root / "source", check=True, capture_output=True)
    subprocess.run([uv, "build", "-q", "--wheel", "-o", root / "dist", root / "source"], check=True)
    shutil.rmtree(root / "source")
    return root


@pytest.fixture(scope="module")
def installed(uv, root):
    """The command from a built wheel, in an environment that borrows only the dependencies from this one."""
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, root / "env"], check=True, cwd=root)
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", "-p", root / "env", *(root / "dist").glob("*.whl")],
        check=True,
        cwd=root,
    )
    [packages] = (root / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(DEPENDENCIES)
    return root / "env/bin/equipoise"


@pytest.mark.parametrize("line", sorted(INSTALLS))
def test_the_manual_s_install_commands_give_a_working_command(line, uv, root, tmp_path):
    [wheel] = (root / "dist").glob("*.whl")
    _, *words = shlex.split(line.replace("WHEEL", str(wheel)).replace("REPOSITORY_URL", (root / "repository").as_uri()))
    if line.startswith("uv"):
        places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
        pins = {"UV_PYTHON": sys.executable, "UV_EXCLUDE_NEWER": PROJECT["tool"]["uv"]["exclude-newer"]}
        subprocess.run([uv, *words], env=os.environ | places | pins, cwd=tmp_path, check=True)
    else:  # pip takes minutes over the dependencies, which uv has just shown to be enough. So these are borrowed.
        subprocess.run([uv, "venv", "-q", "--seed", "-p", sys.executable, tmp_path], cwd=tmp_path, check=True)
        subprocess.run([tmp_path / "bin/pip", *words, "--no-deps", "--no-compile"], cwd=tmp_path, check=True)
        [packages] = tmp_path.glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(DEPENDENCIES)
    done = subprocess.run([tmp_path / "bin/equipoise", "--version"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.split()[-1:], wheel.name.split("-")[1]) == ([__version__], __version__), done.stderr


def test_init_and_run_work_beside_the_user_s_own_tasks_py(installed, tmp_path, provider, prefect_api):
    (tmp_path / "tasks.py").write_text("raise SystemExit('shadowed')")
    subprocess.run([installed, "init", "prompt", "."], cwd=tmp_path, check=True, capture_output=True)
    point_at(tmp_path, provider)
    (tmp_path / "study.toml").write_text(
        "draws = 2\n" + (tmp_path / "study.toml").read_text().replace("ceiling_usd = 1.00", "")
    )
    done = subprocess.run([installed, "run", ".", "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["units"]["scored"] == 192


def test_all_templates_are_deployed_and_pass_preflight(installed, tmp_path, prefect_api):
    env = os.environ | {"PREFECT_API_URL": str(prefect_api.base_url)}
    words = [installed, "serve", "--yes", "--port", str(free_port())]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(words, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=log, text=True) as served,
    ):
        try:
            assert any("Open http" in line for line in served.stdout), (tmp_path / "log").read_text()
            found = prefect_api.post(
                "/deployments/filter", json={"flows": {"name": {"any_": ["equipoise-preflight"]}}}
            ).json()
            ours = [one for one in found if one["parameters"].get("folder", "").startswith(str(tmp_path))]
            assert len(ours) == len(TEMPLATES)
            # The small keyless forms have their templates' adapters, and the agents have tests of their own.
            first, *others = (one for one in ours if not one["parameters"]["folder"].endswith(("-local", "agent")))
            run = prefect_api.post(f"/deployments/{first['id']}/create_flow_run", json={}).json()["id"]
            assert final_state(prefect_api, run) == "Completed"
        finally:
            served.terminate()
    # A deployment's run takes a process, so the others share one.
    code = "import equipoise, sys; print([name for name in sys.argv[1:] if not equipoise.preflight(name)['go']])"
    words = [installed.with_name("python"), "-c", code, *(other["parameters"]["folder"] for other in others)]
    done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[]"], done.stderr


def test_gsm8k_and_two_prompt_files_reach_a_decision_with_no_file_edited(installed, tmp_path, provider, prefect_api):
    items = shared("data/gsm8k")
    rows = map(json.loads, (items / "test_200.jsonl").read_bytes().splitlines())
    answers = {row["question"]: row["answer"] for row in rows}
    provider.answer = lambda call: answers[call.body["messages"][-1]["content"]] if "step" in call.text[:20] else "18"
    (tmp_path / "a.txt").write_text("Guess.\n")
    (tmp_path / "b.txt").write_text("Think step by step.\n")
    arms = ["--arm", "old=a.txt", "--arm", "new=b.txt"]
    seat = ["--model", "simulated", "--base-url", provider.url, "--simulated"]
    words = [installed, "init", "prompt", "study", "--items", items, "--target", "answer", *arms, *seat]
    assert '"number", because' in subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout
    done = subprocess.run([installed, "run", "study", "--gate", "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [contrast] = json.loads(done.stdout)["contrasts"]
    assert (contrast["decision"], contrast["treatment_mean"], contrast["items"]) == ("pass", 1, 200)
