"""Headers, queries, addresses and list prices of seats. Replies are simulated, and no hosted address is called."""

import json

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.spec.seats import Seat
from equipoise.tasks.preflight.list_prices import list_price
from equipoise.tasks.preflight.verdict import preflight_study
from equipoise.tasks.wire.requests import settings
from tests.provider import error
from tests.support import edit, run_plain, write_study

TOKEN = "gateway-token-0123456789"
GATEWAY = """
headers = { Anthropic-Beta = "one,two", anthropic-version = "2026-10-21" }
headers_env = { gateway-auth = "GATEWAY_TOKEN" }
query = { api-version = "2024 10" }
"""


@pytest.fixture
def gateway(tmp_path):
    folder = write_study(tmp_path, "URL", api="anthropic", seat=GATEWAY)
    edit(folder, 'base_url = "URL"', 'base_url_env = "GATEWAY_URL"')
    return folder


def test_a_gateway_gets_its_headers_and_query_and_no_secret_is_stored(gateway, provider, monkeypatch):
    monkeypatch.setenv("GATEWAY_URL", provider.url + "/\n")
    monkeypatch.setenv("GATEWAY_TOKEN", f"Bearer {TOKEN}")
    provider.answer = lambda call: error(500, f"{TOKEN} expired") if len(provider.calls) == 1 else f"yes {TOKEN}"
    assert run_plain(gateway)["verification"]["verified"]
    sent = {"anthropic-beta": "one,two", "anthropic-version": "2026-10-21", "gateway-auth": f"Bearer {TOKEN}"}
    assert all(sent.items() <= call.headers.items() for call in provider.calls)
    assert [(call.path, call.query) for call in provider.calls] == [("/v1/messages", {"api-version": "2024 10"})] * 21
    stored = b"".join(path.read_bytes() for path in gateway.glob("runs/**/*") if path.is_file())
    assert b"[key] expired" in stored and b"one,two" in stored and TOKEN.encode() not in stored


@pytest.mark.parametrize("address", ["", f"http://user:{TOKEN}@127.0.0.1:9/v1"])
def test_a_missing_or_bad_variable_is_named_before_anything_is_sent(gateway, monkeypatch, address):
    monkeypatch.setenv("GATEWAY_URL", address)
    verdict = preflight_study(equipoise.load_study(gateway)).verdict
    assert verdict["go"] and sum("GATEWAY_" in warning for warning in verdict["warnings"]) == 2
    with pytest.raises(InputError, match=r"(?s)GATEWAY_TOKEN is not set.*GATEWAY_URL is not") as refusal:
        run_plain(gateway)
    assert TOKEN not in str(refusal.value) + json.dumps(verdict)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f'headers = {{ Authorization = "Bearer {TOKEN}" }}', "headers_env"),
        (f'query = {{ key = "{TOKEN}" }}', "headers_env"),
        (f'headers_env = {{ api-key = "{TOKEN}" }}', "never the key"),
        ('headers = { team = "one\\r\\nhost: other" }', "one line"),
        ('base_url_env = "URL"', "not both"),
    ],
)
def test_a_secret_or_a_broken_header_in_the_file_is_refused(tmp_path, line, words):
    with pytest.raises(InputError, match=words) as refusal:
        equipoise.load_study(write_study(tmp_path, seat=line))
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "https://eu.api.openai.com/v1",
        "https://mine.openai.azure.com/openai/v1",
        "https://mine.cognitiveservices.azure.com/openai/deployments/big",
    ],
)
def test_azure_and_regions_get_openai_s_names(url):
    seat = Seat(model="m", base_url=url)
    assert settings(seat, {"max_tokens": 9}) == {"max_completion_tokens": 9}


def test_a_list_price_is_named_and_frozen(tmp_path, provider, monkeypatch):
    folder = write_study(tmp_path, provider.url, dispatch="ceiling_usd = 1")
    edit(folder, "price = { input = 1.0, output = 2.0 }", "")
    edit(folder, 'model = "simulated"', 'model = "gpt-4o-mini"')
    provider.answer = lambda call: error(401)
    assert run_plain(folder)["status"] == "stopped"
    monkeypatch.delattr("genai_prices.calc_price")
    provider.answer = lambda call: "yes"
    result = run_plain(folder)
    assert result["spend_usd"] == pytest.approx(20 * (10 * 0.15 + 5 * 0.6) / 1e6)
    assert result["verification"]["verified"]
    assert "for gpt-4o-mini at OpenAI" in (folder / result["report"]).read_text()


@pytest.mark.parametrize(
    ("seat", "provider_name"),
    [
        ({"model": "llama-3.1-8b-instant", "base_url": "https://api.groq.com/openai/v1"}, "Groq"),
        ({"model": "claude-sonnet-4-5", "api": "anthropic"}, "Anthropic"),
        ({"model": "gpt-oss-120b", "base_url": "http://127.0.0.1:9/v1"}, None),
        ({"model": "gpt-4o", "base_url": "http://127.0.0.1:9/v1", "server": "vllm"}, None),
        ({"model": "gpt-of-no-list"}, None),
    ],
)
def test_a_price_is_that_of_whoever_serves_the_model(seat, provider_name):
    found = list_price(Seat(**seat), seat["model"])
    assert (found and found.source.rpartition(" at ")[2]) == provider_name
