"""A reply's text in one spelling, its sentences, and the mentions of possible answers in it."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

LETTER = r"A-Za-zÀ-ÖØ-öø-ԯ"
"""The scripts that put spaces between words, for a character class. In others, an answer may touch its neighbours."""

Span = tuple[int, int]

_QUOTES = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "−": "-", "`": None})
_SIGNS = str.maketrans(
    dict.fromkeys("‐‑‒–﹣", "-")
    | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\r٬", "")
    | {"⁄": "/", "∕": "/", "٫": ".", "⋅": "×", "·": "×", "。": ". ", "，": ", ", "、": ", ", "º": "°"}
)
_SUPERSCRIPT = re.compile("[⁺⁻⁰¹²³⁴-⁹]+")
_SUBSCRIPT = re.compile("[₀-₉]+")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_DASH_AS_MINUS = re.compile(r"(?<![^\s{($=*])—(?=\.?\d)")
_LATEX = [
    (re.compile(pattern), plainly)
    for pattern, plainly in (
        (r"\\\\(?=[A-Za-z(\[)\],])", r"\\"),
        (r"(?<=\d)(?:,\\!|\{,\}) ?(?=\d)", ","),
        (r"\\(?:left|right|displaystyle|[bB]igg?)\b|\\!", ""),
        (r"\\[,;: ]|\\(?:q?quad|thinspace)\b|(?<=\d)~|\\\\", " "),
        (r"\^ ?\{? ?\\circ\b(?: ?\})?|\\degree\b", "°"),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\div(?![a-z])", "÷"),
        (r"\\approx(?![a-z])", "≈"),
        (r"\\[dtc]frac|\\nicefrac", r"\\frac"),
        (r"\\fbox\b|\\framebox\b", r"\\boxed"),
        (r"\\(?:text(?:rm|it|normal)?|math(?:rm|it|sf)|mbox) ?\{([^{}]{0,200})\}", r"\1"),
        (r"\\(?:textbf|mathbf|boldsymbol) ?\{([^{}]{0,200})\}", r"**\1**"),
        (r"\\([$%])", r"\1"),
        (r"\\[()]", "$"),
        (r"\\[\[\]]", "$$"),
    )
]
_POWER = re.compile(r"(?<=\d)\*\*(?=\d)")
_TIMES = re.compile(r"(?<=[\d)])\*(?=[\d(])|(?<=[^\s*]) \* (?=\S)|(?<=\d) ?x ?(?=\d)")
_BOLD = re.compile(
    r"\*\*(?=\S)([^\n]{1,300}?)\*\*|(?<!\w)__([^\n_]{1,300})__(?!\w)|<(?:b|strong)>([^\n<]{1,300})</\w+>"
)
_EMPHASIS = re.compile(r"\*+|(?<![\w}])_++(?=[\w(])|(?<=[\w).])(?<!_)_++(?![\w{\\])")
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bapprox)(?<!\bMr)(?<!\bMrs)(?<!\bvs)[.!?](?=\s|$)|\n")
_REJECTS_NEXT = re.compile(
    r"(?i)(?:\b(?:not|never|neither|nor|cannot|except|rather than|instead of"
    r"|far from|rules? out|ruled out|eliminates?)|n't)"
    r"(?: (?:be|an?|the|option|choice|answer|choose|pick|think|it|it's|is|very|really|quite|fully|entirely|simple))*"
    r" [(\[\"'$]?$|\bnon-$"
)
_REJECTS_LAST = re.compile(
    r"(?i)[)\]\"']? (?:(?:is|was|would be) (?:not|wrong|incorrect|false|ruled out|eliminated)"
    r"|isn't|wasn't|can't|cannot|can be (?:ruled out|eliminated))\b"
)


class Mention(NamedTuple):
    """A possible answer. Its value is None where it cannot be read whole, as for 2√3."""

    start: int
    end: int
    value: Any


def whole(words: str) -> str:
    """Return a pattern for these words where they are no part of a longer word or number."""
    unsigned = r"(?<![ (:=]-)(?<!^-)" if words[:1].isdigit() else ""
    return rf"(?<![{LETTER}\d_])(?<!\d[.,]){unsigned}{re.escape(words)}(?![{LETTER}\d_])(?!(?<=\d)[.,]\d)"


def stands(text: str, start: int, end: int) -> bool:
    """Return whether a mention is left standing, and is not rejected as in "not B" or "B is wrong"."""
    return not (_REJECTS_NEXT.search(text, max(start - 40, 0), start) or _REJECTS_LAST.match(text, end))


def _one_spelling(text: str) -> str:
    """Return a text with one spelling for each digit, sign and operator, whether Unicode or LaTeX wrote it."""
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^{\g<0>}", _SUBSCRIPT.sub(r"_\g<0>", _FRACTION_SIGN.sub(r" \g<0>", text)))
        text = _DASH_AS_MINUS.sub("-", unicodedata.normalize("NFKC", text.translate(_SIGNS)))
    text = text.translate(_QUOTES).translate(_SIGNS)
    if "\\" in text or "{,}" in text:
        for pattern, plainly in _LATEX:
            text = pattern.sub(plainly, text)
    text = text.replace("<|begin_of_box|>", "\\boxed{").replace("<|end_of_box|>", "}")
    return _TIMES.sub(" × ", _POWER.sub("^", re.sub(r"[^\S\n]+", " ", text))).strip()


class Prose:
    """A reply without the marks of LaTeX and Markdown, with the spans that were in bold."""

    def __init__(self, reply: str) -> None:
        self.bold: list[Span] = []
        pieces, length = [""], 0
        for place, piece in enumerate(_BOLD.split(_one_spelling(reply))):
            if piece := piece and _EMPHASIS.sub("", piece):
                piece = piece.lstrip(" ") if pieces[-1].endswith(" ") else piece
                if place % 4:  # The split gives plain text, and then one group for each kind of bold.
                    self.bold.append((length, length + len(piece)))
                pieces.append(piece)
                length += len(piece)
        self.text = "".join(pieces)

    @classmethod
    def verbatim(cls, text: str) -> "Prose":
        """Return a text as prose, with none of its marks taken off."""
        prose = cls("")
        prose.text = text
        return prose

    @cached_property
    def _ends(self) -> list[int]:
        """The positions at which the text's sentences begin and end."""
        return [0, *(match.end() for match in _SENTENCE_END.finditer(self.text)), len(self.text) + 1]

    def sentence(self, at: int) -> Span:
        """Return the span of the sentence around a place."""
        after = bisect_right(self._ends, at)
        return self._ends[after - 1], min(self._ends[after], len(self.text))

    def before(self, at: int, pattern: re.Pattern[str], reach: int = 40) -> re.Match[str] | None:
        """Look for a pattern just before a place. The short reach keeps readers linear in a reply's length.

        A pattern that ends in `$` also sees the end of the line above, and one that ends in `\\Z` does not.
        """
        return pattern.search(self.text, max(at - reach, 0), at)

    def line(self, at: int) -> Span:
        """Return the span of the line around a place, as far as 300 characters each way."""
        floor, ceiling = max(at - 300, 0), min(at + 300, len(self.text))
        end = self.text.find("\n", at, ceiling)
        return max(self.text.rfind("\n", floor, at) + 1, floor), ceiling if end < 0 else end


def within(mentions: Sequence[Mention], start: int, end: int) -> Sequence[Mention]:
    """Return the mentions that start in a span. `found` must be in the order of the text."""
    return mentions[bisect_left(mentions, (start,)) : bisect_left(mentions, (end,))]
