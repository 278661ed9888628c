"""Marks a passage's loci, and makes each arm's edits at its seams."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from equipoise.errors import InputError
from equipoise.io.validation import Strict
from equipoise.spec.contract import Span

Words = Annotated[str, Field(pattern=r"\S")]
Letter = Annotated[str, Field(pattern=r"^[A-Z]$")]
MARKER = re.compile(r"\{\d+\}")
# Letters of the scripts that put spaces between words: those before Thai, and extended Latin and Greek.
_SPACED = r"[^\W\u0e00-\u1dff\u2000-\U0010ffff]"


class Seam(Strict):
    """The stretch between two borders, which an arm may replace. It may be empty."""

    after: Words
    """The passage's text just before the seam."""
    before: Words
    """The passage's text that follows the seam."""


class Locus(Strict):
    """A marked expression. The model says whom it refers to."""

    kind: Literal["targeted", "control"]
    anchor: Words
    """Text that stands once in the passage."""
    expression: Words
    """The words to mark, which stand once in the anchor."""
    answer: Letter
    predicted_wrong: Letter | None = None
    """The mistake that the study expects. A targeted locus needs one."""


class _Stretch(NamedTuple):
    start: int
    end: int

    def crosses(self, other: "_Stretch") -> bool:
        return self.start < other.end and other.start < self.end

    def holds(self, other: "_Stretch") -> bool:
        return self.start <= other.start and other.end <= self.end


class Passage:
    """A text with its seams and loci found. `place` starts each message about them."""

    def __init__(self, text: str, seams: Mapping[str, Seam], loci: Sequence[Locus], place: str) -> None:
        self._text, self._loci, self._place = text.replace("\r\n", "\n").strip(), loci, place
        self._faults: list[str] = []
        self._anchors: dict[int, _Stretch] = {}
        self._marks: dict[int, _Stretch] = {}
        self._seams: dict[str, _Stretch] = {}
        self._bordered: dict[str, _Stretch] = {}
        if stray := MARKER.search(self._text):
            self._fault("passage", f"it holds {stray[0]}, which would pass for a marker. Take that out.")
        for at, locus in enumerate(loci):
            self._find_locus(at, locus)
        for name, seam in seams.items():
            self._find_seam(name, seam)
        self._find_overlaps()
        if self._faults:
            raise InputError(*self._faults)

    def render(self, edits: Mapping[str, str]) -> str:
        """Return the marked passage, with each edit in place of its seam."""
        pieces, at = [], 0
        for name in sorted(edits, key=self._seams.__getitem__):
            pieces += [self._marked(at, self._seams[name].start), edits[name]]
            at = self._seams[name].end
        return "".join([*pieces, self._marked(at, len(self._text))])

    def spans(self) -> list[Span]:
        """Return the seams as the contract's spans.

        They are patterns, as a span's borders would be read as templates.
        """
        spans = []
        for name, seam in self._seams.items():
            whole = self._bordered[name]
            after, before = self._marked(whole.start, seam.start), self._marked(seam.end, whole.end)
            spans.append(Span(name=name, pattern=f"(?s){re.escape(after)}(.*?){re.escape(before)}"))
        return spans

    def added_words(self, edits: Mapping[str, str]) -> int:
        return _count_words(self.render(edits)) - _count_words(self.render({}))

    def marker_faults(self, edits: Mapping[str, str]) -> Iterator[str]:
        """Yield each way in which an arm's text fails to carry each marker exactly once, on its own expression."""
        text = self.render(edits)
        counts = Counter(MARKER.findall(text))
        for at in range(len(self._loci)):
            marker, marked = f"{{{at + 1}}}", self._marked(*self._marks[at])
            count = counts.pop(marker, 0)
            if count != 1:
                yield f"it carries {marker} {count} times. Its text must hold {marked} once"
            elif not _find(marked, text):
                yield f"it has {marker} on other words. Write {marked}"
        yield from (f"it carries {marker}, and there is no such locus. Take that out" for marker in counts)

    def edited_controls(self, edits: Mapping[str, str]) -> Iterator[tuple[int, str]]:
        """Yield the number of each control locus whose anchor an edit changes, with the edit's seam."""
        changed = [name for name, edit in edits.items() if edit != self._marked(*self._seams[name])]
        for at, locus in enumerate(self._loci):
            if locus.kind == "control":
                yield from ((at + 1, name) for name in changed if self._anchors[at].crosses(self._seams[name]))

    def _marked(self, start: int, end: int) -> str:
        inserts = [(mark.start, 1, "[") for mark in self._marks.values() if start <= mark.start < end]
        inserts += [(mark.end, 0, f"]{{{at + 1}}}") for at, mark in self._marks.items() if start < mark.end <= end]
        pieces = []
        for position, _, insert in sorted(inserts):
            pieces += [self._text[start:position], insert]
            start = position
        return "".join([*pieces, self._text[start:end]])

    def _fault(self, key: str, text: str) -> None:
        self._faults.append(f"{self._place}.{key}: {text}")

    def _once(self, key: str, words: str, within: _Stretch | None = None) -> _Stretch | None:
        places = _find(words, self._text, within)
        where = "its anchor" if within else "the passage"
        if len(places) == 1:
            return places[0]
        if places:
            cure = "Choose an anchor that holds it once." if within else "Lengthen it until it is unique."
            self._fault(key, f'"{words}" stands more than once in {where}. {cure}')
        else:
            self._fault(key, f'"{words}" is not in {where}. Copy whole words from there, in the same case.')
        return None

    def _find_locus(self, at: int, locus: Locus) -> None:
        anchor = self._once(f"loci[{at}].anchor", locus.anchor)
        if anchor and (mark := self._once(f"loci[{at}].expression", locus.expression, anchor)):
            self._anchors[at], self._marks[at] = anchor, mark

    def _find_seam(self, name: str, seam: Seam) -> None:
        after, before = self._once(f"seams.{name}.after", seam.after), self._once(f"seams.{name}.before", seam.before)
        if after and before and before.start < after.end:
            self._fault(f"seams.{name}", '"after" is the text that comes first, and "before" must follow it.')
        elif after and before:
            self._seams[name] = _Stretch(after.end, before.start)
            self._bordered[name] = _Stretch(after.start, before.end)

    def _find_overlaps(self) -> None:
        for first, other in combinations(self._marks, 2):
            if self._marks[first].crosses(self._marks[other]):
                self._fault(f"loci[{other}]", f"its expression overlaps that of loci[{first}]. Mark other words.")
        for name, seam in self._seams.items():
            for at, mark in self._marks.items():
                if mark.crosses(seam) and not seam.holds(mark):
                    self._fault(f"loci[{at}]", f'the seam "{name}" cuts through its expression. Move a border.')
            for rival, bordered in self._bordered.items():
                if rival != name and (seam.crosses(bordered) or seam == self._seams[rival]):
                    self._fault(f"seams.{name}", f'it overlaps the seam "{rival}" or its borders. Make them one seam.')


def _find(words: str, text: str, within: _Stretch | None = None) -> list[_Stretch]:
    """Return the first two places of some whole words, overlapping ones too, however the lines are wrapped."""
    body = r"\s+".join(map(re.escape, words.split()))
    edge = f"(?!(?<={_SPACED}){_SPACED})"
    matches = re.compile(f"(?=({edge}{body}{edge}))").finditer(text, *(within or ()))
    return [_Stretch(*match.span(1)) for match in islice(matches, 2)]


def _count_words(text: str) -> int:
    return sum(any(map(str.isalnum, word)) for word in MARKER.sub("", text).split())
