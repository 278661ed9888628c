"""Commits, on a disk that is slow or fails, with calls claimed at their turn and ahead of it."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from sqlalchemy.dialects.sqlite.base import SQLiteDialect

from equipoise.io.files import sha256
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.sources import http
from tests.core.ledger.test_ledger import drop_lock_holders
from tests.provider import error
from tests.support import exported, run_plain, write_study


@pytest.fixture(params=[8, 32], ids=["at their turn", "ahead"])
def concurrency(request, monkeypatch):
    monkeypatch.setattr(
        http, "HELPER_FROM_CALLS_A_SECOND", 0
    )  # However slow this machine is, 32 at once are claimed ahead.
    return request.param


def before_each_write_commits(monkeypatch, act):
    def commit(dialect, connection):
        if connection.in_transaction:
            act()
        connection.commit()

    monkeypatch.setattr(SQLiteDialect, "do_commit", commit)


def test_no_request_leaves_before_its_claim_is_durable(tmp_path, provider, monkeypatch, concurrency):
    def answer(call):
        with closing(sqlite3.connect(tmp_path / "runs/ledger.sqlite")) as ledger:
            claimed = ledger.execute("SELECT 1 FROM attempts WHERE request = ?", [sha256(call.raw)]).fetchall()
        return "claimed" if claimed else "unclaimed"

    provider.answer = answer
    before_each_write_commits(monkeypatch, lambda: time.sleep(0.03))
    result = run_plain(write_study(tmp_path, provider.url, 80, dispatch=f"concurrency = {concurrency}"))
    assert [call.answer for call in provider.calls] == ["claimed"] * 160
    assert provider.most_open <= concurrency
    assert result["verification"]["verified"]


def test_a_commit_that_fails_loses_no_reply_and_sends_nothing_twice(tmp_path, provider, monkeypatch, concurrency):
    faults = [sqlite3.OperationalError("disk I/O error")]

    def fail_once():
        if len(provider.calls) > 40 and faults:
            raise faults.pop()

    before_each_write_commits(monkeypatch, fail_once)
    folder = write_study(tmp_path, provider.url, 200, dispatch=f"concurrency = {concurrency}")
    stopped = run_plain(folder)
    assert "the disk is full" in stopped["reasons"][0]
    assert 40 < stopped["units"]["scored"] == len(provider.calls) < 400
    result = run_plain(folder)
    assert (result["units"]["scored"], len(provider.calls), result["retried"]) == (400, 400, 0)
    assert result["verification"]["verified"]


def test_a_slice_s_retry_does_not_take_a_reply_that_awaits_its_commit_for_lost(tmp_path, provider, monkeypatch):
    """The first slice, of 64, has a dead call, and its last call is throttled just as the run is stopped."""

    async def answer(call):
        order = provider.calls.index(call)
        if order == 0:
            return error(500)
        if order == 74:
            await asyncio.sleep(1.5)
            committing.set()
        elif order == 39 or order >= 64:
            await committing.wait()
            await asyncio.sleep(0.1 if order == 39 else 0.12)
        if order == 39:
            control.stop.set()
            return error(429)
        return "yes"

    provider.answer, control, committing = answer, Control(), asyncio.Event()
    before_each_write_commits(monkeypatch, lambda: time.sleep(0.3 * committing.is_set()))
    run_plain(folder := write_study(tmp_path / "s", provider.url, 55, dispatch="concurrency = 30"), control=control)
    causes = [call["cause"] for call in exported(folder, "attempts")]
    assert sorted(causes) == ["ok"] * (len(provider.calls) - 2) + ["server_error", "throttled"]


def test_a_run_that_has_lost_its_lock_keeps_its_reply_and_sends_no_more(tmp_path, provider, postgres):
    def answer(call):
        if len(provider.calls) == 3:
            drop_lock_holders(postgres)
        return "yes"

    provider.answer = answer
    folder = write_study(tmp_path, provider.url, dispatch=f'concurrency = 1\nledger = "{postgres}"')
    stopped = run_plain(folder)
    assert (stopped["status"], len(provider.calls)) == ("stopped", 3)
    assert (run_plain(folder)["units"]["scored"], len(provider.calls)) == (20, 20)
