"""The gate's part of the report: each rule, its figures, and the path that was taken."""

from collections.abc import Iterator, Mapping, Sequence

from equipoise.adapters.lora_gate.audits import NO_PHRASES, describe_curve, record_defects
from equipoise.adapters.lora_gate.axes import MEASURES
from equipoise.adapters.lora_gate.decision import AXES, Candidate, Decision
from equipoise.adapters.lora_gate.inputs import Inputs
from equipoise.adapters.lora_gate.records import (
    ArmCopying,
    ArmVoice,
    CopyingAxis,
    DamageAxis,
    DamageRate,
    Figures,
    LongestRun,
    LossFigures,
    Read,
    VoiceAxis,
    figures_of_arm,
)
from equipoise.errors import listed_in_words
from equipoise.results.sections import Plot, Section
from equipoise.results.wording import number

_VERDICTS = {True: "pass", False: "fail", None: "not evaluated"}
_FAULTS = {"voice": "no voice", "copying": "copies", "damage": "damaged"}
_NOT_PRINTED = (
    "The corpus may be in copyright, so this report prints neither these runs nor any reply with a hit. "
    "`equipoise export` has the replies. To have them printed, register lora_gate.copying.show_passages = true."
)


def grounds(inputs: Inputs, figures: Figures, arm: str) -> str:
    """Return a line with a checkpoint's figures on the three axes, each beside what it had to reach."""
    voice, copying, damage = figures_of_arm(figures, arm)
    parts = dict.fromkeys(AXES, "")
    if voice and "gap" in voice:
        parts["voice"] = f"a gap of {number(voice['gap'], signed=True)} against a floor of {voice['floor']:.3f}"
    if copying and "passed" in copying:
        limits, texts = figures["copying"], figures["arms"][arm]["texts"]
        parts["copying"] = f"hits in {copying['hits']:,} of {texts:,} texts (at most {limits['most_share']:.0%})"
        if copying["longest"]:
            parts["copying"] += f" and a run of {copying['longest']} words (at most {limits['most_run']})"
    if damage and "passed" in damage:
        base = figures["damage"]["arms"][inputs.base]
        parts["damage"] = ", ".join(
            f"{name.replace('_', ' ')} {damage[name]['rate']:.0%} (base {base[name]['rate']:.0%})"
            for name in MEASURES
            if name == "in_band" or not damage[name]["passed"]
        )
    clauses = []
    for (axis, label), measured in zip(AXES.items(), (voice, copying, damage), strict=True):
        if measured and parts[axis]:
            clauses.append(f"{'passes' if measured['passed'] else 'fails'} {label} with {parts[axis]}")
        else:
            clauses.append(f"was not evaluated on {label}")
    return f"{arm} {'; '.join(clauses)}."


def sections(
    inputs: Inputs,
    figures: Figures,
    candidates: Mapping[str, Candidate],
    decision: Decision,
    runs: Sequence[LongestRun],
) -> Iterator[Section]:
    """Yield the gate's sections of the report, from the three axes to the training data."""
    table = [
        {"checkpoint": arm, "lora": inputs.study.arms[arm].lora, "texts": figures["arms"][arm]["texts"]}
        | {label: _VERDICTS[getattr(candidate, axis)] for axis, label in AXES.items()}
        for arm, candidate in candidates.items()
    ]
    steps = [f"{at}. {step}" for at, step in enumerate(decision.path, 1)]
    rule = inputs.options.decision_rule.describe(inputs.options.default)
    yield _three_axes(inputs, figures, candidates, decision)
    yield Section("The decision", "\n".join([rule, *steps]), table)
    yield from _voice(inputs, figures["voice"])
    yield _copying(inputs, figures["copying"])
    if runs:
        text = "Each run is in brackets." if inputs.options.copying.show_passages else _NOT_PRINTED
        yield Section("The longest runs, beside their sources", text, runs)
    yield _damage(inputs, figures["damage"])
    yield _loss(inputs, figures["loss"])
    yield _training(inputs)


def methods(inputs: Inputs, figures: Figures) -> str:
    """Return the gate's sentences for the methods paragraph."""
    options, stripped = inputs.options, figures["voice"]["decides"] == "stripped"
    return (
        f"The base model and each checkpoint wrote a passage of {options.band[0]} to {options.band[1]} words for each "
        f"held-out beat, under the same prompt, with the seeds {listed_in_words(inputs.seeds)}. Voice is Burrows's "
        f"Delta over the reference's {options.voice.bigrams} commonest character bigrams"
        f"{', with punctuation removed' * stripped}, and a gap is the base's Delta less a checkpoint's. A noise floor "
        "is the larger of two arms' ranges over seeds. Copying is the share of texts that have a run of "
        f"{options.copying.words} words from the training corpus. A checkpoint is damaged unless its share of texts "
        "within the length band beats the base's by more than the floor, and its shares on beat and running on are no "
        f"worse by more than theirs. {options.decision_rule.describe(options.default)}"
    )


def _three_axes(inputs: Inputs, figures: Figures, candidates: Mapping[str, Candidate], decision: Decision) -> Section:
    """Return the table that shows each arm's voice, copying and damage together."""
    table = []
    for arm in (inputs.base, *candidates):
        voice, copying, damage = figures_of_arm(figures, arm)
        row = {"arm": arm + " (default)" * (arm == inputs.options.default)}
        row |= dict.fromkeys(["voice gap", "floor", "texts that copy", "longest run"], "–")
        if voice and "gap" in voice:
            row |= {"voice gap": number(voice["gap"], signed=True), "floor": number(voice["floor"])}
        if copying:
            row["texts that copy"] = f"{copying['hits']:,} of {figures['arms'][arm]['texts']:,}"
            row["longest run"] = str(copying["longest"] or f"under {inputs.options.copying.words}")
        row |= {name: f"{damage[name]['rate']:.0%}" if damage else "–" for name in MEASURES}
        table.append(row | {"verdict": _standing(inputs, arm, candidates.get(arm), decision)})
    text = (
        "Voice: a gap over its floor is nearer to the author than the base is. Copying: runs of words from the corpus. "
        "Damage: the shares of texts that are in band (the right length), are on beat, and ran on."
    )
    return Section("Voice, copying and damage", text, table, leads=True)


def _standing(inputs: Inputs, arm: str, candidate: Candidate | None, decision: Decision) -> str:
    """Return an arm's standing for the first table, such as "ships" or "disqualified: damaged"."""
    if candidate is None:
        return "base"
    faults = [words for axis, words in _FAULTS.items() if getattr(candidate, axis) is False]
    if candidate.failed(inputs.options.decision_rule.disqualifying):
        standing = "disqualified"
    else:
        standing = "ships" if arm == decision.ships else "not chosen" if candidate.is_evaluated else "not evaluated"
    return f"{standing}: {', '.join(faults)}" if faults else standing


def _verdict(inputs: Inputs, arm: str, measured: ArmVoice | ArmCopying | DamageRate) -> str:
    """Return "pass", "fail" or "not evaluated" for a checkpoint, and "" for the base."""
    return "" if arm == inputs.base else _VERDICTS[measured.get("passed")]


def _voice(inputs: Inputs, voice: VoiceAxis) -> Iterator[Section]:
    """Yield the sections on the voice axis and on punctuation."""
    rules = inputs.options.voice
    rule = (
        f"Burrows's Delta from the reference, over its {rules.bigrams} commonest character bigrams; lower is nearer. "
        "The gap is the base's Delta less the checkpoint's. It must exceed the floor, which is the larger of the two "
        "arms' ranges over seeds."
    )
    names: list[Read] = ["punctuated", "stripped"]
    for name in sorted(names, key=lambda name: name != voice["decides"]):
        read, decides = voice[name], name == voice["decides"]
        table = [
            {"arm": arm, **{key: measured.get(key) for key in ("delta", "by_seed", "spread", "gap", "floor")}}
            | {"verdict": _verdict(inputs, arm, measured)}
            for arm, measured in read["arms"].items()
        ]
        gaps = {arm: measured for arm, measured in read["arms"].items() if "gap" in measured}
        series = {
            "gap": [measured["gap"] for measured in gaps.values()],
            "floor": [measured["floor"] for measured in gaps.values()],
        }
        marks = {"floor over all arms": read["overall_floor"] or 0.0}
        plot = Plot("bars", f"Each gap against its floor, {name}", list(gaps), series, "Delta", marks=marks)
        sizes = f"Not evaluated: it needs {rules.least_chars:,} characters from the base for each seed."
        if table:
            sizes = f"Each sample has {read['sample_chars']:,} characters."
            sizes += f" The floor over all arms is {read['overall_floor']:.3f}."
        text = f"{rule if decides else 'This read is reported, and does not decide.'} {sizes}"
        title = f"Axis A, voice: the {name} read" if decides else f"The {name} read"
        yield Section(title, text, table, [plot] if gaps and decides else [])
    text = "Counts for each 10,000 words."
    if rules.quote_trigger is not None:
        state = {True: "fired", False: "did not fire", None: "was not evaluated"}[voice["trigger_fired"]]
        text += f" The trigger, at over {rules.quote_trigger:g} quotation marks from the base, {state}."
    rates = [("the reference", voice["reference_marks"]), *voice["marks"].items()]
    table = [
        {"text": name} | {key: None if rate is None else round(rate) for key, rate in by_mark.items()}
        for name, by_mark in rates
    ]
    yield Section("Punctuation", text, table)


def _copying(inputs: Inputs, copying: CopyingAxis) -> Section:
    """Return the section on the copying axis."""
    rules = inputs.options.copying
    text = f"A hit is a run of {rules.words} or more words that stands in the training corpus. "
    if copying["most_run"] is None:
        text += "Not evaluated: the base was not gated." if copying["saturated"] else "The axis is void."
    else:
        text += (
            f"A checkpoint may have a hit in a share of {copying['most_share']:.3f} of its texts (the base's plus "
            f"{rules.share_margin:g}), and a run of {copying['most_run']} words (the base's, "
            f"or {rules.words - 1} if it has none, plus {rules.run_margin}). "
            "The corpus saturates when checked against itself."
        )
    table = [
        {"arm": arm, "texts_with_a_hit": measured["hits"], "share": measured["share"]}
        | {"longest_run": measured["longest"] or f"under {rules.words}", "verdict": _verdict(inputs, arm, measured)}
        for arm, measured in copying["arms"].items()
    ]
    return Section("Axis B, not copied", text, table)


def _damage(inputs: Inputs, damage: DamageAxis) -> Section:
    """Return the section on the damage axis."""
    options = inputs.options
    text = (
        f"In band is {options.band[0]} to {options.band[1]} words. On beat is {options.beat_share:.0%} or more of the "
        "beat's content words. A text ran on if it hit the cap or overran the band. In band must rise by more than "
        "its floor, and the other two may worsen by no more than theirs. A floor is the larger of the two arms' "
        "ranges over seeds."
    )
    table = [
        {"measure": name.replace("_", " "), "arm": arm}
        | {key: measured[name].get(key) for key in ("rate", "spread", "change", "floor")}
        | {"verdict": _verdict(inputs, arm, measured[name])}
        for name in MEASURES
        for arm, measured in damage["arms"].items()
    ]
    return Section("Axis C, no damage", text if table else f"{text} Not evaluated: no arm was gated.", table)


def _loss(inputs: Inputs, loss: LossFigures) -> Section:
    """Return the section on the loss curve."""
    losses, steps = inputs.curve.losses, {arm: inputs.step(arm) for arm in inputs.checkpoints}
    table = [
        {"checkpoint": arm, "step": step, "loss": None if step is None else losses.get(step)}
        | {"jitters_from_the_minimum": loss["distances"][arm], "ties": step in loss["ties"] if step in losses else None}
        for arm, step in steps.items()
    ]
    text = f"{describe_curve(inputs)} The loss does not decide."
    if loss["best_step"] not in steps.values():
        text += f" Step {loss['best_step']} was not gated, so it cannot be named."
    marks = {arm: float(step) for arm, step in steps.items() if step is not None}
    plot = Plot("lines", "Evaluation loss", list(losses), {"loss": list(losses.values())}, "step", "loss", marks)
    return Section("The loss curve", text, table, [plot])


def _training(inputs: Inputs) -> Section:
    """Return the section on the defects in the training run's record."""
    given = inputs.options.provenance.dispositions
    table = [
        {"defect": key, "what": what, "disposition": given.get(key)} for key, what in record_defects(inputs).items()
    ]
    text = "The training run's record " + ("has these defects." if table else "agrees with the files.")
    return Section("The training data", text if inputs.phrases else f"{text} {NO_PHRASES}", table)
