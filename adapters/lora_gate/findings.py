"""Takes a run's rows through the three axes to the decision."""

import json
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from equipoise.adapters.lora_gate import axes
from equipoise.adapters.lora_gate.audits import record_defects
from equipoise.adapters.lora_gate.copying import CopyIndex
from equipoise.adapters.lora_gate.decision import Candidate, Decision, decide
from equipoise.adapters.lora_gate.inputs import Inputs
from equipoise.adapters.lora_gate.records import ArmCounts, Axes, Figures, LossFigures, figures_of_arm
from equipoise.adapters.lora_gate.sections import grounds, methods, sections
from equipoise.design.adapter import Findings
from equipoise.units.rows import Outcome, Row


def gate(inputs: Inputs, rows: Sequence[Row]) -> Findings:
    """Return the gate's findings on a run: its figures, its decision and its part of the report."""
    arms, texts = _gather(inputs, rows)
    index = CopyIndex(inputs.corpus, inputs.options.copying.words)
    copying, runs, fault = axes.copying(inputs, texts, index)
    measured = Axes(voice=axes.voice(inputs, texts), copying=copying, damage=axes.damage(inputs, texts))
    candidates = {arm: _candidate(measured, arm) for arm in inputs.checkpoints}
    if fault:
        headline = "No decision: the copying axis is void."
        decision = Decision("void", None, headline, [fault, headline])
    else:
        base_share = copying["arms"][inputs.base]["share"] if inputs.base in texts else Fraction(0)
        decision = decide(candidates, inputs.options.default, base_share, inputs.options.decision_rule)
    exact: Figures = {
        **measured,
        "arms": arms,
        "loss": _loss(inputs),
        "decision": {"outcome": decision.outcome, "ships": decision.ships},
    }
    # The decision is made, so the fractions can become the floats that are stored and printed.
    figures: Figures = json.loads(json.dumps(exact, default=float))
    deciding = dict.fromkeys([decision.ships, inputs.options.default] if decision.ships else inputs.checkpoints)
    return Findings(
        figures,
        list(sections(inputs, figures, candidates, decision, runs)),
        "\n".join([decision.headline, *(grounds(inputs, figures, arm) for arm in deciding if not fault)]),
        [*_shipping_flags(candidates, decision), *_flags(inputs, figures)],
        [f"The copying axis is void. {fault}"] if fault else [],
        withheld=[row.unit for row in rows if not inputs.options.copying.show_passages and index.longest(row.text)],
        methods=methods(inputs, figures),
    )


def _gather(inputs: Inputs, rows: Sequence[Row]) -> tuple[dict[str, ArmCounts], axes.Texts]:
    """Return each arm's counts, and the texts of the arms that have enough texts to be gated."""
    answered = sorted(
        (row for row in rows if row.outcome in (Outcome.SCORED, Outcome.FAILED)), key=lambda row: row.item
    )
    base = {(row.item, row.draw): row.text for row in answered if row.arm == inputs.base}
    arms: dict[str, ArmCounts] = {}
    texts = {}
    for arm in (inputs.base, *inputs.checkpoints):
        own, planned = [row for row in answered if row.arm == arm], sum(row.arm == arm for row in rows)
        seeds = [[row for row in own if row.draw == draw + 1] for draw in range(inputs.study.spec.draws)]
        gated = len(seeds) > 1 and all(seeds) and len(own) / planned >= inputs.options.least_answered
        arms[arm] = {"planned": planned, "texts": len(own), "gated": gated}
        if arm != inputs.base:
            arms[arm]["same_as_base"] = sum(base.get((row.item, row.draw)) == row.text for row in own)
        if gated:
            texts[arm] = seeds
    return arms, texts


def _candidate(measured: Axes, arm: str) -> Candidate:
    """Return a checkpoint's verdicts and figures, as the decision takes them."""
    voice, copying, damage = figures_of_arm(measured, arm)
    return Candidate(
        voice=voice.get("passed") if voice else None,
        copying=copying.get("passed") if copying else None,
        damage=damage.get("passed") if damage else None,
        gap=voice.get("gap", 0) if voice else 0,
        floor=voice.get("floor", 0) if voice else 0,
        spread=voice["spread"] if voice else 0,
        hit_share=copying["share"] if copying else Fraction(0),
    )


def _loss(inputs: Inputs) -> LossFigures:
    """Return the figures of the loss curve."""
    curve, rules = inputs.curve, inputs.options.loss
    return {
        "jitter": curve.jitter,
        "minimum": curve.minimum,
        "best_step": curve.best_step,
        "ties": curve.ties(rules.tie_jitters),
        "sudden": list(curve.sudden(rules.sudden_jitters)),
        "distances": {arm: curve.distance(inputs.step(arm)) for arm in inputs.checkpoints},
    }


def _shipping_flags(candidates: Mapping[str, Candidate], decision: Decision) -> Iterator[str]:
    """Yield a warning for each axis that the checkpoint to ship fails, though the rule lets it."""
    if decision.ships and candidates[decision.ships].voice is False:
        yield f"{decision.ships} ships by the rule, but its own gap does not clear its floor on voice."
    if decision.ships and candidates[decision.ships].copying is False:
        yield f"{decision.ships} ships by the rule, but it copies the corpus more than the registered margins allow."


def _flags(inputs: Inputs, figures: Figures) -> Iterator[str]:
    """Yield the gate's cautions, such as an arm that was not gated or that writes as the base does."""
    for arm, counts in figures["arms"].items():
        texts, planned, same_as_base = counts["texts"], counts["planned"], counts.get("same_as_base", 0)
        if not counts["gated"]:
            yield f"{arm} was not gated: it has {texts:,} of its {planned:,} texts, or a seed with none."
        if texts and same_as_base >= texts / 2:
            same = f"{same_as_base:,} of its {texts:,} texts equal the base's"
            yield f"{arm} may not have been applied: {same}. Check the adapter on the server."
    voice = figures["voice"]
    if voice["trigger_fired"]:
        yield "The base kept its quotation marks, so the registered trigger fired: the stripped read decides on voice."
    read = voice[voice["decides"]]
    for arm, arm_voice in read["arms"].items():
        floor = arm_voice.get("floor")
        if arm_voice.get("passed") and not arm_voice["passed_overall"]:
            floors = f"its own floor, {floor:.3f}, but not the floor over all arms, {read['overall_floor']:.3f}"
            yield f"The two rules for voice disagree on {arm}: its gap of {arm_voice['gap']:.3f} exceeds {floors}."
        if floor == 0:
            yield f"The seeds gave {arm} and the base no spread, so any gap passes. Sample with a temperature above 0."
    base = figures["damage"]["arms"].get(inputs.base)
    if base and base["in_band"]["rate"] + base["in_band"]["spread"] >= 1:
        yield "The base is in band so often that no checkpoint could beat it by its spread, as axis C demands."
    if defects := record_defects(inputs):
        yield f"The training run's record has defects, which the study registered: {', '.join(defects)}."
