"""The errors that users see. Each class carries its exit code."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import PurePath
from traceback import walk_tb

STUDY_CODE = "__equipoise_study__"
"""A global that marks the modules made from a study's files."""


class EquipoiseError(Exception):
    """One or more problems, each naming its place and its cure."""

    exit_code = 2

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        return "\n".join(self.problems)


class InputError(EquipoiseError):
    """Bad input or usage. Nothing was sent."""


class CheckFailed(EquipoiseError):
    """A check said no: preflight, the freeze or the verifier."""

    exit_code = 3


class DesignChanged(CheckFailed):
    """The study differs from its frozen run, so only a new run can take it."""


class Stopped(EquipoiseError):
    """The run stopped early, and can be resumed."""

    exit_code = 4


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
    frames = [(frame, line) for frame, line in walk_tb(error.__traceback__) if frame.f_globals.get(STUDY_CODE)]
    place = f" ({PurePath(frames[-1][0].f_code.co_filename).name}, line {frames[-1][1]})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
