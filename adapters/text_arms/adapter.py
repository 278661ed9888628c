"""The options of a text-arms study, its one stage and its checks."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Annotated

from pydantic import Field

from equipoise.adapters.text_arms.answers import AnswerReader, Unreadable
from equipoise.adapters.text_arms.check import CHECK
from equipoise.design.adapter import Adapter, Check, Findings, Stage
from equipoise.design.study import STUDY_FILE, Study, unknown
from equipoise.errors import InputError
from equipoise.io.template_files import TemplateText
from equipoise.io.validation import Strict, is_unset
from equipoise.spec.contract import Contract
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.render.text_arms import Letter, Locus, Passage, Seam, Words
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Item, Record, Rows, Unit

PLACE = f"{STUDY_FILE}: text_arms"
STAGE = "answer"
CEILING = 0.9
USER = """\
Read this passage. {{ count }} expressions in it stand in square brackets, each followed by its number.

{{ passage }}

Whom does each numbered expression refer to? Choose from this list. A letter may be used often, or never.

{{ roster }}

Reply with {{ count }} lines and nothing else. On each, give the number, a colon and one letter."""


class MatchedArms(Strict):
    arms: Annotated[list[str], Field(min_length=2)]
    within_words: Annotated[int, Field(ge=0)] = 0
    """The most by which the arms may differ in the number of words that they add."""


class TextArms(Adapter):
    name = "text_arms"
    independent_check = CHECK

    passage: str
    """A text file. Each arm's keys are seams, and its values replace them."""
    seams: dict[str, Seam]
    loci: Annotated[list[Locus], Field(min_length=1, max_length=999)]
    """Numbered from 1, as they are listed."""
    roster: Annotated[dict[Letter, Words], Field(min_length=2)]
    """The persons to choose from, each under a capital letter."""
    user: TemplateText = USER
    """The one message: a template over `passage`, `roster` and `count`."""
    banned_from_instructions: list[Words] = Field(default=[])
    """Words that the message may hold only within the passage."""
    matched_arms: list[MatchedArms] = Field(default=[])
    good_control_accuracy: Annotated[float, Field(ge=0, le=1)] = 0.75
    """The share of control loci that a call needs right to enter the sensitivity analysis."""
    near_ceiling: Annotated[float, Field(gt=0, le=1)] = Field(
        default=CEILING, exclude_if=lambda share: share == CEILING
    )
    """If the bare arm gets this share of the targeted loci right, the finding is that no loss can be detected."""
    predicted_locus: Annotated[int, Field(ge=1)] | None = Field(default=None, exclude_if=is_unset)
    """The number of the locus at which the primary contrast is expected to have its largest gap."""

    def items(self, study: Study) -> Sequence[Item]:
        return [Item("passage", "passage")]

    def stages(self, study: Study) -> Sequence[Stage]:
        templates = Templates(study)
        templates.compile(self.user, "text_arms.user", ["passage", "roster", "count"], ["passage", "roster"])
        faults = [*self._key_faults(), *templates.faults, *self._study_faults(study)]
        try:
            passage = self._passage(study)
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        prompts = {
            name: Prompt.of(self._message(study, passage.render(arm.values))) for name, arm in study.arms.items()
        }
        reader = AnswerReader(self.roster, [locus.expression for locus in self.loci])

        def plan(rows: Rows) -> Iterator[Unit]:
            return (replace(unit, prompt=prompts[unit.arm]) for unit in study.grid())

        def read(unit: Unit, reply: Reply) -> Record:
            try:
                return self._record(reply.text, reader.read(reply.text))
            except Unreadable as why:
                return Record(reply.text, failure=str(why))

        def rehearse(unit: Unit, random: Random) -> Record:
            letters = (
                locus.answer if random.random() < 0.8 else random.choice(list(self.roster)) for locus in self.loci
            )
            return self._record("A synthetic reply.", "".join(letters))

        own = {arm.seat for arm in study.arms.values()}
        seats = [seat for seat in study.spec.seats if seat in own or (None in own and seat in study.seats)]
        best = sum(locus.kind == "targeted" for locus in self.loci)
        return [
            Stage(
                name=STAGE,
                plan=plan,
                read=read,
                rehearse=rehearse,
                seats=seats,
                score_range=(0, best),
                score_name="hit count",
            )
        ]

    def contract(self, study: Study) -> Contract:
        registered = study.spec.contract
        return registered.model_copy(update={"spans": [*registered.spans, *self._passage(study).spans()]})

    def checks(self, study: Study) -> Iterable[Check]:
        passage = self._passage(study)
        edits = {name: arm.values for name, arm in study.arms.items()}
        markers = [f"arms.{arm}: {fault}." for arm in edits for fault in passage.marker_faults(edits[arm])]
        yield _check("markers", markers, f"each arm carries {{1}} to {{{len(self.loci)}}} exactly once")
        moved = [
            f"arms.{arm}.{seam}: it changes the anchor of the control locus {{{number}}}. Move the locus or the seam."
            for arm in edits
            for number, seam in passage.edited_controls(edits[arm])
        ]
        if any(locus.kind == "control" for locus in self.loci):
            yield _check("control loci", moved, "they lie in text that is the same in all arms")
        else:
            yield Check("control loci", None, "the study has none")
        yield self._word_check({arm: passage.added_words(edits[arm]) for arm in edits})
        yield self._instruction_check(study)

    def findings(self, study: Study, rows: Rows) -> Findings:
        from equipoise.adapters.text_arms.figures import figures
        from equipoise.adapters.text_arms.sections import describe_figures

        return describe_figures(figures(study, STAGE, rows, self), self.roster)

    def _passage(self, study: Study) -> Passage:
        return Passage(study.materials.text(self.passage), self.seams, self.loci, PLACE)

    def _message(self, study: Study, passage: str) -> str:
        roster = "\n".join(f"{letter}. {person}" for letter, person in sorted(self.roster.items()))
        values = {"passage": passage, "roster": roster, "count": len(self.loci)}
        return Template(self.user, "text_arms.user", study.materials).render(values)

    def _record(self, text: str, answers: str) -> Record:
        hits: dict[str, list[bool]] = {"targeted": [], "control": []}
        for locus, letter in zip(self.loci, answers, strict=True):
            hits[locus.kind].append(letter == locus.answer)
        controls = hits["control"]
        fields = {"control_right": sum(controls), "control_accuracy": sum(controls) / len(controls)} if controls else {}
        return Record(text, sum(hits["targeted"]), {"answers": answers, **fields})

    def _key_faults(self) -> Iterator[str]:
        if all(locus.kind == "control" for locus in self.loci):
            yield f'{PLACE}.loci: the score counts targeted loci, and there is none. Give one kind = "targeted".'
        if (self.predicted_locus or 0) > len(self.loci):
            yield f"{PLACE}.predicted_locus: there is no locus {self.predicted_locus}. Give 1 to {len(self.loci)}."
        for at, locus in enumerate(self.loci):
            place = f"{PLACE}.loci[{at}]"
            yield from unknown(f"{place}.answer", "roster letter", [locus.answer], self.roster)
            yield from unknown(f"{place}.predicted_wrong", "roster letter", [locus.predicted_wrong], self.roster)
            if locus.predicted_wrong == locus.answer:
                yield f"{place}.predicted_wrong: this is the right answer. Give the mistake that you expect."
            elif locus.predicted_wrong is None and locus.kind == "targeted":
                yield f"{place}.predicted_wrong: a targeted locus needs this key. Give the mistake that you expect."
        seen: dict[str, str] = {}
        for letter, person in sorted(self.roster.items()):
            if (first := seen.setdefault(person.strip().casefold(), letter)) != letter:
                yield f"{PLACE}.roster.{letter}: this is the same person as {first}. Tell them apart."

    def _study_faults(self, study: Study) -> Iterator[str]:
        for table in ("items", "score"):
            if getattr(study.spec, table):
                yield f"{STUDY_FILE}: {table}: the passage and its loci take this table's place. Take it out."
        for name, arm in study.arms.items():
            for seam, edit in arm.values.items():
                yield from unknown(f"{STUDY_FILE}: arms.{name}.{seam}", "seam", [seam], self.seams)
                if not isinstance(edit, str):
                    yield f"{STUDY_FILE}: arms.{name}.{seam}: an edit is text. Put it in quotes."
        for at, matched in enumerate(self.matched_arms):
            yield from unknown(f"{PLACE}.matched_arms[{at}].arms", "arm", matched.arms, study.arms)

    def _word_check(self, added: Mapping[str, int]) -> Check:
        def listing(arms: Iterable[str]) -> str:
            return ", ".join(f"{arm} adds {added[arm]}" for arm in arms)

        faults = [
            f"{listing(matched.arms)}, and they may differ by {matched.within_words}. Reword an edit."
            for matched in self.matched_arms
            if max(counts := [added[arm] for arm in matched.arms]) - min(counts) > matched.within_words
        ]
        if not self.matched_arms:
            return Check("added words", None, f"no arms have to match: {listing(added)}")
        return _check("added words", faults, listing(added))

    def _instruction_check(self, study: Study) -> Check:
        if not self.banned_from_instructions:
            return Check("instructions", None, "no word is banned from them")
        instructions = self._message(study, "…")
        patterns = (r"[\s-]+".join(map(re.escape, words.split())) for words in self.banned_from_instructions)
        faults = [
            f'text_arms.user or the roster holds the banned word "{match[0]}". Reword it.'
            for pattern in patterns
            if (match := re.search(rf"(?i)(?<!\w){pattern}s?(?!\w)", instructions))
        ]
        return _check("instructions", faults, "they hold no banned word")


def _check(name: str, faults: Sequence[str], held: str) -> Check:
    return Check(name, not faults, " ".join(faults) or held)
