"""The HTTP channel at speed, with its helper process."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from equipoise.tasks.dispatch.sources import http
from equipoise.tasks.wire.client import Client
from tests.provider import error
from tests.support import exported, run_plain, write_study
from tests.tasks.dispatch.test_failures import DEATHS

UNITS = 400


@pytest.fixture
def helper(monkeypatch):
    """Follows the helper. Await `up` in the provider, so that the run cannot end before the helper has started."""
    seen = SimpleNamespace(process=None, heard=False, made_here=0, answered=0)

    def start(*arguments, popen=subprocess.Popen, **options):
        seen.process = popen(*arguments, **options)
        return seen.process

    async def hear(reader, hear=http.receive):
        message, seen.heard = await hear(reader), True
        return message

    def exchange(client, request, exchange=Client.exchange):
        seen.made_here += 1
        return exchange(client, request)

    async def up():
        seen.answered += 1
        while seen.answered > 32 and not seen.heard:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.02)

    seen.up = up
    monkeypatch.setattr(http, "HELPER_FROM_CALLS_A_SECOND", 0)
    monkeypatch.setattr(http, "subprocess", SimpleNamespace(Popen=start))
    monkeypatch.setattr(http, "receive", hear)
    monkeypatch.setattr(Client, "exchange", exchange)
    return seen


def busy_study(tmp_path, provider, rules="", **parts):
    return write_study(tmp_path / "s", provider.url, UNITS // 2, dispatch=f"concurrency = 32\n{rules}", **parts)


def test_the_helper_takes_over_within_the_limit_on_calls_at_once(tmp_path, provider, helper):
    async def answer(call):
        await helper.up()
        await asyncio.sleep(0.1)
        return call.text

    provider.answer = answer
    result = run_plain(folder := busy_study(tmp_path, provider))
    assert (result["units"]["scored"], len(provider.calls), provider.most_open) == (UNITS, UNITS, 32)
    assert 32 < helper.made_here <= 96
    assert helper.process.returncode is not None
    for call in exported(folder, "attempts"):
        [asked], [choice] = json.loads(call["request"])["messages"], json.loads(call["reply"])["choices"]
        assert choice["message"]["content"] == asked["content"]


def test_each_failure_is_known_through_the_helper_and_the_key_is_struck_out(tmp_path, provider, helper, monkeypatch):
    faults = [*DEATHS.values(), error(429, "sk-very-secret", headers={"Retry-After": "0.3"})]

    async def answer(call):
        await helper.up()
        due = call.nth == 1 and provider.calls.index(call) in range(150, UNITS, 15)
        return faults.pop(0) if faults and due else "yes"

    provider.answer = answer
    monkeypatch.setenv("TRIAL_KEY", "sk-very-secret")
    folder = busy_study(tmp_path, provider, "timeout_s = 6\nmax_reply_bytes = 10000", seat='api_key_env = "TRIAL_KEY"')
    result = run_plain(folder)
    assert helper.made_here <= 96
    assert sorted(call["cause"] for call in result["attrition"]) == sorted(DEATHS)
    assert (result["units"]["scored"], result["verification"]["verified"]) == (UNITS, True)
    assert {call.headers["authorization"] for call in provider.calls} == {"Bearer sk-very-secret"}
    assert not any(b"very-secret" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, "stopped"), (signal.SIGTERM, "complete")])
def test_only_a_kill_ends_the_helper_and_the_run_then_resumes(tmp_path, provider, helper, sent, status):
    async def answer(call):
        await helper.up()
        if provider.calls.index(call) == 200:
            helper.process.send_signal(sent)
        return "yes"

    provider.answer = answer
    result = run_plain(folder := busy_study(tmp_path, provider))
    assert result["status"] == status
    if status == "stopped":
        assert result["reasons"] == [http.GONE]
        result = run_plain(folder)
        assert {call["cause"] for call in result["attrition"]} == {"lost"}
    assert (result["units"]["scored"], result["verification"]["verified"]) == (UNITS, True)
    assert sum(count - 1 for count in Counter(call.text for call in provider.calls).values()) <= result["retried"]


@pytest.mark.parametrize("command", [["no-such-program"], [sys.executable, "-c", ""]])
def test_a_run_needs_no_helper(tmp_path, provider, helper, monkeypatch, command):
    monkeypatch.setattr(http, "HELPER", command)
    assert run_plain(busy_study(tmp_path, provider))["units"]["scored"] == helper.made_here == UNITS


def test_the_helper_ends_with_the_process_that_started_it():
    ours, theirs = socket.socketpair()
    with theirs, subprocess.Popen(http.HELPER, stdin=theirs, stderr=subprocess.PIPE) as process:
        ours.close()
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 0)
