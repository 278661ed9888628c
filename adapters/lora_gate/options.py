"""The `[lora_gate]` table. Every threshold is here, so it is frozen before any text exists."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from equipoise.adapters.lora_gate.decision import RULES, Rule, RuleName
from equipoise.design.adapter import Adapter
from equipoise.io.template_files import TemplateText
from equipoise.io.validation import Strict, is_unset
from equipoise.spec.values import Count, Positive

Proportion = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32 - 1)]  # To llama.cpp, the next number means a random seed.


def _record_key(name: str) -> str:
    """Return a key of `provenance.keys`, and raise ValueError unless it names a value that the gate checks."""
    if name in ("label", "commit", "counts", "sha256") or name.startswith(("counts.", "sha256.")):
        return name
    raise ValueError('our key goes on the left: "label", "commit", "counts.train", "counts.held_out" or "sha256.FILE"')


class Loss(Strict):
    """The check of the loss curve. A jitter is the median step between neighbouring evaluations."""

    path: str = "trainer_state.json"
    """A trainer's state, or a table with the columns `step` and `eval_loss`."""
    tie_jitters: Positive = 2
    """An evaluation within this many jitters of the minimum ties with it."""
    sudden_jitters: Annotated[float, Field(gt=1, le=10**6)] = 5
    """A step of more jitters than this between neighbouring evaluations is sudden."""


class Provenance(Strict):
    """The check that the training run's record agrees with the study's files."""

    path: str = "provenance.json"
    """The training run's record, with `label`, `commit`, `counts` and `sha256`."""
    label: str | None = None
    """The label that the record must have."""
    commit: str | None = None
    """The commit that the record must have."""
    keys: dict[Annotated[str, AfterValidator(_record_key)], str] = Field(default={}, exclude_if=lambda keys: not keys)
    """For a trainer's own record: its key for each of ours, such as `"counts.train" = "train_pairs"`."""
    dispositions: dict[str, Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = Field(default={})
    """For each known defect, by its name, why the study goes ahead."""

    @field_validator("keys", mode="before")
    @classmethod
    def _undotted(cls, keys: object) -> object:
        """Flatten dotted keys, since TOML reads counts.train without quotation marks as a table."""
        if not isinstance(keys, dict):
            return keys
        nested = {
            f"{ours}.{part}": key
            for ours, value in keys.items()
            if isinstance(value, dict)
            for part, key in value.items()
        }
        return {ours: value for ours, value in keys.items() if not isinstance(value, dict)} | nested


class Leaks(Strict):
    """The search for removed names and phrases in the corpus and the pairs."""

    names: str | None = None
    """A file of the removed names, one a line."""
    source: str | None = None
    """A pattern for the books before renaming, in which to find names."""
    name_count: Annotated[int, Field(ge=0)] = 20
    """A word of the source is a name when it has a capital in mid-sentence more often than this."""
    not_names: list[str] = Field(default=[])
    """Words found in the source that were kept on purpose."""
    phrases: str | None = None
    """A JSON object from each removed phrase to its replacement."""


class Voice(Strict):
    """The settings of Burrows's Delta, which measures the distance from the author's voice."""

    reference: str | None = None
    """A pattern for the author's text. By default, the corpus."""
    bigrams: Count = 300
    """How many of the reference's most common character pairs are compared."""
    chunk_chars: Annotated[int, Field(ge=100)] = 5000
    """The length of the reference's chunks, over which z-scores are taken."""
    least_chars: Annotated[int, Field(ge=100)] = 1000
    """An arm with less text than this for a seed is not evaluated."""
    quote_trigger: Positive | None = None
    """If the base writes more quotation marks than this for each 10,000 words, the stripped read decides."""


class Copying(Strict):
    """The search for runs of words that a text shares with the training corpus."""

    words: Annotated[int, Field(ge=2, le=50)] = 8
    """The number of words in a row that count as copying."""
    share_margin: Proportion = 0.05
    """How far the share of texts with a hit may exceed the base's."""
    run_margin: Annotated[int, Field(ge=0)] = 5
    """By how many words the longest run may exceed the base's."""
    show_passages: bool = Field(default=False, exclude_if=lambda shown: not shown)
    """Whether the report prints what was copied from the corpus, which may be in copyright."""


class Options(Adapter):
    """The study file's `[lora_gate]`."""

    default: str
    """The arm that ships, unless it is disqualified or displaced."""
    rule: RuleName | None = Field(default=None, exclude_if=is_unset)
    """What disqualifies a checkpoint. By default "damage-only"."""
    seeds: Annotated[list[Seed], Field(min_length=2)] | None = Field(default=None, exclude_if=is_unset)
    """The generation seed of each draw. By default they follow from the study's seed."""
    system: TemplateText = "You write prose fiction in the author's voice. Reply with the passage alone."
    """The system message, as a template. It is the same for every arm."""
    user: TemplateText = "Write a passage of {{ shortest }} to {{ longest }} words on this beat: {{ beat }}"
    """The user's message, as a template. It sees `shortest`, `longest`, and the pair's columns except `response`."""
    pairs: str = "pairs.jsonl"
    """A table with the columns `id`, `work`, `split` ("train" or "held_out"), `beat` and `response`."""
    corpus: str = "corpus/*.txt"
    """A pattern for the training corpus: the renamed copies."""
    beats: Count = 60
    """How many beats are drawn from the held-out pairs."""
    band: tuple[Count, Count] = (90, 140)
    """The fewest and the most words of a passage."""
    beat_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """A text is on beat when it has this share of the beat's content words."""
    least_answered: Proportion = 0.9
    """An arm with a smaller share of its planned texts is not gated."""
    loss: Loss = Loss()
    """The check of the training loss curve."""
    provenance: Provenance = Provenance()
    """The check of the training run's record."""
    leaks: Leaks = Leaks()
    """The search for removed names in the training data."""
    voice: Voice = Voice()
    """How the likeness to the author's voice is measured."""
    copying: Copying = Copying()
    """How copying from the corpus is measured."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        """Refuse a band whose ends are swapped, and a seed that is listed twice."""
        if self.band[0] > self.band[1]:
            raise ValueError("band must be [fewest, most]")
        if self.seeds and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed stands twice in seeds, which would shrink every floor. List each once")
        return self

    @property
    def decision_rule(self) -> Rule:
        """The registered rule that decides which checkpoint ships."""
        return RULES[self.rule or "damage-only"]
