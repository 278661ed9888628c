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
from equipoise.spec.contrasts import listed

Words = Annotated[str, Field(pattern=r"\S")]
Letter = Annotated[str, Field(pattern=r"^[A-Z]$")]
MARKER = re.compile(r"\{\d+\}")
_MARKED = re.compile(r"\[([^\[\]]*)\]\{\d+\}")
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
    """A "targeted" locus counts in the score. A "control" locus lies in text that no arm changes."""
    anchor: Words | None = None
    """Text that stands once in the passage. A finished file that carries its own markers needs none."""
    expression: Words
    """The words to mark, which stand once in the anchor."""
    answer: Letter
    """The roster's letter for the person whom the expression refers to."""
    predicted_wrong: str | list[str] | None = None
    """The mistake that the study expects, or a list of them. A targeted locus needs one."""

    @property
    def predictions(self) -> list[str]:
        """The wrong answers that the design predicts for this locus."""
        return list(dict.fromkeys(listed(self.predicted_wrong or [])))


class _Stretch(NamedTuple):
    """A range of characters in a passage."""

    start: int
    end: int

    def crosses(self, other: "_Stretch") -> bool:
        """Return whether two ranges overlap."""
        return self.start < other.end and other.start < self.end

    def holds(self, other: "_Stretch") -> bool:
        """Return whether another range lies within this one."""
        return self.start <= other.start and other.end <= self.end


class Passage:
    """A text with its seams and loci found. `place` starts each message about them.

    `finished` is the name of the file, if the text is an arm's finished one. Such a text may carry its own markers.
    """

    def __init__(
        self, text: str, seams: Mapping[str, Seam], loci: Sequence[Locus], place: str, finished: str | None = None
    ) -> None:
        self._name = finished or "the passage"
        self._signs = {at: ("[", f"]{{{at + 1}}}") for at in range(len(loci))}
        """What stands before and after each marked expression."""
        self._text, self._loci, self._place = text.replace("\r\n", "\n").strip(), loci, place
        self._faults: list[str] = []
        self._anchors: dict[int, _Stretch] = {}
        self._marks: dict[int, _Stretch] = {}
        self._seams: dict[str, _Stretch] = {}
        self._bordered: dict[str, _Stretch] = {}
        stray = MARKER.search(self._text)
        if stray and finished:
            self._take_markers()
        elif stray:
            self._fault("passage", f"it holds {stray[0]}, which would pass for a marker. Take that out.")
        for at, locus in enumerate(loci):
            if stray and finished:
                self._anchor_marked(at, locus)
            else:
                self._find_locus(at, locus)
        for name, seam in seams.items():
            self._find_seam(name, seam)
        self._find_overlaps()
        if self._faults:
            raise InputError(*self._faults)

    def render(self, edits: Mapping[str, str], *, marked: bool = True) -> str:
        """Return the passage, with or without its markers, and with each edit in place of its seam."""
        pieces, at, stretch = [], 0, self._marked if marked else self._plain
        for name in sorted(edits, key=self._seams.__getitem__):
            pieces += [stretch(at, self._seams[name].start), edits[name] if marked else _MARKED.sub(r"\1", edits[name])]
            at = self._seams[name].end
        return "".join([*pieces, stretch(at, len(self._text))])

    def questions(self) -> str:
        """Return a numbered line for each locus, which quotes its anchor with the expression in brackets."""
        lines = []
        for at, locus in enumerate(self._loci):
            if locus.anchor is None:
                raise InputError(f'{self._place}.loci[{at}]: "questions" quotes each locus\'s anchor. Give it one.')
            anchor, mark = self._anchors[at], self._marks[at]
            quote = f"{self._plain(anchor.start, mark.start)}[{self._plain(*mark)}]{self._plain(mark.end, anchor.end)}"
            lines.append(f"{at + 1}. {' '.join(quote.split())}")
        return "\n".join(lines)

    def seam_texts(self) -> dict[str, str]:
        """Return what the text has at each seam."""
        return {name: self._marked(*seam) for name, seam in self._seams.items()}

    def spans(self, *, marked: bool = True) -> list[Span]:
        """Return the seams as the contract's spans.

        They are patterns, as a span's borders would be read as templates.
        """
        spans, stretch = [], self._marked if marked else self._plain
        for name, seam in self._seams.items():
            whole = self._bordered[name]
            after, before = stretch(whole.start, seam.start), stretch(seam.end, whole.end)
            spans.append(Span(name=name, pattern=f"(?s){re.escape(after)}(.*?){re.escape(before)}"))
        return spans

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

    def _plain(self, start: int, end: int) -> str:
        """Return a range of the passage, without markers."""
        return self._text[start:end]

    def _marked(self, start: int, end: int) -> str:
        """Return a range of the passage, with the loci's markers put in."""
        inserts = [(mark.start, 1, self._signs[at][0]) for at, mark in self._marks.items() if start <= mark.start < end]
        inserts += [(mark.end, 0, self._signs[at][1]) for at, mark in self._marks.items() if start < mark.end <= end]
        pieces = []
        for position, _, insert in sorted(inserts):
            pieces += [self._text[start:position], insert]
            start = position
        return "".join([*pieces, self._text[start:end]])

    def _fault(self, key: str, text: str) -> None:
        """Record a fault in one of the passage's keys."""
        self._faults.append(f"{self._place}.{key}: {text}")

    def _once(self, key: str, words: str, within: _Stretch | None = None) -> _Stretch | None:
        """Return the one place at which these words stand, or else record a fault and return None."""
        places = _find(words, self._text, within)
        where = "its anchor" if within else self._name
        if len(places) == 1:
            return places[0]
        if places:
            cure = "Choose an anchor that holds it once." if within else "Lengthen it until it is unique."
            self._fault(key, f'"{words}" stands more than once in {where}. {cure}')
        else:
            self._fault(key, f'"{words}" is not in {where}. Copy whole words from there, in the same case.')
        return None

    def _take_markers(self) -> None:
        """Take a finished text's markers out of it, and keep their places and their form."""
        counts = Counter(MARKER.findall(self._text))
        found: dict[int, re.Match[str]] = {}
        for at, locus in enumerate(self._loci):
            marker, words = f"{{{at + 1}}}", r"\s+".join(map(re.escape, locus.expression.split()))
            match = re.search(rf"([\[*_]*)(?<![^\W_])({words})([\]*_]* ?{re.escape(marker)})", self._text)
            if (count := counts.pop(marker, 0)) == 1 and match:
                found[at] = match
            else:
                fault = f"carries {marker} {count} times" if count != 1 else f"has {marker} on other words"
                self._fault(f"loci[{at}]", f"{self._name} {fault}. It must hold [{locus.expression}]{marker} once.")
        for marker in counts:
            self._fault("loci", f"{self._name} carries {marker}, and there is no such locus. Take that out.")
        plain, read = "", 0
        for at, match in sorted(found.items(), key=lambda entry: entry[1].start()):
            plain += self._text[read : match.start()] + match[2]
            self._marks[at], self._signs[at] = _Stretch(len(plain) - len(match[2]), len(plain)), (match[1], match[3])
            read = match.end()
        self._text = plain + self._text[read:]

    def _anchor_marked(self, at: int, locus: Locus) -> None:
        """Find the anchor of a locus that the text itself marks. Without one, it is the expression alone."""
        if at not in self._marks:
            return
        anchor = self._once(f"loci[{at}].anchor", locus.anchor) if locus.anchor else self._marks[at]
        if anchor and anchor.holds(self._marks[at]):
            self._anchors[at] = anchor
        elif anchor:
            self._fault(f"loci[{at}].anchor", f"in {self._name}, {{{at + 1}}} stands outside it. Move one of the two.")

    def _find_locus(self, at: int, locus: Locus) -> None:
        if locus.anchor is None:
            self._fault(f"loci[{at}].anchor", f"this key is required, since {self._name} carries no markers.")
            return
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


def count_words(text: str) -> int:
    return sum(any(map(str.isalnum, word)) for word in MARKER.sub("", text).split())
