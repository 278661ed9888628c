"""The errors that users see. Each class carries its exit code."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from pathlib import PurePath
from traceback import walk_tb

STUDY_CODE = "__equipoise_study__"
"""A global that marks the modules made from a study's files."""


class ExitCode(IntEnum):
    """The codes with which the `equipoise` command exits."""

    DONE = 0
    """The command did its job, whatever the study found. Under `--gate`, every claim passes."""
    UNEXPECTED = 1
    """An unexpected error, which prints a traceback, or a question that was aborted."""
    BAD_INPUT = 2
    """The input or the options are wrong. Nothing was sent."""
    CHECK_FAILED = 3
    """A check failed: preflight's NO-GO, a changed design, verification, an audit or `--fail-if-worse`.

    Under `--gate`, a claim fails or the drift alarm is raised.
    """
    STOPPED = 4
    """The run stopped early. `equipoise run` resumes it."""
    VOID_OR_UNRELIABLE = 5
    """The run finished, but is void or unreliable."""
    INCONCLUSIVE = 6
    """Under `--gate`, no claim fails but one is inconclusive. With no claim, drift could not be checked."""


class EquipoiseError(Exception):
    """The base of Equipoise's errors. `problems` lists one or more messages, each with its place and its cure."""

    exit_code = ExitCode.BAD_INPUT
    """The code with which the command exits."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        return "\n".join(self.problems)


class InputError(EquipoiseError):
    """Bad input or usage. Nothing was sent."""


class CheckFailed(EquipoiseError):
    """A check said no: preflight, the freeze or the verifier."""

    exit_code = ExitCode.CHECK_FAILED
    """The command exits with 3."""


class DesignChanged(CheckFailed):
    """The study differs from its frozen run, so only a new run can take it."""


class Stopped(EquipoiseError):
    """The run stopped early, and can be resumed."""

    exit_code = ExitCode.STOPPED
    """The command exits with 4."""


def listed_in_words(names: Iterable[object]) -> str:
    """Return the names as a list in words, as in "a, b and c"."""
    *most, last = map(str, names)
    return f"{', '.join(most)} and {last}" if most else last


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the cure for an unknown name: its nearest match, or else the names that there are."""
    names = list(known)
    folded = {name.casefold(): name for name in names}
    if near := get_close_matches(word, names, n=1) or get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{near[0] if near[0] in names else folded[near[0]]}"?'
    more = ", ..." if len(names) > 12 else ""
    return f"Choose from: {', '.join(names[:12])}{more}." if names else "None is defined."


def counted(count: int, singular: str, plural: str = "") -> str:
    """Return a count with its words, as in "1 unit was" and "1,200 units were". By default the plural adds an s."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def spelled_out(line: str) -> str:
    """Return a line with each unprintable character escaped, so that it is safe for a terminal and a log."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in line)


def describe(error: BaseException) -> str:
    """Return an exception as one line, with its place if a study's own code raised it."""
    place, folder = "", None
    for frame, line in walk_tb(error.__traceback__):
        file = PurePath(frame.f_code.co_filename)
        # The modules that stand beside a study's file are the user's too.
        if frame.f_globals.get(STUDY_CODE) or file.parent == folder:
            place, folder = f" ({file.name}, line {line})", file.parent if file.is_absolute() else None
    return f"{type(error).__name__}: {error}{place}"


def unknown(place: str, noun: str, names: Iterable[str | None], known: Iterable[str]) -> list[str]:
    """Return a fault for each name that is not among the known names."""
    known = list(known)
    missing = [name for name in names if name is not None and name not in known]
    return [f'{place}: there is no {noun} "{name}". {suggest(name, known)}' for name in missing]
