"""Agents: episodes against Inspect AI's, their memory, what the proxy adds to a call, and a run that is often killed.

Usage: python -m benchmarks.agents [speed] [memory] [proxy] [kills]
"""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path
from statistics import mean

import psutil

from benchmarks.harness import (
    EQUIPOISE,
    HERE,
    Measured,
    laboratory,
    measure,
    middle,
    peer,
    provider,
    report,
    write_study,
)
from tests.kills import STEPS, run_with_kills, with_tally
from tests.provider import Provider
from tests.support import edit, exported

AT_ONCE, CALLS_OF_A_PROGRAM = 64, 100
PROGRAM = """[seats.program]
api = "python"
function = "timed_program.py:answer"
concurrency = {at_once}
params = {{ at_once = {at_once}, calls = {calls}{url} }}
uses = ["one"]
[seats.one]"""


def run_episodes(folder: Path, url: str, episodes: int) -> Measured:
    return measure([*EQUIPOISE, "run", "."], with_tally(write_study(folder, url, episodes)), url, episodes * STEPS)


def speed(scratch: Path) -> None:
    """The tools take turns for three rounds, after a small run of each has filled the system's caches."""
    with provider(scratch, 0.05) as url:
        peer("inspect", scratch / "inspect-warm", url, 10, steps=STEPS)
        run_episodes(scratch / "warm", url, 20)
        ours, theirs = [], []
        for turn in range(3):
            ours.append(run_episodes(scratch / f"ours-{turn}", url, 500).seconds)
            theirs.append(peer("inspect", scratch / f"inspect-{turn}", url, 500, steps=STEPS).seconds)
    least, share, most = sorted(own / other for own, other in zip(ours, theirs, strict=True))
    figure = f"{middle(ours)[1]} against {middle(theirs)[1]}: {share:.2f} of its time ({least:.2f} to {most:.2f})"
    report("500 ten-step episodes, against Inspect AI", figure, "0.2", share <= 0.2)


def memory(scratch: Path) -> None:
    """Units of a single call show how much of any growth is that of every study."""

    def run_single_calls(folder: Path, url: str, units: int) -> Measured:
        return measure([*EQUIPOISE, "run", "."], write_study(folder, url, units), url, units)

    with provider(scratch, 0.05) as url:
        for name, run in {"episodes": run_episodes, "single-calls": run_single_calls}.items():
            few, many, most = (run(scratch / f"{name}-{n}", url, n).largest_megabytes for n in (500, 2_000, 8_000))
            work = f"The largest process at 500, 2,000 and 8,000 {name.replace('-', ' ')}"
            report(work, f"{few:.0f}, {many:.0f} and {most:.0f} MB", "no growth", most <= few)


def proxy(scratch: Path) -> None:
    def milliseconds_a_call(name: str, direct: str) -> float:
        folder = write_study(scratch / name, url, AT_ONCE, f"concurrency = {AT_ONCE}\nceiling_usd = 1000")
        shutil.copy(HERE / "timed_program.py", folder)
        edit(folder, "[seats.one]", PROGRAM.format(at_once=AT_ONCE, calls=CALLS_OF_A_PROGRAM, url=direct))
        measure([*EQUIPOISE, "run", "."], folder, url, AT_ONCE * CALLS_OF_A_PROGRAM)
        return 1000 * mean(json.loads(unit["fields"])["call_s"] for unit in exported(folder))

    with provider(scratch, 0.2) as url:
        direct = milliseconds_a_call("direct", f', url = "{url}"')
        least, proxied, most = sorted(milliseconds_a_call(f"proxied-{round}", "") for round in range(3))
    figure = f"{proxied:.0f} ms ({least:.0f} to {most:.0f}) against {direct:.0f} ms: {proxied / direct - 1:.1%} more"
    report("Calls of 200 ms through the proxy, 64 at once", figure, "10%", proxied <= 1.1 * direct)


def kills(scratch: Path) -> None:
    with closing(Provider()) as logging_provider:
        aftermath = run_with_kills(scratch, logging_provider, episodes=200, kills=30)
    figure = f"{'the same' if aftermath.same_results else 'OTHER'} results; {aftermath.sent_again} calls sent again, "
    figure += f"of which {aftermath.not_in_flight} were not in flight"
    met = aftermath.same_results and not aftermath.not_in_flight
    report("30 kills in 200 ten-step episodes", figure, "the same; 0", met)


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory, proxy, kills)}
    with laboratory() as (scratch, _):
        for name in sys.argv[1:] or parts:
            (folder := scratch / name).mkdir()
            psutil.cpu_times_percent()  # The next call gives the shares since this one.
            parts[name](folder)
            stolen = getattr(psutil.cpu_times_percent(), "steal", 0)  # Only Linux reports it.
            print(f"| CPU time that a virtual machine's host took meanwhile | {stolen:.1f}% | | |", flush=True)


if __name__ == "__main__":
    main()
