"""Reads and compares mathematical expressions with Math-Verify. One can take for ever, so this runs in a child."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

from math_verify import parse, verify

from equipoise.scoring.reading.marks import read_text

DECIMALS = 6
_DELIMITED = re.compile(r"\\boxed|\\fbox|(?<!\\)\\[(\[]|(?<!\\)\$.*(?<!\\)\$", re.DOTALL)
_NOT_PROSE = re.compile(r"\\(?:text|mathrm|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|\b(?:sqrt|sin|cos|tan|log|exp)\b")
_WORD = re.compile(r"[^\W\d_]{3}|\b(?:is|or|it|so|no)\b", re.IGNORECASE)

logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its own time limits are off.


def compare(text: str, targets: Sequence[str]) -> tuple[bool, str] | None:
    """Return whether a reply's answer equals any target, and that answer. Return None if the reply has none."""
    answer = _answer(text)
    if not answer:
        return None
    # The target goes first: the comparison is not symmetric.
    wanted = map(_expression, targets)
    is_right = any(verify(gold, answer, float_rounding=_decimals(gold), timeout_seconds=None) for gold in wanted)
    return is_right, str(answer[-1])[:200]


def is_expression(target: str) -> bool:
    """Return whether a target can be read as mathematics."""
    return any(not isinstance(reading, str) for reading in _expression(target))


def _answer(text: str) -> list[Any]:
    """Return Math-Verify's parses of the answer in a reply."""
    marked = text if "\\boxed" in text else read_text(text).value.strip()
    is_bare = marked and "\n" not in marked and not _WORD.search(_NOT_PROSE.sub("", marked))
    return (_expression(marked.removesuffix(".")) if is_bare else []) or list(parse(text, parsing_timeout=None))


def _expression(text: str) -> list[Any]:
    r"""Parse a text that is all mathematics. Without delimiters, 2\sqrt{2} would be read as 2."""
    if not _DELIMITED.search(text):
        text = re.sub(r"^([-+]?[\d.]+)[eE]\+?(-?)0*(\d+)$", r"\1 \\times 10^{\2\3}", text.strip())
        text = f"${' '.join(text.lstrip('$').split())}$"
    return list(parse(text, parsing_timeout=None))


def _decimals(gold: Sequence[Any]) -> int:
    """Return the decimals to compare. A tiny target needs more, or it would equal every other tiny number."""
    try:
        size = abs(float(gold[0]))
    except (IndexError, TypeError, ValueError, OverflowError):
        return DECIMALS
    return DECIMALS - math.ceil(math.log10(size)) if 0 < size < 1e-3 else DECIMALS
