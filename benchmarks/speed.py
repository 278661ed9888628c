"""The whole command against lm-eval's and Inspect AI's, and against the limit that the provider's latency sets.

Usage: python -m benchmarks.speed [CALLS ...] [--no-inspect]
"""

import math
import sys
from itertools import count
from typing import NamedTuple

from benchmarks.harness import EQUIPOISE, laboratory, measure, middle, peer, provider, write_study

LATENCY_S, AT_ONCE, ROUNDS = 0.05, 64, 3


class Work(NamedTuple):
    name: str
    calls: int
    has_server: bool
    target: float
    """The most that it may take, as a multiple of lm-eval's time."""


WORKS = [
    Work("100, with a Prefect server running", 100, True, 1.5),
    Work("100, with none running", 100, False, 3.0),
    Work("2,000", 2_000, True, 1.15),
    Work("20,000", 20_000, True, 1.0),
]


def main() -> None:
    with laboratory() as (scratch, _), provider(scratch, LATENCY_S) as url:
        folders = (scratch / f"run-{number}" for number in count())
        homes = [f"{name}={scratch / 'alone' / name}" for name in ("PREFECT_HOME", "EQUIPOISE_HOME")]
        without_server = ["env", "-u", "PREFECT_API_URL", *homes]

        def ours(calls: int, has_server: bool) -> float:
            command = [*([] if has_server else without_server), *EQUIPOISE, "run", "."]
            return measure(command, write_study(next(folders), url, calls), url, calls).seconds

        def theirs(tool: str, calls: int) -> float:
            return peer(tool, next(folders), url, calls).seconds

        # Each tool first fills its caches, and Prefect makes its database.
        ours(200, has_server=True), theirs("lm_eval", 10), theirs("inspect", 10)
        print(f"The first run on a machine, which makes Prefect's database: {ours(100, has_server=False):.1f} s\n")
        print("| Calls | Equipoise | lm-eval | Our time over lm-eval's | Target | Inspect AI | The limit |")
        print("|---|---|---|---|---|---|---|")
        for work in [work for work in WORKS if str(work.calls) in sys.argv[1:]] or WORKS:
            # The machine's speed drifts, so the two tools take turns, and each round has its own ratio.
            rounds = [(ours(work.calls, work.has_server), theirs("lm_eval", work.calls)) for _ in range(ROUNDS)]
            (_, own_times), (_, other_times) = map(middle, zip(*rounds, strict=True))
            least, *_, most = ratios = sorted(own / other for own, other in rounds)
            ratio, limit_s = ratios[ROUNDS // 2], math.ceil(work.calls / AT_ONCE) * LATENCY_S
            # Inspect runs once, since it takes minutes.
            inspect = "" if "--no-inspect" in sys.argv else f"{theirs('inspect', work.calls):.1f} s"
            ratios_text = f"{ratio:.2f} ({least:.2f} to {most:.2f})"
            verdict = f"{work.target}: {'met' if ratio <= work.target else 'MISSED'}"
            cells = work.name, own_times, other_times, ratios_text, verdict, inspect, f"{limit_s:.1f} s"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
