"""The pipeline's stages: make, gate, remake, regate, choose, and describe with its judge."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from random import Random
from string import ascii_uppercase
from typing import Any

from equipoise.adapters.pipeline.gates import GATE_KEYS, Gates
from equipoise.adapters.pipeline.options import Options
from equipoise.adapters.pipeline.products import place, products, rejected
from equipoise.design.adapter import Need, Stage
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, suggest, unknown
from equipoise.io.fields import fold, root_of
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.reading.choices import read_choice
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.score.stages import read_text, reply_bound, scored_stages
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Item, Record, Row, Rows, Unit

# A user's gate can give a reason of any length, and the remake must be priced before there is one.
LONGEST_REASON = 500
_GIVEN = {"make": [], "remake": ["reason", "product"], "choose": ["product", "menu"], "describe": ["product"]}
_SKIPS = {
    "rejected_twice": "the gate rejected the product twice",
    "not_made": "the maker gave no product",
    "harness_error": "the product or its check was a harness error",
    "pending": "the product has not been checked",
}


class Design:
    """Checks a pipeline's options against its study, and plans its stages."""

    def __init__(self, study: Study, options: Options) -> None:
        self._study, self._options = study, options
        self._templates: dict[str, Template] = {}
        # A pilot keeps few items, and its menus are still those of the whole study.
        items = study.read_items()
        faults = [*self._seat_faults(), *self._item_faults(items), *self._template_faults()]
        try:
            self._gates = Gates(study, options.gate)
        except InputError as error:
            faults += error.problems
        if faults:
            raise InputError(*faults)
        self._origins = sorted({self._origin(item) for item in items})
        self._menu = cache(self._draw_menu)

    def stages(self) -> list[Stage]:
        """Return the pipeline's stages, from making and gating a product to attacking it."""
        study, options = self._study, self._options
        makers = [arm.seat or options.maker for arm in study.arms.values()]
        seats, each = list(dict.fromkeys(makers)), len(study.items) * study.spec.draws
        product = reply_bound(study, seats)
        prompts = (self._make(item, arm) for item in study.items for arm in study.arms)
        again = max(len(text.encode(errors="replace")) for text in prompts)
        again += self._bound("remake", reason=4 * LONGEST_REASON, product=product) + 2
        menu = options.menu_size * (max(len(origin.encode()) for origin in self._origins) + 4)

        def attack(name: str) -> dict[str, Any]:
            tokens = self._bound(name, product=product, menu=menu) + TEMPLATE_TOKENS
            needs = [Need(seat, each * len(makers), tokens) for seat in options.attackers]
            plan = partial(self._plan_attack, name)
            shared = {"seats": options.attackers, "treated": False, "cut_off_fails": options.cut_off_fails}
            return {"name": name, "plan": plan, "needs": needs, **shared}

        maker = partial(Stage, read=read_text, seats=seats, score_range=None, cut_off_fails=options.cut_off_fails)
        gate = partial(
            Stage,
            compute=self._gates.check,
            settings=self._gates.definition,
            score_range=None,
            rehearse=self._rehearse_gate,
        )
        remakes = [Need(seat, each * makers.count(seat), again + TEMPLATE_TOKENS) for seat in seats]
        stages = [
            maker(name="make", plan=self._plan_make),
            gate(name="gate", plan=partial(self._plan_gate, "make")),
            maker(name="remake", plan=self._plan_remake, needs=remakes),
            gate(name="regate", plan=partial(self._plan_gate, "remake")),
            Stage(
                read=_read_choice,
                rehearse=_rehearse_choice,
                score_name="accuracy",
                **attack("choose"),
            ),
        ]
        if study.spec.score or "describe" in options.model_fields_set:
            stages += scored_stages(study, units=each * len(makers) * len(options.attackers), **attack("describe"))
        return stages

    def _render(self, name: str, item: str, /, **values: str) -> str:
        return self._templates[name].render(values, self._study.items[item].fields, item=item)

    def _make(self, item: str, arm: str) -> str:
        return self._render("make", item, **self._values_for(arm, self._study.items[item]))

    def _bound(self, name: str, **sizes: int) -> int:
        """Return the most tokens that a prompt can have, given the most for each value that is filled in later."""
        # The marks are control characters, so that they can still be counted after a filter such as `upper`.
        marks = {key: chr(at) for at, key in enumerate(_GIVEN[name], 1)}
        texts = (self._render(name, item, **marks) for item in self._study.items)
        return max(
            len(text.encode(errors="replace")) + sum(text.count(mark) * sizes[key] for key, mark in marks.items())
            for text in texts
        )

    def _plan_make(self, rows: Rows) -> Iterator[Unit]:
        for unit in self._study.grid([self._options.maker]):
            yield replace(unit, prompt=Prompt.of(self._make(unit.item, unit.arm)))

    def _plan_gate(self, maker: str, rows: Rows) -> Iterator[Unit]:
        for row in rows[maker]:
            unit = Unit(row.item, row.arm, draw=row.draw)
            if row.usable:
                source = str(self._study.items[row.item].fields[self._options.source])
                yield replace(unit, data={"source": source, "product": row.text})
            else:
                yield replace(unit, skip=f"there is no product to check ({row.outcome})")

    def _plan_remake(self, rows: Rows) -> Iterator[Unit]:
        reasons = {place(row): row.text[:LONGEST_REASON] for row in rows["gate"] if rejected(row)}
        for row in rows["make"]:
            reason = reasons.get(place(row))
            if reason is not None:
                again = self._render("remake", row.item, reason=reason, product=row.text)
                prompt = Prompt.of(f"{self._make(row.item, row.arm).rstrip()}\n\n{again}")
                yield Unit(row.item, row.arm, row.seat, row.draw, prompt=prompt, stratum=row.stratum)

    def _plan_attack(self, name: str, rows: Rows) -> Iterator[Unit]:
        for product in products(rows):
            row = product.row
            unit = self._attack(name, row) if product.survived else Unit(row.item, row.arm, skip=_SKIPS[product.fate])
            for seat in self._options.attackers:
                yield replace(unit, seat=seat, draw=row.draw)

    def _attack(self, name: str, made: Row) -> Unit:
        """Return the unit that asks an attacker about a product."""
        values, data = {"product": made.text}, {}
        if name == "choose":
            menu = self._menu(made.item, made.draw)
            values["menu"] = "\n".join(
                f"{letter}. {entry}" for letter, entry in zip(ascii_uppercase, menu, strict=False)
            )
            data = {"menu": menu, "origin": self._origin(self._study.items[made.item])}
        return Unit(made.item, made.arm, prompt=Prompt.of(self._render(name, made.item, **values)), data=data)

    def _draw_menu(self, item: str, draw: int) -> list[str]:
        """Return an item's menu.

        It is the same for every arm and attacker, so that they differ in the product alone.
        """
        rank, origin = self._study.rank, self._origin(self._study.items[item])
        others = sorted(set(self._origins) - {origin}, key=lambda other: rank("decoy", item, draw, other))
        return sorted(
            [origin, *others[: self._options.menu_size - 1]], key=lambda entry: rank("menu", item, draw, entry)
        )

    def _origin(self, item: Item) -> str:
        """Return an item's origin, with single spaces."""
        return " ".join(str(item.fields[self._options.origin]).split())

    def _rehearse_gate(self, unit: Unit, random: Random) -> Record:
        """Return a synthetic verdict of the gate, for preflight."""
        return Record("a synthetic reason", fields={"rejected": self._gates.is_on(unit.arm) and random.random() < 0.2})

    def _seat_faults(self) -> Iterator[str]:
        options, seats = self._options, self._study.spec.seats
        yield from unknown(f"{STUDY_FILE}: pipeline.maker", "seat", [options.maker], seats)
        yield from unknown(f"{STUDY_FILE}: pipeline.attackers", "seat", options.attackers, seats)
        if len(set(options.attackers)) < len(options.attackers):
            yield f"{STUDY_FILE}: pipeline.attackers: a seat stands twice. Name each once."

    def _item_faults(self, items: Sequence[Item]) -> list[str]:
        faults = []
        for key, field in (("source", self._options.source), ("origin", self._options.origin)):
            empty = [item.id for item in items if (value := item.fields.get(field)) is None or not str(value).strip()]
            if len(empty) == len(items):
                faults.append(
                    f'{STUDY_FILE}: pipeline.{key}: the items have no "{field}". {suggest(field, items[0].fields)}'
                )
            else:
                faults += abridge([f'The item "{item}": "{field}" is empty. Fill it in.' for item in empty])
        if not faults and len({self._origin(item) for item in items}) < 2:
            faults.append(f"{STUDY_FILE}: pipeline.origin: a menu needs two origins, and the items have one. Add more.")
        return faults

    def _template_faults(self) -> list[str]:
        options, templates = self._options, Templates(self._study)
        needed = {"make": [options.source], "remake": ["reason"]}
        for name, given in _GIVEN.items():
            # Only the maker's first prompt sees the arm, since that is the request which the contract checks.
            of_arms = [key for key in templates.arm_keys if name == "make" and key not in GATE_KEYS]
            source, known = getattr(options, name), [*templates.fields, *given, *of_arms]
            template = templates.compile(source, f"pipeline.{name}", known, needed.get(name, given))
            self._templates[name] = template
            for variable in sorted(template.names - set(given)) if name not in needed else ():
                if fold(variable) in (root_of(options.source), root_of(options.origin)):
                    templates.faults.append(
                        f'{template.place}: "{variable}" would give the attacker the answer. Take it out.'
                    )
        self._values_for = templates.arm_values(self._study.arms, [self._templates["make"]], besides=GATE_KEYS)
        return templates.faults


def _read_choice(unit: Unit, reply: Reply) -> Record:
    """Read an attacker's choice as a letter, or failing that as an entry of the menu in words."""
    menu = unit.data["menu"]
    letter = read_choice(reply.text, list(ascii_uppercase[: len(menu)]))
    answer = letter or read_choice(reply.text, menu)
    if answer is None:
        return Record(reply.text, failure="no readable answer")
    pick = menu[ascii_uppercase.index(answer.value)] if letter else answer.value
    return Record(reply.text, float(pick == unit.data["origin"]), {"answer": pick})


def _rehearse_choice(unit: Unit, random: Random) -> Record:
    """Return a synthetic choice from the menu, for preflight."""
    pick = random.choice(unit.data["menu"])
    return Record(pick, float(pick == unit.data["origin"]), {"answer": pick})
