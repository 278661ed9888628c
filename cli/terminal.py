"""Sections and progress on a terminal. Text is never read as markup."""

import gc
import select
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from equipoise.results.sections import Section
from equipoise.tasks.report.markdown import cell_text, columns_of, printable

if TYPE_CHECKING:
    from equipoise.results.preflight import Verdict
    from equipoise.tasks.dispatch.control import Control, Progress

_STYLES = {
    r"\[-.*?-\]": "red",
    r"\{\+.*?\+\}": "green",
    r"^(NO-GO|FAILED|VERIFICATION FAILED)": "bold red",
    r"^GO\b": "bold green",
    r"^warning$": "yellow",
}
PLAIN_EVERY_S = 10


def _styled(text: str) -> Text:
    """Return a line for the terminal, with its key words in colour."""
    styled = Text(printable(text))
    for pattern, style in _STYLES.items():
        styled.highlight_regex(f"(?m){pattern}", style)
    return styled


def show(sections: Iterable[Section]) -> None:
    """Print the sections' titles, texts and tables on standard output."""
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 130)
    for section in sections:
        if section.title:
            console.print(Text("\n" + printable(section.title), "bold"))
        if section.text:
            console.print(_styled(section.text), soft_wrap=True)
        if section.table:
            columns = columns_of(section.table)
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            for name in columns:
                table.add_column(Text(printable(name).replace("_", " ")), overflow="fold")
            for row in section.table:
                table.add_row(*(_styled(cell_text(row.get(name))) for name in columns))
            console.print(table)


def _resume_garbage_collection() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextmanager
def watching(*, approve: bool = False) -> Iterator["Control"]:
    """Show a run's progress on standard error: as a bar on a terminal, and else as a line now and then."""
    from rich import progress as bars

    from equipoise.tasks.dispatch.control import Control

    console = Console(stderr=True, highlight=False, markup=False)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(12),
        bars.TextColumn("{task.fields[line]}", markup=False),
    )
    display = bars.Progress(
        *columns,
        console=console,
        disable=not console.is_terminal,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    stages: dict[str, tuple[bars.TaskID, float, int]] = {}
    printed = (0.0, "")

    def update(now: "Progress") -> None:
        nonlocal printed
        _resume_garbage_collection()
        clock = time.monotonic()
        if now.stage not in stages:
            display.start()
            stages[now.stage] = display.add_task(now.stage, total=now.planned, line=""), clock, now.done
        bar, began, done_before = stages[now.stage]
        line = str(now)
        if done_before < now.done < now.planned:
            seconds = (clock - began) * (now.planned - now.done) / (now.done - done_before)
            line += f", {timedelta(seconds=round(seconds))} left"
        display.update(bar, total=now.planned, completed=now.done, line=line)  # Each wave adds to the total.
        if (
            not console.is_terminal
            and line != printed[1]
            and (clock > printed[0] + PLAIN_EVERY_S or now.done == now.planned)
        ):
            printed = clock, line
            console.print(f"{now.stage}: {line}", soft_wrap=True)

    def ask(quote: "Verdict") -> bool:
        from equipoise.flows.approval import approval_question

        if approve:
            return True
        console.print(Text(f"{printable(approval_question(quote))} [y/N] "), end="", soft_wrap=True)
        while not select.select([sys.stdin], [], [], 0.1)[0]:  # Ctrl-C would not end a read in this thread.
            if control.stop.is_set():
                return False
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def say(text: str) -> None:
        _resume_garbage_collection()
        console.print(printable(text), soft_wrap=True)

    # A polite kill is a first Ctrl-C. A job that a shell put in the background has Ctrl-C ignored, unless set.
    before = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    gc.disable()  # Until the run first reports, it imports and plans, and nearly all that it makes stays.
    control = Control(update, say, ask if approve or sys.stdin.isatty() else None)
    try:
        yield control
    finally:
        _resume_garbage_collection()
        if stages and console.is_terminal:
            display.stop()
        for number, handler in before.items():
            signal.signal(number, handler)
