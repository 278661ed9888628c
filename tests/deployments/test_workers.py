"""Real Prefect workers, each in a folder of its own, over a real PostgreSQL."""

import asyncio
import os
import subprocess
import threading
import zlib
from collections import Counter
from contextlib import ExitStack

import pytest

import equipoise
from equipoise.flows.api.review import export_run
from tests.servers import PREFECT, kill_with_children, settings_for, worker
from tests.support import ROOT, edit, exported, run_plain, until, write_study
from tests.tasks.dispatch.proxy.test_proxy import own_agent


def deterministic(call):
    return "yes" if zlib.crc32(call.text.encode()) % 10 < (4 if "HINT" in call.text else 7) else "no"


def test_three_workers_run_one_study_and_one_is_killed(tmp_path, provider, postgres, prefect_api):
    provider.answer = deterministic
    scorer = "def score(text, fields):\n    return text == fields['answer']\n"
    folders = {}
    shared = f'ledger = "{postgres}"\nwork_pool = "trio"\nworkers = 3\nconcurrency = 4\nceiling_usd = 0.02'
    for name, parts in {
        "alone": {},
        "shared": {"dispatch": shared, "seat": 'api_key_env = "WORKER_KEY"\nrequests_per_minute = 2400'},
    }.items():
        folders[name] = write_study(tmp_path / name, provider.url, 200, **parts)
        edit(folders[name], 'kind = "exact"', 'kind = "python"\nfunction = "mine.py:score"')
        (folders[name] / "mine.py").write_text(scorer)
    expected = run_plain(folders["alone"])
    provider.calls.clear()

    def sender(call):
        return call.headers["authorization"].removeprefix("Bearer ")

    async def answer(call):
        # No call is answered until all three are at work. Midway, one worker's calls hang until it is killed.
        while len(set(map(sender, provider.calls))) < 3 or (
            sender(call) == "w0" and len(provider.calls) > 150 and not killed
        ):
            await asyncio.sleep(0.05)
        return deterministic(call)

    provider.answer, killed, results = answer, [], []
    prefect_api.post("/work_pools/", json={"name": "trio", "type": "process"}).raise_for_status()
    with ExitStack() as stack:
        workers = [stack.enter_context(worker(tmp_path / f"w{n}", prefect_api, "trio", postgres)) for n in range(3)]
        submitter = threading.Thread(target=lambda: results.append(equipoise.run(folders["shared"])), daemon=True)
        submitter.start()
        until(
            lambda: results or sum(sender(call) == "w0" and call.ended is None for call in provider.calls[150:]) == 4,
            300,
        )
        kill_with_children(workers[0])
        killed.extend(call.text for call in provider.calls if sender(call) == "w0" and call.ended is None)
        submitter.join(300)

    [result] = results
    assert (result["contrasts"], result["cells"]) == (expected["contrasts"], expected["cells"])
    assert {text for text, count in Counter(call.text for call in provider.calls).items() if count > 1} == set(killed)
    assert (len(provider.calls), result["retried"]) == (404, 4)
    assert result["spend_usd"] <= 0.02
    arrived = sorted(call.at for call in provider.calls)
    # 40 a second. A late call can arrive together with the next ones, up to the 12 that may be in flight.
    assert max(sum(at <= other < at + 2 for other in arrived) for at in arrived) <= 80 + 12
    assert {call["cause"] for call in exported(folders["shared"], "attempts")} == {"ok", "lost"}
    export_run(folders["shared"], tmp_path / "copy")
    assert equipoise.verify(tmp_path / "copy")["verified"]
    assert (tmp_path / "copy/runs/1/results.json").read_bytes() == (
        folders["shared"] / "runs/1/results.json"
    ).read_bytes()


def test_a_program_behind_the_proxy_runs_on_a_worker_that_has_only_the_ledger(
    tmp_path, provider, postgres, prefect_api
):
    (folder := tmp_path / "study").mkdir()
    own_agent(folder, provider.url, "def answer(messages, params):\n    return ask(messages[0]['content'])")
    edit(folder, "REAL_KEY", "WORKER_KEY")
    edit(folder, "[dispatch]", f'[dispatch]\nledger = "{postgres}"\nwork_pool = "solo"')
    provider.answer = lambda call: "yes"
    prefect_api.post("/work_pools/", json={"name": "solo", "type": "process"}).raise_for_status()
    with worker(tmp_path / "w0", prefect_api, "solo", postgres):
        result = equipoise.run(folder)
    assert (result["units"]["scored"], result["verification"]["verified"]) == (4, True)
    assert [call.headers["authorization"] for call in provider.calls] == ["Bearer w0"] * 4


def test_workers_need_a_shared_ledger(tmp_path, provider, prefect_api):
    with pytest.raises(equipoise.InputError, match="workers need a shared ledger"):
        equipoise.run(write_study(tmp_path, provider.url, dispatch='work_pool = "any"'))


def test_prefect_deploy_accepts_the_prefect_yaml(tmp_path, prefect_api):
    prefect_api.post("/work_pools/", json={"name": "equipoise", "type": "process"}).raise_for_status()
    (tmp_path / "prefect.yaml").write_text((ROOT / "deployments/prefect.yaml").read_text())
    env = os.environ | settings_for(prefect_api)
    done = subprocess.run(
        [*PREFECT, "--no-prompt", "deploy", "--all"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for name in ("equipoise-preflight/workers", "equipoise-run/workers", "equipoise-slices/equipoise"):
        assert prefect_api.get(f"/deployments/name/{name}").json()["work_pool_name"] == "equipoise"
