"""Draws plots, in a child process where there is one, since matplotlib loads slower than a small run sends."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from equipoise.design.adapter import Plot
from equipoise.errors import InputError
from equipoise.processes.user_code import Child, ChildError

_painters: list[Child] = []


def svg_of(plot: Plot) -> str:
    """Return a plot as SVG."""
    for painter in _painters[:1]:
        with suppress(ChildError, InputError):  # Drawn here, a faulty plot gives its own error.
            return str(painter(plot))
    return _load()(plot)


@contextmanager
def painting_in_child_process() -> Iterator[None]:
    """Have a child process draw the plots within this block. It starts loading matplotlib at once."""
    if "matplotlib" in sys.modules or _painters:
        yield
        return
    painter = Child("the drawing of a plot", _load, timeout_s=120)

    def warm_up() -> None:
        with suppress(ChildError, InputError):
            painter(Plot("bars", "", ["a"], {"b": [1]}))

    threading.Thread(target=warm_up, daemon=True).start()
    _painters.append(painter)
    try:
        yield
    finally:
        _painters.remove(painter)
        painter.end()


def _load() -> Callable[[Plot], str]:
    from equipoise.tasks.report.plots import draw

    return draw
