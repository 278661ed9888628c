"""Reads the grade that a judge gives. A wrong grade does more harm than a missing one, so doubt gives none."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from equipoise.rulebooks.rulebook import Answer
from equipoise.rulebooks.two.fields import named_parts, objects_in, spelled
from equipoise.rulebooks.two.marks import follows, hedged, in_bold, marks
from equipoise.rulebooks.two.numerals import number_words, numerals
from equipoise.rulebooks.two.text import Mention, Prose, stands, within

_NOUNS = ("score", "grade", "rating", "verdict", "judgment", "judgement", "result", "answer")
GRADE_NAMES = (*(first + noun for first in ("final", "overall", "total") for noun in _NOUNS), "overall", *_NOUNS)

_YES, _NO = ("yes", "true", "correct", "pass"), ("no", "false", "incorrect", "fail")
_YES_OR_NO = re.compile(
    rf"(?i)(?<!partially )(?<!partly )\b(?:{'|'.join(_YES + _NO)})\b(?! (?!because|since|or )[a-z]|-\w| ?[:?])"
)
_FINAL = r"final|overall|total|revised|corrected|updated"
_LABEL = re.compile(
    rf"(?i)\b(?:(?P<final>{_FINAL})(?:[ _](?:{'|'.join(_NOUNS)}))?|(?P<topic>\w{{1,30}}[ _])??(?:{'|'.join(_NOUNS)}))"
    r"[\"']?(?: ?\([^()\n]{0,40}\))? ?(?:(?P<sign>[:=]|[-—] |(?=\n))|is\b:?|would be\b|of\b|(?=\d))|\[RESULT\]"
)
_NOT_A_TOPIC = ("the ", "my ", "a ", "its ", "this ")
_GIVES = re.compile(
    r"(?i)\b(?:giv(?:e|es|ing)|rat(?:e|ed|ing)|scor(?:e|es|ed)|graded?|award|assign|earns?|deserves?|merits?|gets|pick)"
    r"(?: (?:it|this|that|the|an?|as|at|reply|response|answer|essay|summary|solid|full|assistant's)){0,5} $"
)
_EXAMPLE = re.compile(r"(?i)(?:\bfor example|\be\.g\.|\bformat)[:,]? \"?(?:\w+: ?)?(?:\[\[)?$")
_SUPPOSED = re.compile(
    r"(?i)\b(?:if|unless|maximum|highest|lowest|short of|for a|to (?:get|earn|reach)|would have|could have|cannot|can't"
    r"|not)\b[^.,;:\n—-]{0,25}$"
)
_QUOTES_THE_REPLY = re.compile(
    r"(?i)\b(?:says?|said|answer(?:s|ed| is)|states?|stated|wrote|claims?|chose|got) [\"'(]?$"
)
_DEFINES = re.compile(
    r"(?i) ?(?:=|means|being|(?:would )?(?:needs?|requires?)|is (?:for|reserved|the (?:best|worst))|for (?:yes|no)\b)"
)
_OUT_OF = "\ue000"
"""Stands where "/10" or "out of 10" was, which tells a grade from a count."""
_COUNTS = re.compile(
    r"(?i)%|-[a-z]|(?:st|nd|rd|th)\b| (?!(?:because|since|as|but|for|is|seems|overall|here|stars?)\b)[a-z]"
)
_OPENS_A_LINE = re.compile(r"(?:^|\n)[ #(\[\"]*$")
_ENDS_A_LINE = re.compile(rf"[{_OUT_OF}.!)\]\" ]*+(?:\n|$)")
_ENDS_A_LABEL = re.compile(rf"{_OUT_OF}?(?:[.,:;!] | ?[-—(] ?| (?:because|since)\b)")
_OTHER_SCALE = re.compile(r" out of \d")
_DECLINES = re.compile(
    r"(?i)\b(?:unable to|cannot|can't|not able to|impossible to) (?:grade|score|rate|judge|evaluate|assess)|^error\b"
)


def read_grade(text: str, low: float, high: float) -> Answer[Fraction] | None:
    """The grade from `low` to `high` that a reply gives. From 0 to 1, yes and no are grades too."""
    parts = named_parts(text, GRADE_NAMES) or _only_field(text)
    answers = [_Reading(part, low, high).grade() for part in parts or [text]]
    first = answers[0]
    if (
        first is None
        or not low <= float(first.value) <= high
        or any(not one or one.value != first.value for one in answers)
    ):
        return None
    return Answer(first.value, first.marked or bool(parts))


def _only_field(text: str) -> list[str]:
    """The numbers and truth values of a JSON object that names none of them as its grade."""
    return [spelled(value) for one in objects_in(text)[-1:] for value in one.values() if isinstance(value, int | float)]


@lru_cache(maxsize=64)
def _scale(low: float, high: float) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Patterns for the words that describe the scale, and for its top after a grade."""
    bottom, top = (re.escape(f"{end:g}") + r"(?:\.0+)?(?![.,]?\d)" for end in (low, high))
    gloss = r"(?: \([^()\n]{1,30}\))?"
    span = rf"(?<![\d.]){bottom}{gloss}(?: ?- ?| to | and ){top}{gloss}"
    return (
        re.compile(rf"(?i)(?:on an? )?(?:scale (?:of |from )?|from |between )?{span}(?: scale)?|\b{top}-point scale"),
        re.compile(
            rf"(?i)(?<=[\w\]])(?: points?| stars?)? ?\(?(?:(?:/|out of(?: a possible)?) ?{top}|of {top}(?! \w))"
        ),
    )


class _Reading:
    def __init__(self, reply: str, low: float, high: float) -> None:
        described, out_of = _scale(low, high)
        self.prose = prose = Prose(out_of.sub(_OUT_OF, described.sub("", reply.replace("–", "-"))))
        self.text = text = prose.text
        found = numerals(prose) + number_words(prose)
        if (low, high) == (0, 1):
            found += [Mention(*one.span(), Fraction(one[0].lower() in _YES)) for one in _YES_OR_NO.finditer(text)]
        self.found = [
            one._replace(value=None) if self._on_another_scale(one, high) else one
            for one in sorted(found, key=lambda one: one.start)
            if stands(text, one.start, one.end) and not _DEFINES.match(text, one.end)
        ]

    def _on_another_scale(self, one: Mention, high: float) -> bool:
        """4/5 is no grade out of 10, though it is one out of 1."""
        return bool(_OTHER_SCALE.match(self.text, one.end) or (high > 1 and "/" in self.text[one.start : one.end]))

    def grade(self) -> Answer[Fraction] | None:
        """The strongest kind of sign decides. Where signs of that kind differ, there is no grade."""
        prose, text, found = self.prose, self.text, self.found
        final, labelled, by_topic, in_prose = self._labelled()
        boxed = [one for mark in marks(prose) if mark.boxed for one in self._after(mark.start, mark.start)]
        opening = [one for one in found if prose.before(one.start, _OPENS_A_LINE, 8)]
        alone = [one for one in opening if _ENDS_A_LINE.match(text, one.end)]
        numbered_list = len(opening) > 1 and [one.value for one in opening[:2]] == [1, 2]
        first = [
            one for one in opening[:1] if one.start < 3 and _ENDS_A_LABEL.match(text, one.end) and not numbered_list
        ]
        uncounted = [one for one in found if not _COUNTS.match(text, one.end) and not self._is_supposed(one.start)]
        given = [one for one in found if prose.before(one.start, _GIVES, 60) and one in set(uncounted[-200:])]
        out_of = [one for one in uncounted if text.startswith(_OUT_OF, one.end)]
        for signs in (
            final[-1:],
            boxed,
            labelled,
            alone,
            first,
            given + in_prose,
            by_topic,
            in_bold(prose, uncounted),
            out_of,
        ):
            if signs:
                return self._agreed(signs, marked=True)
        loose = [
            one for one in uncounted if text[one.end - 1].isdigit() and not (numbered_list and one in opening[:50])
        ]
        loose = [one for one in loose if not prose.before(one.start, _QUOTES_THE_REPLY)]
        loose += [one for one in uncounted if re.fullmatch("(?i)(in)?correct", text[one.start : one.end])]
        return self._agreed(loose, marked=False) if loose and not _DECLINES.search(text) else None

    def _agreed(self, signs: Sequence[Mention], marked: bool) -> Answer[Fraction] | None:
        values = {one.value for one in signs}
        near = [within(self.found, one.start - 12, one.end + 20) for one in signs]
        if any(hedged(self.prose, pair) for some in near for pair in pairwise(some)):
            return None
        return Answer(signs[0].value, marked) if len(values) == 1 and None not in values else None

    def _labelled(self) -> tuple[list[Mention], list[Mention], list[Mention], list[Mention]]:
        """The grades after "Final score:", after "Score:", after "Clarity score:" and after "a score of"."""
        final: list[Mention] = []
        labelled: list[Mention] = []
        by_topic: list[Mention] = []
        in_prose: list[Mention] = []
        for label in _LABEL.finditer(self.text):
            topic = (label["topic"] or "the ").lower() not in _NOT_A_TOPIC
            worded = label["sign"] is None and label[0] != "[RESULT]"
            if worded and "answer" in label[0].lower():  # A judge's "the answer is 4" is about what it grades.
                kind = by_topic if len(self.found) == 1 and _ENDS_A_LINE.match(self.text, self.found[0].end) else []
            elif worded and label["final"] and not re.search("|".join(_NOUNS), label[0].lower()):
                kind = []
            else:
                kind = (
                    final
                    if label["final"]
                    else by_topic
                    if topic or "answer" in label[0].lower()
                    else in_prose
                    if worded
                    else labelled
                )
            if not (worded and self._is_supposed(label.start())):
                kind += self._after(label.start(), label.end())
        return final, labelled, by_topic, in_prose

    def _after(self, start: int, end: int) -> Sequence[Mention]:
        """The grade straight after a label, unless the label is only an example."""
        next_one = within(self.found, end, end + 80)[:1]
        direct = next_one and follows(self.prose, end, next_one[0])
        return next_one if direct and not self.prose.before(start, _EXAMPLE) else []

    def _is_supposed(self, at: int) -> bool:
        return bool(self.prose.before(at, _SUPPOSED, 50))
