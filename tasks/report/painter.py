"""matplotlib takes longer to load than a small run takes to send. So another process can load it meanwhile."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from equipoise.adapter import Plot
from equipoise.apart import Child, ChildError
from equipoise.errors import InputError

_painters: list[Child] = []


def svg_of(plot: Plot) -> str:
    for painter in _painters[:1]:
        with suppress(ChildError, InputError):  # Drawn here, a faulty plot gives its own error.
            return str(painter(plot))
    return _load()(plot)


@contextmanager
def painting_apart() -> Iterator[None]:
    """Within this, plots are drawn by a child process, which gets ready at once."""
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
