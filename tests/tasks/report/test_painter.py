"""Plots that another process draws are the same plots."""

import subprocess
import sys

from equipoise.design.adapter import Plot
from equipoise.tasks.report.plots import draw

PLOT = Plot("lines", "Rise", [1, 2], {"é $x$": [0.5, None]})
SCRIPT = f"""
import sys, psutil
from equipoise.design.adapter import Plot
from equipoise.tasks.report.painter import painting_in_child_process, svg_of

with painting_in_child_process():
    sys.stdout.buffer.write(svg_of({PLOT!r}).encode())
assert "matplotlib" not in sys.modules and not psutil.Process().children()
"""


def test_a_child_draws_the_same_bytes_and_ends_with_the_run():
    done = subprocess.run([sys.executable, "-P", "-c", SCRIPT], capture_output=True, check=True)
    assert done.stdout.decode() == draw(PLOT)
