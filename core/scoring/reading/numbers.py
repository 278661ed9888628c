"""Decides which of a reply's numbers is its answer."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from equipoise.scoring.reading.answer import Answer
from equipoise.scoring.reading.marks import (
    CONCLUDES,
    Mark,
    answer_parts,
    declines,
    follows,
    hedged,
    in_bold,
    is_one_of_several,
    listed,
    marks,
    retracted_at,
)
from equipoise.scoring.reading.numerals import number_words, numerals
from equipoise.scoring.reading.text import LETTER, Mention, Prose, stands, within

_NAMES_NEXT = re.compile(
    rf"(?i)(?:\b(?:step|part|case|figure|table|question|problem|option|method|stage|equation) \(?"
    rf"|[{LETTER}]-|[#∠]|[a-z]\^\{{?-?)\Z"
)
_LINE_START = re.compile(r"(?:^|\n)[ #]*\(?$")
_NUMBERS_A_LINE = re.compile(r"[.)](?: \S| ?\n+(?=\D))")
_SETS_THE_SCENE = re.compile(
    r"(?i)(?:\b(?:than(?: or equal to)?|at least|at most|above|below|over|under|in|on"
    r"|(?<!ed )(?<!s )at|for|from|after|before|since"
    r"|during|within|per|every|each|all|the|these|those|his|her|their|out of|year|nearest|between|across|among"
    r"|rounded to|rounding to|on an?|the (?:first|last)|(?:after|before) [a-z]+ing(?: away)?)|[<>≤≥]) \$?$"
)
_DESCRIBES = re.compile(rf"(?:st|nd|rd|th)\b|-[{LETTER}]| (?:decimal|significant|or (?:more|higher|less|lower)\b)")
_OPERATOR_NEXT = re.compile(
    r"(?:[%°)$]| ?[a-z]{1,12}(?:/[a-z]{1,12})?){0,2} ?(?:[+×÷]|(?:times|plus|minus|divided by) \$?\d|[-/] ?[$(]?\d)"
    r"| - [b-z]\b"
)
_OPERATOR_LAST = re.compile(
    r"(?:[×÷]|[^\s{$*:] ?(?<!is )\+|[\d)%°] ?[-/]|[a-z](?<![Aa]nswer) [-/]|\d (?:times|plus|minus|divided by)) ?[($]*$"
)
_EQUALS = re.compile(r"(?:[=≈]|\bequals?(?: to)?)[ $]*(?:\\boxed\{)?$")
_IS = re.compile(
    r"(?i)(?:\b(?:is|are|was|were|be|total of|get|gives|leaves|leaving)|[:是为])"
    r"(?: (?:about|approximately|around|roughly|exactly|only|just|also|still|therefore|a total of))* ?[$(]?$"
)
_REASON = re.compile(
    r"(?i)\b(?:because|since|as|when|if|which|that|who|given|assuming|where|whereas|while|with"
    r"|to(?= [a-z]))\b|[(;—]| - |(?<=[a-z]): "
)
_CHECKS = re.compile(r"(?i)[\s(]*(?:check|to (?:check|verify)|verif|note\b|for example|for instance|let me know)")
_SUMS_UP = re.compile(r"(?: [a-z]+){0,2} (?:left|remaining|in total|in all|altogether)\.")
_ITEM = re.compile(r"(?<=\n) ?(?:[-•|]|\d)|(?<=\n) \S|(?<=\n\d\.) ")
_STEP = re.compile(r"\n(?:[2-9]|\d\d)[.)] ")
_EXPLAINS = re.compile(r"(?i)\s*(?:this is because|that is because|because|explanation|here's|here is)")
_NEXT_STEP = re.compile(r"(?i)\s*(?:first|initially|originally|then|next|now|after(?:wards?)?|later|finally)\b")
_CONFIDENCE_NEXT = re.compile(r"(?i)\bconfidence(?:[ _](?:score|level))?\"? ?[:=] ?\"?$")
_CONFIDENT = re.compile(r"% (?:confident|sure|certain)\b")
_GIVES_UP = re.compile(
    r"(?i)(?:\b(?:cannot|unable to|not able to|not possible to|impossible to)|can't) (?:be )?(?:answer|determin)"
    r"|(?:\bnot|n't)(?: have)? enough information|\binsufficient information"
)
_HEADING = re.compile(r"\s*+[# ]*+[\w -]{1,20}:")
_TRIES_ANYWAY = re.compile(r"(?i)\b(?:but|however|estimate|guess|assuming)\b")
_BOUND = re.compile(r"[<>≤≥≠]|\\(?:[lg]eq?|neq?)\b")
_CORRECTS = re.compile(r"(?i)\b(?:wait|actually|correction|on second thought)\b")


class Statement(NamedTuple):
    """A sentence, and the number that it states."""

    mention: Mention
    start: int
    end: int
    alone: bool
    """Whether the sentence states no other number."""
    bold: bool
    computed: bool
    concludes: bool


def read_number(text: str) -> Answer[Fraction] | None:
    """Return the number that a reply gives as its answer."""
    parts = answer_parts(text)
    mention, marked = _Reading(parts[-1] if parts else text).answer()
    return None if mention is None or mention.value is None else Answer(mention.value, marked or bool(parts))


class _Reading:
    """A reply, with the numbers in it that could be its answer."""

    def __init__(self, reply: str) -> None:
        self.prose = prose = Prose(reply)
        self.text = prose.text
        words = number_words(prose)
        self.words = set(words)
        mentions = sorted(numerals(prose) + words, key=lambda mention: mention.start)
        mentions = [
            mention
            for mention in mentions
            if stands(self.text, mention.start, mention.end) and not self._is_name(mention)
        ]
        self.mentions = [mention for mention in mentions if not self._is_confidence(mention)] or mentions

    def answer(self) -> tuple[Mention | None, bool]:
        """Return the answer, and whether the reply marks it."""
        for mark in marks(self.prose):
            inside = within(self.mentions, mark.start, mark.end)
            if inside and (mark.boxed or follows(self.prose, mark.start, inside[0])):
                retracted = retracted_at(self.prose, mark)
                corrected = self._outcome_after(retracted) if retracted else None
                return (corrected, False) if corrected else (self._stated_first(mark, inside), True)
            if declines(self.prose, mark):
                later = self._statements(within(self.mentions, mark.start, len(self.text)))
                return next((statement.mention for statement in reversed(later) if statement.concludes), None), False
            statements = self._statements(inside)
            # A label before several sentences with numbers heads the working, and marks none of them.
            alone = len(statements) == 1 and not self.text[mark.start : statements[0].start].strip("$ \n")
            if alone and (statements[0].concludes or not self._heads_the_working(mark)):
                return statements[0].mention, True
        mention, marked = self._unlabelled()
        return (None, False) if mention and self._is_in_refusal(mention) else (mention, marked)

    def _heads_the_working(self, mark: Mark) -> bool:
        """Return whether a label has a line to itself, above paragraphs that work towards a conclusion."""
        if not self.text[mark.start : mark.start + 2].strip(" ").startswith("\n"):
            return False
        if _EXPLAINS.match(self.text, mark.end) or _HEADING.match(self.text, mark.end):
            return False
        return any(
            statement.concludes for statement in self._statements(within(self.mentions, mark.end, len(self.text)))[-1:]
        )

    def _is_in_refusal(self, mention: Mention) -> bool:
        """Return whether a number stands in a refusal, and the reply does not go on to try after all."""
        start, end = self.prose.sentence(mention.start)
        refusal = _GIVES_UP.search(self.text, self.prose.sentence(max(start - 3, 0))[0], end)
        if not refusal:
            return False
        return not (_TRIES_ANYWAY.search(self.text, refusal.end(), mention.start) or self._outcome_after(refusal.end()))

    def _outcome_after(self, at: int) -> Mention | None:
        """Return the last number after a position that is concluded, bold or computed, or None."""
        later = self._statements(within(self.mentions, at, len(self.text)))
        return next(
            (
                statement.mention
                for statement in reversed(later)
                if statement.concludes or statement.bold or statement.computed
            ),
            None,
        )

    def _stated_first(self, mark: Mark, inside: Sequence[Mention]) -> Mention | None:
        """Return the first number after a mark, or the result of the sum that it starts."""
        inside = within(inside, mark.start, self.prose.sentence(inside[0].start)[1])
        first = inside[0]
        if mark.boxed and (is_one_of_several(self.prose, mark) or _BOUND.search(self.text, mark.start, mark.end)):
            return None
        if mark.boxed or self._is_operand(first) or self.text[first.end : first.end + 2].strip() in ("=", "≈"):
            results = [mention for mention in inside if self._is_result(mention)]
            # An exact value outranks the approximation that follows it.
            exact = (
                first.value is not None and not self._is_operand(first) and "=" not in self.text[mark.start : mark.end]
            )
            if results and not exact:
                return results[0]
        several = (
            mark.boxed
            and len({mention.value for mention in inside}) > 1
            and not re.search("[(≈]", self.text[first.end : mark.end])
        )
        return None if several or self._is_operand(first) or hedged(self.prose, inside) else first

    def _unlabelled(self) -> tuple[Mention | None, bool]:
        """Return the number that a reply with no answer label gives, and whether the reply marks it as the answer."""
        statements = self._statements(self.mentions)
        if not statements:
            values = {mention.value for mention in self.mentions}
            return self.mentions[0] if len(values) == 1 and not self._is_operand(self.mentions[0]) else None, False
        first, last = statements[0], statements[-1]
        bold = [statement for statement in statements if statement.bold]
        closing = next((statement for statement in reversed(statements) if statement.concludes), None)
        if bold:
            if first.bold and self._answers_first(statements):
                return first.mention, True
            chosen = bold[-1]
            if closing and closing.start > chosen.start:
                return closing.mention, closing.mention.value == chosen.mention.value
            return chosen.mention, True
        if self._answers_first(statements):
            return first.mention, True
        return (closing if closing and self._only_comment_follows(closing, statements) else last).mention, False

    def _only_comment_follows(self, closing: Statement, statements: Sequence[Statement]) -> bool:
        """Return whether any later statements are in other paragraphs, and are no further steps of the working."""
        later = [statement for statement in statements if statement.start > closing.start]
        if not later:
            return True
        in_own_paragraph = "\n\n" in self.text[closing.end - 1 : later[0].start + 1]
        return (
            in_own_paragraph
            and not any(statement.computed for statement in later)
            and not _STEP.search(self.text, closing.end - 1)
        )

    def _answers_first(self, statements: Sequence[Statement]) -> bool:
        """Return whether the first statement is the answer and the rest explains it, rather than builds on it."""
        first, rest = statements[0], statements[1:]
        if not rest:
            return first.alone or first.bold
        worked_before = any(map(self._is_operand, within(self.mentions, 0, first.start)))
        if worked_before or _CORRECTS.search(self.text, first.end):
            return False
        outcomes = [statement for statement in rest if statement.computed or statement.concludes]
        if outcomes and outcomes[-1].mention.value == first.mention.value:
            return first.bold or self._only_comment_follows(outcomes[-1], statements)
        in_own_paragraph = "\n\n" in self.text[first.mention.end : rest[0].mention.start]
        if first.bold:
            return not any(statement.bold for statement in outcomes) and (
                not outcomes or (in_own_paragraph and not self._is_used(first.mention))
            )
        if len(self.text[: first.end].strip(" \n.$%")) <= first.mention.end - first.mention.start:
            return True
        if not first.alone or first.computed or outcomes or self._is_step_by_step(statements):
            return False
        itemised = all(_ITEM.match(self.text, statement.start) for statement in rest)
        return in_own_paragraph or itemised or bool(_EXPLAINS.match(self.text, first.end))

    def _is_step_by_step(self, statements: Sequence[Statement]) -> bool:
        """Return whether the reply works forward: by words such as "then", or by one sentence to each paragraph."""
        if any(_NEXT_STEP.match(self.text, mention.start) for mention in (statements[0], statements[-1])):
            return True
        paragraphs = self.text.split("\n\n")
        one_each = len(paragraphs) == len(statements) and not any(
            re.search(r"\n|\. ", paragraph) for paragraph in paragraphs
        )
        return one_each and not _EXPLAINS.match(self.text, statements[0].end)

    def _is_used(self, mention: Mention) -> bool:
        """Return whether later working takes this number up."""
        later = within(self.mentions, mention.end, len(self.text))
        return any(mention.value == mention.value and self._is_operand(mention) for mention in later)

    def _statements(self, mentions: Sequence[Mention]) -> list[Statement]:
        """Return a statement for each sentence that states one of the numbers."""
        bold, in_lists = set(in_bold(self.prose, mentions)), listed(self.prose, mentions)
        statements = []
        for (start, end), members in groupby(mentions, lambda mention: self.prose.sentence(mention.start)):
            main = [
                mention
                for mention in members
                if mention in bold or not (mention in in_lists or self._is_aside(mention))
            ]
            main = [mention for mention in main if mention not in self.words or mention in bold] or main
            if main and not _CHECKS.match(self.text, start) and self.text[end - 1] != "?":
                stated = next((mention for mention in reversed(main) if mention in bold), None) or self._stated(main)
                concludes = bool(
                    CONCLUDES.search(self.text, start, stated.start) or _SUMS_UP.match(self.text, stated.end)
                )
                alone = len({mention.value for mention in main}) == 1
                statements.append(
                    Statement(stated, start, end, alone, stated in bold, self._is_result(stated), concludes)
                )
        # Small counts in words are everywhere in prose, so they yield to digits.
        return [
            statement
            for statement in statements
            if statement.mention not in self.words or statement.bold or statement.concludes
        ] or statements

    def _stated(self, main: Sequence[Mention]) -> Mention:
        """Return the number that a sentence is about: that of its conclusion, and of its main clause."""
        turns = list(CONCLUDES.finditer(self.text, main[0].end, main[-1].start))
        main = within(main, turns[-1].end(), len(self.text)) if turns else main
        opens_with_reason = _REASON.match(self.text[self.prose.sentence(main[0].start)[0] : main[0].start].lstrip())
        reason = _REASON.search(self.text, main[0].end, main[-1].start)
        if reason and not opens_with_reason and not any(map(self._is_result, main)):
            main = within(main, 0, reason.start())
        return (
            [mention for mention in main if self._is_result(mention) or self.prose.before(mention.start, _IS)] or main
        )[-1]

    def _is_name(self, mention: Mention) -> bool:
        """Return whether a number only names something, as in "Step 2", "GPT-4" and a numbered list."""
        numbers_a_line = _NUMBERS_A_LINE.match(self.text, mention.end) and self.prose.before(
            mention.start, _LINE_START, 9
        )
        if numbers_a_line and mention.start == 0:
            return mention.value == 1 and bool(re.search(r"\n2[.)]\s", self.text))
        return bool(numbers_a_line or self.prose.before(mention.start, _NAMES_NEXT, 12))

    def _is_confidence(self, mention: Mention) -> bool:
        return bool(self.prose.before(mention.start, _CONFIDENCE_NEXT, 24) or _CONFIDENT.match(self.text, mention.end))

    def _is_aside(self, mention: Mention) -> bool:
        """Return whether a number is a term of a sum or sets the scene, as in "more than 50" and "in 2019"."""
        scene = self.prose.before(mention.start, _SETS_THE_SCENE, 28) or _DESCRIBES.match(self.text, mention.end)
        return bool(scene) or self._is_operand(mention)

    def _is_operand(self, mention: Mention) -> bool:
        return bool(
            _OPERATOR_NEXT.match(self.text, mention.end) or self.prose.before(mention.start, _OPERATOR_LAST, 16)
        )

    def _is_result(self, mention: Mention) -> bool:
        return bool(self.prose.before(mention.start, _EQUALS, 20)) and not self._is_operand(mention)
