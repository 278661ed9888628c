"""How the recorder waits for disks of several speeds. The clock is simulated."""

import asyncio
import threading
from concurrent.futures import wait
from itertools import chain
from types import SimpleNamespace

import pytest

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
    """A planned run. Each commit takes `commit_s`."""

    def commit():
        bench.now += bench.commit_s

    with Ledger(tmp_path / "ledger.sqlite") as ledger:
        bench = SimpleNamespace(run=planned(ledger, len(CALLS)), now=0, commit_s=0)
        monkeypatch.setattr(disk, "monotonic", lambda: bench.now)
        before_each_write_commits(monkeypatch, commit)
        yield bench


def record(bench, work, has_proxy=True):
    """Give `work` a function that claims a call. The calls are free, so only the run's own ledger is written."""

    async def recording():
        signals = Signals(threading.Event())
        async with recorder.Recorder(bench.run, Dispatch(ceiling_usd=16), signals, has_proxy=has_proxy) as writer:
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
    ("has_proxy", "commits_s", "waited"),
    [(False, [0.001] * 3, 0), (True, [0.001] * 3, 3), (True, [0.01] * 3, 1), (True, [0.001, 0.001, 0.5, 0.001], 4)],
    ids=["our own calls", "a quick disk", "a slow disk", "a disk that stalls once"],
)
def test_the_loop_itself_waits_only_for_a_disk_that_is_usually_quick(bench, monkeypatch, has_proxy, commits_s, waited):
    waits = []
    monkeypatch.setattr(disk, "wait", lambda *given: waits.append(given) or wait(*given))

    async def one_by_one(claim):
        for call, seconds in zip(CALLS, commits_s, strict=False):
            bench.commit_s = seconds
            assert await claim(call)

    record(bench, one_by_one, has_proxy)
    assert len(waits) == waited


def test_the_loop_goes_on_while_a_quick_disk_hangs_and_the_claim_waits(bench, monkeypatch):
    disk_is_back = threading.Event()

    async def work(claim):
        assert await claim(CALLS[0])
        before_each_write_commits(monkeypatch, lambda: disk_is_back.wait(30))
        claimed = claim(CALLS[1])
        await asyncio.sleep(0.05)
        was_granted_early = claimed.done()
        disk_is_back.set()
        return was_granted_early, await claimed

    assert record(bench, work) == (False, True)
