"""The three axes: each arm's figures, and whether they pass. A verdict of None is "not evaluated"."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from statistics import fmean, mean

from equipoise.adapters.lora_gate.copying import CopyIndex, excerpt
from equipoise.adapters.lora_gate.delta import Delta, chunks, mark_rates, sample, uniform
from equipoise.adapters.lora_gate.inputs import Inputs
from equipoise.adapters.lora_gate.records import (
    ArmCopying,
    ArmDamage,
    ArmVoice,
    CopyingAxis,
    DamageAxis,
    DamageMeasure,
    DamageRate,
    LongestRun,
    VoiceAxis,
    VoiceRead,
)
from equipoise.adapters.lora_gate.words import words
from equipoise.units.rows import Row

Texts = Mapping[str, Sequence[Sequence[Row]]]
"""For each gated arm, its rows for each seed, in the order of their items' ids."""

MEASURES: tuple[DamageMeasure, ...] = ("in_band", "on_beat", "ran_on")


def reference_delta(inputs: Inputs, *, stripped: bool) -> Delta:
    """Return Burrows's Delta, fitted to the reference texts."""
    rules = inputs.options.voice
    texts = (uniform(text, stripped=stripped) for text in inputs.reference.values())
    return Delta(chunks(texts, rules.chunk_chars), rules.bigrams)


def voice(inputs: Inputs, texts: Texts) -> VoiceAxis:
    """Return axis A: whether each checkpoint is nearer to the author's voice than the base is."""
    marks = {arm: mark_rates(row.text for rows in seeds for row in rows) for arm, seeds in texts.items()}
    trigger, written = inputs.options.voice.quote_trigger, marks.get(inputs.base, {}).get("quotation_marks")
    fired = None if trigger is None or written is None else written > trigger
    return {
        "decides": "stripped" if fired else "punctuated",
        "trigger_fired": fired,
        "punctuated": _voice_read(inputs, texts, stripped=False),
        "stripped": _voice_read(inputs, texts, stripped=True),
        "marks": marks,
        "reference_marks": mark_rates(inputs.reference.values()),
    }


def _voice_read(inputs: Inputs, texts: Texts, *, stripped: bool) -> VoiceRead:
    """Return each arm's distance from the reference, and each checkpoint's gap and floor, in one way of reading."""
    unread: VoiceRead = {"sample_chars": None, "overall_floor": None, "arms": {}}
    read = {
        arm: [[text for row in rows if (text := uniform(row.text, stripped=stripped))] for rows in seeds]
        for arm, seeds in texts.items()
    }
    shortest = {arm: min(sum(len(text) + 1 for text in seed) for seed in seeds) for arm, seeds in read.items()}
    # An arm that wrote next to nothing would cut every other arm's samples down to noise.
    enough = [arm for arm in read if shortest[arm] >= inputs.options.voice.least_chars]
    if inputs.base not in enough:
        return unread
    try:
        delta = reference_delta(inputs, stripped=stripped)
    except ValueError:  # Preflight gives the reason.
        return unread
    length = min(shortest[arm] for arm in enough)
    arms: dict[str, ArmVoice] = {}
    for arm in enough:
        deltas = [delta.distance(sample(seed, length)) for seed in read[arm]]
        arms[arm] = {"delta": fmean(deltas), "by_seed": deltas, "spread": max(deltas) - min(deltas)}
    base = arms[inputs.base]
    overall = max(figures["spread"] for figures in arms.values())
    for checkpoint in (arms[arm] for arm in enough if arm != inputs.base):
        gap = base["delta"] - checkpoint["delta"]
        floor = max(base["spread"], checkpoint["spread"])
        checkpoint.update({"gap": gap, "floor": floor, "passed": gap > floor, "passed_overall": gap > overall})
    return {"sample_chars": length, "overall_floor": overall, "arms": arms}


def copying_fault(inputs: Inputs, index: CopyIndex) -> str | None:
    """Return the reason why the index could miss a copied passage, or None if it is sound."""
    if not index.saturates():
        return "The corpus does not saturate when checked against itself. Check that it is text, with words."
    passages = [inputs.trained[id] for id in sorted(inputs.trained, key=lambda id: inputs.study.rank("saturation", id))]
    probes = [text for text in passages[:50] if len(words(text)) >= index.n]
    if missed := sum(index.longest(text) is None for text in probes):
        return (
            f"{missed} of {len(probes)} training passages have no hit in the corpus, so copies would go unseen. "
            "Let lora_gate.corpus name all the text that the pairs came from."
        )
    return None


def copying(inputs: Inputs, texts: Texts, index: CopyIndex) -> tuple[CopyingAxis, list[LongestRun], str | None]:
    """Return axis B's figures, each arm's longest copied run with its source, and the fault that voids the axis."""
    rules = inputs.options.copying
    fault = copying_fault(inputs, index)
    arms: dict[str, ArmCopying] = {}
    runs = []
    for arm, seeds in texts.items():
        rows = [row for rows in seeds for row in rows]
        hits = [(match, row) for row in rows if (match := index.longest(row.text))]
        arms[arm] = {"hits": len(hits), "share": Fraction(len(hits), len(rows)), "longest": None}
        if hits:
            match, row = max(hits, key=lambda hit: hit[0].length)
            arms[arm]["longest"] = match.length
            run = LongestRun(
                arm=arm,
                item=row.item,
                draw=row.draw,
                words=match.length,
                file=match.document,
                from_word=match.source_start + 1,
                text=None,
                source=None,
            )
            if rules.show_passages:
                run["text"] = excerpt(row.text, match.start, match.length)
                run["source"] = excerpt(inputs.corpus[match.document], match.source_start, match.length)
            runs.append(run)
    most_share = most_run = None
    base = arms.get(inputs.base)
    if base and not fault:
        # A base with no hit may still share runs of one word less, which the index cannot see.
        most_run = (base["longest"] or rules.words - 1) + rules.run_margin
        most_share = base["share"] + Fraction(str(rules.share_margin))
        for checkpoint in (arms[arm] for arm in arms if arm != inputs.base):
            checkpoint["passed"] = checkpoint["share"] <= most_share and (checkpoint["longest"] or 0) <= most_run
    return CopyingAxis(saturated=not fault, most_share=most_share, most_run=most_run, arms=arms), runs, fault


def damage(inputs: Inputs, texts: Texts) -> DamageAxis:
    """Return axis C: whether each checkpoint still does the task.

    Rates are fractions, since a lead that just equals its floor is common and must not turn on rounding.
    """
    arms = {
        arm: ArmDamage(in_band=_rate(seeds, "in_band"), on_beat=_rate(seeds, "on_beat"), ran_on=_rate(seeds, "ran_on"))
        for arm, seeds in texts.items()
    }
    if base := arms.get(inputs.base):
        for checkpoint in (arms[arm] for arm in arms if arm != inputs.base):
            for name in MEASURES:
                change = checkpoint[name]["rate"] - base[name]["rate"]
                floor = max(checkpoint[name]["spread"], base[name]["spread"])
                passed = {"in_band": change > floor, "on_beat": -change <= floor, "ran_on": change <= floor}[name]
                checkpoint[name].update({"change": change, "floor": floor, "passed": passed})
            checkpoint["passed"] = all(checkpoint[name]["passed"] for name in MEASURES)
    return {"arms": arms}


def _rate(seeds: Sequence[Sequence[Row]], measure: DamageMeasure) -> DamageRate:
    """Return an arm's mean rate on a measure of damage, and the range of that rate over the seeds."""
    # A model failure has no fields: it is neither in band nor on beat.
    rates = [Fraction(sum(row.fields.get(measure, 0) for row in rows), len(rows)) for rows in seeds]
    return {"rate": mean(rates), "spread": max(rates) - min(rates)}
