"""`equipoise serve`, driven through Prefect's real UI. One server and one browser do for all of these."""

import asyncio
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import psutil
import pytest
from prefect import get_client
from prefect.blocks.system import Secret

import equipoise
from equipoise.deployments.studies import deployments_of
from equipoise.flows.report_server import serving_pages
from equipoise.flows.runtime import server
from equipoise.results.wording import money
from tests import servers
from tests.guides import lay_out
from tests.provider import Provider, error
from tests.support import ROOT, edit, events, final_state, held, of, run_plain, until, write_study
from tests.ui import Walk, one_dead_call, sign_in

STUDIES = {
    "trial": (6, ""),
    "approved": (6, "approval = true\nceiling_usd = 1"),
    "paused": (100, "concurrency = 3"),
    "changed": (6, ""),
    "resumed": (60, "concurrency = 3"),
    "monitored": (12, ""),
    "scheduled": (6, 'schedule = "0 6 29 2 *"'),
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    with closing(Provider()) as provider:
        for name, (items, rules) in STUDIES.items():
            edit(write_study(home / name, provider.url, items, dispatch=rules), '"trial"', f'"{name}"')
        with servers.serving(home, *(home / name for name in STUDIES)) as served, servers.chromium() as browser:
            yield SimpleNamespace(**vars(served), home=home, provider=provider, user=sign_in(browser, served.link))


@pytest.fixture
def visit(lab):
    """Gives a walk through a study's pages, and the study's folder."""
    lab.provider.calls.clear()
    lab.provider.answer = lambda call: "yes"
    yield lambda study: (Walk(lab.user, lab.api, study), lab.home / study)
    for page in lab.user.pages:
        page.close()


async def slow(call):
    await asyncio.sleep(1)
    return "yes"


def create_run(lab, deployment, **parameters):
    return lab.api.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": parameters}).json()["id"]


def logs_of(api, run):
    return [log["message"] for log in of(api, "logs", {"id": run})]


def sent_until_stopped(lab, folder, stops):
    """Wait for the run's next stop, and return how many calls it sent from now on. Each must have been stored."""
    before = len(lab.provider.calls)
    until(lambda: len(events(folder, "stopped")) == stops, every=0.3)
    assert equipoise.status(folder)["units"]["scored"] == len(lab.provider.calls)
    return len(lab.provider.calls) - before


def aside(work):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def shown(api, run):
    return api.get(f"/flow_runs/{run}").json()


def test_a_run_leads_by_clicks_from_its_form_to_its_dead_call_and_its_report(lab, visit):
    walk, folder = visit("trial")
    edit(folder / "items.csv", "q4,", f"![id]({lab.provider.url}/id.png),")
    markup = f"![a]({lab.provider.url}/a.png) <img src={lab.provider.url}/b.png> **www.example.com** a@example.com"
    lab.provider.answer = lambda call: (
        error(503, markup) if (call.text, call.nth) == ("Question 4?", 1) else one_dead_call(call)
    )
    walk.open_form()
    run = walk.submit_form()
    assert (final_state(lab.api, run), shown(lab.api, run)["name"]) == ("Completed", "run 1 of trial")
    task = walk.open_task_run(run, "answer · q3 · hinted · small · draw 1")
    assert "server_error, HTTP 503: simulated <oom> at $5" in task
    assert re.search(r"Run Count\s+2", task)
    table = " ".join(walk.open_attrition(run).split())
    assert re.match("call outcome cause .*q3 · hinted · small recovered server_error", table)
    assert markup in table and f"![id]({lab.provider.url}/id.png)" in table
    assert walk.page.get_by_role("table").locator("img, a, strong").count() == 0

    walk.open_artifact(run, "trial-results")
    walk.page.get_by_role("paragraph").filter(has_text=re.compile(r"Verified: \d+")).wait_for()
    assert "Does a hint mislead?" in walk.follow("Open the report")
    assert walk.page.url.endswith("/trial/runs/1/report.html")
    assert walk.page.request.get(walk.page.url.replace("1/report.html", "ledger.sqlite")).status == 404


def test_an_approval_covers_one_design_one_price_and_one_flow_run(lab, visit):
    def question(run, count):
        until(lambda: sum("Resume approves" in line for line in logs_of(lab.api, run)) == count, every=0.3)

    walk, folder = visit("approved")
    question(run := create_run(lab, walk.deployment), 1)
    walk.press(run, "Cancel")
    assert final_state(lab.api, run) == "Cancelled"
    edit(folder, "input = 1.0, output = 2.0", "input = 8.0, output = 16.0")
    walk.press(run, "Retry")
    question(run, 2)
    dialog = walk.choose(run, "Resume")
    dialog.get_by_text(
        re.compile(r"Send 12 units to small at .*127.0.0.1.*, at worst \$0.022")
    ).wait_for()  # It was $0.0028.
    assert not lab.provider.calls
    edit(folder, "ceiling_usd = 1", "ceiling_usd = 0.004")
    walk.confirm(dialog)
    assert final_state(lab.api, run) == "StoppedAtCeiling"
    assert 0 < (sent := len(lab.provider.calls)) < 12

    edit(folder, "ceiling_usd = 0.004", "ceiling_usd = 1")
    question(later := create_run(lab, walk.deployment), 1)
    assert len(lab.provider.calls) == sent
    walk.press(later, "Resume")
    assert (final_state(lab.api, later), len(lab.provider.calls)) == ("Completed", 12)


def test_pause_and_delete_stop_the_spending_and_leave_a_run_that_resumes(lab, visit):
    (walk, folder), lab.provider.answer = visit("paused"), slow
    run = create_run(lab, walk.deployment)
    until(lambda: lab.provider.open)
    walk.press(run, "Pause")
    assert sent_until_stopped(lab, folder, 1) <= 3 * 6  # Three calls a second.
    until(lambda: any("Resume goes on" in line for line in logs_of(lab.api, run)), every=0.3)
    assert shown(lab.api, run)["state_type"] == "PAUSED"
    walk.press(run, "Resume")
    until(lambda: lab.provider.open)
    walk.press(run, "Delete")
    assert sent_until_stopped(lab, folder, 2) <= 3 * 6
    lab.provider.answer = lambda call: "yes"
    assert final_state(lab.api, create_run(lab, walk.deployment, new=True)) == "Completed"
    assert len(lab.provider.calls) == len({call.raw for call in lab.provider.calls}) == 200
    assert "Traceback" not in lab.log.read_text()


def test_a_paused_run_can_be_cancelled(lab, visit):
    (walk, _), lab.provider.answer = visit("paused"), slow
    run = create_run(lab, walk.deployment, new=True)
    until(lambda: lab.provider.open)
    walk.press(run, "Pause")
    until(lambda: any("Resume goes on" in line for line in logs_of(lab.api, run)), every=0.3)
    walk.press(run, "Cancel")
    until(lambda: shown(lab.api, run)["state_type"] == "CANCELLED", 20, 0.3)


def test_a_changed_design_is_named_by_preflight_and_refused_with_no_traceback(lab, visit):
    walk, folder = visit("changed")
    aside(lambda: run_plain(folder))
    edit(folder, "HINT", "GUESS")
    check = create_run(lab, lab.api.get("/deployments/name/equipoise-preflight/changed").json()["id"])
    run = create_run(lab, walk.deployment)
    assert (final_state(lab.api, check), final_state(lab.api, run)) == ("Completed", "NoGo")
    assert "The design has changed" in shown(lab.api, check)["state"]["message"]
    assert "The design has changed" in of(lab.api, "artifacts", {"id": check})[0]["data"][:300]
    runner = psutil.Process(lab.process.pid)
    until(
        lambda: (
            not any("prefect.engine" in (child.as_dict(["cmdline"])["cmdline"] or ()) for child in runner.children())
        )
    )
    assert "Traceback" not in " ".join([*logs_of(lab.api, run), lab.log.read_text()])


def test_submit_waits_for_a_busy_database_and_gives_no_503(lab, visit):
    walk, _ = visit("trial")
    later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}}
    with closing(sqlite3.connect(lab.home / "PREFECT_HOME/prefect.db", 60, check_same_thread=False)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        threading.Timer(1, writer.commit).start()
        assert lab.api.post(f"/deployments/{walk.deployment}/create_flow_run", json=later).status_code == 201


ATTEMPTS = """async ([api, secret, start, password]) => {
  const headers = {Authorization: `Basic ${btoa(password)}`}, outcomes = [];
  for (const options of [{}, {headers}])
    outcomes.push(await fetch(api + secret, options).then(answer => answer.text(), () => "refused"));
  await fetch(api + start, {method: "POST", mode: "no-cors", body: new Blob(["{}"])}).catch(() => {});
  await fetch(api + start, {method: "POST", headers, body: "{}"}).catch(() => {});
  const ws = new WebSocket(api.replace("http", "ws") + "/events/out", "prefect");
  outcomes.push(await new Promise(end => { ws.onopen = () => end("open"); ws.onerror = () => end("refused"); }));
  return outcomes;
}"""


@pytest.mark.parametrize("kind", ["served", "temporary"])
def test_a_page_from_another_origin_reads_no_secret_and_starts_no_run(lab, visit, monkeypatch, kind):
    def save_secret():
        with servers.using(lab.api):
            Secret(value="sk-simulated").save("a-key", overwrite=True)

    walk, _ = visit("trial")
    aside(save_secret)
    secret = "/block_types/slug/secret/block_documents/name/a-key?include_secrets=true"
    start = f"/deployments/{walk.deployment}/create_flow_run"
    with ExitStack() as stack:
        api, ours = lab.api, {"deployments": {"id": {"any_": [walk.deployment]}}}
        if kind == "temporary":
            monkeypatch.setenv("PREFECT_HOME", lab.env["PREFECT_HOME"])  # It has the Secret and the deployment.
            temporary = stack.enter_context(server._started(wait=True))
            api = stack.enter_context(servers.api_client(temporary.api, temporary.password))
        url, runs = str(api.base_url).rstrip("/"), api.post("/flow_runs/count", json=ours).json()
        port = stack.enter_context(serving_pages(lambda path: b"<title>Another site</title>"))
        walk.page.goto(f"http://127.0.0.1:{port}/")
        assert walk.page.evaluate(ATTEMPTS, [url, secret, start, api.password]) == ["refused"] * 3
        assert api.post("/flow_runs/count", json=ours).json() == runs
        assert "sk-simulated" in api.get(secret).text
        assert api.get(secret, auth=None).status_code == 401
        assert api.get(secret, headers={"Host": "rebound.example"}).status_code == 403


def test_the_password_is_the_user_s_alone_and_the_link_works_once(lab):
    assert (lab.home / "EQUIPOISE_HOME/server-password").stat().st_mode & 0o777 == 0o600
    family = psutil.Process(lab.process.pid).children(recursive=True)
    logs = [lab.log, *(lab.home / "EQUIPOISE_HOME/logs").iterdir()]
    shown_to_others = [
        lab.link,
        *(log.read_text() for log in logs),
        *(str(member.as_dict(["cmdline"])) for member in family),
    ]
    assert lab.api.password.partition(":")[2] not in " ".join(shown_to_others)
    page, _, ticket = lab.link.partition("#")
    assert lab.api.post(page, content=ticket, auth=None).status_code == 403


def test_retry_of_a_cancelled_run_resumes_its_own_though_a_later_run_exists(lab, visit):
    (walk, folder), lab.provider.answer = visit("resumed"), slow
    walk.open_form()
    run = walk.submit_form(new=True)
    until(lambda: lab.provider.open)
    walk.press(run, "Cancel")
    assert (final_state(lab.api, run), shown(lab.api, run)["parameters"]["new"]) == ("Cancelled", True)
    assert equipoise.status(folder)["status"] == "stopped"
    logs = of(lab.api, "logs", {"id": run})
    assert [log["message"] for log in logs if log["level"] > 20 or re.search("rash|Running", log["message"])] == []
    [results] = [one["data"] for one in of(lab.api, "artifacts", {"id": run}) if one["key"] == "resumed-results"]
    assert "press Retry" in results
    [bar] = [artifact for artifact in of(lab.api, "artifacts", {"id": run}) if artifact["type"] == "progress"]
    assert f"{len(lab.provider.calls)}/120 done" in bar["description"]
    assert f"spent \\{money(len(lab.provider.calls) * 0.00002)}" in bar["description"]

    lab.provider.answer = lambda call: "yes"
    assert aside(lambda: run_plain(folder, new=True, abandon=True))["run"] == 2
    walk.press(run, "Retry")
    assert (final_state(lab.api, run), shown(lab.api, run)["name"]) == ("Completed", "run 1 of resumed")
    first = equipoise.status(folder, run=1)
    assert (first["units"]["scored"], first["retried"], len(lab.provider.calls)) == (120, 0, 240)
    artifacts = {artifact["key"]: artifact for artifact in of(lab.api, "artifacts", {"id": run})}
    assert len(artifacts) == len(of(lab.api, "artifacts", {"id": run}))
    assert (artifacts[None]["data"], artifacts["resumed-results"]["description"]) == (100, "Run 1: complete, verified")
    assert len(logs_of(lab.api, run)) < 15

    idle = lab.api.post(f"/deployments/{walk.deployment}/create_flow_run", json={}).json()["id"]
    assert final_state(lab.api, idle) == "NothingToDo"
    assert shown(lab.api, idle)["name"] == "nothing to do after run 2 of resumed"
    assert (of(lab.api, "artifacts", {"id": idle}), len(lab.provider.calls)) == ([], 240)


def test_scheduled_runs_take_turns_and_those_queued_behind_a_switch_off_pay_nothing(lab, visit):
    def runs(**state):
        where = {"flow_runs": {"tags": {"all_": ["auto-scheduled"]}, "state": state}, "sort": "START_TIME_DESC"}
        return lab.api.post("/flow_runs/filter", json=where).json()

    async def register_again():
        async with get_client() as client:
            for deployment in await deployments_of(equipoise.load_study(folder), client):
                await deployment.aapply()

    def restart():
        with servers.using(lab.api):
            asyncio.run(register_again())

    walk, folder = visit("scheduled")
    aside(lambda: run_plain(folder))
    release = held(lab.provider)
    walk.add_schedule(seconds=5)
    try:
        until(lambda: lab.provider.open, 300)
        until(lambda: runs(name={"any_": ["AwaitingConcurrencySlot"]}), every=0.3)
        walk.switch_off_schedule()
    finally:
        release.set()
    until(lambda: runs(name={"any_": ["NothingToDo"]}), 300, every=0.5)
    *idle, paid = ended = runs(type={"any_": ["COMPLETED"]})
    assert all(later["start_time"] >= earlier["end_time"] for later, earlier in pairwise(ended))
    assert (paid["name"], len(lab.provider.calls)) == ("run 2 of scheduled", 24)
    assert all("switched off while this run waited" in one["state"]["message"] for one in idle)
    walk.open_artifact(paid["id"], "scheduled-history")
    assert "The contrast hint" in walk.follow("Open the history")

    lab.api.post(f"/deployments/{walk.deployment}/pause_deployment")
    aside(restart)
    deployment = lab.api.get(f"/deployments/{walk.deployment}").json()
    kept = {
        one["schedule"].get("cron") or one["schedule"]["interval"]: one["active"] for one in deployment["schedules"]
    }
    assert (kept, deployment["paused"]) == ({"0 6 29 2 *": True, 5: False}, True)


def test_a_scheduled_study_whose_model_gets_worse_ends_drifted_and_the_guide_s_automation_notifies(lab, visit):
    walk, folder = visit("monitored")
    edit(folder, "[rules]", "[monitor]\nbaseline = 2\n[rules]")
    aside(lambda: [run_plain(folder, new=True) for _ in range(2)])
    lab.provider.answer = lambda call: "no" if "HINT" in call.text else "yes"
    lay_out(ROOT / "docs/guide/drift.md", lab.home)
    with closing(Provider()) as webhook:
        password = (lab.home / "EQUIPOISE_HOME/server-password").read_text()
        settings = {"PREFECT_API_URL": str(lab.api.base_url), "PREFECT_API_AUTH_STRING": password}
        env = lab.env | settings | {"WEBHOOK_URL": webhook.url}
        subprocess.run([sys.executable, lab.home / "notify.py"], env=env, check=True)
        soon = datetime.now(UTC) + timedelta(seconds=8)
        schedule = {"schedule": {"interval": 86_400, "anchor_date": soon.isoformat()}}
        lab.api.post(f"/deployments/{walk.deployment}/schedules", json=[schedule]).raise_for_status()
        [notice] = until(lambda: webhook.calls, 120, every=0.3)
    assert notice.body["text"].startswith(
        "monitored has drifted: Drift alarm: in hinted, accuracy fell from 100% to 0%"
    )
    run = events(folder, "flow_run")[-1]["id"]
    assert (final_state(lab.api, run), "auto-scheduled" in shown(lab.api, run)["tags"]) == ("Drifted", True)


def test_closing_the_terminal_cancels_the_run_and_keeps_its_replies(lab, visit):
    """This ends the serving, so it stands last."""
    (walk, folder), lab.provider.answer = visit("paused"), slow
    run = create_run(lab, walk.deployment, new=True, abandon=True)
    until(lambda: lab.provider.open)
    lab.terminal.close()
    for _ in ("the shell's", "the kernel's"):
        os.killpg(lab.process.pid, signal.SIGHUP)
    assert lab.process.wait(60) == 0
    assert equipoise.status(folder)["units"]["scored"] == len(lab.provider.calls) < 200
    with closing(sqlite3.connect(lab.home / "PREFECT_HOME/prefect.db")) as history:
        assert history.execute("SELECT state_name FROM flow_run WHERE id = ?", [run]).fetchall() == [("Cancelled",)]
