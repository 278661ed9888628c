"""How the recorder waits for disks of several speeds. The clock is simulated."""

import asyncio
import sqlite3
import threading
from itertools import chain
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from equipoise.ledger import journal
from equipoise.ledger.calls import Attempt
from equipoise.ledger.database import PICO, Ledger
from equipoise.spec.study_file import Dispatch
from equipoise.tasks.dispatch import disk, recorder
from equipoise.tasks.dispatch.signals import Signals
from tests.core.ledger.test_ledger import planned
from tests.tasks.dispatch.test_recorder import before_each_write_commits

CALLS = [f"u{n}" for n in range(20)]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """A planned run. Each commit takes `commit_s`, and is listed in `on_loop` by where it was made."""

    def commit():
        bench.on_loop.append(threading.current_thread() is threading.main_thread())
        bench.now += bench.commit_s

    with Ledger(tmp_path / "ledger.sqlite") as ledger:
        bench = SimpleNamespace(run=planned(ledger, len(CALLS)), now=0, commit_s=0, on_loop=[])
        monkeypatch.setattr(disk, "monotonic", lambda: bench.now)
        before_each_write_commits(monkeypatch, commit)
        yield bench


def record(bench, work, has_proxy=True):
    """Give `work` a function that claims a call. The calls are free, so only the run's own ledger is written."""

    async def recording():
        signals = Signals(threading.Event())
        async with recorder.Recorder(bench.run, Dispatch(ceiling_usd=16), signals, has_proxy=has_proxy) as writer:
            bench.on_loop.clear()
            return await work(lambda call, cost=0: writer.commit_attempt(Attempt(call, 1, 1, "r", cost)))

    return asyncio.run(recording())


@pytest.mark.parametrize(
    ("has_proxy", "commit_s", "sizes"),
    [(False, 0, [20]), (True, 0, [2] * 10), (True, 0.0101, [2, 10, 8])],
    ids=["our own calls", "programs on a quick disk", "programs on a slow disk"],
)
def test_the_calls_of_programs_are_claimed_in_small_groups_if_the_disk_is_quick(
    bench, monkeypatch, has_proxy, commit_s, sizes
):
    groups, bench.commit_s = [], commit_s

    def write(connection, run, entries, ceiling):
        groups.append([attempt.call for attempt in entries.attempts])
        return journal.write(connection, run, entries, ceiling)

    monkeypatch.setattr(recorder, "write", write)
    granted = record(bench, lambda claim: asyncio.gather(*(claim(call, PICO) for call in CALLS)), has_proxy)
    assert granted == [True] * 16 + [False] * 4
    assert (list(map(len, groups)), list(chain(*groups))) == (sizes, CALLS)


@pytest.mark.parametrize(
    ("has_proxy", "commits_s", "on_loop"),
    [
        (False, [0.001] * 3, [False] * 3),
        (True, [0.001] * 3, [False, True, True]),
        (True, [0.01] * 3, [False] * 3),
        (True, [0.001, 0.5] + [0.001] * 17, [False, True] + [False] * 16 + [True]),
    ],
    ids=["our own calls", "a quick disk", "a slow disk", "a disk that stalls once"],
)
def test_the_loop_itself_waits_only_for_a_disk_that_has_proved_quick(bench, has_proxy, commits_s, on_loop):
    async def one_by_one(claim):
        for call, seconds in zip(CALLS, commits_s, strict=False):
            bench.commit_s = seconds
            assert await claim(call)

    record(bench, one_by_one, has_proxy)
    assert bench.on_loop == on_loop


async def claim_a_second_apart(bench, claim):
    granted = []
    for call in CALLS[:3]:
        bench.now += disk.CHECKPOINT_EVERY_S + 0.1
        granted.append(await claim(call))
    return granted


def test_commits_on_the_loop_are_checkpointed_by_a_thread(bench):
    threads = []

    @sa.event.listens_for(bench.run.ledger.engine, "before_cursor_execute")
    def note_checkpoint(connection, cursor, statement, *_):
        if "wal_checkpoint" in statement:
            threads.append(threading.current_thread())

    record(bench, lambda claim: claim_a_second_apart(bench, claim))
    assert threads
    assert threading.main_thread() not in threads
    without_its_log = sqlite3.connect(f"{bench.run.ledger.path.as_uri()}?immutable=1", uri=True)
    assert without_its_log.execute("SELECT count(*) FROM attempts").fetchone() == (3,)
    without_its_log.close()


def test_a_checkpoint_that_fails_refuses_no_claim(bench):
    failures = []

    @sa.event.listens_for(bench.run.ledger.engine, "do_execute")
    def fail_checkpoint(cursor, statement, *_):
        if "wal_checkpoint" in statement:
            failures.append(statement)
            raise sqlite3.OperationalError("disk I/O error")

    assert record(bench, lambda claim: claim_a_second_apart(bench, claim)) == [True] * 3
    assert failures
