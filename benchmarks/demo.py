"""The demonstration's 96 calls on the default server and weights, beside the first release's, taken in turn."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

import polars as pl

import equipoise
from benchmarks.harness import EQUIPOISE, laboratory, report
from equipoise.tasks.local.models import local_files
from equipoise.tasks.local.server import OWN_PROGRAM, PROGRAM

TURNS = 3
TARGET = 0.6


def timed(folder: Path, *, released: bool) -> tuple[float, float]:
    """Return the seconds from the first request to the last reply, and the seconds of the whole command."""
    equipoise.init("prompt", folder)
    study = folder / "study.toml"
    # Replies of one length give both sides the same work.
    study.write_text(study.read_text().replace("Answer in one sentence. ", "").replace("tokens = 200", "tokens = 24"))
    env = {name: value for name, value in os.environ.items() if name != OWN_PROGRAM}
    if released:
        env |= {OWN_PROGRAM: PROGRAM, "GOMP_SPINCOUNT": "300000"}  # The release left OpenMP at its default.
        study.write_text(study.read_text().replace('api = "local"', 'api = "local"\nweights = "f32"'))
    local_files("small", equipoise.load_study(folder).spec.seats["small"], folder)  # Converting is not timed.
    began = time.monotonic()
    subprocess.run([*EQUIPOISE, "run", folder], env=env, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    whole = time.monotonic() - began
    equipoise.export(folder, table="attempts", output=folder / "attempts.csv")
    calls = pl.read_csv(folder / "attempts.csv")
    if calls.height != 96:
        raise SystemExit(f"The demonstration made {calls.height} calls, not 96.")
    return calls.select(pl.col("ended_at").max() - pl.col("sent_at").min()).item(), whole


if __name__ == "__main__":
    if not shutil.which(PROGRAM):
        raise SystemExit(f"This needs conda-forge's {PROGRAM} on PATH. Install it with: make programs")
    with laboratory() as (scratch, _):
        turns = [[timed(scratch / f"{turn}-{old}", released=old) for old in (True, False)] for turn in range(TURNS)]
    for at, work in enumerate(("The demonstration's 96 calls", "The same, whole command")):
        before, now = (median(turn[side][at] for turn in turns) for side in (0, 1))
        figure = f"{now:.1f} s against {before:.1f} s on {PROGRAM} with 32-bit weights: {now / before:.2f} times"
        report(work, figure, f"{TARGET} times", now <= TARGET * before)
