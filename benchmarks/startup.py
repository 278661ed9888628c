"""How long the quick commands take, beside an import of Prefect."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median

from benchmarks.harness import EQUIPOISE, laboratory, measure, provider, report, write_study


def seconds(command_for: Callable[[int], Sequence[object]]) -> float:
    """Return the median time of seven runs. `command_for` is given each run's number."""
    times = []
    for number in range(7):
        began = time.monotonic()
        subprocess.run([*map(str, command_for(number))], check=True, capture_output=True)
        times.append(time.monotonic() - began)
    return median(times)


def main() -> None:
    with laboratory() as (scratch, _), provider(scratch, 0) as url:
        folder = write_study(scratch / "finished", url, 200)
        measure([*EQUIPOISE, "run", "."], folder, url, 200)
        prefect_s = seconds(lambda _: [sys.executable, "-c", "from prefect import flow"])
        commands = {
            "--help": (lambda _: [*EQUIPOISE, "--help"], 0.3),
            "init": (lambda number: [*EQUIPOISE, "init", "prompt", scratch / str(number)], 0.3),
            "status": (lambda _: [*EQUIPOISE, "status", folder], 0.3),
            "preflight": (lambda _: [*EQUIPOISE, "preflight", scratch / "0"], 2),
        }
        for name, (command_for, most_s) in commands.items():
            took = seconds(command_for)
            report(
                f"`{name}`", f"{took:.2f} s, {took / prefect_s:.2f} of Prefect's import", f"{most_s} s", took < most_s
            )


if __name__ == "__main__":
    main()
