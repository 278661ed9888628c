"""Where OpenAI's, Azure's and Groq's batch APIs have ways of their own: queues, addresses, files and lists."""

import time

import pytest

from equipoise.tasks.dispatch.batches import gather
from equipoise.tasks.dispatch.control import Control
from tests.batch_provider import NO_LINE
from tests.provider import error
from tests.support import edit, run_plain
from tests.tasks.dispatch.sources.batch.studies import HALF_PRICE, batch_study, detach, finished, sizes


@pytest.fixture(params=["at the create call", "as a failed batch"])
def queue_is_full(request, provider):
    """Return a function that makes the provider refuse batches while a condition holds."""

    def refuse_while(is_full):
        def fail(batch):
            if is_full():
                batch.status, batch.errors = "failed", [{"code": "token_limit_exceeded", "message": "Enqueued limit"}]

        refusal = error(400, "Enqueued limit", code="token_limit_exceeded")
        if request.param == "at the create call":
            provider.instead = lambda step: refusal if step == "create" and is_full() else None
        else:
            provider.on_create = fail

    return refuse_while


def uploaded(provider):
    return [content.count(b"\n") for content in provider.files.values()]


def test_batches_that_meet_a_full_queue_together_halve_the_size_once(tmp_path, provider, queue_is_full, monkeypatch):
    monkeypatch.setattr(gather, "MOST_CALLS", 16)
    queue_is_full(lambda: provider.steps.count("create") <= 3)
    result = run_plain(batch_study(tmp_path, provider, items=17))
    assert finished(result) and uploaded(provider)[:5] == [16, 16, 2, 8, 12]
    assert (result["retried"], result["spend_usd"]) == (0, pytest.approx(34 * HALF_PRICE))


def test_a_queue_that_others_have_filled_is_waited_for_ever_more_patiently(tmp_path, provider, queue_is_full):
    asked_at = []
    queue_is_full(lambda: asked_at.append(time.monotonic()) or len(asked_at) <= 6)
    result = run_plain(batch_study(tmp_path, provider, items=6))
    assert finished(result) and uploaded(provider)[:7] == [12, 6, 2, 2, 2, 2, 2]
    assert asked_at[6] - asked_at[5] >= 30 * 0.01
    assert set(provider.files) <= set(provider.deleted)


def test_a_queue_that_stays_full_stops_the_run_unpaid(tmp_path, provider, queue_is_full):
    queue_is_full(lambda: True)
    stopped = run_plain(batch_study(tmp_path, provider, dispatch="max_throttle_s = 0.1"))
    assert "queue of the seat small is full (Enqueued limit)" in stopped["reasons"][0]
    assert (stopped["spend_usd"], stopped["units"]["pending"]) == (0, 20)


def test_a_detached_run_does_not_wait_for_a_full_queue(tmp_path, provider):
    provider.instead = lambda step: error(400, code="token_limit_exceeded") if step == "create" else None
    assert "is full" in detach(batch_study(tmp_path, provider))["reasons"][0]
    assert uploaded(provider) == [20, 10]


@pytest.mark.parametrize(("path", "root"), [("/openai/deployments/mine", "/openai/"), ("/openai/v1", "/openai/v1/")])
def test_azure_keeps_batches_beside_its_deployments(tmp_path, provider, path, root):
    folder, provider.root = batch_study(tmp_path, provider, dispatch="max_outage_s = 0.1"), root
    edit(folder, provider.url, provider.url.removesuffix("/v1") + path)
    assert finished(run_plain(folder)) and sizes(provider) == [20]


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize("server", ["openai", "other"])
def test_files_expire_at_openai_and_azure_and_are_deleted_everywhere(tmp_path, provider, api, server):
    provider.answer = lambda call: error(500) if (call.text, call.nth) == ("Question 3?", 1) else "yes"
    assert finished(run_plain(batch_study(tmp_path, provider, api, seat=f'server = "{server}"')))
    assert provider.deleted == ["file-0", "batch_0-output", "batch_0-errors", "file-1", "batch_1-output"]
    form, request = provider.uploads[0], provider.batches[0].request
    if server == "openai":
        assert form == {"purpose": "batch", "expires_after[anchor]": "created_at", "expires_after[seconds]": "2592000"}
        assert request["output_expires_after"] == {"anchor": "created_at", "seconds": 2592000}
    else:
        assert form == {"purpose": "batch"} and "output_expires_after" not in request


def test_results_that_lack_a_line_are_not_deleted(tmp_path, provider):
    provider.answer = lambda call: NO_LINE if (call.text, call.nth) == ("Question 3?", 1) else "yes"
    assert finished(run_plain(batch_study(tmp_path, provider)))
    assert provider.deleted == ["file-0", "file-1", "batch_1-output"]


def test_a_file_that_cannot_be_deleted_is_named_and_stops_nothing(tmp_path, provider):
    provider.instead, said = lambda step: error(403) if step == "delete" else None, []
    assert finished(run_plain(batch_study(tmp_path, provider), control=Control(on_message=said.append)))
    assert any("file-0" in message and "could not be deleted" in message for message in said)


def test_a_lost_batch_is_found_on_a_later_page_of_groq_s_list(tmp_path, provider):
    def others(batch):
        if len(provider.batches) == 1:
            for _ in range(4):
                provider.add(batch.path, {"theirs": next(iter(batch.calls.values())).body})

    provider.page_size, provider.pages_by_cursor, provider.on_create = 2, True, others
    provider.then = lambda step: error(500) if step == "create" else None
    assert finished(run_plain(batch_study(tmp_path, provider)))
    assert (provider.steps.count("create"), provider.steps.count("list")) == (1, 3)
