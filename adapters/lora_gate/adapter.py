"""Plans one text for each beat, seed and arm, and reads it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

from equipoise.adapters.lora_gate.audits import audit
from equipoise.adapters.lora_gate.check import CHECK
from equipoise.adapters.lora_gate.damage import content_words, measure
from equipoise.adapters.lora_gate.findings import gate
from equipoise.adapters.lora_gate.inputs import STAGE, Inputs
from equipoise.adapters.lora_gate.options import Options
from equipoise.design.adapter import Check, Findings, Stage
from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.tables import fold
from equipoise.spec.contract import Contract
from equipoise.tasks.render.lora import lora_field
from equipoise.tasks.render.templates import Templates
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Item, Record, Rows, Unit

OWN_SEEDS = 'the gate gives each draw its seed. Take "seed" out, or list the seeds as lora_gate.seeds.'


class LoraGate(Options):
    """Chooses the LoRA checkpoint to ship, by its voice, its copying and its damage to the task."""

    name = "lora_gate"
    independent_check = CHECK

    def items(self, study: Study) -> Sequence[Item]:
        inputs = Inputs(study, self)
        if faults := inputs.faults():
            raise InputError(*faults)
        return inputs.fixture

    def stages(self, study: Study) -> Sequence[Stage]:
        templates = Templates(study)
        band = {"shortest": self.band[0], "longest": self.band[1]}
        # The reference passage is what the model must not see.
        known, faults = [*band, *(name for name in templates.fields if fold(name) != "response")], templates.faults
        system = templates.compile(self.system, "lora_gate.system", known)
        user = templates.compile(self.user, "lora_gate.user", known, {"beat"} - set(map(fold, system.names)))
        for seat in study.seats:
            if "seed" in study.spec.seats[seat].params:
                faults.append(f"{STUDY_FILE}: seats.{seat}.params: {OWN_SEEDS}")
        if faults:
            raise InputError(*faults)

        def plan(rows: Rows) -> Iterator[Unit]:
            seeds = Inputs(study, self).seeds
            for unit in study.grid():
                fields, seed = study.items[unit.item].fields, seeds[unit.draw - 1]
                prompt = Prompt.of(*(template.render(band, fields, item=unit.item) for template in (user, system)))
                data = {"lora": study.arms[unit.arm].lora, "seed": seed, "beat_words": content_words(fields["beat"])}
                yield replace(unit, prompt=prompt, params={"seed": seed}, data=data)

        def rehearse(unit: Unit, random: Random) -> Record:
            passage = study.items[unit.item].fields["response"].split()
            return self._read(unit, Reply(" ".join(random.choices(passage, k=random.randint(1, 2 * len(passage))))))

        stage = Stage(
            name=STAGE,
            plan=plan,
            read=self._read,
            seats=study.seats,
            score_name="share in band",
            cut_off_fails=False,  # Running on is one of the measures.
            on_model_failure="worst",  # A second try would hide the damage.
            rehearse=rehearse,
        )
        return [stage]

    def _read(self, unit: Unit, reply: Reply) -> Record:
        content = unit.data["beat_words"]
        fields = measure(reply.text, content, band=self.band, beat_share=self.beat_share, cut_off=reply.cut_off)
        return Record(reply.text, fields["in_band"], fields)

    def contract(self, study: Study) -> Contract:
        fields = [lora_field(name, study.spec.seats[name]) for name in study.seats]
        return study.spec.contract.model_copy(update={"params": fields, "spans": [], "seat": False})

    def checks(self, study: Study) -> Iterable[Check]:
        return audit(Inputs(study, self))

    def findings(self, study: Study, rows: Rows) -> Findings:
        return gate(Inputs(study, self), rows.get(STAGE, ()))
