"""Both batch formats against llmock, a third party's stand-in for the vendors' servers."""

import httpx
import pytest
from llmock.testing import LLMockServer

from equipoise.tasks.dispatch.sources.batch.api import BatchApi, Trouble
from equipoise.tasks.wire.replies import ParsedReply
from tests.support import edit, run_plain, write_study
from tests.tasks.dispatch.sources.batch.studies import finished


@pytest.fixture(scope="module")
def llmock_url():
    with pytest.MonkeyPatch.context() as patch, LLMockServer() as server:
        patch.setattr("llmock.routers.batch._BATCH_DELAY", 0.1)
        yield server.base_url("openai").removesuffix("/v1")


@pytest.mark.parametrize(("api", "path"), [("openai-chat", "/v1"), ("anthropic", "/anthropic/v1")])
def test_a_study_runs_whole_in_one_batch_even_if_its_create_reply_is_lost(tmp_path, llmock_url, monkeypatch, api, path):
    async def create(self, body, create=BatchApi.create):
        await create(self, body)
        raise Trouble(ParsedReply("broken_connection"))

    for lost in (False, True):
        folder = write_study(
            tmp_path / f"{lost}", llmock_url + path, api=api, seat="batch = true", dispatch="poll_s = 0.05"
        )
        edit(folder, "max_tokens = 20", "max_tokens = 200")
        if lost:
            monkeypatch.setattr(BatchApi, "create", create)
        result = run_plain(folder)
        assert finished(result) and result["units"]["scored"] == 20 and result["spend_usd"] > result["assumed_usd"] == 0
    listed = httpx.get(llmock_url + path + ("/messages/batches" if api == "anthropic" else "/batches")).json()
    assert len(listed["data"]) == 2
