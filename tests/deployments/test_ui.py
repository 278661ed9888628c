"""`equipoise serve`, driven through Prefect's real UI. One server and one browser do for all of these."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings

import equipoise
from equipoise.deployments.studies import deployments_of
from tests import servers
from tests.provider import Provider
from tests.support import edit, final_state, held, of, run_plain, until, write_study
from tests.ui import Walk, one_dead_call

STUDIES = {
    "trial": (6, ""),
    "approved": (6, "approval = true"),
    "resumed": (60, "concurrency = 3"),
    "scheduled": (6, 'schedule = "0 6 29 2 *"'),
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    with closing(Provider()) as provider:
        for name, (items, rules) in STUDIES.items():
            edit(write_study(home / name, provider.url, items, dispatch=rules), '"trial"', f'"{name}"')
        with servers.serving(home, *(home / name for name in STUDIES)) as api, servers.chromium() as browser:
            yield SimpleNamespace(home=home, provider=provider, api=api, browser=browser)


@pytest.fixture
def visit(lab):
    """Gives a walk through a study's pages, and the study's folder."""
    lab.provider.calls.clear()
    lab.provider.answer = lambda call: "yes"
    yield lambda study: (Walk(lab.browser, lab.api, study), lab.home / study)
    for context in lab.browser.contexts:
        context.close()


def aside(work):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def shown(api, run):
    return api.get(f"/flow_runs/{run}").json()


def test_a_run_leads_by_clicks_from_its_form_to_its_dead_call_and_its_report(lab, visit):
    (walk, _), lab.provider.answer = visit("trial"), one_dead_call
    walk.open_form()
    run = walk.submit_form()
    assert (final_state(lab.api, run), shown(lab.api, run)["name"]) == ("Completed", "run 1 of trial")
    task = walk.open_task_run(run, "answer · q3 · hinted · small · draw 1")
    assert "server_error, HTTP 503: simulated <oom> at $5" in task
    assert re.search(r"Run Count\s+2", task)
    table = " ".join(walk.open_attrition(run).split())
    assert re.match("item arm cause outcome .* q3 hinted server_error recovered", table)

    walk.open_artifact(run, "trial-results")
    walk.page.get_by_role("paragraph").filter(has_text=re.compile(r"Verified: \d+ figures")).wait_for()
    assert "Does a hint mislead?" in walk.follow("Open the report")
    assert walk.page.url.endswith("/trial/runs/1/report.html")
    assert walk.page.request.get(walk.page.url.replace("1/report.html", "ledger.sqlite")).status == 404


def test_cancel_and_retry_ask_for_approval_again_at_the_new_price(lab, visit):
    def question():
        until(lambda: shown(lab.api, run)["state_name"] == "Paused", every=0.3)
        until(lambda: any("Resume approves" in log["message"] for log in of(lab.api, "logs", {"id": run})), every=0.3)

    walk, folder = visit("approved")
    run = lab.api.post(f"/deployments/{walk.deployment}/create_flow_run", json={}).json()["id"]
    question()
    walk.press(run, "Cancel")
    assert final_state(lab.api, run) == "Cancelled"
    edit(folder, "input = 1.0, output = 2.0", "input = 8.0, output = 16.0")
    walk.press(run, "Retry")
    question()
    dialog = walk.choose(run, "Resume")
    dialog.get_by_text("Send 12 units, at worst $0.022").wait_for()  # It was $0.0028.
    assert not lab.provider.calls
    walk.confirm(dialog)
    assert (final_state(lab.api, run), len(lab.provider.calls)) == ("Completed", 12)


def test_retry_of_a_cancelled_run_resumes_its_own_though_a_later_run_exists(lab, visit):
    async def slow(call):
        await asyncio.sleep(1)
        return "yes"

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
    assert ("Retry resumes it" in results, "equipoise run" in results) == (True, False)

    lab.provider.answer = lambda call: "yes"
    assert aside(lambda: run_plain(folder, new=True))["run"] == 2
    walk.press(run, "Retry")
    assert (final_state(lab.api, run), shown(lab.api, run)["name"]) == ("Completed", "run 1 of resumed")
    first = equipoise.status(folder, run=1)
    assert (first["units"]["scored"], first["retried"], len(lab.provider.calls)) == (120, 0, 240)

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
        with temporary_settings({PREFECT_API_URL: str(lab.api.base_url)}):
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
