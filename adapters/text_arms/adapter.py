"""The one stage of a text-arms study, its contract and its checks."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

from equipoise.adapters.text_arms.answers import AnswerReader, Unreadable
from equipoise.adapters.text_arms.check import CHECK
from equipoise.adapters.text_arms.options import Options, PassageKeys
from equipoise.adapters.text_arms.versions import Versions, key_faults
from equipoise.design.adapter import Check, Episodes, Findings, Stage
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, unknown
from equipoise.io.study_file import STUDY_FILE
from equipoise.spec.contract import Contract
from equipoise.tasks.episodes.scripts import Script, conversation_needs
from equipoise.tasks.render.templates import Template, Templates
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Item, Record, Rows, Unit

PLACE = f"{STUDY_FILE}: text_arms"
STAGE = "answer"
_FIELDS = ("passage", "questions", "roster", "count")


class TextArms(Options):
    """Tests whether an edit to a passage helps a reader tell whom each marked expression refers to."""

    name = "text_arms"
    independent_check = CHECK

    def items(self, study: Study) -> Sequence[Item]:
        return [Item(name, name, {"passage": name} if self.passages else {}) for name in self.by_item]

    def stages(self, study: Study) -> Sequence[Stage]:
        faults = [*self._template_faults(study), *self._study_faults(study)]
        faults += [fault for name, keys in self.by_item.items() for fault in key_faults(study, keys, self._place(name))]
        try:
            passages = self._versions(study)
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        turns = {
            (name, arm): self._turns(study, versions, versions.text(arm, marked=False), versions.text(arm))
            for name, versions in passages.items()
            for arm in study.arms
        }
        readers = {
            name: AnswerReader(versions.keys.roster, [locus.expression for locus in versions.keys.loci])
            for name, versions in passages.items()
        }

        def script_of(unit: Unit) -> Script:
            first, *later = turns[unit.item, unit.arm]
            return Script(replace(unit, prompt=Prompt.of(first)), Prompt.of(first), later)

        def plan(rows: Rows) -> Iterator[Unit]:
            return (script_of(unit).unit for unit in study.grid())

        def read(unit: Unit, reply: Reply) -> Record:
            try:
                return self._record(reply.text, readers[unit.item].read(reply.text), passages[unit.item].keys)
            except Unreadable as why:
                return Record(reply.text, failure=str(why))

        def rehearse(unit: Unit, random: Random) -> Record:
            keys = passages[unit.item].keys
            letters = (
                locus.answer if random.random() < 0.8 else random.choice(list(keys.roster)) for locus in keys.loci
            )
            return self._record("A synthetic reply.", "".join(letters), keys)

        own = {arm.seat for arm in study.arms.values()}
        seats = [seat for seat in study.spec.seats if seat in own or (None in own and seat in study.seats)]
        stage = Stage(
            name=STAGE,
            plan=plan,
            read=read,
            rehearse=rehearse,
            seats=seats,
            score_range=(0, 1 if self.scores_shares else next(iter(self.by_item.values())).targeted),
            score_name="hit rate" if self.scores_shares else "hit count",
        )
        if self.reading is None:
            return [stage]
        episodes = Episodes(
            start=lambda unit: script_of(unit).episode(),
            needs=lambda: conversation_needs(study, map(script_of, study.grid()), seats),
        )
        return [
            replace(stage, episodes=episodes, whole=lambda rows: (script_of(unit).whole() for unit in study.grid()))
        ]

    def contract(self, study: Study) -> Contract:
        """Return the registered contract, with a span for each seam wherever a message shows its passage."""
        shown: dict[int | None, bool] = {None: True} if self.reading is None else {1: False}
        if self.reading is not None and "passage" in Template(self.user, "text_arms.user", study.materials).names:
            shown[2] = True
        spans = [
            span.model_copy(update={"turn": turn, "only": {"passage": name} if self.passages else {}})
            for name, versions in self._versions(study).items()
            for turn, marked in shown.items()
            for span in versions.base.spans(marked=marked)
        ]
        return study.spec.contract.model_copy(update={"spans": [*study.spec.contract.spans, *spans]})

    def checks(self, study: Study) -> Iterable[Check]:
        passages = self._versions(study)

        def within(name: str, faults: Iterable[str]) -> list[str]:
            return [f"In the passage {name}, {fault}" if self.passages else fault for fault in faults]

        markers = [fault for name, versions in passages.items() for fault in within(name, versions.marker_faults())]
        yield _check("markers", markers, "each arm carries each marker exactly once")
        moved = [fault for name, versions in passages.items() for fault in within(name, versions.moved_controls())]
        if any(keys.targeted < len(keys.loci) for keys in self.by_item.values()):
            yield _check("control loci", moved, "they lie in text that is the same in all arms")
        else:
            yield Check("control loci", None, "the study has none")
        for name, versions in passages.items():
            yield self._word_check(f"added words{f' ({name})' * bool(self.passages)}", versions.added_words())
        yield self._instruction_check(study, passages.values())
        yield from self._cluster_checks(study)

    def findings(self, study: Study, rows: Rows) -> Findings:
        from equipoise.adapters.text_arms.figures import figures
        from equipoise.adapters.text_arms.sections import describe_figures

        return describe_figures(figures(study, STAGE, rows, self), self)

    def _place(self, item: str) -> str:
        """Return the place of a passage's keys in the study file, for messages."""
        return f"text_arms.passages.{item}" if self.passages else "text_arms"

    def _versions(self, study: Study) -> dict[str, Versions]:
        """Return each passage's versions, by item, and raise all of their faults together."""
        passages, faults = {}, []
        for name, keys in self.by_item.items():
            try:
                if keys.passage or (keys.files and keys.files.keys() >= study.arms.keys()):
                    passages[name] = Versions(study, keys, self._place(name))
            except InputError as error:
                faults += error.problems
        if faults:
            raise InputError(*faults)
        return passages

    def _turns(self, study: Study, versions: Versions, plain: str, marked: str, questions: str = "") -> list[str]:
        """Return the user's messages about a passage: the plain reading if there is one, and then the questions."""
        keys, user = versions.keys, Template(self.user, "text_arms.user", study.materials)
        roster = "\n".join(f"{letter}. {person}" for letter, person in sorted(keys.roster.items()))
        questions = questions or (versions.base.questions() if "questions" in user.names else "")
        asked = user.render({"passage": marked, "questions": questions, "roster": roster, "count": len(keys.loci)})
        if self.reading is None:
            return [asked]
        return [Template(self.reading, "text_arms.reading", study.materials).render({"passage": plain}), asked]

    def _record(self, text: str, answers: str, keys: PassageKeys) -> Record:
        hits: dict[str, list[bool]] = {"targeted": [], "control": []}
        for locus, letter in zip(keys.loci, answers, strict=True):
            hits[locus.kind].append(letter == locus.answer)
        controls, right = hits["control"], sum(hits["targeted"])
        fields = {"control_right": sum(controls), "control_accuracy": sum(controls) / len(controls)} if controls else {}
        return Record(text, right / keys.targeted if self.scores_shares else right, {"answers": answers, **fields})

    def _template_faults(self, study: Study) -> Sequence[str]:
        templates = Templates(study)
        if self.reading is None:
            templates.compile(self.user, "text_arms.user", _FIELDS, ["passage", "roster"])
            return templates.faults
        templates.compile(self.reading, "text_arms.reading", ["passage"], ["passage"])
        user = templates.compile(self.user, "text_arms.user", _FIELDS, ["roster"])
        if {"passage", "questions"}.isdisjoint(user.names):
            templates.faults.append(f"{PLACE}.user: the model would not see the loci. Add {{{{ questions }}}}.")
        return templates.faults

    def _study_faults(self, study: Study) -> Iterator[str]:
        for table in ("items", "score"):
            if getattr(study.spec, table):
                yield f"{STUDY_FILE}: {table}: the passage and its loci take this table's place. Take it out."
        for key in sorted(PassageKeys.model_fields.keys() - {"roster"}) if self.passages else ():
            if getattr(self, key):
                yield f"{PLACE}.{key}: with several passages, each has its own. Move it to [text_arms.passages.NAME]."
        for name, arm in study.arms.items():
            edited = [keys for keys in self.by_item.values() if name not in keys.files]
            for seam, edit in arm.values.items():
                place = f"{STUDY_FILE}: arms.{name}.{seam}"
                if not edited:
                    yield f"{place}: this arm has a finished file, which is sent as it is. Take the edit out."
                    continue
                yield from unknown(place, "seam", [seam], dict.fromkeys(own for keys in edited for own in keys.seams))
                if not isinstance(edit, str):
                    yield f"{place}: an edit is text. Put it in quotes."
        for at, matched in enumerate(self.matched_arms):
            yield from unknown(f"{PLACE}.matched_arms[{at}].arms", "arm", matched.arms, study.arms)

    def _word_check(self, name: str, added: Mapping[str, int]) -> Check:
        """Return the check that matched arms add about the same number of words."""

        def listing(arms: Iterable[str]) -> str:
            return ", ".join(f"{arm} adds {added[arm]}" for arm in arms)

        faults = [
            f"{listing(matched.arms)}, and they may differ by {matched.within_words}. Reword an edit."
            for matched in self.matched_arms
            if max(counts := [added[arm] for arm in matched.arms]) - min(counts) > matched.within_words
        ]
        if not self.matched_arms:
            return Check(name, None, f"no arms have to match: {listing(added)}")
        return _check(name, faults, listing(added))

    def _instruction_check(self, study: Study, passages: Iterable[Versions]) -> Check:
        """Return the check that the instructions hold no banned word."""
        if not self.banned_from_instructions:
            return Check("instructions", None, "no word is banned from them")
        instructions = "\n".join(turn for versions in passages for turn in self._turns(study, versions, "…", "…", "…"))
        patterns = (r"[\s-]+".join(map(re.escape, words.split())) for words in self.banned_from_instructions)
        faults = [
            f'a message of text_arms or the roster holds the banned word "{match[0]}". Reword it.'
            for pattern in patterns
            if (match := re.search(rf"(?i)(?<!\w){pattern}s?(?!\w)", instructions))
        ]
        return _check("instructions", faults, "they hold no banned word")

    def _cluster_checks(self, study: Study) -> Iterator[Check]:
        """Yield a NO-GO for a test that would take the calls about different passages as exchangeable."""
        for contrast in study.spec.contrasts if len(study.items) > 1 else ():
            if contrast.test == "stratified_permutation" and "item" not in contrast.strata:
                cure = 'Take "test" out to cluster by passage. To test these passages alone, add "item" to its strata.'
                yield Check("passages", False, f"{contrast.name} would mix the calls of different passages. {cure}")


def _check(name: str, faults: Sequence[str], held: str) -> Check:
    """Return a check that fails with these faults, or else passes with the words `held`."""
    return Check(name, not faults, " ".join(abridge(faults)) or held)
