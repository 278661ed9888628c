"""The kinds of `[score]`. Each is a model of its own settings, and defining one is enough to offer it."""

import asyncio
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, WrapValidator, field_validator, model_validator

from equipoise.choices import LETTERS, ShuffledItem, as_shown, options_in, position
from equipoise.differences import value_at
from equipoise.errors import suggest
from equipoise.measure import Measure
from equipoise.rulebooks import Rulebook
from equipoise.template_files import TemplateText
from equipoise.units import Item, Prompt, Record, Reply, Unit
from equipoise.validation import Pattern, Strict, is_unset

if TYPE_CHECKING:
    from equipoise.study import Study

Data = Mapping[str, Any]
Scored = tuple[float, Any] | tuple[float, Any, bool | None] | None
"""A score, the answer that was read and optionally whether the reply marked it. None is no readable answer."""
NO_ANSWER = "no readable answer"
_ONE_LETTER = re.compile(r"\W*\w\W*$")
SHARED_KEYS = {"choices": [*"ABCD"], "tolerance": 0} | dict.fromkeys(["pattern", "field", "function", "prompt"])
"""Any kind accepts these, and the lock lists them for any kind, though each is used by one alone."""


class Scorer(Strict):
    kinds: ClassVar[dict[str, type["Scorer"]]] = {}
    needs: ClassVar[str | None] = "target"
    graded: ClassVar[bool] = False
    """Whether its scores can be on any range, and so need no target."""
    needs_logprobs: ClassVar[bool] = False

    kind: str
    target: str | None = None
    """The item's field that holds the right answer."""
    better: Literal["higher", "lower"] = "higher"
    range: tuple[float, float] = (0, 1)
    """The lowest and highest score, for `value`, `judge` and `python`."""
    seat: str | None = None
    """For `judge`: the judge's seat."""
    on_failure: Literal["worst", "missing"] = Field(default="worst", exclude_if=lambda rule: rule == "worst")
    """Under `[measures]`: whether a model failure gets the worst score of the range, or is left out."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.kinds[cls.model_fields["kind"].default] = cls

    @field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        if kind not in cls.kinds:
            raise ValueError(f"not a known value. {suggest(kind, cls.kinds)}")
        return kind

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.needs and getattr(self, self.needs) is None:
            raise ValueError(f'kind = "{self.kind}" needs the key "{self.needs}"')
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.range != (0, 1) and not self.graded:
            raise ValueError(f'kind = "{self.kind}" scores 0 or 1, so take "range" out')
        return self

    def measures(self, name: str) -> Sequence[Measure]:
        """What it measures, with its own score first, under the name of its table."""
        return [Measure(name, self.range, self.better, self.on_failure)]

    def data(self, item: Item) -> dict[str, Any]:
        """What `score` needs of an item. It is stored with the unit, so that the verifier has it too."""
        if self.target is None or self.graded:
            return {}
        target = item.fields.get(self.target)
        return {"targets": [str(one) for one in (target if isinstance(target, list) else [target])]}

    def target_fault(self, target: str, data: Data, rules: Rulebook) -> str | None:
        return None

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        raise NotImplementedError

    def read(self, text: str, data: Data, rules: Rulebook) -> Record:
        if not text.strip() or (scored := self.score(text, data, rules)) is None:
            return Record(text, failure=NO_ANSWER)
        fields = zip(("answer", "marked"), scored[1:], strict=False)
        return Record(text, float(scored[0]), {name: value for name, value in fields if value is not None})

    def read_reply(self, reply: Reply, data: Data, rules: Rulebook) -> Record:
        return self.read(reply.content, data, rules)

    def reader(self, study: "Study") -> Callable[[Unit, Reply], Record]:
        return lambda unit, reply: self.read_reply(reply, unit.data, study.rulebook)


def _of_its_kind(table: Any, otherwise: Callable[[Any], Scorer]) -> Scorer:
    if not isinstance(table, dict):
        return otherwise(table)
    kind = Scorer.kinds.get(str(table.get("kind", "exact")), Scorer)
    return kind(**{key: value for key, value in table.items() if key in kind.model_fields or key not in SHARED_KEYS})


AnyScorer = Annotated[SerializeAsAny[Scorer], WrapValidator(_of_its_kind)]


def table_of(measure: str) -> str:
    """A measure's place in the study file."""
    return measure if measure == "score" else f"measures.{measure}"


def _among(answer: str, targets: Iterable[str], rules: Rulebook) -> bool:
    return rules.plain(answer) in map(rules.plain, targets)


class Exact(Scorer):
    kind: Literal["exact"] = "exact"

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        return _among(text, data["targets"], rules) or _among(rules.read_text(text).value, data["targets"], rules), None


class Contains(Scorer):
    kind: Literal["contains"] = "contains"

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        return any(rules.mentions(text, target) for target in data["targets"]), None


class Choice(Scorer):
    kind: Literal["choice"] = "choice"
    choices: list[str] | str = ["A", "B", "C", "D"]
    """The options, or the item's field that lists them."""
    index_from: Literal[0, 1] | None = Field(default=None, exclude_if=is_unset)
    """The target is an index into the choices, and this is the index of the first."""
    letters: bool | None = Field(default=None, exclude_if=is_unset)
    """Whether a reply may name an option by its letter. By default, if shuffled, indexed or keyed by letter."""

    def is_lettered(self, item: Item, options: Sequence[str], targets: Sequence[str]) -> bool:
        if self.letters is not None or not isinstance(self.choices, str):
            return bool(self.letters)
        by_letter = all(one in LETTERS[: len(options)] for one in targets) and not any(map(_ONE_LETTER.match, options))
        return by_letter or self.index_from is not None or isinstance(item, ShuffledItem)

    def data(self, item: Item) -> dict[str, Any]:
        listed = item.fields.get(self.choices) if isinstance(self.choices, str) else self.choices
        options, targets = options_in(listed), super().data(item)["targets"]
        lettered = self.is_lettered(item, options, targets)
        if not lettered and self.index_from is None:
            typed = listed.split("|") if isinstance(listed, str) else listed if isinstance(listed, list) else []
            words = options if len(typed) == 1 else [str(one).strip() for one in typed if str(one).strip()]
            return {"targets": targets, "choices": words}
        names = LETTERS[: len(options)] if lettered else options

        def named(target: str) -> str:
            at = position(target, options, self.index_from)
            at = position(target, names) if at is None and self.index_from is None else at
            return target if at is None or at >= len(names) else names[at]

        data = {"targets": list(map(named, targets)), "choices": names} | ({"options": options} if lettered else {})
        stray = self.index_from is not None and None in [position(one, options, self.index_from) for one in targets]
        return data | ({"stray_index": True} if stray else {})

    def target_fault(self, target: str, data: Data, rules: Rulebook) -> str | None:
        options = data.get("options", data["choices"])
        if "stray_index" in data:
            return f"is no index of {options}, counted from {self.index_from}. Set score.index_from, or mend the item."
        if len(options) > len(data["choices"]):
            return f"has over {len(LETTERS)} options, too many for letters. Set score.letters = false."
        cure = "Set score.index_from = 0 or 1, if it is an index." if target.isdigit() else "Set score.choices."
        return None if _among(target, data["choices"], rules) else f"is not among the choices {options}. {cure}"

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        answer = rules.read_choice(text, data["choices"])
        if "options" in data and (words := rules.read_choice(text, data["options"])):
            # In "Vitamin C", the letter is a part of the option's words.
            within = answer and answer.value in re.findall(r"\w+", words.value) and answer.value != words.value
            if answer is None or within or (words.marked and not answer.marked):
                answer = words._replace(value=data["choices"][data["options"].index(words.value)])
        return answer and (_among(answer.value, data["targets"], rules), answer.value, answer.marked)


class Number(Scorer):
    kind: Literal["number"] = "number"
    tolerance: Annotated[float, Field(ge=0)] = 0
    """The largest difference that counts as right."""

    def target_fault(self, target: str, data: Data, rules: Rulebook) -> str | None:
        return "is not a number. Give the number alone." if rules.as_number(target) is None else None

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        if (answer := rules.read_number(text)) is None:
            return None
        gap = min(abs(answer.value - (rules.as_number(target) or 0)) for target in data["targets"])
        return gap <= Fraction(repr(self.tolerance)), float(answer.value), answer.marked


class Regex(Scorer):
    needs = None
    kind: Literal["regex"] = "regex"
    pattern: Pattern
    """Its first group, or else its whole match, is the answer."""

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        if not data.get("targets"):
            return re.search(self.pattern, text) is not None, None
        if not (found := list(re.finditer(self.pattern, text))):
            return None
        answer = found[-1][1 if found[-1].re.groups else 0] or ""
        return _among(answer, data["targets"], rules), answer


class JsonField(Scorer):
    kind: Literal["json"] = "json"
    field: str | None = None
    """The dotted path of the answer."""

    def data(self, item: Item) -> dict[str, Any]:
        return {"target": item.fields.get(self.target or "")}

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        try:
            answer = rules.read_json(text)
            answer = value_at(answer, self.field) if self.field else answer
        except (ValueError, LookupError, TypeError):
            return None
        return _equal_json(answer, data["target"], rules), json.dumps(answer)[:200]


def _equal_json(answer: Any, target: Any, rules: Rulebook) -> bool:
    if isinstance(answer, dict | list):
        try:
            return bool(answer == (json.loads(target) if isinstance(target, str) else target))
        except (ValueError, RecursionError):
            return False
    # A table's cells are text, so 7 matches "7.0", and true matches "TRUE".
    spelled, wanted = (one if isinstance(one, str) else json.dumps(one) for one in (answer, target))
    number = None if isinstance(answer, str) else rules.as_number(spelled)
    return _among(spelled, [wanted], rules) or (number is not None and number == rules.as_number(wanted))


class Value(Scorer):
    needs: ClassVar[str | None] = None
    graded = True
    kind: Literal["value", "judge"] = "value"

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        grade = rules.read_grade(text, *self.range)
        if grade is None or not self.range[0] <= float(grade.value) <= self.range[1]:
            return None
        return float(grade.value), None, grade.marked


class Judge(Value):
    needs = "seat"
    sees: ClassVar[tuple[str, ...]] = ("reply",)
    """The names under which its template gets what it grades."""
    kind: Literal["judge"] = "judge"
    prompt: TemplateText
    """A template that sees `reply` and the item's fields, and never the arm."""

    def asking(self, text: str) -> Prompt:
        """The request, given the filled template."""
        return Prompt.of(text)


def _outside_event_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    """Preflight runs in the flow's event loop, where a scorer could not call `asyncio.run`."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments).result()
    return function(*arguments)


class Python(Scorer):
    needs, graded = None, True
    kind: Literal["python"] = "python"
    function: str
    """As "file.py:name". It is called with the reply's text and the item's fields."""

    def reader(self, study: "Study") -> Callable[[Unit, Reply], Record]:
        function = study.materials.code(self.function)

        def read(unit: Unit, reply: Reply) -> Record:
            text, item = reply.content, as_shown(study.items[unit.item], unit.data)
            if (value := _outside_event_loop(function, text, item.fields)) is None:
                return Record(text, failure=NO_ANSWER)
            if not math.isfinite(value := float(value)):
                raise ValueError(f"{self.function} gave {value}")
            return Record(text, value)

        return read
