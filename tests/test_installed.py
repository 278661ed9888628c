"""The package as users get it: installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from equipoise.flows.api.running import TEMPLATES
from equipoise.processes.children import free_port
from tests.support import ROOT, final_state, lacking, point_at, shared

PACKAGE = ("core", "tasks", "adapters", "flows", "deployments", "cli", "experiments")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command from a built wheel, in an environment that borrows only the dependencies from this one."""
    uv = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools/uv/bin") or lacking("uv is not installed")
    root = tmp_path_factory.mktemp("installed")
    for name in PACKAGE:
        shutil.copytree(ROOT / name, root / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, root / "source")
    subprocess.run([uv, "build", "-q", "--wheel", "-o", root / "dist", root / "source"], check=True)
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, root / "env"], check=True, cwd=root)
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", "-p", root / "env", *(root / "dist").glob("*.whl")],
        check=True,
        cwd=root,
    )
    shutil.rmtree(root / "source")
    [packages] = (root / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return root / "env/bin/equipoise"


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
