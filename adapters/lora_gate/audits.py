"""The gate's preflight. Each check must first catch a planted fault, and pass a clean case."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from equipoise.adapters.lora_gate.axes import copying_fault, reference_delta
from equipoise.adapters.lora_gate.copying import CopyIndex
from equipoise.adapters.lora_gate.delta import mark_rates
from equipoise.adapters.lora_gate.inputs import Inputs
from equipoise.adapters.lora_gate.leaks import Leak, find_leaks, find_names, find_phrases
from equipoise.adapters.lora_gate.loss import LossCurve
from equipoise.adapters.lora_gate.provenance import defects
from equipoise.adapters.lora_gate.words import words
from equipoise.design.adapter import Check
from equipoise.design.study import abridge

# A renamed copy of a passage keeps about half of its 8-grams, and another passage next to none.
SHARED_GRAMS = 0.25
NO_PHRASES = "Phrases were not audited: the study gives no map of them."
NO_NAMES = "Names were not audited: none is given, and none was found in a source."


@dataclass(frozen=True)
class Controls:
    """How an audit did on a planted fault and on a clean case, which shows whether it can be trusted."""

    caught: bool
    """The positive control: a planted fault was found."""
    quiet: bool
    """The negative control: a clean case raised nothing."""
    sensitivity: str

    def check(self, name: str, passed: bool, detail: str, *, warning: bool = False) -> Check:
        """Return a check that passes only if the audit passed and both of its controls behaved."""
        positive, negative = "caught" if self.caught else "MISSED", "clean" if self.quiet else "FLAGGED"
        text = f"{detail} Positive control {positive}, negative control {negative}. Sensitivity: {self.sensitivity}."
        sound = self.caught and self.quiet
        return Check(name, passed and sound, text, warning=warning and sound and not passed)


def audit(inputs: Inputs) -> Iterator[Check]:
    """Yield every preflight check of the gate."""
    leaks = inputs.options.leaks
    detected = set(find_names(inputs.source.values(), leaks.name_count)) - set(leaks.not_names)
    names = sorted({*inputs.names, *detected})
    yield from _design(inputs)
    yield _loss(inputs)
    yield _provenance(inputs)
    yield _names("leak gate", inputs.corpus, names, f"the corpus's {len(inputs.corpus):,} files")
    yield _phrases(inputs)
    texts = {
        f"the {part} of {pair['id']}": pair[part] for pair in inputs.training_pairs for part in ("beat", "response")
    }
    yield _names("contamination: names", texts, names, f"the {len(inputs.training_pairs):,} pairs")
    yield _held_out(inputs)
    fault = copying_fault(inputs, CopyIndex(inputs.corpus, inputs.options.copying.words))
    yield Check("copying", not fault, fault or "The corpus saturates against itself, and holds the training passages.")


def _design(inputs: Inputs) -> Iterator[Check]:
    """Yield the checks of the gate's design, such as whether it has enough seeds."""
    options, trigger = inputs.options, inputs.options.voice.quote_trigger
    if inputs.study.spec.draws < 2 and inputs.study.sample is None:
        yield Check("seeds", False, "Every floor is a spread over seeds, so one draw gives none. Set draws = 4.")
    elif len(options.seeds or ()) > len(inputs.seeds) and inputs.study.sample is None:
        unused = f"Only the first {len(inputs.seeds)} of lora_gate.seeds are used, one for each draw. Raise draws."
        yield Check("seeds", False, unused, warning=True)
    try:
        reference_delta(inputs, stripped=True)
    except ValueError as error:
        yield Check("voice", False, f"There is no Delta: {error}. Add text, or lower lora_gate.voice.chunk_chars.")
    if trigger is not None:
        rate = mark_rates(inputs.reference.values())["quotation_marks"] or 0
        detail = f"The reference has {rate:.0f} quotation marks for each 10,000 words, and the trigger is {trigger:g}."
        yield Check("quote trigger", rate <= trigger, detail + " It is for an author who uses none." * (rate > trigger))
        if "quot" not in (options.system + options.user).lower():
            yield Check(
                "quote trigger", False, "The prompt does not seem to tell the model to drop them.", warning=True
            )


def _loss(inputs: Inputs) -> Check:
    """Return the check that the loss curve has no sudden step, and a loss for each checkpoint."""
    curve, rules = inputs.curve, inputs.options.loss
    unit, over = curve.jitter or 1.0, rules.sudden_jitters
    level = {step: unit * (step % 2) for step in range(9)}
    stepped = {step: loss + unit * (over - 0.9) * (step >= 5) for step, loss in level.items()}
    controls = Controls(
        list(LossCurve(stepped).sudden(over)) == [5],
        not LossCurve(level).sudden(over),
        f"a step over {over * curve.jitter:.3g} is sudden; losses within {rules.tie_jitters * curve.jitter:.3g} tie",
    )
    distances = {arm: curve.distance(inputs.step(arm)) for arm in inputs.checkpoints}
    placed = [
        f"{arm} {'is not placed on the curve' if distance is None else f'is {distance:.1f} jitters away'}"
        for arm, distance in distances.items()
    ]
    sudden = curve.sudden(over)
    detail = f"{describe_curve(inputs)} Of the checkpoints, {', '.join(placed)}."
    return controls.check("loss curve", not sudden and None not in distances.values(), detail, warning=True)


def describe_curve(inputs: Inputs) -> str:
    curve, rules = inputs.curve, inputs.options.loss
    ties = [str(step) for step in curve.ties(rules.tie_jitters) if step != curve.best_step]
    sudden = [f"{change:+.3g} at step {step}" for step, change in curve.sudden(rules.sudden_jitters).items()]
    return (
        f"The minimum is {curve.minimum:.5f}, at step {curve.best_step}, and the jitter is {curve.jitter:.3g}. "
        f"Steps that tie with it: {', '.join(abridge(ties)) or 'none'}. "
        f"Sudden steps: {', '.join(abridge(sudden)) or 'none'}."
    )


def record_defects(inputs: Inputs) -> dict[str, str]:
    """Return what is wrong with the training run's record, by the name of each defect."""
    if inputs.recorded is None:
        return {"record": f"{inputs.options.provenance.path} is missing"}
    return defects(inputs.recorded, inputs.facts)


def _provenance(inputs: Inputs) -> Check:
    """Return the check that the training run's record agrees with the study's files."""
    facts = {key: value for key, value in inputs.facts.items() if value is not None}
    planted = {key: value + 1 if isinstance(value, int) else f"~{value[1:]}" for key, value in facts.items()}
    controls = Controls(
        defects(planted, facts).keys() == facts.keys(),
        not defects(facts, facts),
        "one pair in a count, one byte in a file, one character in the label or the commit",
    )
    known_defects, given = record_defects(inputs), inputs.options.provenance.dispositions
    undecided = known_defects.keys() - given.keys()
    lines = [
        f'"{key}": {known_defects[key]} ({f"disposition: {given[key]}" if key in given else "no disposition"}).'
        for key in sorted(known_defects, key=lambda key: key in given)
    ]
    cure = " Fix each, or register why it is harmless under [lora_gate.provenance.dispositions]." * bool(undecided)
    detail = " ".join(abridge(lines)) or f"The record agrees with the study on all {len(facts)} points."
    return controls.check("provenance", not undecided, detail + cure)


def _listed(leaks: Sequence[Leak]) -> str:
    """Return the leaked spellings as text, each with its count and its first document."""
    counts = Counter(leak.written for leak in leaks)
    first = {leak.written: leak.document for leak in reversed(leaks)}
    return "; ".join(
        abridge([f"{written!r} ({count:,}, first in {first[written]})" for written, count in counts.items()])
    ).removesuffix(".")


def _names(check: str, documents: Mapping[str, str], names: Sequence[str], where: str) -> Check:
    """Return the check that no removed name survives in these documents."""
    if not names:
        return Check(check, None, NO_NAMES)

    def sure(texts: Mapping[str, str]) -> set[str]:
        return {leak.document for leak in find_leaks(texts, names) if not leak.doubtful}

    whole = {name: f"so {name} went" for name in names}
    split = {name: f"so {name[0]} {name[1:]} went" for name in names}
    caught = sure(whole) == set(names) and bool(sure(split))
    quiet = not sure({name: " ".join(f"q{part}q" for part in words(name)) for name in names})
    controls = Controls(caught, quiet, "one use, as given or in capitals, whole, split or plural; not in lower case")
    spellings = find_leaks(documents, names)
    leaks, doubtful = [leak for leak in spellings if not leak.doubtful], [leak for leak in spellings if leak.doubtful]
    detail = f"None of {len(names):,} removed names is in {where}."
    if leaks:
        detail = f"Removed names are in {where}: {_listed(leaks)}. Rename them, and train again."
    if doubtful:
        detail += f" These spell a name, but may be other words: {_listed(doubtful)}."
    return controls.check(check, not spellings, detail, warning=not leaks)


def _phrases(inputs: Inputs) -> Check:
    """Return the check that no removed phrase survives."""
    if not (phrases := inputs.phrases):
        return Check("leak gate: phrases", None, NO_PHRASES)
    controls = Controls(
        all(find_phrases({"": "So, " + "\n".join(phrase.split())}, [phrase]) for phrase in phrases),
        not find_phrases({phrase: " ".join(f"q{word}q" for word in words(phrase)) for phrase in phrases}, phrases),
        "one use of the whole phrase, in any case and with any punctuation",
    )
    leaks = find_phrases(inputs.corpus, phrases)
    detail = f"Removed phrases survive: {_listed(leaks)}." if leaks else f"None of {len(phrases):,} phrases survives."
    return controls.check("leak gate: phrases", not leaks, detail)


def _held_out(inputs: Inputs) -> Check:
    """Return the check that no passage of the fixture is in the training split."""
    passages = {item.id: item.fields["response"] for item in inputs.fixture}
    # A band of very short passages could hide under 8 words.
    index = CopyIndex(inputs.trained, max(min(8, *(len(words(text)) for text in passages.values())), 1))
    trained = words(max(inputs.trained.values(), key=len))
    renamed = [f"q{word}q" if at % 20 == 19 else word for at, word in enumerate(trained)]
    controls = Controls(
        index.overlap(" ".join(renamed)) > SHARED_GRAMS,
        index.overlap(" ".join(reversed(trained))) <= SHARED_GRAMS,
        f"a passage with over {SHARED_GRAMS:.0%} of its {index.n}-grams in training, so a renamed copy too",
    )
    seen = [
        f"{id} (as {match.document})"
        for id, text in passages.items()
        if index.overlap(text) > SHARED_GRAMS and (match := index.longest(text))
    ]
    detail = f"None of the fixture's {len(passages)} passages is among the {len(inputs.trained):,} in training."
    if seen:
        detail = f"Fixture passages are in the training split: {', '.join(abridge(seen))}. Hold out other pairs."
    return controls.check("contamination: fixture", not seen, detail)
