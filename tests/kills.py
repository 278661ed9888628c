"""Kills a run of ten-step episodes again and again, and holds it against an unbroken run. Replies are simulated."""

import asyncio
import random
import subprocess
import time
import zlib
from collections import Counter
from typing import NamedTuple

import equipoise
from tests.provider import Say
from tests.support import COMMAND, edit, exported, run_plain, start, until, write_study

STEPS, CONCURRENCY, LATENCY_S = 10, 8, 0.02
TALLY = '''
class Tally:
    total = 0

    def add(self, amount: int) -> int:
        """Add to the total."""
        self.total += amount
        return self.total

    def state(self):
        return self.total


def is_even(text, fields, episode):
    return episode.state % 2 == 0
'''


class Aftermath(NamedTuple):
    same_results: bool
    sent_again: int
    """How many requests reached the provider beyond those of the unbroken run."""
    not_in_flight: int
    """How many of those no kill explains: an episode went back a step, or one kill cost it two calls."""


def with_tally(folder):
    """Make a study's units episodes that add numbers up, and score them on their total."""
    (folder / "tally.py").write_text(TALLY)
    study = (folder / "study.toml").read_text()
    score = study[study.index("[score]") : study.index("[seats.")]
    edit(folder, score, '[agent]\ntools = "tally.py:Tally"\n[score]\nkind = "python"\nfunction = "tally.py:is_even"\n')
    return folder


def run_with_kills(scratch, provider, episodes, kills, program=COMMAND):
    """`program` is what gets killed. The unbroken run and the last resume are made in this process."""
    provider.answer, luck = _answer, random.Random(26)
    whole, broken = (
        with_tally(write_study(scratch / name, provider.url, episodes // 2, dispatch=f"concurrency = {CONCURRENCY}"))
        for name in ("whole", "broken")
    )
    run_plain(whole)
    assert len(provider.calls) == episodes * STEPS
    provider.calls.clear()
    ends = []
    for moment in sorted(luck.sample(range(1, episodes * STEPS * 3 // 4), kills)):
        with start("run", broken, program=program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                due = max(moment, len(provider.calls) + 1)
                until(lambda due=due: len(provider.calls) >= due, every=0.002)
                time.sleep(luck.random() * 2 * LATENCY_S)
                assert process.poll() is None, "the run ended before its kill"
            finally:
                process.kill()
        time.sleep(0.1)  # What it had already sent is still arriving.
        ends.append(len(provider.calls))
    run_plain(broken)
    sent_again = len(provider.calls) - episodes * STEPS
    return Aftermath(_results(whole) == _results(broken), sent_again, unexplained_repeats(provider.calls, ends))


def unexplained_repeats(calls, ends):
    """Count the repeats that were not their episode's last request before a kill. `ends` has the calls made by each."""
    latest, unexplained, repeats = {}, 0, Counter()
    for at, call in enumerate(calls):
        episode, life = call.body["messages"][0]["content"], sum(end <= at for end in ends)
        step, earlier_life = latest.get(episode, (0, 0))
        if _step(call) <= step:
            repeats[life] += 1
            unexplained += _step(call) < step or life == earlier_life
        latest[episode] = max(step, _step(call)), life
    return unexplained + max(repeats.total() - CONCURRENCY * len(ends), 0)


def _step(call):
    return 1 + sum(message["role"] == "tool" for message in call.body["messages"])


async def _answer(call):
    await asyncio.sleep(LATENCY_S)
    # The amount depends on every earlier total, so a state that was rebuilt wrongly changes the result.
    return "Done." if _step(call) == STEPS else Say(None, ("add", {"amount": zlib.crc32(call.raw) % 100}))


def _results(folder):
    status = equipoise.status(folder)
    assert status["verification"]["verified"]
    # The export's cost is left out: it counts a lost call at its reservation. The arms' mean cost does not.
    columns = "item", "arm", "outcome", "score", "fields"
    units = sorted([unit[column] for column in columns] for unit in exported(folder))
    return units, status["contrasts"], [mean for mean in status["arms"] if mean["measure"] != "latency_s"]
