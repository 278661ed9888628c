"""When rewording a problem changes the answer, is that the style, or the luck of one wording?"""

from collections.abc import Iterator, Sequence

from equipoise.adapters.rerolls.cases import conditions
from equipoise.adapters.rerolls.check import CHECK
from equipoise.adapters.rerolls.figures import Measures
from equipoise.adapters.rerolls.musr import read_musr
from equipoise.adapters.rerolls.options import Options
from equipoise.adapters.rerolls.sections import findings_of, narrow_band, whole_sample
from equipoise.adapters.rerolls.stages import Design
from equipoise.design.adapter import Check, Findings, Stage
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, listed_in_words, unknown
from equipoise.io.fields import has_field
from equipoise.io.study_file import STUDY_FILE
from equipoise.tasks.render.rerolls import Wordings, reroll_names
from equipoise.tasks.render.templates import Templates
from equipoise.tasks.score.stages import scorer_reader
from equipoise.units.rows import Item, Rows


class Rerolls(Options):
    """Tests whether a change in the answers comes from a style of wording, or from the luck of one wording."""

    name = "rerolls"
    independent_check = CHECK

    def items(self, study: Study) -> Sequence[Item]:
        return read_musr(study) if self.format == "musr" else study.read_items()

    def stages(self, study: Study) -> Sequence[Stage]:
        templates = Templates(study)
        own_faults = (*self._role_faults(study), *self._item_faults(study, templates.fields))
        wordings = self._wordings(study, templates)
        faults = [*(f"{STUDY_FILE}: {fault}" for fault in own_faults), *templates.faults]
        try:
            if study.spec.score:
                scorer_reader(study, study.spec.score)
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        return Design(self, study, wordings, self._readers(study)).stages()

    def checks(self, study: Study) -> Iterator[Check]:
        arms = [study.arms[name] for name in conditions(self, study)]
        rerolling = {name: study.spec.seats[name] for name in {self.translator_of(arm, first=False) for arm in arms}}
        layers = [*(seat.params for seat in rerolling.values()), *(arm.params for arm in arms)]
        for name in sorted(name for name, seat in rerolling.items() if seat.path):
            variants = listed_in_words(reroll_names(self.rerolls))
            text = f'the table of the seat {name} must hold the rerolls too, as {variants} in a column "variant".'
            yield Check("rerolls", True, f"{text} To have a model make them, give the table to first_translator.")
        if any(params.get("seed") not in (None, -1) or params.get("top_k") == 1 for params in layers):
            text = 'the translator has a "seed" or "top_k = 1", so its rerolls would repeat one wording. Take it out.'
            yield Check("rerolls vary", False, text)
        if whole := whole_sample(self, study):
            yield Check("random sample", False, f"{whole} Lower rerolls.sample.", warning=True)
        narrow = narrow_band(self, study)
        yield Check("neutral band", not narrow, narrow or "it is at least one reader's step wide", warning=bool(narrow))

    def findings(self, study: Study, rows: Rows) -> Findings:
        return findings_of(Measures(self, study, rows))

    def _readers(self, study: Study) -> Sequence[str]:
        """Return the readers' seats. By default they are all but the translators and the judge."""
        others = (self.translator, self.first_translator, self.judge.seat if self.judge else None)
        return self.readers or [seat for seat in study.seats if seat not in others]

    def _role_faults(self, study: Study) -> Iterator[str]:
        """Yield a fault for each seat or arm that cannot have the role that it is given."""
        yield from unknown("rerolls.translator", "seat", [self.translator], study.spec.seats)
        yield from unknown("rerolls.first_translator", "seat", [self.first_translator], study.spec.seats)
        yield from unknown("rerolls.readers", "seat", self.readers or [], study.spec.seats)
        yield from unknown("rerolls.judge.seat", "seat", [self.judge.seat if self.judge else None], study.spec.seats)
        yield from unknown("rerolls.original", "arm", [self.original], study.arms)
        if not (readers := self._readers(study)):
            yield "rerolls.readers: no seat is left to read. Add one, or list the translator here."
        if len(set(readers)) < len(readers):
            yield "rerolls.readers: a seat stands twice. List each once, and set `draws` to ask it again."
        if not conditions(self, study):
            yield 'arms: there is no condition. Add an arm such as [arms.formal], with style = "...".'
        if not (self.extremes or self.sample):
            yield "rerolls.extremes: with no extremes and no sample, nothing is rerolled. Raise one of them."
        if self.judge and self.judge.range[0] >= self.judge.range[1]:
            yield "rerolls.judge.range: it must be [lowest, highest]."
        for name, arm in study.arms.items():
            yield from unknown(f"arms.{name}.seat", "seat", [arm.seat], study.spec.seats)
            if name == self.original and (arm.values or arm.params or arm.seat or arm.lora):
                yield f"arms.{name}: the originals are not reworded, so nothing here would be used. Leave it empty."
            elif "temperature" in arm.params:
                yield f"arms.{name}.params: the design sets the temperature. Use rerolls.temperature."

    def _item_faults(self, study: Study, fields: Sequence[str]) -> Iterator[str]:
        """Yield an error for each unknown field, and for items with no text in the rerolled field."""
        rows = [item.fields for item in study.items.values()]
        for key, names in (("field", [self.field]), ("term_fields", self.term_fields)):
            yield from unknown(f"rerolls.{key}", "field", [name for name in names if not has_field(rows, name)], fields)
        if has_field(rows, self.field):
            yield from abridge(
                [
                    f'rerolls.field: the item "{item.id}" has no text in "{self.field}". Fill it in.'
                    for item in study.items.values()
                    if not (isinstance(text := item.fields.get(self.field), str) and text.strip())
                ]
            )

    def _wordings(self, study: Study, templates: Templates) -> Wordings:
        """Compile the templates that reword an item and ask about it."""
        fields = templates.fields
        rewrite = templates.compile(self.rewrite, "rerolls.rewrite", [*fields, *templates.arm_keys], [self.field])
        ask = templates.compile(self.ask, "rerolls.ask", fields, [self.field])
        if self.judge:
            templates.compile(self.judge.prompt, "rerolls.judge.prompt", [*fields, "reply"], ["reply"])
        return Wordings(self.field, rewrite, ask, templates.arm_values(conditions(self, study), [rewrite]))
