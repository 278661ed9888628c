"""One passage as each arm has it: made by edits at its seams, or read from a finished file."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from equipoise.adapters.text_arms.options import PassageKeys
from equipoise.design.study import Study
from equipoise.errors import InputError, unknown
from equipoise.io.study_file import STUDY_FILE
from equipoise.tasks.render.text_arms import Passage, count_words


class Version(NamedTuple):
    """One arm's version of a passage: its source, and the edits to make."""

    source: Passage
    edits: Mapping[str, str]
    place: str
    """Where the study file gives this version."""


class Versions:
    """A passage in every arm. `place` names its table in the study file. Faults in its files raise `InputError`."""

    def __init__(self, study: Study, keys: PassageKeys, place: str) -> None:
        self.keys, faults = keys, []
        sources: dict[str | None, Passage] = {}
        for arm, file in ({None: keys.passage} if keys.passage else {}).items() | keys.files.items():
            try:
                text = study.materials.text(file)
                sources[arm] = Passage(text, keys.seams, keys.loci, f"{STUDY_FILE}: {place}", file if arm else None)
            except InputError as error:
                faults += error.problems
        if faults:
            raise InputError(*sorted(faults))
        self.base = sources.get(None) or sources[min(keys.files)]
        """The text from which added words are counted, and the spans and the questions are taken."""
        self.of = {
            name: Version(sources[name], {}, keys.files[name])
            if name in keys.files
            else Version(self.base, self._own(arm.values) | keys.edits.get(name, {}), f"arms.{name}")
            for name, arm in study.arms.items()
        }

    def _own(self, edits: Mapping[str, str]) -> dict[str, str]:
        """Return the edits of an arm for which this passage has a seam."""
        return {seam: edit for seam, edit in edits.items() if seam in self.keys.seams}

    def text(self, arm: str, *, marked: bool = True) -> str:
        """Return the passage as an arm shows it, with or without the loci's markers."""
        source, edits, _ = self.of[arm]
        return source.render(edits, marked=marked)

    def added_words(self) -> dict[str, int]:
        """Return how many words each arm adds to the passage. With finished files alone, that is the shortest."""
        counts = {arm: count_words(self.text(arm)) for arm in self.of}
        bare = count_words(self.base.render({})) if self.keys.passage else min(counts.values())
        return {arm: count - bare for arm, count in counts.items()}

    def marker_faults(self) -> Iterator[str]:
        """Yield a fault for each version whose markers are wrong."""
        for source, edits, place in self.of.values():
            yield from (f"{place}: {fault}." for fault in source.marker_faults(edits))

    def moved_controls(self) -> Iterator[str]:
        """Yield a fault for each control locus that lies in text in which an arm differs from the passage."""
        for source, edits, place in self.of.values():
            moved = set(self.base.edited_controls(edits if source is self.base else source.seam_texts()))
            moved |= set() if source is self.base else set(source.edited_controls(self.base.seam_texts()))
            for number, seam in sorted(moved):
                yield f"{place}.{seam}: it changes the anchor of the control locus {{{number}}}. Move either."


def key_faults(study: Study, keys: PassageKeys, place: str) -> Iterator[str]:
    """Yield the faults of a passage's keys that show without reading its files."""
    place = f"{STUDY_FILE}: {place}"
    if not keys.passage and (lacking := sorted(study.arms.keys() - keys.files.keys())):
        yield f'{place}: the arm {lacking[0]} has no text. Give a "passage", or list its file under "files".'
    if keys.files and not keys.seams:
        yield f'{place}.seams: name each place where the files may differ, with its "after" and "before".'
    yield from unknown(f"{place}.files", "arm", keys.files, study.arms)
    yield from unknown(f"{place}.edits", "arm", keys.edits, study.arms)
    for arm, edits in keys.edits.items():
        yield from unknown(f"{place}.edits.{arm}", "seam", edits, keys.seams)
        if arm in keys.files:
            yield f"{place}.edits.{arm}: this arm has a finished file, which is sent as it is. Take one of the two out."
    if not keys.targeted:
        yield f'{place}.loci: the score counts targeted loci, and there is none. Give one kind = "targeted".'
    if (keys.predicted_locus or 0) > len(keys.loci):
        yield f"{place}.predicted_locus: there is no locus {keys.predicted_locus}. Give 1 to {len(keys.loci)}."
    if len(keys.roster) < 2:
        yield f'{place}.roster: give two or more persons, such as {{ A = "the king", B = "the cook" }}.'
        return
    for at, locus in enumerate(keys.loci):
        where = f"{place}.loci[{at}]"
        yield from unknown(f"{where}.answer", "roster letter", [locus.answer], keys.roster)
        if any(len(letter) > 1 for letter in locus.predictions):
            yield f'{where}.predicted_wrong: give one roster letter, or a list such as ["A", "C"].'
        else:
            yield from unknown(f"{where}.predicted_wrong", "roster letter", locus.predictions, keys.roster)
        if locus.answer in locus.predictions:
            yield f"{where}.predicted_wrong: {locus.answer} is the right answer. Give the mistakes that you expect."
        elif not locus.predictions and locus.kind == "targeted":
            yield f"{where}.predicted_wrong: a targeted locus needs this key. Give the mistakes that you expect."
    seen: dict[str, str] = {}
    for letter, person in sorted(keys.roster.items()):
        if (first := seen.setdefault(person.strip().casefold(), letter)) != letter:
            yield f"{place}.roster.{letter}: this is the same person as {first}. Tell them apart."
