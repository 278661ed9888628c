"""The everyday study: does this change to the prompt, the parameters or the model make a difference?"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from equipoise.adapter import Adapter, Check, Stage
from equipoise.adapters.prompt.check import CHECK
from equipoise.adapters.prompt.conversation import Conversation, Script, history_of
from equipoise.adapters.prompt.shuffle import Shuffle
from equipoise.choices import SHUFFLED, as_shown
from equipoise.errors import InputError, suggest
from equipoise.records import Json
from equipoise.study import STUDY_FILE, Study, abridge, check_units
from equipoise.tables import fold
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.score.stages import scored_stages
from equipoise.template_files import TemplateText
from equipoise.units import Message, Prompt, Record, Reply, Rows, Tool, Unit
from equipoise.validation import Strict


class Turn(Strict):
    role: Literal["system", "user", "assistant"]
    content: TemplateText


class ToolSpec(Strict):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = Field(default={"type": "object", "properties": {}})


class PromptAdapter(Adapter):
    name = "prompt"
    independent_check = CHECK

    system: TemplateText | None = None
    """A template. A system message that comes out empty is left out."""
    user: TemplateText | None = None
    messages: list[Turn] = Field(default=[])
    """Whole messages, which go between `system` and `user`."""
    history: str | None = Field(default=None, exclude_if=operator.not_)
    """The item's field that holds earlier messages. They go just before `user`."""
    follow_ups: list[TemplateText] = Field(default=[], exclude_if=operator.not_)
    """What the user says after each of the model's replies. The last reply is scored."""
    shuffle: str | list[str] | None = Field(default=None, exclude_if=operator.not_)
    """The item's field that lists the options, or the fields that hold one each. Each draw has its own order."""
    tools: list[ToolSpec] = Field(default=[])
    require_tool: str | None = None
    json_schema: dict[str, JsonValue] | None = None
    """A JSON schema that the reply must follow."""
    cut_off_fails: bool = True
    """Whether a reply that the output cap cut off is a model failure, whatever it says."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.user is None and not (self.messages or self.history):
            raise ValueError('give "user" or "messages", such as user = "{{ question }}"')
        if self.follow_ups and self.tools:
            raise ValueError('"follow_ups" cannot answer a call of one of the "tools". Take one of the two out')
        if self.require_tool is not None and self.require_tool not in [tool.name for tool in self.tools]:
            raise ValueError('"require_tool" must name one of the "tools"')
        return self

    def stages(self, study: Study) -> Sequence[Stage]:
        units = len(study.items) * len(study.arms) * max(len(study.seats), 1) * study.spec.draws
        check_units(units)
        faults: list[str] = []
        scripts = self._scripts(study, faults)
        conversation = Conversation(study, scripts, turns := len(self.follow_ups))
        asking = {seat: _logprob_params(study, seat) or {} for seat in _seats(study)}

        def plan(rows: Rows) -> Iterator[Unit]:
            for unit in conversation.plan(rows, turns) if turns else (script.after(()) for script in scripts()):
                if params := asking[unit.seat]:
                    own = {*study.spec.seats[unit.seat].params, *study.arms[unit.arm].params}
                    unit = replace(unit, params={key: value for key, value in params.items() if key not in own})
                yield unit

        # A probability needs only the first tokens of a reply.
        cut_off_fails = self.cut_off_fails and not all(one.needs_logprobs for one in study.spec.scorers.values())
        try:
            last, *judges = scored_stages(
                study, "answer", plan, seats=[*asking], units=units, needs_score=False, cut_off_fails=cut_off_fails
            )
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        if turns:
            needs = [replace(one, params=asking[one.seat]) for one in conversation.needs(last.seats, turns)]
            last = replace(last, needs=needs)
        earlier = conversation.earlier_stages(last.seats, cut_off_fails=cut_off_fails)
        return [*earlier, self._needing_tool(last), *judges]

    def _scripts(self, study: Study, faults: list[str]) -> Callable[[], Iterator[Script]]:
        """What gives each unit's messages. Faults in the templates and the items are added to `faults`."""
        templates = Templates(study)
        known = [*templates.fields, *templates.arm_keys]
        turns = [(role, templates.compile(text, place, known)) for role, text, place in self._turns()]
        later = [templates.compile(text, f"prompt.follow_ups[{at}]", known) for at, text in enumerate(self.follow_ups)]
        values_for = templates.arm_values(study.arms, [*(template for _, template in turns), *later])
        tools = [Tool(tool.name, tool.description, tool.parameters) for tool in self.tools]
        shuffle = Shuffle(study, self.shuffle) if self.shuffle else None
        faults += [*templates.faults, *abridge(list(self._history_faults(study, templates.fields)))]
        if shuffle and not faults:
            faults += shuffle.faults({fold(name) for one in study.templates.values() for name in one.names})

        def scripts() -> Iterator[Script]:
            for unit in study.grid():
                item = study.items[unit.item]
                if shuffle:
                    unit = replace(unit, data={SHUFFLED: shuffle.changed(item, unit.draw)})
                    item = as_shown(item, unit.data)
                values = values_for(unit.arm, item)
                messages = [Message(role, one.render(values, item.fields, item=item.id)) for role, one in turns]
                if self.history:
                    at = len(messages) - (self.user is not None)
                    messages[at:at] = history_of(item, self.history)
                kept = [message for message in messages if message.content or message.role != "system"]
                said = [_follow_up(one, one.render(values, item.fields, item=item.id), unit) for one in later]
                yield Script(unit, Prompt(kept, tools, self.require_tool, self.json_schema), said)

        return scripts

    def _history_faults(self, study: Study, fields: Sequence[str]) -> Iterator[str]:
        if self.history is None:
            return
        if fold(self.history) not in map(fold, fields):
            yield f'{STUDY_FILE}: prompt.history: the items have no "{self.history}". {suggest(self.history, fields)}'
            return
        for item in study.items.values():
            try:
                roles = [one.role for one in history_of(item, self.history)]
            except InputError as error:
                yield str(error)
                continue
            if self.user is None and roles[-1:] != ["user"]:
                yield (
                    f'{STUDY_FILE}: prompt.history: "{self.history}" of the item "{item.id}" does not end with a '
                    "user's message, so nothing is asked. End it with one, or set prompt.user."
                )

    def checks(self, study: Study) -> Iterator[Check]:
        used = {name for _, text, place in self._turns() for name in Template(text, place, study.materials).names}
        for name in sorted(used):
            blank = [item.id for item in study.items.values() if not str(item.fields.get(name, "unused")).strip()]
            if blank:
                text = f'"{name}" is empty in {len(blank):,} of them, such as "{blank[0]}".'
                yield Check("items", False, text, warning=True)
        if self.shuffle:
            yield from Shuffle(study, self.shuffle).checks()
        for seat in _seats(study):
            if _logprob_params(study, seat) is None:
                text = f'seats.{seat} is known to give none that can be read. Use another seat, or kind = "choice".'
                yield Check("log-probabilities", False, text)

    def _turns(self) -> Iterator[tuple[Any, str, str]]:
        if self.system is not None:
            yield "system", self.system, "prompt.system"
        for at, turn in enumerate(self.messages):
            yield turn.role, turn.content, f"prompt.messages[{at}].content"
        if self.user is not None:
            yield "user", self.user, "prompt.user"

    def _needing_tool(self, stage: Stage) -> Stage:
        def read(unit: Unit, reply: Reply) -> Record:
            assert stage.read is not None
            calls = [call for call in reply.tool_calls if call.name == self.require_tool]
            return (
                stage.read(unit, replace(reply, tool_calls=calls))
                if calls
                else Record(reply.text, failure="no tool call")
            )

        return replace(stage, read=read) if self.require_tool else stage


def _seats(study: Study) -> list[str]:
    own = {arm.seat for arm in study.arms.values()}
    return [seat for seat in study.spec.seats if seat in study.seats or seat in own]


def _logprob_params(study: Study, name: str) -> Json | None:
    """What the study's scorers need a seat to be asked for. None if it cannot give that."""
    seat, needed = study.spec.seats[name], any(one.needs_logprobs for one in study.spec.scorers.values())
    return seat.wire.logprob_params(seat) if needed else {}


def _follow_up(template: Template, text: str, unit: Unit) -> str:
    if not text.strip():
        raise InputError(
            f'{template.place}: it is empty for the item "{unit.item}" in the arm {unit.arm}. Each arm takes each '
            'turn, so give it neutral words, such as "Please repeat your answer."'
        )
    return text
