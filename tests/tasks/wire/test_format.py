import pytest

from equipoise.tasks.wire.format import FORMATS, WireFormat
from equipoise.units.messages import Reply
from tests.provider import Raw
from tests.support import run_plain, write_study


@pytest.fixture
def telegraph():
    class Telegraph(WireFormat):
        name, address, path = "telegraph", "http://127.0.0.1:9", "/wire"

        def build(self, seat, prompt):
            return {"messages": [{"role": "user", "content": prompt.messages[-1].content.upper()}]}

        def parse(self, body):
            return Reply(body["said"])

    yield Telegraph
    del FORMATS[Telegraph.name]


def test_a_wire_format_is_one_class(tmp_path, provider, telegraph):
    usage = {"input_tokens": 10, "output_tokens": 5}
    provider.answer = lambda call: Raw(200, {"said": "no" if "HINT" in call.text else "yes", "usage": usage})
    result = run_plain(write_study(tmp_path, provider.url, api=telegraph.name))
    assert {(call.path, call.text[:8]) for call in provider.calls} == {("/v1/wire", "QUESTION")}
    assert (result["contrasts"][0]["estimate"], result["spend_usd"]) == (-1, pytest.approx(20 * 20 / 1e6))
    assert result["verification"]["verified"]
    assert result["verification"]["unchecked"] == ['how "telegraph" counts tokens']
