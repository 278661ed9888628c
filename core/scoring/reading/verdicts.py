"""Reads a pairwise judge's verdict, which counts only where the judge states it, and is never guessed from prose."""

import re
from collections.abc import Sequence

from equipoise.scoring.reading.fields import named_parts
from equipoise.scoring.reading.matching import plain, tidy

_FIELDS = ("finalverdict", "finalanswer", "verdict", "winner", "answer", "choice", "preference", "better", "result")
_LABELLED = re.compile(
    r"(?im)(?:^|(?<=[.!?] ))[# ]{0,8}(?:(?:my|the) )?(?:final )?(?:verdict|winner|answer|choice|preference)"
    r"(?: is:?|:)\s{0,4}([^\n]{1,80})"
)
_BOXED = re.compile(r"\[\[([^\[\]\n]{1,40})\]\]|\\boxed\{([^{}\n]{1,40})\}")
_NOUN = r"(?:(?:the )?(?:reply|response|answer|assistant|option|output|model) )?"
_PREFERENCES = [
    re.compile(pattern)
    for pattern in (
        rf"{_NOUN}[(\[]?(.+?)[)\]]?",
        rf"{_NOUN}\(?(.+?)\)? (?:is (?:better|the better one|the winner|preferred)|wins)",
        rf"(?:it is a|it's a|i prefer|i choose) {_NOUN}(.+)",
    )
]


def read_preference(text: str, verdicts: Sequence[str]) -> str | None:
    """Return the verdict of a pairwise judge: in a JSON field, a box or a labelled line, or as its whole reply."""
    tidied = tidy(text)
    stated = (
        named_parts(text, _FIELDS)
        or [double or latex for double, latex in _BOXED.findall(tidied)]
        or _LABELLED.findall(tidied)
    )
    if stated:
        given = {_as_verdict(part, verdicts) or _as_verdict(part.partition(". ")[0], verdicts) for part in stated}
    else:
        # A verdict may have the first or the last line to itself, but a heading such as "Reply A" is none.
        lines = tidied.splitlines() or [""]
        given = {_as_verdict(tidied, verdicts)} if len(lines) == 1 else _verdicts_on_own_lines(lines, verdicts)
    return given.pop() if len(given) == 1 else None


def _verdicts_on_own_lines(lines: Sequence[str], verdicts: Sequence[str]) -> set[str | None]:
    """Return the verdicts that stand alone on a line, but only if the first or the last line is one."""
    given = {_as_verdict(line, verdicts) for line in lines} - {None}
    ends = {plain(lines[0]), plain(lines[-1])}
    return given if any(plain(verdict) in ends for verdict in verdicts) else set()


def _as_verdict(statement: str, verdicts: Sequence[str]) -> str | None:
    """Return the verdict that a statement such as "B" or "Reply B is better" gives, if it says nothing else."""
    words, known = plain(statement[:200]), {plain(verdict): verdict for verdict in verdicts}
    named = (match[1] for pattern in _PREFERENCES if (match := pattern.fullmatch(words)))
    return next((known[name] for name in (words, *named) if name in known), None)
