"""Reads the grade that a judge gives. A wrong grade does more harm than a missing one, so doubt gives none."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from equipoise.scoring.reading.answer import Answer
from equipoise.scoring.reading.fields import after_parts, named_parts, objects_in, spelled
from equipoise.scoring.reading.marks import follows, hedged, in_bold, marks
from equipoise.scoring.reading.numerals import number_words, numerals
from equipoise.scoring.reading.text import Mention, Prose, stands, within

_GRADES = ("score", "grade", "rating", "verdict", "judgment", "judgement")
_NOUNS = (*_GRADES, "result", "answer")
GRADE_NAMES = (*(first + noun for first in ("final", "overall", "total") for noun in _GRADES), "overall", *_GRADES)
_VERDICT_NAMES = ("correct", "iscorrect", "pass", "passed")
_LESSER_NAMES = ("finalresult", "finalanswer", "overallresult", "result", "answer")
"""Fields with these names may hold the judge's grade, or the answer that it quotes."""
_NAMES_A_GRADE = re.compile(rf"(?i)\b(?:{'|'.join(_GRADES)})\**:|\[\[")

_YES, _NO = ("yes", "true", "correct", "pass"), ("no", "false", "incorrect", "fail")
_YES_OR_NO = re.compile(
    rf"(?i)(?<!partially )(?<!partly )\b(?:not[ _-](?:true|correct|right|(?:a )?pass)|{'|'.join(_YES + _NO)})\b"
    r"(?! (?!because|since|or )[a-z]|-\w| ?[:?])"
)
_PLAIN_VERDICT = re.compile(
    r"(?i)(?:(?:it|this|that|(?:the|this) (?:\w+'s )?(?:reply|response|answer|submission|student|guess))"
    r"(?: is| was|'s)(?P<negated> not|n't)? )?(?:(?P<good>correct|true|right)|incorrect|false|wrong|untrue)[.!]*"
    r"|(?P<fails>(?:it |the (?:reply|response|answer) )?(?:does not|doesn't|did not) pass)[.!]*"
)
_SAYS_WRONG = re.compile(r"(?i)\b(?:is|was) (?:incorrect|wrong|false)\b|(?:\bnot|n't) (?:correct|right|true)\b")
_SAYS_RIGHT = re.compile(r"(?i)\b(?:reply|response|it)(?: is| was|'s) (?:correct|right|true)\b")
_RECONSIDERS = re.compile(r"(?i)\b(?:wait|actually|but|however|although|except|partly|partially)\b")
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


def read_grade(text: str, low: float = 0, high: float = 1) -> Answer[Fraction] | None:
    """Return the grade from `low` to `high` that a reply gives. From 0 to 1, yes and no are grades too."""
    return _read(text, low, high, may_guess=True)


def read_judge_grade(text: str, low: float, high: float) -> Fraction | None:
    """Return the grade that a judge states as its grade. A number or a word elsewhere in its prose is none."""
    grade = _read(text, low, high, may_guess=False)
    return None if grade is None else grade.value


def _read(text: str, low: float, high: float, *, may_guess: bool) -> Answer[Fraction] | None:
    """Return the grade in a reply, or None if it has none in range, or several that differ."""
    parts = named_parts(text, (*GRADE_NAMES, *_VERDICT_NAMES) if (low, high) == (0, 1) else GRADE_NAMES)
    if not parts and not _NAMES_A_GRADE.search(text, after_parts(text)):
        parts = named_parts(text, _LESSER_NAMES) or _only_field(text)
    answers = [_Reading(part, low, high).grade(may_guess=may_guess) for part in parts or [text]]
    first = answers[0]
    if (
        first is None
        or not low <= float(first.value) <= high
        or any(not answer or answer.value != first.value for answer in answers)
    ):
        return None
    return Answer(first.value, first.marked or bool(parts))


def _only_field(text: str) -> list[str]:
    """Return the numbers and truth values of a JSON object that names none of them as its grade."""
    last = [fields for fields in objects_in(text)[-1:] if not isinstance(fields.get("error"), str)]
    return [spelled(value) for fields in last for value in fields.values() if isinstance(value, int | float)]


@lru_cache(maxsize=64)
def _scale(low: float, high: float) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return patterns for the words that describe the scale, and for its top after a grade."""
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
    """A reply, with the numbers and words in it that could be its grade."""

    def __init__(self, reply: str, low: float, high: float) -> None:
        described, out_of = _scale(low, high)
        self.prose = prose = Prose(out_of.sub(_OUT_OF, described.sub("", reply.replace("–", "-"))))
        self.text = text = prose.text
        mentions = numerals(prose) + number_words(prose)
        self.is_yes_or_no = (low, high) == (0, 1)
        if self.is_yes_or_no:
            mentions += [Mention(*word.span(), Fraction(word[0].lower() in _YES)) for word in _YES_OR_NO.finditer(text)]
        self.mentions = [
            mention._replace(value=None) if self._on_another_scale(mention, high) else mention
            for mention in sorted(mentions, key=lambda mention: mention.start)
            if stands(text, mention.start, mention.end) and not _DEFINES.match(text, mention.end)
        ]

    def _on_another_scale(self, mention: Mention, high: float) -> bool:
        """Return whether a grade is on another scale than the study's, as 4/5 is where that ends at 10."""
        percent = high != 100 and self.text.startswith("%", mention.end)
        fraction = high > 1 and "/" in self.text[mention.start : mention.end]
        return bool(percent or fraction or _OTHER_SCALE.match(self.text, mention.end))

    def grade(self, *, may_guess: bool) -> Answer[Fraction] | None:
        """Return the grade that the strongest kind of sign gives, or None if signs of that kind differ."""
        prose, text, mentions = self.prose, self.text, self.mentions
        finals, labelled, by_topic, in_prose = self._labelled(may_guess=may_guess)
        boxes = [
            (mention, mark) for mark in marks(prose) if mark.boxed for mention in self._after(mark.start, mark.start)
        ]
        boxed = [mention for mention, mark in boxes if text[mark.start - 1] == "["]
        # Beside a grade, a box or a "final answer" is the graded reply's, unless it closes the judgment.
        graded = bool(labelled or boxed)
        boxed += [mention for mention, _ in boxes if not graded or self._closes(mention)]
        final = [mention for mention, names_a_grade in finals if names_a_grade or not graded or self._closes(mention)]
        opening = [mention for mention in mentions if prose.before(mention.start, _OPENS_A_LINE, 8)]
        alone = [mention for mention in opening if _ENDS_A_LINE.match(text, mention.end)]
        numbered_list = len(opening) > 1 and [mention.value for mention in opening[:2]] == [1, 2]
        first = [
            mention
            for mention in opening[:1]
            if mention.start < 3 and _ENDS_A_LABEL.match(text, mention.end) and not numbered_list
        ]
        uncounted = [
            mention
            for mention in mentions
            if not _COUNTS.match(text, mention.end) and not self._is_supposed(mention.start)
        ]
        given = [
            mention
            for mention in mentions
            if prose.before(mention.start, _GIVES, 60) and mention in set(uncounted[-200:])
        ]
        out_of = [mention for mention in uncounted if text.startswith(_OUT_OF, mention.end)]
        declined = _DECLINES.search(text)
        first = [mention for mention in first if not self._is_contradicted(mention.value)]
        for signs in (final[-1:], boxed, labelled, alone, first, given + in_prose, by_topic):
            if signs:
                return self._agreed(signs, marked=True)
        if self.is_yes_or_no and (verdict := self._plain_verdict()) is not None:
            return Answer(verdict, True)
        if not may_guess:
            return None
        for signs in () if declined else (in_bold(prose, uncounted), out_of):
            if signs:
                return self._agreed(signs, marked=True)
        loose = [
            mention
            for mention in uncounted
            if text[mention.end - 1].isdigit() and not (numbered_list and mention in opening[:50])
        ]
        loose = [mention for mention in loose if not prose.before(mention.start, _QUOTES_THE_REPLY)]
        verdicts = [
            mention for mention in uncounted if re.fullmatch("(?i)(in)?correct", text[mention.start : mention.end])
        ]
        if declined or (any(mention.value for mention in verdicts) and _QUALIFIES.search(text)):
            return None
        return self._agreed(loose + verdicts, marked=False) if loose or verdicts else None

    def _plain_verdict(self) -> Fraction | None:
        """Return the grade of a first or last sentence such as "The reply is not correct.", unless the rest differs."""
        text = self.text
        for at in (len(text) - 1, 0) if text else ():
            sentence = _PLAIN_VERDICT.fullmatch(text[slice(*self.prose.sentence(at))].strip())
            if sentence and (sentence["good"] or not sentence["negated"]):
                verdict = Fraction(bool(sentence["good"]) and not sentence["negated"])
                is_reconsidered = at == 0 and _RECONSIDERS.search(text)
                return None if is_reconsidered or self._is_contradicted(verdict) else verdict
        return None

    def _is_contradicted(self, grade: Fraction | None) -> bool:
        """Return whether the reply's words say the opposite of a yes or a no, as in "1. The reply is wrong."."""
        opposite = _SAYS_WRONG if grade == 1 else _SAYS_RIGHT
        return self.is_yes_or_no and grade in (0, 1) and bool(opposite.search(self.text))

    def _closes(self, mention: Mention) -> bool:
        """Return whether a mention ends the judge's reply, and follows no possessive such as "its"."""
        return bool(
            _ENDS_THE_REPLY.match(self.text, mention.end) and not self.prose.before(mention.start, _OF_THE_REPLY)
        )

    def _agreed(self, signs: Sequence[Mention], marked: bool) -> Answer[Fraction] | None:
        """Return the grade that these mentions all give, or None if they differ or are hedged."""
        values = {mention.value for mention in signs}
        near = [within(self.mentions, mention.start - 12, mention.end + 20) for mention in signs]
        if any(hedged(self.prose, pair) for some in near for pair in pairwise(some)):
            return None
        return Answer(signs[0].value, marked) if len(values) == 1 and None not in values else None

    def _labelled(
        self, *, may_guess: bool
    ) -> tuple[list[tuple[Mention, bool]], list[Mention], list[Mention], list[Mention]]:
        """Return the grades after "Final score:", after "Score:", after "Clarity score:" and after "a score of".

        Each of the first comes with whether its label can only mean a grade, as "Final answer:" cannot.
        """
        final: list[tuple[Mention, bool]] = []
        asked = _ASKS_IF_CORRECT.finditer(self.text)
        labelled = [
            mention for label in asked for mention in self._after(*label.span()) if self.text[mention.start].isalpha()
        ]
        by_topic: list[Mention] = []
        in_prose: list[Mention] = []
        for label in _LABEL.finditer(self.text):
            name, grades = label[0].lower(), self._after(*label.span())
            topic = (label["topic"] or "the ").lower() not in _NOT_A_TOPIC
            worded = label["sign"] is None and name != "[result]"
            if worded and self._is_supposed(label.start()):
                continue
            if re.search(r"out of \d", name):  # The study's own scale has been taken out of the text.
                grades = [mention._replace(value=None) for mention in grades]
            if worded and "answer" in name:  # A judge's "the answer is 4" is about what it grades.
                is_only_number = len(self.mentions) == 1 and _ENDS_A_LINE.match(self.text, self.mentions[0].end)
                by_topic += grades if may_guess and is_only_number else []
            elif label["final"] and any(noun in name for noun in _NOUNS):
                final += [(mention, any(noun in name for noun in _GRADES)) for mention in grades]
            elif label["final"]:
                final += [
                    (mention, True) for mention in grades if not (worded or _TALLIES.match(self.text, mention.end))
                ]
            else:
                (by_topic if topic or "answer" in name else in_prose if worded else labelled).extend(grades)
        return final, labelled, by_topic, in_prose

    def _after(self, start: int, end: int) -> Sequence[Mention]:
        """Return the grade straight after a label, or the result of the sum there. An example or a quote has none."""
        following = within(self.mentions, end, end + 80)[:1]
        direct = following and follows(self.prose, end, following[0])
        if not direct or self.prose.before(start, _EXAMPLE):
            return []
        worked = _WORKED_OUT.match(self.text, following[0].end)
        return within(self.mentions, worked.end(), worked.end() + 1) if worked else following

    def _is_supposed(self, at: int) -> bool:
        return bool(self.prose.before(at, _SUPPOSED, 50))
