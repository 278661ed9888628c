"""The places where a reply marks its answer: a label, a box or bold type."""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from equipoise.scoring.reading.answer import Answer
from equipoise.scoring.reading.fields import after_parts, closing_brace, named_parts
from equipoise.scoring.reading.matching import tidy
from equipoise.scoring.reading.text import Mention, Prose, Span, within

ANSWER_NAMES = (
    *("finalanswer", "answer", "correctanswer", "answerletter", "choice", "option", "correctoption", "selectedoption"),
    *("finalresult", "result", "solution", "prediction", "label", "value"),
)
"""The JSON fields and the tags that hold an answer, the most telling first."""

MOST_MARKS = 100
"""Only a reply's last marks count, which keeps a reply that repeats itself quick to read."""

_NOUN = (
    r"answer|correct one|(?:correct|right|best|closest|final|my) (?:option|choice|result|letter)"
    r"|(?<![^\n])(?:choice|option(?=:))|respuesta(?: correcta| final)?|réponse|antwort|resposta|risposta|ответ"
)
_VERB = r"(?:is|(?:would|must|should|will|has to) be|es|est|ist|lautet|é|è)\b(?: ?:)?"
_LABEL = re.compile(
    rf"(?i)\b(?:{_NOUN})(?:[\"']? ?[:=]| ?[-—→] | \([^()\n]{{1,30}}\):| in \w{{1,20}}:"
    rf"|(?: (?:to|for) [^\n.]{{1,100}}?| here|,? (?:then|therefore),?)? {_VERB})"
    r"|(?<![^\n])[# ]{0,7}(?:the )?(?:final )?answer ?(?=\n)"
    r"|(?:答案|答え|正解|정답|故选)(?:[是为為はは은]|选)? ?:?"
    # GSM8K's mark has a bare answer after it. A Markdown heading has words.
    r"|####(?<!#####)(?= ?[^\s#]{1,30} ?(?:\n|$)(?<!:\n)| ?[-$\d][\d.,]{0,30}(?<!\.) \w{1,20}\s*+$)"
    r"|(?P<box>\\boxed ?\{|\[\[(?=[^\[\]\n]{1,30}\]\]))|\\boxed "
)
_NOT_ITS_OWN = re.compile(
    r"(?i)\b(?:wrong|incorrect|tempting|naive|intuitive|common|previous|earlier|original|initial|first|your|their"
    r"|(?:second|next)[ -]best|(?:an)?other(?: possible| plausible)?|alternative"
    r"|(?:students|people|some|many) (?:think|believe|assume|say)(?: that)? the"
    r"|(?:find|get|check|verify|calculate|compute|determine|format) (?:the|our|my|this)(?: final)?) $"
)
_SUPPOSED = re.compile(r"(?i)\b(?:if|unless|otherwise|had|whether|suppose|(?:might|may|could) (?:think|say))\b")
_NO_ANSWER = re.compile(
    r"(?i)[\s\"'(\[]*+(?:n/a\b|none\b|unknown|unclear|undefined|impossible|infinit|-?\\infty|-?∞|neither"
    r"|no (?:answer|solution)"
    r"|not (?:among|listed|given|available|known|possible|determin|provided|in the)|(?:it |I )?can(?:no|')t)"
)
_RETRACTS = re.compile(
    r"(?i)(?<![^\n.!?]) ?(?:(?:hmm|oh|oops|but|sorry),? ){0,2}(?:wait,? no\b|no,? wait|scratch that|on second thought"
    r"|(?:wait|actually|no),? that(?:'s| is) (?:wrong|incorrect|not right)"
    r"|(?:(?:wait|actually),? )?I made (?:a mistake|an error)[:.]|correction:)"
)
_ANSWER_LINE = re.compile(r"(?im)^[#* ]*+(?:final )?answer\**:")
_BOX_BEFORE = re.compile(r"\\boxed ?\{([^\n]{1,40})\}[$ ]*(?:,|,? ?(?:and|or))[$ ]*(?:\w ?= ?)?[$ ]*\\boxed ?\{\Z")
_DIRECTLY = re.compile(
    r"(?i)(?:[\s\"'(\[{$:=≈~>#+—-]|\\boxed|\b(?:about|approximately|approx\.|around|roughly|exactly|definitely|clearly"
    r"|probably|most|likely|therefore|thus|then|indeed|actually|still|simply|just|option|choice|letter)(?![a-z]))*+"
)
_ALTERNATIVE = re.compile(r"[)\]$%°]{0,2}(?: ?[/&-] ?|,? (?:or|and|to)(?: maybe| possibly| perhaps)? )[(\[$]{0,2}")
_LIST_SEPARATOR = re.compile(r"[)\]$]?(?:,| ?[;|]|(?<=[A-Z)])(?= \(?[A-Z]\b)) ?[(\[$]?")
_LIST_GOES_ON = re.compile(r"[)\]$]?(?:[,;]| \| | \(?[A-Z]\b|\.?\s*+$|\.?\n|\. | and | or |\})")
_OWN_CLAUSE = re.compile(r"[)\]]? (?:is|was|are|would|does|has)\b")
_STARRED_BOLD = re.compile(r"\*\*(?=\S)[^\n]{1,300}?\*\*(?!\*)")
_LINE_LEAD = re.compile(r"[\s#>•+-]*+(?:\d{1,2}[.)] )?")
CONCLUDES = re.compile(
    r"(?i)\b(?:therefore|thus|hence|so(?! that| far| on| many| much)|consequently|in (?:conclusion|total|all|the end)"
    r"|altogether|together|overall(?=,)|finally|(?:this|that|which) (?:means|gives|leaves|makes"
    r"|rounds|converts|simplifies))\b|∴|所以|因此"
)


class Mark(NamedTuple):
    """The span that a label or a box points to. A label's runs to the next blank line."""

    start: int
    end: int
    boxed: bool


def answer_parts(text: str) -> list[str]:
    """Return the JSON fields or tags that hold the answer, or none if an "Answer:" line follows them."""
    return [] if _ANSWER_LINE.search(text, after_parts(text)) else named_parts(text, ANSWER_NAMES)


def marks(prose: Prose) -> Iterator[Mark]:
    """Yield the reply's labels and boxes, last first. "The wrong answer is" and "if so, it would be" are none."""
    text = prose.text
    for label in list(_LABEL.finditer(text))[: -MOST_MARKS - 1 : -1]:
        if label["box"]:
            yield Mark(label.end(), _box_end(text, label), True)
            continue
        lead_in = text[max(prose.sentence(label.start())[0], label.start() - 200) : label.start()]
        supposed = _SUPPOSED.search(lead_in) and ("would" in label[0] or not re.search(r",|\bthen\b", lead_in))
        if not supposed and not prose.before(label.start(), _NOT_ITS_OWN):
            ahead = text[label.end() : label.end() + 2000]
            start = len(ahead) - len(ahead.lstrip("$ \n"))
            end = ahead.find("\n\n", start)
            yield Mark(label.end(), label.end() + (len(ahead) if end < 0 else end), False)


def _box_end(text: str, box: re.Match[str]) -> int:
    """Return the position at which a boxed answer closes."""
    if box[0] == "[[":
        return text.index("]]", box.end())
    return closing_brace(text, box.end(), 500) or box.end()


def is_one_of_several(prose: Prose, mark: Mark) -> bool:
    """Return whether a box is offered together with a different one just before it."""
    other = prose.before(mark.start, _BOX_BEFORE, 80)
    return bool(other and other[1] != prose.text[mark.start : mark.end])


def retracted_at(prose: Prose, mark: Mark) -> int | None:
    """Return where the reply goes on to take its answer back, as with "Wait, no"."""
    match = _RETRACTS.search(prose.text, mark.start, mark.start + 2000)
    return match.end() if match else None


def declines(prose: Prose, mark: Mark) -> bool:
    """Return whether the mark says that there is no answer, which withdraws whatever came before it."""
    return bool(_NO_ANSWER.match(prose.text, mark.start))


def follows(prose: Prose, start: int, mention: Mention) -> bool:
    """Return whether a mention comes straight after a place, but for brackets and words such as "about"."""
    return mention.start - start < 80 and bool(_DIRECTLY.fullmatch(prose.text, start, mention.start))


def hedged(prose: Prose, mentions: Sequence[Mention]) -> bool:
    """Return whether the first mention is offered together with the next, as in "3 or 4" and "A, B"."""
    if len(mentions) < 2 or mentions[0].value == mentions[1].value or _restated(prose, mentions[0], mentions[1]):
        return False
    text, between = prose.text, (mentions[0].end, mentions[1].start)
    if _ALTERNATIVE.fullmatch(text, *between):
        return not _OWN_CLAUSE.match(text, mentions[1].end)
    separator = _LIST_SEPARATOR.match(text, between[0])
    return bool(separator and separator.end() == between[1] and _LIST_GOES_ON.match(text, mentions[1].end))


def _restated(prose: Prose, first: Mention, second: Mention) -> bool:
    """Return whether the second mention repeats the first, as in "0.5, or 50%" and "1/3 or 0.33"."""
    if not (isinstance(first.value, Fraction) and isinstance(second.value, Fraction)):
        return False
    percent = prose.text.startswith("%", second.end)
    rounded = "." in prose.text[second.start : second.end] and re.search("/|frac", prose.text[first.start : first.end])
    return bool(percent or rounded) and math.isclose(first.value * (100 if percent else 1), second.value, rel_tol=0.02)


def in_bold(prose: Prose, mentions: Sequence[Mention]) -> list[Mention]:
    """Return the mentions that have a bold span to themselves, other than in a heading or as the label of a line."""
    spans = ((within(mentions, *span), span) for span in prose.bold)
    return [
        inside[0]
        for inside, span in spans
        if len({mention.value for mention in inside}) == 1 and not _is_heading(prose, span)
    ]


def _is_heading(prose: Prose, span: Span) -> bool:
    start, end = prose.line(span[0])
    if not _LINE_LEAD.fullmatch(prose.text, start, span[0]):
        return False
    numbered = re.match(r"(?i)step \d|\d+[.)] \w+ \w+ \w", prose.text[slice(*span)])
    return (
        bool(numbered) or "#" in prose.text[start : span[0]] or ":" in prose.text[span[1] - 1 : min(span[1] + 1, end)]
    )


def listed(prose: Prose, mentions: Sequence[Mention]) -> set[Mention]:
    """Return the mentions that stand in a list with others."""
    return {
        mention
        for pair in pairwise(mentions)
        if hedged(prose, pair) and pair[0].value is not None and pair[1].value is not None
        for mention in pair
    }


def _bold_texts(text: str) -> list[str]:
    """Return the texts in bold type, other than headings. Each keeps its symbols, as in `**a*b**`."""
    styled = Prose(text)
    as_written = {Prose(match[0]).text: tidy(match[0]) for match in _STARRED_BOLD.finditer(text)}
    texts = [styled.text[slice(*span)] for span in styled.bold if not _is_heading(styled, span)]
    return [as_written.get(bold, bold) for bold in texts]


def read_text(text: str) -> Answer[str]:
    """Return the text that the reply marks as its answer, or else the whole reply."""
    if text.isascii() and text.isalnum():  # A single word marks nothing, and is the commonest reply.
        return Answer(text, False)
    if parts := answer_parts(text):
        return Answer(parts[-1], True)
    # LaTeX stays as it was written, since the target may be LaTeX too.
    prose, bold = Prose.verbatim(tidy(text)), _bold_texts(text)
    for mark in marks(prose):
        if line := prose.text[mark.start : mark.end].strip().partition("\n")[0]:
            if not mark.boxed and not prose.text[: mark.start].rstrip().endswith(":"):  # It is part of a sentence.
                line = re.split(r"(?<=[a-z]{3}|.\d\d|..\d)\. ", line)[0]
                line = next((part for part in bold if line.startswith((f"{part}, the ", f"{part}, which "))), line)
            return Answer(re.sub(r"^\\text(?:bf)?\{([^{}]*)\}$|^\$([-\d.,]+)\$\.?$", r"\1\2", line), True)
    return Answer(bold[0], True) if len(bold) == 1 else Answer(text, False)
