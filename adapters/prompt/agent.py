"""Fills in `[agent]` for each unit, and says what its episodes can cost."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from equipoise.design.adapter import Episodes, Estimate, Need, Stage
from equipoise.design.study import Study
from equipoise.errors import InputError, unknown
from equipoise.io.files import sha256
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.tools import sendable_name
from equipoise.spec.agent import MOST_STEPS, Agent
from equipoise.spec.applications import freeze_program
from equipoise.tasks.episodes.agent import GREETING, User, agent_loop
from equipoise.tasks.episodes.scripts import MESSAGE_TOKENS, known_tokens
from equipoise.tasks.episodes.toolbox import ForkedToolboxes, ToolSource
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.score.stages import reply_bound
from equipoise.tasks.treatment.application import key_variables
from equipoise.tasks.wire.requests import output_cap
from equipoise.units.episode import Episode
from equipoise.units.measure import Measure, Range
from equipoise.units.messages import Tool
from equipoise.units.rows import Item, Unit

PLACE = f"{STUDY_FILE}: agent"
LIKELY_STEPS, LIKELY_RESULT_BYTES, LIKELY_REPLY_TOKENS, BYTES_A_TOKEN = 6, 400, 100, 4
Values = Callable[[str, Item], Mapping[str, Any]]


class Settings(NamedTuple):
    """`[agent]`, filled in for one arm and item."""

    source: ToolSource
    descriptions: Mapping[str, str]
    max_steps: int
    user: User | None


def with_episode_measures(study: Study, stage: Stage, most_steps: int | None = None, *, errors: bool = True) -> Stage:
    """Return the stage with the counts of an agent's episode among its measures.

    A program's steps have no limit, and `errors` says whether its tools' errors can be counted.
    """
    measures = {measure.name: measure for measure in stage.measures}
    for name in ("steps", "tool_calls", *["tool_errors"] * errors):
        ends: Range | None = (0, most_steps) if name == "steps" and most_steps else None
        registered = study.spec.registered_ranges.get(name)
        ends, better = (registered.range or ends, registered.better) if registered else (ends, None)
        measures.setdefault(name, Measure(name, ends, better or "lower", "missing"))
    return replace(stage, measures=list(measures.values()))


class AgentTemplates:
    """The templates in `[agent]`."""

    def __init__(self, agent: Agent, templates: Templates, known: Sequence[str]) -> None:
        self.all: list[Template] = []

        def compiled(source: object, key: str) -> Template:
            self.all.append(templates.compile(str(source or ""), f"agent.{key}", known))
            return self.all[-1]

        self._agent = agent
        self._tools, self._max_steps = compiled(agent.tools, "tools"), compiled(agent.max_steps, "max_steps")
        self._mcp = [compiled(word, f"mcp[{at}]") for at, word in enumerate(agent.mcp)]
        self._descriptions = {name: compiled(text, f"descriptions.{name}") for name, text in agent.descriptions.items()}
        self._user = agent.user and [compiled(getattr(agent.user, key), f"user.{key}") for key in ("system", "stop")]

    def filled(self, values: Mapping[str, Any], item: Item) -> Settings:
        """Return the agent's settings, with the templates filled in for one arm and item."""

        def text(template: Template) -> str:
            return template.render(values, item.fields, item=item.id)

        steps, reference = text(self._max_steps).strip(), text(self._tools).strip()
        if not (steps.isdecimal() and 1 <= int(steps) <= MOST_STEPS):
            raise InputError(f'{PLACE}.max_steps: it gives "{steps[:40]}". Give a whole number from 1 to {MOST_STEPS}.')
        if reference and not reference.rpartition(":")[0].endswith(".py"):
            raise InputError(f'{PLACE}.tools: "{reference}" does not name a class. Write it as "shop.py:Shop".')
        source = ToolSource(reference or None, tuple(filter(None, map(text, self._mcp))))
        user = User(self._agent.user.seat, *map(text, self._user)) if self._agent.user and self._user else None
        return Settings(source, {name: text(own) for name, own in self._descriptions.items()}, int(steps), user)


class AgentPlan:
    """The agents of a study, one for each arm and item."""

    def __init__(self, study: Study, agent: Agent, templates: AgentTemplates, values_for: Values) -> None:
        self._study, self._agent, self._templates, self._values_for = study, agent, templates, values_for
        self._key_variables = tuple(key_variables(study))
        every = (self.settings(arm, item) for item in study.items for arm in study.arms)
        sources_and_limits = {(settings.source, settings.max_steps) for settings in every}
        self._most_steps = max(steps for _, steps in sources_and_limits)
        files: set[str] = set()
        for source in {source for source, _ in sources_and_limits}:
            files |= freeze_program("agent", source.reference, source.mcp, agent.files, study.materials)
        digests = {file: sha256(study.materials.content(file)) for file in files}
        self.toolboxes = ForkedToolboxes(study.folder, digests, agent.tool_timeout_s, self._tools_of)

    def settings(self, arm: str, item: str) -> Settings:
        """Return the agent's settings for one arm and item."""
        return self._templates.filled(self._values_for(arm, self._study.items[item]), self._study.items[item])

    def tools(self, unit: Unit) -> list[Tool]:
        """Return the tools on offer. The first call for a source starts it, to ask."""
        settings = self.settings(unit.arm, unit.item)
        tools = self.toolboxes.definitions(*self._tools_of(unit))
        names = [tool.name for tool in tools]
        faults = unknown(f"{PLACE}.descriptions", "tool", settings.descriptions, names) if tools else []
        faults += [
            f'{PLACE}: two tools are called "{name}". Rename one.' for name in set(names) if names.count(name) > 1
        ]
        faults += [
            f'{PLACE}: no API takes a tool called "{name}". Use letters, digits, _ and -, up to 64 of them.'
            for name in names
            if sendable_name(name) != name
        ]
        if not (settings.source.is_empty or tools):
            faults.append(f"{PLACE}: {settings.source} has no tool. Add a public method.")
        if faults:
            raise InputError(*faults)
        return [replace(tool, description=settings.descriptions.get(tool.name) or tool.description) for tool in tools]

    def stage(self, stage: Stage, with_prompt: Callable[[Unit], Unit]) -> Stage:
        """Return the stage with each of its units run as an agent. `with_prompt` gives a unit its opening prompt."""

        def units() -> Iterable[Unit]:
            return map(with_prompt, self._study.grid())

        for seat in stage.seats:
            if self._study.spec.seats[seat].wire.application:
                raise InputError(f"{PLACE}: the seat {seat} is an application, which runs its own loop. Give a model.")
        costs = AgentCosts(self._study, self._agent, self, units)
        episodes = Episodes(
            start=lambda unit: self._episode(with_prompt(unit)),
            needs=costs.worst,
            estimate=costs.estimate,
            toolboxes=self.toolboxes,
            other_seats=[self._agent.user.seat] if self._agent.user else [],
        )
        stage = with_episode_measures(self._study, stage, self._most_steps)
        return replace(stage, episodes=episodes, whole=lambda rows: map(self._whole, units()))

    def _episode(self, unit: Unit) -> Episode:
        """Return the agent's loop for a unit."""
        assert unit.prompt
        settings = self.settings(unit.arm, unit.item)
        return agent_loop(unit.prompt, settings.max_steps, self._agent.max_tool_bytes, settings.user)

    def _whole(self, unit: Unit) -> Unit:
        """Return the unit with the settings that its first request does not show, as a field "agent" of it."""
        settings = self.settings(unit.arm, unit.item)
        user = settings.user and {"system": settings.user.brief, "stop": settings.user.stop}
        shown = {"tools": settings.source.reference, "mcp": settings.source.mcp, "max_steps": settings.max_steps}
        return replace(unit, params={"agent": shown | {"user": user}})

    def _tools_of(self, unit: Unit) -> tuple[ToolSource, Mapping[str, Any]]:
        """Return where a unit's tools come from, and the item's fields that they are given."""
        source = self.settings(unit.arm, unit.item).source._replace(key_variables=self._key_variables)
        return source, self._study.items[unit.item].fields


class _Sizes(NamedTuple):
    """What bounds the cost of a study's episodes."""

    openings: Mapping[str, int]
    """The bound on the tokens of each seat's longest opening prompt."""
    step_limits: Mapping[str, Counter[int]]
    """For each seat, how many episodes have each `max_steps`."""
    brief: int
    """The bound on the tokens of the simulated user's opening, which repeats the user's part of the agent's."""


class AgentCosts:
    """Bounds and estimates the calls of a study's agents. It starts their tools, so it is asked only when needed."""

    def __init__(self, study: Study, agent: Agent, plan: AgentPlan, units: Callable[[], Iterable[Unit]]) -> None:
        self._study, self._agent, self._plan, self._units = study, agent, plan, units

    def worst(self) -> list[Need]:
        """Return the calls of the worst case, in which every episode takes every step at the greatest length."""
        seats = [*self._sizes.openings, *([self._agent.user.seat] if self._agent.user else [])]
        reply = reply_bound(self._study, seats) + MESSAGE_TOKENS
        results = self._agent.max_tool_bytes + MESSAGE_TOKENS if self._agent.tools or self._agent.mcp else 0
        needs = []
        for seat, opening in self._sizes.openings.items():
            for step, count in enumerate(self._reaching(seat)):
                needs.append(Need(seat, count, opening + reply + step * (reply + max(reply, results))))
                needs += self._user_needs(count * (1 + (step == 0)), self._sizes.brief + 2 * (step + 1) * reply)
        return needs

    def estimate(self) -> Estimate:
        """Return the calls that the episodes are likely to make, and what the likely and worst cases assume."""
        needs = []
        for seat, opening in self._sizes.openings.items():
            reply = min(output_cap(self._study.spec.seats[seat].params) or LIKELY_REPLY_TOKENS, LIKELY_REPLY_TOKENS)
            each_step, cap = reply + LIKELY_RESULT_BYTES // BYTES_A_TOKEN, {"max_tokens": reply}
            for step, count in enumerate(self._reaching(seat)[:LIKELY_STEPS]):
                needs.append(Need(seat, count, opening // BYTES_A_TOKEN + step * each_step, cap))
                needs += self._user_needs(count * (step % 2), self._sizes.brief // BYTES_A_TOKEN + step * reply, cap)
        likely = (
            f"up to {LIKELY_STEPS} steps, {BYTES_A_TOKEN} bytes a token, replies of {LIKELY_REPLY_TOKENS} tokens and "
            f"tool results of {LIKELY_RESULT_BYTES} bytes"
        )
        worst = "that each episode takes max_steps, with replies at max_tokens and results at max_tool_bytes"
        return Estimate(needs, likely, worst)

    def _user_needs(self, count: int, tokens: int, params: Mapping[str, Any] | None = None) -> list[Need]:
        """Return the simulated user's calls, or none if the study has no such user."""
        user = self._agent.user
        return [Need(user.seat, count, tokens, params or {}, treated=False)] if user and count else []

    def _reaching(self, seat: str) -> list[int]:
        """Return how many of a seat's episodes may reach each step."""
        limits = self._sizes.step_limits[seat]
        return [sum(count for limit, count in limits.items() if limit > step) for step in range(max(limits))]

    @cached_property
    def _sizes(self) -> _Sizes:
        openings, brief = Counter[str](), 0
        step_limits: dict[str, Counter[int]] = defaultdict(Counter)
        for unit in self._units():
            settings = self._plan.settings(unit.arm, unit.item)
            openings[unit.seat] = max(openings[unit.seat], known_tokens(self._study, unit))
            step_limits[unit.seat][settings.max_steps] += 1
            brief = max(brief, len(json.dumps(settings.user.brief)) if settings.user else 0)
        return _Sizes(openings, step_limits, brief + len(GREETING) + max(openings.values(), default=0))
