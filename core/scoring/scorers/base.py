"""What every kind of `[score]` has in common. A kind is a subclass whose fields are its settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, WrapValidator, field_validator, model_validator

from equipoise.errors import suggest
from equipoise.io.cells import NestedCell
from equipoise.io.validation import Strict, is_unset
from equipoise.scoring.options import LETTERS, moved_label, position
from equipoise.scoring.reading.matching import plain
from equipoise.units.measure import Measure, Statistic
from equipoise.units.messages import Reply
from equipoise.units.rows import Item, Record, Unit

if TYPE_CHECKING:
    from equipoise.design.study import Study
    from equipoise.scoring.scorers.judge import Judge

Data = Mapping[str, Any]
Scored = tuple[float, Any] | tuple[float, Any, bool | None] | None
"""A score, the answer that was read and optionally whether the reply marked it. None is no readable answer."""
NO_ANSWER = "no readable answer"
SCORER_FAILED = "the scorer failed on it"
SHARED_KEYS = {"choices": [*"ABCD"], "tolerance": 0} | dict.fromkeys(["pattern", "field", "function", "prompt"])
"""Keys that every kind accepts and that the lock lists for every kind, though only one kind uses each."""


class Scorer(Strict):
    """A way to turn a reply into a number. A new kind sets `kind` and defines `score`; the rest has defaults."""

    kinds: ClassVar[dict[str, type["Scorer"]]] = {}
    needs: ClassVar[str | None] = "target"
    """The key that a study file must give for this kind."""
    graded: ClassVar[bool] = False
    """Whether the kind's scores can be on any range, and so need no target."""
    needs_logprobs: ClassVar[bool] = False
    reads_tool_names: ClassVar[bool] = False
    """Whether the kind can tell a call to the right tool from a call to another."""
    knows_options: ClassVar[bool] = False
    """Whether the kind chooses among options, which a prompt then rightly shows."""

    kind: str
    """The name of the scorer."""
    target: str | None = None
    """The item's field that holds the right answer."""
    better: Literal["higher", "lower"] = "higher"
    """Whether a higher or a lower score is better."""
    range: tuple[float, float] = (0, 1)
    """The lowest and highest score, for `value`, `python` and the judges."""
    seat: str | None = None
    """The judge's seat. It is required for `judge`, `rubric` and `pairwise`."""
    on_failure: Literal["worst", "missing"] = Field(default="worst", exclude_if=lambda rule: rule == "worst")
    """Under `[measures]`: whether a model failure gets the worst score of the range, or is left out."""
    statistic: Statistic | None = Field(default=None, exclude_if=is_unset)
    """Also give each arm's median or 95th percentile, and have the measure's contrasts compare that."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.kinds[cls.model_fields["kind"].default] = cls

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        if kind not in cls.kinds:
            raise ValueError(f"not a known value. {suggest(kind, cls.kinds)}")
        return kind

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.needs and getattr(self, self.needs) is None:
            raise ValueError(f'kind = "{self.kind}" needs the key "{self.needs}"')
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.range != (0, 1) and not self.graded:
            raise ValueError(f'kind = "{self.kind}" scores 0 or 1, so take "range" out')
        return self

    @property
    def as_judge(self) -> "Judge | None":
        """This scorer if a judge's calls give its scores, and None if a rule or code gives them."""
        return None

    @property
    def user_function(self) -> str | None:
        """The user's function that this scorer runs, as "file.py:name"."""
        return None

    @property
    def runs_code(self) -> bool:
        """Whether scoring runs the user's code or the model's, which the verifier never does."""
        return self.user_function is not None

    @property
    def longest_wait_s(self) -> float:
        """The longest that scoring one reply waits for a process of the scorer's own."""
        return 0

    @property
    def templates(self) -> Mapping[str, str]:
        """The settings that are templates. Each is filled from the item, and joins its data under the same key."""
        return {}

    @property
    def user_pattern(self) -> str | None:
        """The user's regular expression that this scorer runs, which needs a time limit."""
        return None

    def measures(self, name: str) -> Sequence[Measure]:
        """Return the measures that this scorer gives. The first is its own score, under `name`."""
        return [Measure(name, self.range, self.better, self.on_failure)]

    def alternatives(self, target: Any) -> list[Any]:
        """Return the answers that a target accepts. A cell such as `[3, 1, 2]` is one answer, and not three."""
        if isinstance(target, NestedCell) and isinstance(target.value, list) and self.lists_answers(target.value):
            return target.value
        return target if isinstance(target, list) else [target]

    def lists_answers(self, entries: Sequence[Any]) -> bool:
        """Return whether a list in a table's cell holds several right answers."""
        return any(isinstance(entry, str) for entry in entries)

    def data(self, item: Item) -> dict[str, Any]:
        """Return what `score` needs of an item. It is stored with the unit, so that the verifier has it too."""
        if self.target is None or self.graded:
            return {}
        return {"targets": [str(answer) for answer in self.alternatives(item.fields.get(self.target))]}

    def item_fault(self, item: Item, table: str) -> str | None:
        """Return why an item cannot be scored, with the cure. `table` is this scorer's place in the study file."""
        data = self.data(item)
        targets = data.get("targets", ())
        if data and (item.fields.get(self.target or "") in (None, "", []) or not all(map(plain, targets))):
            return f'"{self.target}" is empty. Give the right answer.'
        for target in targets:
            if fault := self.target_fault(target, data, table):
                return f'the target "{target[:40]}" {fault}'
        return None

    def target_fault(self, target: str, data: Data, table: str) -> str | None:
        """Return why no reply could match a target, as the end of a sentence about that target."""
        return None

    def preflight_faults(self, items: Iterable[tuple[str, Data]]) -> Iterable[str]:
        """Yield the faults that are too slow to look for on each load, given each item's id and data."""
        return ()

    def ambiguous_items(self, items: Iterable[Item]) -> list[str]:
        """Return the ids of the items whose target could name two different options."""
        return []

    def moved_target(self, target: Any, options: Sequence[str], order: Sequence[int], field: str, table: str) -> Any:
        """Return a target as it reads once the options of `field` are shuffled. Raise ValueError if that is unclear."""
        labels = LETTERS[: len(options)]
        if position(target, labels) is not None:
            return moved_label(target, labels, order, clashing=options)
        if position(target, options) is None and position(target, [*labels, ""], 0) is not None:
            raise ValueError(f'"{target}" may be the index of an option. Use kind = "choice" with index_from.')
        return target

    def score(self, text: str, data: Data) -> Scored:
        """Score a reply's text, which is never blank."""
        raise NotImplementedError

    def read(self, text: str, data: Data) -> Record:
        """Return the record of a reply's text: its score, or a model failure."""
        scored = self.score(text, data) if text.strip() else None
        if scored is None:
            return Record(text, failure=NO_ANSWER)
        fields = zip(("answer", "marked"), scored[1:], strict=False)
        return Record(text, float(scored[0]), {name: value for name, value in fields if value is not None})

    def read_reply(self, reply: Reply, data: Data) -> Record:
        """Return the record of a whole reply. A kind that needs more than the text overrides this."""
        if reply.chose_tool and not self.reads_tool_names:
            return Record(reply.content, failure=NO_ANSWER)
        return self.read(reply.content, data)

    def reader(self, study: "Study") -> Callable[[Unit, Reply], Record]:
        """Return the function with which a stage reads its replies."""
        return lambda unit, reply: self.read_reply(reply, unit.data)


def _build_scorer(table: Any, otherwise: Callable[[Any], Scorer]) -> Scorer:
    if not isinstance(table, dict):
        return otherwise(table)
    kind = Scorer.kinds.get(str(table.get("kind", "exact")), Scorer)
    return kind(**{key: value for key, value in table.items() if key in kind.model_fields or key not in SHARED_KEYS})


AnyScorer = Annotated[SerializeAsAny[Scorer], WrapValidator(_build_scorer)]
"""The type of a study file's table that is read as the scorer that its `kind` names."""


def table_of(measure: str) -> str:
    """Return a measure's place in the study file."""
    return measure if measure == "score" else f"measures.{measure}"
