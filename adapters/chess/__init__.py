"""Does showing the board, or the legal moves, lower a model's regret when the FEN already tells it everything?"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from random import Random
from typing import Annotated, Any

from pydantic import Field, field_validator

from equipoise.adapters.chess.check import CHECK
from equipoise.adapters.chess.findings import chess_findings, regret
from equipoise.adapters.chess.table import TABLE_FILE, read_table
from equipoise.design.adapter import Adapter, Check, Findings, Stage
from equipoise.design.study import Study
from equipoise.errors import InputError, suggest
from equipoise.io.study_file import STUDY_FILE
from equipoise.spec.contract import Contract
from equipoise.tasks.render.chess import (
    INSTRUCTIONS,
    SUBMIT_MOVE,
    Mask,
    Order,
    board_panel,
    chess_prompt,
    chess_spans,
    moves_panel,
)
from equipoise.tasks.render.contracts import ContractChecker
from equipoise.tasks.wire.requests import addressed, build_body
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Item, Record, Rows, Unit

STAGE = "move"
PANELS = ("board", "moves")
NULL_MOVES = ("0000", "--")
_UCI_IN_TEXT = re.compile(r"(?i)(?<![a-z0-9])(?:[a-h][1-8]){2}[qrbn]?(?![a-z0-9])")


class Chess(Adapter):
    """Tests whether a model plays better chess when it sees the board, or the list of legal moves."""

    name = "chess"
    independent_check = CHECK

    positions: str = TABLE_FILE
    """The positions and the scores of their moves, as `equipoise positions` writes them."""
    orders: Annotated[list[Order], Field(min_length=1)] = Field(default=["board-first", "moves-first"])
    """The orders of the two panels. Each is a variant."""
    masks: Annotated[list[Mask], Field(min_length=1)] = Field(default=["constant"])
    """The families of masks that are sent. Each is crossed with the orders."""
    check_masks: list[Mask] = Field(default=[])
    """Families that preflight holds to the contract without sending them."""
    instructions: str = INSTRUCTIONS
    """The prompt's first paragraph, as plain text."""

    @field_validator("orders", "masks", "check_masks")
    @classmethod
    def _each_once(cls, names: list[str]) -> list[str]:
        """Refuse a list in which a name stands twice."""
        if len(set(names)) < len(names):
            raise ValueError("a name stands twice. Give each once")
        return names

    def items(self, study: Study) -> Sequence[Item]:
        return [
            Item(
                position.id,
                position.game,
                {
                    "fen": position.fen,
                    "game": position.game,
                    "expected": position.expected,
                    "turn": _turn(position.fen),
                },
            )
            for position in read_table(study.materials, self.positions).positions
        ]

    def stages(self, study: Study) -> Sequence[Stage]:
        if faults := [f"{STUDY_FILE}: {fault}" for fault in _design_faults(study)]:
            raise InputError(*faults)
        variants = {
            f"{order}/{mask}" if len(self.masks) > 1 else order: (order, mask)
            for order, mask in product(self.orders, self.masks)
        }

        def plan(rows: Rows) -> Iterator[Unit]:
            # The draws and arms of one variant and seat come together, and share their prompts.
            prompts = lru_cache(maxsize=1)(
                lambda item, variant, seat: self._prompts(study, seat, item, *variants[variant])
            )
            for unit in study.grid(variants=list(variants)):
                yield replace(unit, prompt=prompts(unit.item, unit.variant, unit.seat)[unit.arm])

        def read(unit: Unit, reply: Reply) -> Record:
            in_text = study.spec.seats[unit.seat].wire.application
            return read_move(reply, study.items[unit.item].fields["expected"], in_text=in_text)

        def rehearse(unit: Unit, random: Random) -> Record:
            expected = study.items[unit.item].fields["expected"]
            return _played(random.choice(list(expected)), expected)

        stage = Stage(
            name=STAGE, plan=plan, read=read, seats=study.seats, better="lower", score_name="regret", rehearse=rehearse
        )
        return [stage]

    def contract(self, study: Study) -> Contract:
        spans = chess_spans(max(len(item.fields["expected"]) for item in study.items.values()))
        return study.spec.contract.model_copy(update={"spans": spans, "equal_bytes": True})

    def checks(self, study: Study) -> Iterator[Check]:
        if not self.check_masks:
            return
        checker = ContractChecker(self.contract(study))
        for name in study.seats:
            seat, requests = study.spec.seats[name], 0
            for item, order, mask in product(study.items, self.orders, self.check_masks):
                prompts = self._prompts(study, name, item, order, mask)
                block = {arm: addressed(seat, build_body(seat, prompt, seat.params)) for arm, prompt in prompts.items()}
                requests += len(block)
                if faults := checker.check(block, {})[0]:
                    yield Check(f"mask families ({name})", False, f'{mask}, item "{item}": {faults[0]}')
                    break
            else:
                families = ", ".join(self.check_masks)
                yield Check(f"mask families ({name})", True, f"{requests:,} requests kept the contract: {families}")

    def findings(self, study: Study, rows: Rows) -> Findings:
        return chess_findings(study, rows[STAGE], study.materials.json(self.positions).get("engine", {}))

    def _prompts(self, study: Study, seat: str, item: str, order: Order, mask: Mask) -> dict[str, Prompt]:
        """Return each arm's prompt for a position."""
        fields, seed = study.items[item].fields, study.spec.seed
        with_tool = not study.spec.seats[seat].wire.application
        masks = {"shown": None, "masked": mask}
        boards = {state: board_panel(fields["fen"], panel_mask, seed) for state, panel_mask in masks.items()}
        moves = {state: moves_panel(list(fields["expected"]), panel_mask, seed) for state, panel_mask in masks.items()}
        return {
            name: chess_prompt(
                fields["fen"],
                boards[arm.values["board"]],
                moves[arm.values["moves"]],
                order,
                self.instructions,
                with_tool=with_tool,
            )
            for name, arm in study.arms.items()
        }


def read_move(reply: Reply, expected: dict[str, float], *, in_text: bool = False) -> Record:
    """Return the regret of the one move that the reply submits through the tool, or for an application, names."""
    given: list[Any] = [
        (call.arguments or {}).get("move") for call in reply.tool_calls if call.name == SUBMIT_MOVE.name
    ]
    if in_text:
        given = _UCI_IN_TEXT.findall(reply.text) or [reply.text]
    moves = list(dict.fromkeys(move.strip().lower() if isinstance(move, str) else "" for move in given))
    if not any(moves):
        return Record(reply.text, fields={"fault": "missing"}, failure="no move was submitted")
    if len(moves) > 1:
        return Record(" ".join(moves), fields={"fault": "illegal"}, failure="several moves were submitted")
    if moves[0] not in expected:
        fault = "null" if moves[0] in NULL_MOVES else "illegal"
        return Record(moves[0], fields={"fault": fault}, failure=f"the move is {fault}")
    return _played(moves[0], expected)


def _played(move: str, expected: dict[str, float]) -> Record:
    """Return the record of a legal move, scored by its regret."""
    return Record(move, regret(expected, move), {"move": move})


def _turn(fen: str) -> str:
    """Return the side to move: "white" or "black"."""
    return "white" if " w " in fen else "black"


def _design_faults(study: Study) -> Iterator[str]:
    """Yield a fault for each table or arm that a chess study cannot have."""
    spec = study.spec
    for table, cause in (("items", 'the positions come from "chess.positions"'), ("score", "the score is regret")):
        if getattr(spec, table):
            yield f"{table}: in a chess study {cause}. Take this table out."
    if spec.contract.spans:
        yield "contract.spans: a chess study registers its own, the squares and the moves. Take these out."
    for name, arm in study.arms.items():
        for key in sorted(arm.values.keys() - PANELS):
            yield f"arms.{name}.{key}: unknown key. {suggest(key, PANELS)}"
        for panel in PANELS:
            if arm.values.get(panel) not in ("shown", "masked"):
                yield f'arms.{name}: it needs {panel} = "shown" or {panel} = "masked".'
        if arm.seat:
            yield f"arms.{name}.seat: in a chess study every seat plays every arm. Take this out."
