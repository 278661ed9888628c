"""The everyday study: does this change to the prompt, the parameters or the model make a difference?"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from equipoise.adapters.prompt.agent import AgentPlan, AgentTemplates, with_episode_measures
from equipoise.adapters.prompt.check import CHECK
from equipoise.adapters.prompt.history import history_of
from equipoise.adapters.prompt.images import Images, size_checks
from equipoise.adapters.prompt.shuffle import Shuffle
from equipoise.adapters.prompt.tools import ToolSpec, tool_faults, tools_for
from equipoise.design.adapter import Adapter, Check, Episodes, Stage
from equipoise.design.study import Study, abridge, check_units
from equipoise.errors import InputError, suggest
from equipoise.io.fields import fold, has_field
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.template_files import TemplateText
from equipoise.io.validation import Strict
from equipoise.results.records import Json
from equipoise.scoring.options import SHUFFLED, as_shown
from equipoise.scoring.tools import OFFERED_TOOLS, with_tools
from equipoise.spec.agent import Agent
from equipoise.tasks.episodes.scripts import Script, conversation_needs
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.score.judges import TRANSCRIPTS
from equipoise.tasks.score.stages import scored_stages
from equipoise.units.messages import Message, Prompt, Reply
from equipoise.units.rows import Record, Rows, Unit

_NOT_FOR_AGENTS = {
    "follow_ups": "an agent's later questions come from agent.user",
    "tools": "an agent's tools come from agent.tools or agent.mcp",
    "require_tool": "an agent that must call a tool could never end its turn",
}


class Turn(Strict):
    """One fixed message of a prompt, such as a few-shot example."""

    role: Literal["system", "user", "assistant"]
    """Who says the message."""
    content: TemplateText
    """The message's text, as a template."""


class PromptAdapter(Adapter):
    """Sends one prompt for each item and arm. Its templates see the item's fields and the arm's values."""

    name = "prompt"
    independent_check = CHECK

    system: TemplateText | None = None
    """The system message, as a Jinja template. If it comes out empty, it is left out."""
    user: TemplateText | None = None
    """The user's message, as a Jinja template."""
    messages: list[Turn] = Field(default=[])
    """Whole messages, which go between `system` and `user`."""
    images: list[str] = Field(default=[], exclude_if=operator.not_)
    """Templates that each give a picture's path, a list of paths or nothing. They go in the user's last message."""
    history: str | None = Field(default=None, exclude_if=operator.not_)
    """The item's field that holds earlier messages. They go just before `user`."""
    follow_ups: list[TemplateText] = Field(default=[], exclude_if=operator.not_)
    """What the user says after each of the model's replies. Each reply is scored, and the last one is tested."""
    shuffle: str | list[str] | None = Field(default=None, exclude_if=operator.not_)
    """The item's field that lists the options, or the fields that hold one each. Each draw has its own order."""
    tools: list[ToolSpec] | str = Field(default=[])
    """The tools on offer, or the item's field that lists them."""
    require_tool: str | None = None
    """The name of the tool that the model must call."""
    json_schema: dict[str, JsonValue] | None = None
    """A JSON schema that the reply must follow."""
    cut_off_fails: bool = True
    """Whether a reply that the output cap cut off is a model failure, whatever it says."""

    @model_validator(mode="after")
    def _requires_a_known_tool(self) -> Self:
        """Refuse a `require_tool` that names none of the tools."""
        if isinstance(self.tools, str):
            return self
        if self.require_tool is not None and self.require_tool not in [tool.name for tool in self.tools]:
            raise ValueError('"require_tool" must name one of the "tools"')
        return self

    def stages(self, study: Study) -> Sequence[Stage]:
        units = len(study.items) * len(study.arms) * max(len(study.seats), 1) * study.spec.draws
        check_units(units)
        faults = list(self._faults_beside(study.spec.agent))
        script_of, agent = self._script_maker(study, faults)

        def scripts() -> Iterator[Script]:
            return map(script_of, study.grid())

        def plan(rows: Rows) -> Iterator[Unit]:
            return (script.unit for script in scripts())

        # A probability needs only the first tokens of a reply.
        cut_off_fails = self.cut_off_fails and not all(scorer.needs_logprobs for scorer in study.spec.scorers.values())
        try:
            first, *judges = scored_stages(
                study, "answer", plan, seats=_seats(study), units=units, needs_score=False, cut_off_fails=cut_off_fails
            )
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        if agent:
            return [agent.stage(first, lambda unit: script_of(unit).unit), *judges]
        if used := [study.spec.seats[name] for seat in first.seats for name in study.spec.seats[seat].uses]:
            first = with_episode_measures(study, first, errors=any(seat.wire.marks_tool_errors for seat in used))
        stage = self._reading_tools(first)
        if self.follow_ups:
            episodes = Episodes(
                start=lambda unit: script_of(unit).episode(),
                needs=lambda: conversation_needs(study, scripts(), first.seats),
                scores_each_turn=bool(study.spec.score and not study.spec.score.seat),
            )
            stage = replace(
                _failing_blank_replies(stage), episodes=episodes, whole=lambda rows: map(Script.whole, scripts())
            )
        return [stage, *judges]

    def _faults_beside(self, agent: Agent | None) -> Iterator[str]:
        """Yield the faults of these options that depend on whether the study has an agent."""
        if self.user is None and not (self.messages or self.history or (agent and agent.user)):
            yield f'{STUDY_FILE}: prompt: give "user" or "messages", such as user = "{{{{ question }}}}".'
        for key, instead in _NOT_FOR_AGENTS.items():
            if agent and getattr(self, key):
                yield f"{STUDY_FILE}: prompt.{key}: {instead}. Take it out."

    def _script_maker(self, study: Study, faults: list[str]) -> tuple[Callable[[Unit], Script], AgentPlan | None]:
        """Return the function that fills in a unit's messages. Faults in templates and items are added to `faults`."""
        asking = {seat: _logprob_params(study, seat) or {} for seat in _seats(study)}
        templates = Templates(study)
        known = [*templates.fields, *templates.arm_keys]
        turns = [(role, templates.compile(text, place, known)) for role, text, place in self._turns()]
        later = [templates.compile(text, f"prompt.follow_ups[{at}]", known) for at, text in enumerate(self.follow_ups)]
        of_agent = study.spec.agent and AgentTemplates(study.spec.agent, templates, known)
        showing = [templates.compile(text, f"prompt.images[{at}]", known) for at, text in enumerate(self.images)]
        used = [*(template for _, template in turns), *later, *showing, *(of_agent.all if of_agent else ())]
        values_for = templates.arm_values(study.arms, used)
        shuffle = Shuffle(study, self.shuffle) if self.shuffle else None
        faults += [*templates.faults, *abridge(list(self._history_faults(study, templates.fields)))]
        faults += abridge(list(tool_faults(study, self.tools, self.require_tool)))
        images = Images(study, showing)
        faults += [] if faults else images.faults(_seats(study), values_for)
        if shuffle and not faults:
            faults += shuffle.faults({fold(name) for template in study.templates.values() for name in template.names})
        agent = (
            AgentPlan(study, study.spec.agent, of_agent, values_for)
            if study.spec.agent and of_agent and not faults
            else None
        )

        def script_of(unit: Unit) -> Script:
            item = study.items[unit.item]
            if shuffle:
                unit = replace(unit, data={SHUFFLED: shuffle.changed(item, unit.draw)})
                item = as_shown(item, unit.data)
            tools = agent.tools(unit) if agent else tools_for(item, self.tools)
            if agent:
                unit = replace(unit, data={**unit.data, "max_steps": agent.settings(unit.arm, unit.item).max_steps})
            if isinstance(self.tools, str):
                unit = replace(unit, data={**unit.data, OFFERED_TOOLS: [tool.name for tool in tools]})
            values = values_for(unit.arm, item)
            messages = [Message(role, template.render(values, item.fields, item=item.id)) for role, template in turns]
            if self.history:
                at = len(messages) - (self.user is not None)
                messages[at:at] = history_of(item, self.history)
            kept = [message for message in messages if message.content or message.role != "system"]
            said = [
                _follow_up(template, template.render(values, item.fields, item=item.id), unit) for template in later
            ]
            opening = Prompt(images.shown(kept, values, item), tools, self.require_tool, self.json_schema)
            own = {*study.spec.seats[unit.seat].params, *study.arms[unit.arm].params} if asking[unit.seat] else ()
            params = {key: value for key, value in asking[unit.seat].items() if key not in own}
            return Script(replace(unit, prompt=opening, params=params), opening, said)

        return script_of, agent

    def _history_faults(self, study: Study, fields: Sequence[str]) -> Iterator[str]:
        if self.history is None:
            return
        if not has_field((item.fields for item in study.items.values()), self.history):
            yield f'{STUDY_FILE}: prompt.history: the items have no "{self.history}". {suggest(self.history, fields)}'
            return
        for item in study.items.values():
            try:
                roles = [message.role for message in history_of(item, self.history)]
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
        yield from self._tool_checks(study)
        yield from self._blinding_checks(study)
        if self.images:
            yield from size_checks(study, _seats(study))
        if self.shuffle:
            yield from Shuffle(study, self.shuffle).checks()
        for seat in _seats(study):
            if _logprob_params(study, seat) is None:
                text = f'seats.{seat} is known to give none that can be read. Use another seat, or kind = "choice".'
                yield Check("log-probabilities", False, text)

    def _blinding_checks(self, study: Study) -> Iterator[Check]:
        """Warn if a judge's transcript shows a message that the arms fill in, from which it could tell them apart."""
        shown = {name for names in TRANSCRIPTS.values() for name in names}
        if any(template.names & shown for place, template in study.templates.items() if place.endswith(".prompt")):
            arm_keys = {*Templates(study).arm_keys}
            later = [("user", text, f"prompt.follow_ups[{at}]") for at, text in enumerate(self.follow_ups)]
            for role, text, place in (*self._turns(), *later):
                if role != "system" and (keys := Template(text, place, study.materials).names & arm_keys):
                    text = f'the judge\'s transcript shows {place}, where "{min(keys)}" may tell it the arm.'
                    yield Check("judge", False, f"{text} To keep it blind, move that to prompt.system.", warning=True)

    def _turns(self) -> Iterator[tuple[Any, str, str]]:
        """Yield the role, the template and the place in the study file of each opening message."""
        if self.system is not None:
            yield "system", self.system, "prompt.system"
        for at, turn in enumerate(self.messages):
            yield turn.role, turn.content, f"prompt.messages[{at}].content"
        if self.user is not None:
            yield "user", self.user, "prompt.user"

    def _reading_tools(self, stage: Stage) -> Stage:
        """Return the stage with a reader that knows which tools were on offer."""
        listed = [] if isinstance(self.tools, str) else [tool.name for tool in self.tools]

        def read(unit: Unit, reply: Reply) -> Record:
            assert stage.read is not None
            scored = with_tools(reply, unit.data.get(OFFERED_TOOLS, listed), self.require_tool)
            return stage.read(unit, scored) if scored else Record(reply.text, failure="no tool call")

        return replace(stage, read=read)

    def _tool_checks(self, study: Study) -> Iterator[Check]:
        """Yield a failed check if several tools are offered and no scorer checks which was called."""
        if self.require_tool or any(scorer.reads_tool_names for scorer in study.spec.scorers.values()):
            return
        if self.tools and any(len(tools_for(item, self.tools)) > 1 for item in study.items.values()):
            text = "several tools are on offer, and no scorer checks which of them was called."
            yield Check("tools", False, f'{text} Use kind = "tool_call", or set prompt.require_tool.')


def _failing_blank_replies(stage: Stage) -> Stage:
    """Return a reader that fails a blank reply, which ends a conversation and so answers no last question."""

    def read(unit: Unit, reply: Reply) -> Record:
        assert stage.read is not None
        return Record(failure="no text") if reply.is_blank else stage.read(unit, reply)

    return replace(stage, read=read)


def _seats(study: Study) -> list[str]:
    """Return the seats that answer: those that every arm shares, and the arms' own."""
    own = {arm.seat for arm in study.arms.values()}
    return [seat for seat in study.spec.seats if seat in study.seats or seat in own]


def _logprob_params(study: Study, name: str) -> Json | None:
    """Return the parameters that ask a seat for the log-probabilities that the scorers need, or None if it has none."""
    seat, needed = study.spec.seats[name], any(scorer.needs_logprobs for scorer in study.spec.scorers.values())
    return seat.wire.logprob_params(seat) if needed else {}


def _follow_up(template: Template, text: str, unit: Unit) -> str:
    """Return a follow-up's text, and raise InputError if it is empty."""
    if not text.strip():
        raise InputError(
            f'{template.place}: it is empty for the item "{unit.item}" in the arm {unit.arm}. Each arm takes each '
            'turn, so give it neutral words, such as "Please repeat your answer."'
        )
    return text
