"""The everyday study: does this change to the prompt, the parameters or the model make a difference?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from equipoise.adapter import Adapter, Check, Stage
from equipoise.adapters.prompt.check import CHECK
from equipoise.errors import InputError
from equipoise.study import Study, check_units
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.score.stages import scored_stages
from equipoise.units import Message, Prompt, Record, Reply, Rows, Tool, Unit
from equipoise.validation import Strict


class Turn(Strict):
    role: Literal["system", "user", "assistant"]
    content: str


class ToolSpec(Strict):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = Field(default={"type": "object", "properties": {}})


class PromptAdapter(Adapter):
    name = "prompt"
    independent_check = CHECK

    system: str | None = None
    """A template. A system message that comes out empty is left out."""
    user: str | None = None
    messages: list[Turn] = Field(default=[])
    """Whole messages, which go between `system` and `user`."""
    tools: list[ToolSpec] = Field(default=[])
    require_tool: str | None = None
    json_schema: dict[str, JsonValue] | None = None
    """A JSON schema that the reply must follow."""
    cut_off_fails: bool = True
    """Whether a reply that the output cap cut off is a model failure, whatever it says."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.user is None and not self.messages:
            raise ValueError('give "user" or "messages", such as user = "{{ question }}"')
        if self.require_tool is not None and self.require_tool not in [tool.name for tool in self.tools]:
            raise ValueError('"require_tool" must name one of the "tools"')
        return self

    def stages(self, study: Study) -> Sequence[Stage]:
        units = len(study.items) * len(study.arms) * max(len(study.seats), 1) * study.spec.draws
        check_units(units)
        templates = Templates(study)
        known, faults = [*templates.fields, *templates.arm_keys], templates.faults
        turns = [(role, templates.compile(text, place, known)) for role, text, place in self._turns()]
        values_for = templates.arm_values(study.arms, [template for _, template in turns])
        tools = [Tool(tool.name, tool.description, tool.parameters) for tool in self.tools]

        def plan(rows: Rows) -> Iterator[Unit]:
            for unit in study.grid():
                item = study.items[unit.item]
                values = values_for(unit.arm, item)
                messages = [
                    Message(role, template.render(values, item.fields, item=item.id)) for role, template in turns
                ]
                kept = [message for message in messages if message.content or message.role != "system"]
                yield replace(unit, prompt=Prompt(kept, tools, self.require_tool, self.json_schema))

        seats = [
            seat for seat in study.spec.seats if seat in study.seats or seat in [a.seat for a in study.arms.values()]
        ]
        try:
            stages = scored_stages(
                study, "answer", plan, seats=seats, units=units, needs_score=False, cut_off_fails=self.cut_off_fails
            )
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        return [self._needing_tool(stages[0]), *stages[1:]]

    def checks(self, study: Study) -> Iterator[Check]:
        for name in sorted({name for _, text, place in self._turns() for name in Template(text, place).names}):
            blank = [item.id for item in study.items.values() if not str(item.fields.get(name, "unused")).strip()]
            if blank:
                text = f'"{name}" is empty in {len(blank):,} of them, such as "{blank[0]}".'
                yield Check("items", False, text, warning=True)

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
