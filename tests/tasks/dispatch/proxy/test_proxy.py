"""Users' own programs, calling a simulated provider through the proxy."""

import asyncio
import gc
import json
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.ledger import journal
from equipoise.ledger.calls import ReplyRow
from equipoise.ledger.database import LedgerFault
from equipoise.tasks.dispatch.control import Control
from tests.provider import Say, error
from tests.support import edit, exported, run_plain
from tests.tasks.episodes.test_agent import means, results_in

KEY = "sk-the-real-key-0123456789"
STUDY = """
[items]
path = "items.csv"
[prompt]
user = "{{{{ question }}}}"
[arms]
plain.params = {{ stream = false }}
hinted.params = {{ stream = true }}
[score]
kind = "exact"
target = "answer"
[seats.app]
{app}
uses = ["model"]
[seats.model]
base_url = "{url}"
model = "inner"
api_key_env = "REAL_KEY"
simulated = true
params = {{ max_tokens = 20 }}
price = {{ input = 1.0, output = 2.0 }}
[dispatch]
ceiling_usd = 1
concurrency = {concurrency}
"""
POSTING = """
import json, os, sys, time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

def post(body, key=None, path="/chat/completions", timeout=60, **headers):
    content = body if isinstance(body, bytes) else json.dumps({"model": "inner", **body}).encode()
    headers = {"authorization": "Bearer " + (key or os.environ["OPENAI_API_KEY"]), **headers}
    try:
        return 200, json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + path, content, headers), timeout=timeout))
    except HTTPError as refusal:
        return refusal.code, json.load(refusal)

def ask(text, **options):
    status, reply = post({"messages": [{"role": "user", "content": text}]}, **options)
    return reply["choices"][0]["message"]["content"]
"""


@pytest.fixture(autouse=True)
def real_key(monkeypatch):
    monkeypatch.setenv("REAL_KEY", KEY)


def own_agent(folder, url, code="", app='api = "python"\nfunction = "agent.py:answer"', items=2, concurrency=2):
    (folder / "study.toml").write_text(STUDY.format(url=url, app=app, concurrency=concurrency))
    (folder / "items.csv").write_text(
        "id,question,answer\n" + "".join(f"q{n},Question {n}?,yes\n" for n in range(items))
    )
    (folder / "agent.py").write_text(POSTING + code)
    return folder


def bill(provider):
    return sum(20e-6 for call in provider.calls if isinstance(call.answer, Say | str))


@pytest.mark.parametrize("agent", ["openai_chat", "anthropic_messages", "openai_agents", "langchain"])
def test_an_unmodified_agent_runs_streaming_and_not_and_our_bill_is_the_provider_s(tmp_path, provider, agent):
    own_agent(tmp_path, provider.url, app=f'api = "python"\nfunction = "sdk_agents.py:{agent}"', concurrency=1)
    shutil.copy(Path(__file__).with_name("sdk_agents.py"), tmp_path)
    provider.answer = lambda call: "yes" if results_in(call) == ["found tea"] else Say(None, ("look", {"word": "tea"}))
    results = run_plain(tmp_path)
    assert [unit["reason"] for unit in exported(tmp_path)] == [None] * 4
    assert [means(results, arm)["score"] for arm in ("plain", "hinted")] == [1, 1]
    assert (len(provider.calls), results["spend_usd"]) == (8, pytest.approx(bill(provider)))
    assert means(results)["cost_usd"] == 40e-6
    # Only the Messages API marks a tool's error. On the others, a count of 0 would be a guess.
    counts = {"steps": 2, "tool_calls": 1} | ({"tool_errors": 0} if "anthropic" in agent else {})
    assert {unit["fields"] for unit in exported(tmp_path)} == {json.dumps(counts)}
    for call in provider.calls:
        assert KEY in (call.headers.get("x-api-key") or call.headers["authorization"])
        assert "stream" not in call.body and any("tokens" in key for key in call.body)


def test_a_command_in_any_language_is_metered_and_never_sees_the_key(tmp_path, provider):
    code = f"""
question = json.load(sys.stdin)["messages"][0]["content"]
assert {KEY!r} not in os.environ.values() and os.environ["OPENAI_AGENTS_DISABLE_TRACING"] == "1"
print(ask(question))
"""
    own_agent(tmp_path, provider.url, code, 'api = "command"\ncommand = ["python", "agent.py"]')
    provider.answer = lambda call: "yes"
    results = run_plain(tmp_path)
    assert (means(results)["score"], means(results)["output_tokens"]) == (1, 5)
    inner = [call for call in exported(tmp_path, "attempts") if call["purpose"] == "inner"]
    assert [f"Question {call['item'][1]}?" in call["request"] for call in inner] == [True] * 4
    edit(tmp_path / "agent.py", "print(", "sys.exit('Broken.') or print(")
    assert run_plain(tmp_path, new=True, reason="It breaks.")["units"]["failed"] == 4
    assert "exited with 1: Broken." in exported(tmp_path)[0]["reason"]


def test_a_bad_request_gets_a_quick_error_in_the_api_s_form_and_harms_no_other(tmp_path, provider):
    code = """
def answer(messages, params):
    good = {"messages": messages}
    refused = [
        post(good, key="eq-guessed"),
        post({**good, "model": "another"}),
        post(b"{not json"),
        post(b"[]"),
        post({"messages": 7}),
        post({**good, "max_tokens": -1}),
        post({"input": "Hi", "previous_response_id": "earlier"}, path="/responses"),
        post({"input": "Hi", "tools": [{"type": "web_search"}]}, path="/responses"),
        post(b"{}", **{"content-length": "40000000"}),
        post(good, path="/embeddings"),
        post({"messages": [{"role": "user", "content": "Rejected."}]}),
    ]
    assert all(reply["error"]["message"] for _, reply in refused)
    assert post({**good, "model": "another"}, path="/messages")[1]["type"] == "error"
    return {"text": ask("Fine."), "fields": {"statuses": [status for status, _ in refused]}}
"""
    provider.answer = lambda call: error(400) if "Rejected" in call.text else "yes"
    assert means(run_plain(own_agent(tmp_path, provider.url, code)))["score"] == 1
    assert json.loads(exported(tmp_path)[0]["fields"])["statuses"] == [401, 404, *[400] * 6, 413, 404, 400]
    assert Counter(call.text for call in provider.calls) == {"Rejected.": 4, "Fine.": 4}


def test_an_agent_that_loops_for_ever_stops_at_the_ceiling_and_is_unfinished(tmp_path, provider):
    code = """
def answer(messages, params):
    for step in range(10**9):
        post({"messages": [*messages, {"role": "user", "content": f"{step} {params}"}]})
        if step == int(open("steps.txt").read()):
            return "yes"
"""
    edit(own_agent(tmp_path, provider.url, code), "ceiling_usd = 1", "ceiling_usd = 0.001")
    (tmp_path / "steps.txt").write_text("-1")
    provider.answer = lambda call: "yes"
    said = []
    stopped = run_plain(tmp_path, control=Control(on_message=said.append))
    assert not [line for line in said if "is not answering" in line]
    assert (stopped["status"], stopped["units"]["pending"]) == ("stopped", 4)
    assert 0 < stopped["spend_usd"] == pytest.approx(bill(provider)) and stopped["spend_usd"] <= 0.001
    assert "ceiling_usd" in stopped["reasons"][0]

    edit(tmp_path, "ceiling_usd = 0.001", "ceiling_usd = 1")
    (tmp_path / "steps.txt").write_text("39")
    assert means(run_plain(tmp_path))["cost_usd"] == pytest.approx(40 * 20e-6)
    assert (len(provider.calls), max(call.nth for call in provider.calls)) == (4 * 40, 1)


def test_nothing_is_sent_or_scored_on_the_strength_of_a_reply_that_could_not_be_stored(tmp_path, provider, monkeypatch):
    code = "def answer(messages, params):\n    return ask('First.') and ask('Second.')"
    own_agent(tmp_path, provider.url, code, items=1, concurrency=1)
    provider.answer, row_of = lambda call: "yes", journal._reply_row

    def failing_for_the_model(run, reply, now):
        if b"choices" in reply.body:
            raise LedgerFault("The disk is full.")
        return row_of(run, reply, now)

    monkeypatch.setattr(journal, "_reply_row", failing_for_the_model)
    stopped = run_plain(tmp_path)
    assert (stopped["status"], stopped["units"]["pending"]) == ("stopped", 2)
    assert {call.body["messages"][0]["content"] for call in provider.calls} == {"First."}


def test_a_reply_leaves_memory_once_the_program_and_the_ledger_have_it(tmp_path, provider):
    code = "def answer(messages, params):\n    return [ask(f'Step {step}.') for step in range(30)][-1]"
    held = []

    def answer(call):
        if call.text == "Step 29.":
            held.append(sum(type(row) is ReplyRow and b"A long reply" in row.body for row in gc.get_objects()))
        return "A long reply."

    provider.answer = answer
    means(run_plain(own_agent(tmp_path, provider.url, code, items=1, concurrency=1)))
    assert len(held) == 2 and max(held) < 5


def test_a_client_s_own_retry_is_not_paid_twice_and_a_second_sample_is(tmp_path, provider):
    code = """
def answer(messages, params):
    try:
        ask("Slow.", timeout=0.05)
    except OSError:
        ask("Slow.")
    ask("Retried."), ask("Retried.", **{"x-stainless-retry-count": "1"})
    return ask("Sampled.") and ask("Sampled.")
"""

    async def answer(call):
        await asyncio.sleep(0.5 * ("Slow" in call.text))
        return "yes"

    provider.answer = answer
    means(run_plain(own_agent(tmp_path, provider.url, code, items=1)))
    assert Counter(call.text for call in provider.calls) == {"Slow.": 2, "Retried.": 2, "Sampled.": 4}


@pytest.mark.parametrize(
    ("on_error", "outages", "dropped"),
    [("raise", 99, 2), ("return 'Sorry.'", 99, 2), ("return 'yes'", 99, 2), ("return ask(question)", 2, 0)],
)
def test_a_program_that_lacks_a_provider_is_missing_whatever_it_makes_of_that(
    tmp_path, provider, on_error, outages, dropped
):
    code = f"""
def answer(messages, params):
    question = messages[0]["content"] + str(params)
    try:
        return ask(question)
    except KeyError:
        {on_error}
"""
    own_agent(tmp_path, provider.url, code, items=12)
    provider.answer = lambda call: error(500) if "Question 0" in call.text and call.nth <= outages else "yes"
    results = run_plain(tmp_path)
    assert (results["units"]["dropped"], means(results)["score"]) == (dropped, 1)
    assert len(provider.calls) == 28 - dropped
    assert equipoise.analyze(tmp_path)["differences"] == []


def test_a_program_s_latency_leaves_out_our_queue_and_is_missing_when_a_reply_was_stored(tmp_path, provider):
    code = """
from concurrent.futures import ThreadPoolExecutor

def answer(messages, params):
    began = time.perf_counter()
    text, _ = ThreadPoolExecutor(2).map(ask, [f"{params} {n}" for n in range(2)])
    return {"text": text, "fields": {"waited_s": time.perf_counter() - began}}
"""
    own_agent(tmp_path, provider.url, code, items=1)
    edit(tmp_path, "[dispatch]", "requests_per_minute = 120\n[dispatch]")
    provider.answer = lambda call: "yes"
    means(run_plain(tmp_path))
    slowest = max(exported(tmp_path), key=lambda unit: json.loads(unit["fields"])["waited_s"])
    assert 0 < slowest["latency_s"] <= json.loads(slowest["fields"])["waited_s"] - 0.3
    means(run_plain(tmp_path, new=True, reuse=True))
    assert [unit["latency_s"] for unit in exported(tmp_path)] == [None, None]


def test_each_process_of_a_program_gives_a_set_the_same_order(tmp_path, provider):
    own_agent(tmp_path, provider.url, "def answer(messages, params):\n    return ask(str(set('abcdefghijkl')))")
    provider.answer = lambda call: "yes"
    run_plain(tmp_path)
    assert len({call.text for call in provider.calls}) == 1


def test_a_new_run_reuses_the_calls_that_a_program_made(tmp_path, provider):
    own_agent(tmp_path, provider.url, "def answer(messages, params):\n    return ask(messages[0]['content'])")
    provider.answer = lambda call: "yes"
    run_plain(tmp_path)
    results = run_plain(tmp_path, new=True, reuse=True)
    assert (len(provider.calls), results["spend_usd"], means(results)["cost_usd"]) == (4, 0, 20e-6)


def test_a_program_s_steps_are_a_measure_for_which_fewer_is_better(tmp_path, provider):
    code = "def answer(messages, params):\n    return [ask(f'{n}') for n in range(1 + params['stream'])][0]"
    contrast = '[[contrasts]]\nname = "effort"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "steps"\n'
    edit(own_agent(tmp_path, provider.url, code, items=6), "[dispatch]", f"{contrast}[dispatch]")
    provider.answer = lambda call: "yes"
    assert "measure" not in [check["name"] for check in equipoise.preflight(tmp_path)["checks"]]
    results = run_plain(tmp_path)
    assert (means(results)["steps"], means(results, "hinted")["steps"]) == (1, 2)
    assert (results["contrasts"][0]["estimate"], results["contrasts"][0]["better"]) == (1, "lower")


def test_a_program_that_answers_without_its_model_has_taken_no_steps(tmp_path, provider):
    code = "def answer(messages, params):\n    return ask('a') and ask('b') if '0' in messages[0]['content'] else 'yes'"
    provider.answer = lambda call: "yes"
    found = means(run_plain(own_agent(tmp_path, provider.url, code, items=4)))
    assert (found["steps"], found["tool_calls"], found["cost_usd"]) == (0.5, 0, 10e-6)
    assert "tool_errors" not in found


def test_a_request_that_a_later_turn_repeats_gets_a_new_reply_and_a_resume_pays_for_neither_again(tmp_path, provider):
    own_agent(tmp_path, provider.url, "def answer(messages, params):\n    return ask(f'{messages[0]} {params}')")
    edit(tmp_path, "[arms]", 'follow_ups = ["Sure?", "Really?"]\n[arms]')
    control = Control()

    def answer(call):
        if call.nth == 2:
            control.stop.set()
        return "yes" if call.nth == 3 else "no"

    provider.answer = answer
    assert run_plain(tmp_path, control=control)["status"] == "stopped"
    found = means(run_plain(tmp_path))
    assert (len(provider.calls), found["steps"], found["score"]) == (12, 3, 1)


def test_a_program_s_failure_cannot_be_retried_since_it_would_get_the_same_replies(tmp_path):
    own_agent(tmp_path, "http://127.0.0.1:9", "def answer(messages, params): pass")
    edit(tmp_path, "[dispatch]", '[rules]\non_model_failure = "retry"\n[dispatch]')
    with pytest.raises(InputError, match="cannot be redrawn"):
        equipoise.preflight(tmp_path)


def test_a_paid_seat_behind_the_proxy_needs_a_ceiling(tmp_path):
    edit(own_agent(tmp_path, "http://127.0.0.1:9", "def answer(messages, params): pass"), "ceiling_usd = 1", "")
    with pytest.raises(InputError, match="needs a ceiling"):
        equipoise.preflight(tmp_path)


def test_a_time_out_that_our_own_rate_limit_caused_is_no_failure_of_the_program(tmp_path, provider):
    code = "def answer(messages, params):\n    return [ask(f'{params} {step}') for step in range(3)][-1]"
    own_agent(tmp_path, provider.url, code, items=1, concurrency=1)
    edit(tmp_path, "[dispatch]", "requests_per_minute = 60\n[dispatch]\ntimeout_s = 1.5")
    provider.answer = lambda call: "yes"
    results = run_plain(tmp_path)
    assert (results["units"]["failed"], results["verification"]["mismatches"]) == (0, [])
    assert "deadline" in {attempt["cause"] for attempt in exported(tmp_path, "attempts")}
    assert max(call.nth for call in provider.calls) == 1


@pytest.mark.parametrize(("limit", "dead"), [("", []), ("timeout_s = 1", ["deadline"])])
def test_a_ledger_that_hangs_neither_fails_a_program_nor_counts_in_its_latency(
    tmp_path, provider, monkeypatch, limit, dead
):
    code = "def answer(messages, params):\n    ask('First.')\n    time.sleep(0.2)\n    return ask('Second.')"
    edit(own_agent(tmp_path, provider.url, code, items=1, concurrency=1), "[dispatch]", f"[dispatch]\n{limit}")
    provider.answer, hangs = lambda call: "yes", [1.3]

    def write(connection, run, entries, ceiling):
        if entries.replies and hangs:  # The program has its first reply, and will ask again during the hang.
            time.sleep(hangs.pop())
        return journal.write(connection, run, entries, ceiling)

    monkeypatch.setattr("equipoise.tasks.dispatch.recorder.write", write)
    assert means(run_plain(tmp_path))["score"] == 1
    assert [call["cause"] for call in exported(tmp_path, "attempts") if call["dead"]][:1] == dead
    assert None in [unit["latency_s"] for unit in exported(tmp_path)]


def test_a_resumed_program_that_asks_something_else_does_not_wait_for_its_unfinished_call(tmp_path, provider):
    own_agent(tmp_path, provider.url, "def answer(messages, params):\n    return ask(str(time.time()))", concurrency=1)
    edit(tmp_path, "ceiling_usd = 1", "ceiling_usd = 0.0001")
    provider.answer = lambda call: "yes"
    assert run_plain(tmp_path)["status"] == "stopped"
    edit(tmp_path, "ceiling_usd = 0.0001", "ceiling_usd = 1")
    assert means(run_plain(tmp_path))["score"] == 1


def test_a_seat_that_a_program_needs_cannot_be_given_up(tmp_path):
    own_agent(tmp_path, "http://127.0.0.1:9", "def answer(messages, params): pass")
    edit(tmp_path, "[dispatch]", '[rules]\ngive_up = ["model"]\n[dispatch]')
    with pytest.raises(InputError, match="Give up app instead"):
        equipoise.preflight(tmp_path)
