"""The places where a reply marks its answer: a label, a box or bold type."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from equipoise.rulebooks.rulebook import Answer
from equipoise.rulebooks.two.fields import named_parts
from equipoise.rulebooks.two.text import Mention, Prose, Span, tidy, within

ANSWER_NAMES = ("finalanswer", "answer", "correctanswer", "choice", "option", "finalresult", "result", "solution")
"""The JSON fields and the tags that hold an answer, the most telling first."""

MOST_MARKS = 100
"""Only a reply's last marks count, which keeps a reply that repeats itself quick to read."""

_NOUN = (
    r"answer|correct one|(?:correct|right|best|closest|final|my) (?:option|choice|result|letter)"
    r"|(?<![^\n])(?:choice|option(?=:))|respuesta(?: correcta| final)?|réponse|antwort|resposta|risposta|ответ"
)
_VERB = r"(?:is|(?:would|must|should|will|has to) be|es|est|ist|lautet|é|è)\b(?: ?:)?"
_LABEL = re.compile(
    rf"(?i)\b(?:{_NOUN})(?:[\"']? ?[:=]| ?[-—] | \([^()\n]{{1,30}}\):"
    rf"|(?: (?:to|for) [^\n.]{{1,100}}?| here|,? (?:then|therefore),?)? {_VERB})"
    r"|(?<![^\n])[# ]{0,7}(?:the )?(?:final )?answer ?(?=\n)"
    r"|(?:答案|答え|正解|정답|故选)(?:[是为為はは은]|选)? ?:?"
    # GSM8K's mark has a bare answer after it. A Markdown heading has words.
    r"|####(?<!#####)(?= ?[^\s#]{1,30} ?(?:\n|$)(?<!:\n)| ?[-$\d][\d.,]{0,30}(?<!\.) \w{1,20}\s*+$)"
    r"|(?P<box>\\boxed ?\{|\[\[(?=[^\[\]\n]{1,30}\]\]))|\\boxed "
)
_NOT_ITS_OWN = re.compile(
    r"(?i)\b(?:wrong|incorrect|tempting|naive|intuitive|common|previous|earlier|original|initial|first|your|their"
    r"|(?:find|get|check|verify|calculate|compute|determine|format) (?:the|our|my|this)(?: final)?) $"
)
_SUPPOSED = re.compile(r"(?i)\b(?:if|unless|otherwise|had|whether|suppose|(?:might|may|could) (?:think|say))\b")
_NO_ANSWER = re.compile(
    r"(?i)[\s\"'(\[]*+(?:n/a\b|none\b|unknown|unclear|undefined|impossible|infinit|neither|no (?:answer|solution)"
    r"|not (?:among|listed|given|available|known|possible|determin|provided|in the)|(?:it |I )?can(?:no|')t)"
)
_DIRECTLY = re.compile(
    r"(?i)(?:[\s\"'(\[{$:=≈~>#+—-]|\\boxed|\b(?:about|approximately|approx\.|around|roughly|exactly|definitely|clearly"
    r"|probably|most|likely|therefore|thus|then|indeed|actually|still|simply|just|option|choice|letter)(?![a-z]))*+"
)
_ALTERNATIVE = re.compile(r"[)\]$%°]{0,2}(?: ?[/&-] ?|,? (?:or|and|to)(?: maybe| possibly| perhaps)? )[(\[$]{0,2}")
_COMMA = re.compile(r"[)\]$]?, ?[(\[$]?")
_LIST_GOES_ON = re.compile(r"[)\]$]?(?:,|\.?\s*+$|\.?\n|\. | and | or |\})")
_OWN_CLAUSE = re.compile(r"[)\]]? (?:is|was|are|would|does|has)\b")
_BRACE = re.compile(r"[{}]")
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


def marks(prose: Prose) -> Iterator[Mark]:
    """The reply's labels and boxes, last first. "The wrong answer is" and "if so, the answer would be" are none."""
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
    if box[0] == "[[":
        return text.index("]]", box.end())
    depth = 1
    for brace in _BRACE.finditer(text, box.end(), box.end() + 500):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return box.end()


def declines(prose: Prose, mark: Mark) -> bool:
    """Whether the mark says that there is no answer, which withdraws whatever came before it."""
    return bool(_NO_ANSWER.match(prose.text, mark.start))


def follows(prose: Prose, start: int, mention: Mention) -> bool:
    """Whether a mention comes straight after a place, but for brackets and words such as "about"."""
    return mention.start - start < 80 and bool(_DIRECTLY.fullmatch(prose.text, start, mention.start))


def hedged(prose: Prose, found: Sequence[Mention]) -> bool:
    """Whether the first mention is offered together with the next, as in "3 or 4" and "A, B"."""
    if len(found) < 2 or found[0].value == found[1].value:
        return False
    text, between = prose.text, (found[0].end, found[1].start)
    if _ALTERNATIVE.fullmatch(text, *between):
        return not _OWN_CLAUSE.match(text, found[1].end)
    return bool(_COMMA.fullmatch(text, *between) and _LIST_GOES_ON.match(text, found[1].end))


def in_bold(prose: Prose, found: Sequence[Mention]) -> list[Mention]:
    """The mentions that have a bold span to themselves, other than in a heading or as the label of a line."""
    spans = ((within(found, *span), span) for span in prose.bold)
    return [
        inside[0] for inside, span in spans if len({one.value for one in inside}) == 1 and not _is_heading(prose, span)
    ]


def _is_heading(prose: Prose, span: Span) -> bool:
    start, end = prose.line(span[0])
    if not _LINE_LEAD.fullmatch(prose.text, start, span[0]):
        return False
    numbered = re.match(r"(?i)step \d|\d+[.)] \w+ \w+ \w", prose.text[slice(*span)])
    return (
        bool(numbered) or "#" in prose.text[start : span[0]] or ":" in prose.text[span[1] - 1 : min(span[1] + 1, end)]
    )


def listed(prose: Prose, found: Sequence[Mention]) -> set[Mention]:
    """The mentions that stand in a list with others."""
    return {
        one
        for pair in pairwise(found)
        if hedged(prose, pair) and pair[0].value is not None and pair[1].value is not None
        for one in pair
    }


def read_text(text: str) -> Answer[str]:
    """What the reply marks as its answer, or else all of it."""
    if parts := named_parts(text, ANSWER_NAMES):
        return Answer(parts[-1], True)
    # LaTeX stays as it was written, since the target may be LaTeX too.
    prose = Prose.verbatim(tidy(text))
    for mark in marks(prose):
        if line := prose.text[mark.start : mark.end].strip().partition("\n")[0]:
            if not mark.boxed and not prose.text[: mark.start].rstrip().endswith(":"):  # It is part of a sentence.
                line = re.split(r"(?<=[a-z]{3}|.\d\d|..\d)\. ", line)[0]
            return Answer(re.sub(r"^\\text(?:bf)?\{([^{}]*)\}$", r"\1", line), True)
    styled = Prose(text)
    bold = [span for span in styled.bold if not _is_heading(styled, span)]
    return Answer(styled.text[slice(*bold[0])], True) if len(bold) == 1 else Answer(text, False)
