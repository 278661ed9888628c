"""Reads the grade that a judge gives. A wrong grade does more harm than a missing one, so doubt gives none."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from equipoise.rulebooks.rulebook import Answer
from equipoise.rulebooks.two.fields import after_parts, named_parts, objects_in, spelled
from equipoise.rulebooks.two.marks import follows, hedged, in_bold, marks
from equipoise.rulebooks.two.numerals import number_words, numerals
from equipoise.rulebooks.two.text import Mention, Prose, stands, within

_GRADES = ("score", "grade", "rating", "verdict", "judgment", "judgement")
_NOUNS = (*_GRADES, "result", "answer")
GRADE_NAMES = (*(first + noun for first in ("final", "overall", "total") for noun in _GRADES), "overall", *_GRADES)
_VERDICT_NAMES = ("correct", "iscorrect", "pass", "passed")
_LESSER_NAMES = ("finalresult", "finalanswer", "overallresult", "result", "answer")
"""These may hold the judge's grade, or the answer that it quotes."""
_NAMES_A_GRADE = re.compile(rf"(?i)\b(?:{'|'.join(_GRADES)})\**:|\[\[")

_YES, _NO = ("yes", "true", "correct", "pass"), ("no", "false", "incorrect", "fail")
_YES_OR_NO = re.compile(
    rf"(?i)(?<!partially )(?<!partly )\b(?:{'|'.join(_YES + _NO)})\b(?! (?!because|since|or )[a-z]|-\w| ?[:?])"
)
_FINAL = r"final|overall|total|revised|corrected|updated"
_LABEL = re.compile(
    rf"(?i)\b(?:(?P<final>{_FINAL})(?:[ _](?:{'|'.join(_NOUNS)}))?|(?P<topic>\w{{1,30}}[ _])??(?:{'|'.join(_NOUNS)}))"
    r"[\"']?(?: ?\([^()\n]{0,40}\))? ?(?:(?P<sign>[:=]|[-—] |(?=\n))|is\b:?|(?:w|sh)ould be\b|of\b|(?=\d))"
    r"|\[RESULT\]"
)
_ASKS_IF_CORRECT = re.compile(r"(?im)^[ #-]*+(?:is[ _](?:the \w+ |it )?)?correct[:?]")
_WORKED_OUT = re.compile(r" ?(?:[-+×÷/][-+×÷/\d.() ]{1,60}[=≈]|→|->) ?(?=\d)")
_TALLIES = re.compile(r" (?!points|stars|marks)[a-z]{3,}s\b")
_NOT_A_TOPIC = ("the ", "my ", "a ", "its ", "this ")
_GIVES = re.compile(
    r"(?i)\b(?:giv(?:e|ing)|(?:gives|gets)(?= an? | it )|rat(?:e|ed|ing)|scor(?:e|es|ed)|graded?|award|assign|earns?"
    r"|deserves?|merits?|pick)"
    r"(?: (?:it|this|that|the|an?|as|at|reply|response|answer|essay|summary|solid|full|assistant's)){0,5} $"
)
_EXAMPLE = re.compile(
    r"(?i)(?:(?:\bfor example|\be\.g\.|\bformat)[:,]? \"?|\b(?:says|said|wrote|writes|contains|ends with)[:,]? \")"
    r"(?:\w+: ?)?(?:\[\[)?$"
)
_SUPPOSED = re.compile(
    r"(?i)\b(?:if|unless|maximum|highest|lowest|short of|for a|to (?:get|earn|reach)|would have|could have|cannot|can't"
    r"|not)\b[^.,;:\n—-]{0,25}$"
)
_QUOTES_THE_REPLY = re.compile(
    r"(?i)\b(?:says?|said|answer(?:s|ed| is)|states?|stated|wrote|claims?|chose|got|gets|gives|should be"
    r"|criterion|section|step|rule|line|paragraph|question) [\"'(]?$"
)
_QUALIFIES = re.compile(r"(?i)n't\b|\b(?:not|almost|nearly|mostly|but|however|although|except|wrong|differs)\b")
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
_ENDS_THE_REPLY = re.compile(rf"[{_OUT_OF}.}}$\s]*+\Z")
_OF_THE_REPLY = re.compile(r"(?i)(?:'s|\bits|\btheir) [^\n.]*\Z")
_ENDS_A_LABEL = re.compile(rf"{_OUT_OF}?(?:[.,:;!] | ?[-—(] ?| (?:because|since)\b)")
_OTHER_SCALE = re.compile(r" \(?out of \d| of \d++(?! ?\w)| on an? \d+-point scale")
_DECLINES = re.compile(
    r"(?i)\b(?:unable to|cannot|can't|not able to|impossible to) (?:grade|score|rate|judge|evaluate|assess"
    r"|(?:assign|provide|give) an? (?:grade|score|rating))|^\W*error\b"
)


def read_grade(text: str, low: float, high: float) -> Answer[Fraction] | None:
    """The grade from `low` to `high` that a reply gives. From 0 to 1, yes and no are grades too."""
    parts = named_parts(text, (*GRADE_NAMES, *_VERDICT_NAMES) if (low, high) == (0, 1) else GRADE_NAMES)
    if not parts and not _NAMES_A_GRADE.search(text, after_parts(text)):
        parts = named_parts(text, _LESSER_NAMES) or _only_field(text)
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
    last = [one for one in objects_in(text)[-1:] if not isinstance(one.get("error"), str)]
    return [spelled(value) for one in last for value in one.values() if isinstance(value, int | float)]


@lru_cache(maxsize=64)
def _scale(low: float, high: float) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Patterns for the words that describe the scale, and for its top after a grade."""
    bottom, top = (re.escape(f"{end:g}") + r"(?:\.0+)?(?![.,]?\d)" for end in (low, high))
    gloss = r"(?: \([^()\n]{1,30}\))?"
    span = rf"(?<![\d.]){bottom}{gloss}(?: ?- ?| to | and ){top}{gloss}"
    return (
        re.compile(rf"(?i)(?:on an? )?(?:scale (?:of |from )?|from |between )?{span}(?: scale)?|\b{top}-point scale"),
        re.compile(
            rf"(?i)(?<=[\w\]])(?: points?| stars?)? ?\(?(?:(?:/|out of(?: a possible)?) ?{top}"
            rf"|(?:of|sur|von|sobre) {top}(?! \w))"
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
        percent = high != 100 and self.text.startswith("%", one.end)
        fraction = high > 1 and "/" in self.text[one.start : one.end]
        return bool(percent or fraction or _OTHER_SCALE.match(self.text, one.end))

    def grade(self) -> Answer[Fraction] | None:
        """The strongest kind of sign decides. Where signs of that kind differ, there is no grade."""
        prose, text, found = self.prose, self.text, self.found
        finals, labelled, by_topic, in_prose = self._labelled()
        boxes = [(one, mark) for mark in marks(prose) if mark.boxed for one in self._after(mark.start, mark.start)]
        boxed = [one for one, mark in boxes if text[mark.start - 1] == "["]
        # Beside a grade, a box or a "final answer" is the graded reply's, unless it closes the judgment.
        graded = bool(labelled or boxed)
        boxed += [one for one, _ in boxes if not graded or self._closes(one)]
        final = [one for one, names_a_grade in finals if names_a_grade or not graded or self._closes(one)]
        opening = [one for one in found if prose.before(one.start, _OPENS_A_LINE, 8)]
        alone = [one for one in opening if _ENDS_A_LINE.match(text, one.end)]
        numbered_list = len(opening) > 1 and [one.value for one in opening[:2]] == [1, 2]
        first = [
            one for one in opening[:1] if one.start < 3 and _ENDS_A_LABEL.match(text, one.end) and not numbered_list
        ]
        uncounted = [one for one in found if not _COUNTS.match(text, one.end) and not self._is_supposed(one.start)]
        given = [one for one in found if prose.before(one.start, _GIVES, 60) and one in set(uncounted[-200:])]
        out_of = [one for one in uncounted if text.startswith(_OUT_OF, one.end)]
        declined = _DECLINES.search(text)
        weakest = [] if declined else [in_bold(prose, uncounted), out_of]
        for signs in (final[-1:], boxed, labelled, alone, first, given + in_prose, by_topic, *weakest):
            if signs:
                return self._agreed(signs, marked=True)
        loose = [
            one for one in uncounted if text[one.end - 1].isdigit() and not (numbered_list and one in opening[:50])
        ]
        loose = [one for one in loose if not prose.before(one.start, _QUOTES_THE_REPLY)]
        verdicts = [one for one in uncounted if re.fullmatch("(?i)(in)?correct", text[one.start : one.end])]
        if declined or (any(one.value for one in verdicts) and _QUALIFIES.search(text)):
            return None
        return self._agreed(loose + verdicts, marked=False) if loose or verdicts else None

    def _closes(self, one: Mention) -> bool:
        return bool(_ENDS_THE_REPLY.match(self.text, one.end) and not self.prose.before(one.start, _OF_THE_REPLY))

    def _agreed(self, signs: Sequence[Mention], marked: bool) -> Answer[Fraction] | None:
        values = {one.value for one in signs}
        near = [within(self.found, one.start - 12, one.end + 20) for one in signs]
        if any(hedged(self.prose, pair) for some in near for pair in pairwise(some)):
            return None
        return Answer(signs[0].value, marked) if len(values) == 1 and None not in values else None

    def _labelled(self) -> tuple[list[tuple[Mention, bool]], list[Mention], list[Mention], list[Mention]]:
        """The grades after "Final score:", after "Score:", after "Clarity score:" and after "a score of".

        Each of the first comes with whether its label can only mean a grade, as "Final answer:" cannot.
        """
        final: list[tuple[Mention, bool]] = []
        asked = _ASKS_IF_CORRECT.finditer(self.text)
        labelled = [one for label in asked for one in self._after(*label.span()) if self.text[one.start].isalpha()]
        by_topic: list[Mention] = []
        in_prose: list[Mention] = []
        for label in _LABEL.finditer(self.text):
            name, grades = label[0].lower(), self._after(*label.span())
            topic = (label["topic"] or "the ").lower() not in _NOT_A_TOPIC
            worded = label["sign"] is None and name != "[result]"
            if worded and self._is_supposed(label.start()):
                continue
            if re.search(r"out of \d", name):  # The study's own scale has been taken out of the text.
                grades = [one._replace(value=None) for one in grades]
            if worded and "answer" in name:  # A judge's "the answer is 4" is about what it grades.
                by_topic += grades if len(self.found) == 1 and _ENDS_A_LINE.match(self.text, self.found[0].end) else []
            elif label["final"] and any(noun in name for noun in _NOUNS):
                final += [(one, any(noun in name for noun in _GRADES)) for one in grades]
            elif label["final"]:
                final += [(one, True) for one in grades if not (worded or _TALLIES.match(self.text, one.end))]
            else:
                (by_topic if topic or "answer" in name else in_prose if worded else labelled).extend(grades)
        return final, labelled, by_topic, in_prose

    def _after(self, start: int, end: int) -> Sequence[Mention]:
        """The grade straight after a label, or the result of the sum there. An example or a quotation has none."""
        next_one = within(self.found, end, end + 80)[:1]
        direct = next_one and follows(self.prose, end, next_one[0])
        if not direct or self.prose.before(start, _EXAMPLE):
            return []
        worked = _WORKED_OUT.match(self.text, next_one[0].end)
        return within(self.found, worked.end(), worked.end() + 1) if worked else next_one

    def _is_supposed(self, at: int) -> bool:
        return bool(self.prose.before(at, _SUPPOSED, 50))
