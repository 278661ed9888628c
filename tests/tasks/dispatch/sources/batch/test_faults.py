"""A run dies, or a reply is lost, at each step. The provider's log says what was bought."""

import random
import re
import signal
import threading
from collections import Counter

import pytest

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.flows.runs import stored_run
from equipoise.io.home import home
from equipoise.ledger.batches import cancel_batches
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import Run
from equipoise.ledger.schema import accounts
from equipoise.tasks.dispatch.batches import collect, gather
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.wire.client import Client
from tests.batch_provider import EXPIRED
from tests.provider import HANG_UP, Raw, Say, error
from tests.support import command, edit, run_plain, start, until
from tests.tasks.dispatch.sources.batch.studies import (
    APIS,
    HALF_PRICE,
    batch_study,
    detach,
    finished,
    sizes,
    worst_case,
)


class Killed(BaseException):
    pass


def token_in(result):
    return re.search(r"equipoise settle DIR (\w+)", result["reasons"][0])[1]


def kill_at_each_step(monkeypatch, seed):
    """Die before and after each write and each request: the first time for certain, and then by chance."""
    deaths, chance = Counter(), random.Random(seed)

    def may_die(point):
        if not deaths[point] or chance.random() < 0.04:
            deaths[point] += 1
            raise Killed

    def deadly(work, name):
        def step(*given, **options):
            if point := name(*given):
                may_die(f"before {point}")
            result = work(*given, **options)
            if point:
                may_die(f"after {point}")
            return result

        return step

    async def exchange(client, request, exchange=Client.exchange):
        point = ("POST " if request.body else "GET ") + re.sub(r".*/v1|batch_[\w-]+|\?.*", "", request.url)
        may_die(f"before {point}")
        reply = await exchange(client, request)
        may_die(f"after {point}")
        return reply

    def event(run, *given):
        return next((one.__name__ for one in given if getattr(one, "__name__", "").startswith("Batch")), None)

    monkeypatch.setattr(Client, "exchange", exchange)
    monkeypatch.setattr(Run, "note", deadly(Run.note, event))
    monkeypatch.setattr(Run, "note_in", deadly(Run.note_in, lambda *given: (name := event(*given)) and f"{name} row"))
    monkeypatch.setattr(gather, "claim_batches", deadly(gather.claim_batches, lambda *_: "claim"))
    monkeypatch.setattr(collect, "end_batch", deadly(collect.end_batch, lambda *_: "store"))
    return deaths


@pytest.mark.parametrize(("api", "seed"), [("openai-chat", 1), ("anthropic", 2)])
def test_a_kill_at_any_step_buys_no_batch_twice_and_keeps_to_the_ceiling(tmp_path, provider, monkeypatch, api, seed):
    ceiling, exposures = 0.0017, []

    def exposure(_):
        """What the provider could bill by now, with each open batch at its worst."""
        calls = [call for batch in provider.batches for call in batch.calls.values()]
        exposures.append(sum(worst_case(call) if call.answer is None else 30e-6 for call in calls))

    provider.on_create = exposure
    provider.answer = lambda call: (
        error(500) if (call.text, call.nth) == ("Question 3?", 1) else Say("yes", usage=(40, 10))
    )
    monkeypatch.setattr(gather, "MOST_CALLS", 8)
    folder = batch_study(tmp_path / "study", provider, api, dispatch=f"ceiling_usd = {ceiling}")
    deaths, result = kill_at_each_step(monkeypatch, seed), {}
    while result.get("status") != "complete":
        assert deaths.total() < 200
        try:
            result = run_plain(folder)
            if result["status"] == "stopped":
                # It died between noting its intent and sending. Only the provider's console can show that.
                token = token_in(result)
                assert not any(name.startswith(token) for batch in provider.batches for name in batch.calls)
                equipoise.settle(folder, token, never_created=True)
        except Killed:
            pass

    bought = Counter(call.text for batch in provider.batches for call in batch.calls.values())
    assert len(bought) == 20 and [text for text, times in bought.items() if times != 1] == ["Question 3?"]
    assert bought.total() == 21 and finished(result) and result["units"]["scored"] == 20
    assert len(exposures) > 2 and ceiling / 2 < max(exposures) <= ceiling
    assert result["spend_usd"] - result["assumed_usd"] == pytest.approx(20 * 30e-6)
    create = "POST /messages/batches" if api == "anthropic" else "POST /batches"
    steps = ["claim", "BatchClaimed row", "BatchAskedFor", create, "BatchCreated", "BatchEnded row", "store"]
    assert {f"{when} {step}" for when in ("before", "after") for step in steps} <= deaths.keys()


def test_a_real_kill_while_the_create_call_is_unanswered_and_then_a_real_cancel(tmp_path, provider, prefect_api):
    folder, created, killed = batch_study(tmp_path / "study", provider), threading.Event(), threading.Event()
    provider.on_create = lambda batch: (created.set(), killed.wait(60))
    provider.is_ready = lambda batch: False
    with start("run", folder, "--detach") as process:
        try:
            until(lambda: created.is_set() or process.poll() is not None)
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait()
            killed.set()
    cancelled = command("cancel", folder)
    assert cancelled.returncode == 0 and "Found again the batch batch_0" in cancelled.stderr
    assert "10 answered, 0 dead, 10 not sent" in cancelled.stderr and sizes(provider) == [20]
    assert equipoise.status(folder)["units"]["scored"] == 10

    provider.is_ready = lambda batch: True
    result = run_plain(folder)
    assert finished(result) and sizes(provider) == [20, 10] and result["spend_usd"] == pytest.approx(20 * HALF_PRICE)


@pytest.mark.parametrize(("api", "reply"), [("openai-chat", error(500)), ("anthropic", Raw(200, b"<html>"))])
def test_a_batch_whose_create_reply_is_lost_is_found_among_those_of_others(tmp_path, provider, api, reply):
    def others(batch):
        if len(provider.batches) == 1:
            for _ in range(3):
                provider.add(batch.path, {f"theirs-{at}": call.body for at, call in enumerate(batch.calls.values())})

    provider.page_size, provider.on_create = 2, others
    provider.then = lambda step: reply if step == "create" else None
    provider.is_ready = lambda batch: provider.steps.count("list") > 2 or api != "anthropic"
    result = run_plain(batch_study(tmp_path / "study", provider, api))
    assert finished(result) and provider.steps.count("create") == 1 and result["retried"] == 0


@pytest.mark.parametrize("api", APIS)
def test_a_batch_that_no_list_shows_stops_the_run_until_it_is_settled(tmp_path, provider, api):
    provider.on_create = lambda batch: setattr(batch, "listed", False)
    provider.then = lambda step: HANG_UP if step == "create" else None
    folder = batch_study(tmp_path / "study", provider, api)
    token = token_in(run_plain(folder))
    assert "--never-created" in run_plain(folder)["reasons"][0] and sizes(provider) == [20]

    [ours] = provider.batches
    theirs = provider.add(ours.path, {"theirs": next(iter(ours.calls.values())).body})
    equipoise.settle(folder, token, id=theirs.id)
    assert "hold none of its calls" in run_plain(folder)["reasons"][0]
    equipoise.settle(folder, token, id=ours.id)
    assert finished(run_plain(folder)) and provider.steps.count("create") == 1


def test_a_batch_whose_results_are_gone_is_dead_only_on_the_user_s_word(tmp_path, provider):
    provider.instead = lambda step: error(404, "No such file") if step == "results" else None
    folder = batch_study(tmp_path / "study", provider, dispatch="ceiling_usd = 1")  # Room to pay for it twice.
    token = token_in(run_plain(folder))
    for wrong, cause in [({"never_created": True}, "created this batch"), ({}, "Give one of")]:
        with pytest.raises(InputError, match=cause):
            equipoise.settle(folder, token, **wrong)

    equipoise.settle(folder, token, lost=True)
    provider.instead = lambda step: None
    result = run_plain(folder)
    assert finished(result) and result["retried"] == 20
    assert result["assumed_usd"] == pytest.approx(sum(map(worst_case, provider.batches[0].calls.values())))


def test_passing_faults_and_late_files_cost_nothing(tmp_path, provider):
    faults = {
        "upload": [HANG_UP],
        "create": [error(429), error(529)],
        "state": [error(500), HANG_UP],
        "results": [error(503), Raw(200, b'{"custom_id": "cut sho')],
    }
    provider.instead = lambda step: faults[step].pop() if faults.get(step) else None
    result = run_plain(batch_study(tmp_path / "study", provider))
    assert finished(result) and sizes(provider) == [20] and result["spend_usd"] == pytest.approx(20 * HALF_PRICE)
    assert not any(faults.values())


@pytest.mark.parametrize("refused", ["at the door", "in validation", "line by line"])
def test_a_refused_batch_stops_the_run_unpaid_and_leaves_the_design_open(tmp_path, provider, refused):
    def fail(batch):
        batch.status, batch.errors = "failed", [{"code": "model_not_found", "message": "No batches for you"}]

    if refused == "at the door":
        provider.instead = lambda step: error(404, "No batches for you")
    elif refused == "in validation":
        provider.on_create = fail
    else:
        provider.answer = lambda call: error(400, "No batches for you")
    folder = batch_study(tmp_path / "study", provider)
    stopped = run_plain(folder)
    assert "No batches for you" in stopped["reasons"][0] and stopped["spend_usd"] == 0 and len(provider.batches) <= 1

    provider.answer = lambda call: "yes"
    edit(folder, "batch = true", "")
    assert finished(run_plain(folder)) and len(provider.calls) == 20


def test_a_detached_batch_holds_its_money_and_its_run_until_it_is_collected(tmp_path, provider, monkeypatch):
    def spent_today():
        with Ledger(home() / "spend.sqlite") as ledger:
            return sum(row.amount for row in ledger.rows(accounts.select())) / 1e12

    monkeypatch.setenv("EQUIPOISE_HOME", str(tmp_path / "home"))
    provider.is_ready = lambda batch: False
    folder = batch_study(tmp_path / "study", provider, dispatch="daily_cap_usd = 1")
    for stopped in (detach(folder), detach(folder)):
        assert "1 batch with 0/20 calls finished" in stopped["reasons"][0] and sizes(provider) == [20]
        assert spent_today() == pytest.approx(sum(map(worst_case, provider.batches[0].calls.values())))
    with pytest.raises(CheckFailed, match="Run 1 has a batch"):
        run_plain(folder, new=True, abandon=True)

    provider.is_ready = lambda batch: True
    assert finished(detach(folder)) and spent_today() == pytest.approx(20 * HALF_PRICE)


@pytest.mark.parametrize("api", APIS)
def test_ctrl_c_leaves_a_batch_running_and_a_cancel_reaches_the_process_that_waits(tmp_path, provider, api):
    def cancel(batch):
        with stored_run(folder) as (run, _):
            cancel_batches(run)

    folder, control = batch_study(tmp_path / "study", provider, api), Control()
    provider.is_ready = lambda batch: control.stop.set()
    assert "Still open: 1 batch" in run_plain(folder, control=control)["reasons"][0]
    assert provider.batches[0].status == "in_progress"

    provider.is_ready = cancel
    stopped = run_plain(folder)
    assert "were cancelled" in stopped["reasons"][0] and sizes(provider) == [20]
    assert (stopped["units"]["scored"], stopped["spend_usd"]) == (10, pytest.approx(10 * HALF_PRICE))


def test_batches_that_expire_untouched_are_sent_again_but_not_for_ever(tmp_path, provider):
    provider.answer = lambda call: EXPIRED
    stopped = run_plain(batch_study(tmp_path / "study", provider))
    assert "batch_expired" in stopped["reasons"][0] and sizes(provider) == [20, 20, 20]
    assert (stopped["spend_usd"], stopped["units"]["pending"]) == (0, 20)


def test_an_outage_puts_only_one_batch_in_doubt(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(gather, "MOST_CALLS", 4)
    provider.instead = lambda step: error(502)
    stopped = run_plain(batch_study(tmp_path / "study", provider, "anthropic", dispatch="max_outage_s = 0.1"))
    assert "keeps failing" in stopped["reasons"][0] and provider.steps.count("create") == 1
