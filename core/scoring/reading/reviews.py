"""Reads the findings in a critic's review of a design, and whether each blocks the study."""

import re
from collections.abc import Iterator

_LEADING = re.compile(r"(?i)^[\W\d]*(blocking|blocker|note)\b[*_ ]*(?:[:\])]|[-–—] )[*_: ]*(.*)$")
_SHOUTED = re.compile(r"(?<![A-Za-z])(BLOCK(ING|ERS?)?|CRITICAL|FATAL|NO-GO)(?![A-Za-z])")
_BLOCKING = re.compile(
    r"(?i)[(\[|*\"']\s*(block(ing|er)|critical|major)\s*[)\]|*\"']|^[\W\d]*block(ing|ers?)( \w+)?(\W*$|[.?])"
    r"|\b(severity|priority|level|type|status)\W+(block(ing|er)|critical|fatal|high|major)\b"
    r"|\b(block(ing|er)|critical|fatal|must[ -]fix)( \w+){0,2}[*_]*:"
    r"|([-–—:]|\bis|\bare)( an?)? block(ing|ers?)\b(?! by)"
    r"|\b(should|must|do)( not|n't) (be )?(run|proceed)|\binvalidates\b|\bneeds[ -]redesign"
)
_NOT_BLOCKING = re.compile(
    r"(?i)\b(no|non|not|nothing|zero|none of (these|them)|enough to be)\W+(is |are |a )?block(ing|ers?)\b"
    r"|\b(no|not|nothing)\W+(critical|fatal)\b"
    r"|(block(ing|ers?)|critical)( \w+)?\W+(none( found| identified)?|n/a|false|no)\W*$"
)
_NONE = re.compile(r"(?i)\W*(none( found| identified)?|n/a)\W*$")
_VERDICT = re.compile(r"(?i)^[\W\d]*(?:final |overall )?verdict\b[*_\" ]*(?:[:=–—-]\W*(.*))?$")
_GOOD_VERDICT = re.compile(
    r"(?i)\W*(go|ok|pass(ed)?|approved?|sound|proceed|ready|no (blocking )?findings)( to (run|proceed))?\W*$"
)
_NO_FINDINGS = re.compile(r"(?m)(?i:^\W*(verdict\W+)?no (blocking )?findings)\W*$|[:.] \W*NO FINDINGS\W*$")
_ASIDE = re.compile(r"\W*Note\b")


def is_in_form(text: str) -> bool:
    """Return whether a review that blocks nothing says so. A "Note:" under free prose is an aside, not a finding."""
    lines = [line for line in text.splitlines() if line.strip()]
    notes = [line for line in lines if (leading := _LEADING.match(line)) and leading[1].lower() == "note"]
    aside = len(notes) == 1 and notes[0] != lines[0] and _ASIDE.match(notes[0])
    return bool(_NO_FINDINGS.search(text) or (notes and not aside))


def findings_in(text: str) -> Iterator[tuple[bool, str]]:
    """Yield whether each finding blocks, and its words. Critics seldom keep to the form that they were asked for."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    for at, line in enumerate(lines):
        leading, verdict = _LEADING.match(line), _VERDICT.match(line)
        affirmed, following = _NOT_BLOCKING.sub("", line), "".join(lines[at + 1 : at + 2])
        if len(line.split()) <= 4 and not (leading and leading[2]) and _NONE.match(following):
            continue  # A heading with nothing under it.
        if leading and leading[1].lower() == "note":
            yield bool(_SHOUTED.search(affirmed)), leading[2]
        elif leading and leading[2] and _LEADING.match(affirmed):
            yield True, leading[2]
        elif verdict:
            if not _GOOD_VERDICT.match(verdict[1] or following):
                yield True, line if verdict[1] else f"{line} {following}"
        elif _SHOUTED.search(affirmed) or _BLOCKING.search(affirmed):
            # A bare label, such as "Severity: BLOCKING", says what it is about in the lines around it.
            yield True, line if len(line.split()) > 4 else " ".join(lines[max(at - 1, 0) : at + 2])
