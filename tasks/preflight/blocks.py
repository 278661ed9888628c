"""Checks each block's requests as they arrive on the wire."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from equipoise.design.adapter import Check, Stage
from equipoise.design.study import Study
from equipoise.errors import EquipoiseError, counted, describe
from equipoise.io.files import sha256
from equipoise.results.preflight import ArmDiff, CaptureResult, StoredCapture
from equipoise.scoring.options import as_shown
from equipoise.spec.seats import Api, Seat
from equipoise.tasks.preflight.capture import LIMITS, Wire, record_captures, stack_versions
from equipoise.tasks.preflight.unchanged import unchanged_reason
from equipoise.tasks.render.contracts import TEXT_FIELDS, ContractChecker, prompt_texts, system_first, word_diff
from equipoise.tasks.render.differences import first_difference
from equipoise.tasks.render.units import Rendered, is_held_to_spans, mismatch, treatment
from equipoise.tasks.wire.requests import Request, addressed, build_body, forced_tool, settings

OWN = "equipoise"
MOST_DIFFS = 8
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


@dataclass
class _Path:
    """One client stack in one wire format. `api` is None for each seat's own."""

    stack: str
    api: Api | None
    wire: Wire
    requests: int = 0
    faults: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool | None:
        """Whether the requests kept the contract, or None if there was none to check."""
        return not self.faults if self.faults or self.requests else None


class BlockAudit:
    """Checks the first stage's requests, block by block. Add each unit, call `finish`, and then ask for the checks."""

    def __init__(self, study: Study, stage: Stage) -> None:
        self._study, self._stage = study, stage
        self._contract = study.adapter.contract(study)
        self._checker = ContractChecker(self._contract)
        used = [study.spec.seats[seat].api for seat in stage.seats]
        listed = [api for api in dict.fromkeys(self._contract.formats) if set(used) != {api}]
        self._stacks = {name: study.materials.code(name) for name in self._contract.stacks}
        self._paths = [_Path(OWN, api, Wire()) for api in (None, *listed)]
        apis = dict.fromkeys([*used, *self._contract.formats])
        self._paths += [_Path(name, api, Wire(stack)) for name, stack in self._stacks.items() for api in apis]
        self._recast: dict[tuple[str, Api], Seat] = {}
        self._alike: set[tuple[str, str]] = set()
        self._differ: set[tuple[str, str]] = set()
        self._cells: set[tuple[str, str]] = set()
        self._untreated: list[str] = []
        self._filling: dict[object, dict[str, Rendered]] = {}
        self.blocks: Counter[str] = Counter()
        self.span_bytes: dict[str, list[int]] = defaultdict(list)
        self.diffs: list[ArmDiff] = []

    def add(self, rendered: Rendered) -> None:
        self._filling.setdefault(rendered.block, {})[rendered.unit.arm] = rendered
        if len(self._filling[rendered.block]) == len(self._study.arms):
            self._add_block(self._filling.pop(rendered.block))

    def finish(self) -> None:
        """Audit the blocks that lack an arm."""
        for block in self._filling.values():
            self._add_block(block)

    def _add_block(self, block: Mapping[str, Rendered]) -> None:
        first = next(iter(block.values()))
        self.blocks[first.stratum] += 1
        sent = {arm: rendered for arm, rendered in block.items() if rendered.body}
        for path in self._paths if sent else ():
            if not path.faults:
                path.faults += [f'item "{first.unit.item}": {fault}' for fault in self._capture(path, sent)]
        for rendered in sent.values():
            self._check_treatment(rendered)

    def _capture(self, path: _Path, block: Mapping[str, Rendered]) -> list[str]:
        """Send a block's requests through a capture, and return the faults in what arrived."""
        arrived = {}
        for arm, rendered in block.items():
            try:
                arrived[arm], fault = self._send(path, rendered)
            except EquipoiseError:
                raise
            except Exception as error:  # A user's stack can raise anything, or send what is no request at all.
                return [f"the capture raised {describe(error)}"]
            if fault:
                return [f"in the arm {arm}, {fault}"]
        item = self._study.items.get(rendered.unit.item)
        faults, sizes = self._checker.check(arrived, as_shown(item, rendered.unit.data).fields if item else {})
        if path.stack != OWN and self._checker.registered:
            faults += _spacing_faults(arrived)
        if path is self._paths[0]:
            self._compare_arms(rendered.unit.item, arrived)
            for name, size in sizes.items():
                self.span_bytes[name].append(size)
        return faults[:3]

    def _send(self, path: _Path, rendered: Rendered) -> tuple[Request, str | None]:
        """Return a unit's request as it arrives at the transport, and a fault if the stack changed it."""
        seat, body, prompt = self._study.spec.seats[rendered.unit.seat], rendered.body, rendered.unit.prompt
        assert prompt is not None
        if path.api is not None and path.api != seat.api:
            seat = self._in_format(rendered.unit.seat, path.api)
            body = build_body(seat, prompt, rendered.params)
        request = path.wire.through(seat, addressed(seat, body))
        path.requests += 1
        fields = json.loads(request.body) if prompt.require_tool or request.body != body else {}
        if prompt.require_tool and forced_tool(fields) != prompt.require_tool:
            choice = json.dumps(fields.get("tool_choice"))
            return request, f'the tool "{prompt.require_tool}" is no longer required: tool_choice arrived as {choice}'
        change = request.body != body and _altered(json.loads(body), fields)
        return request, f"the stack changed the request: {change}" if change else None

    def _in_format(self, name: str, api: Api) -> Seat:
        """Return a seat as it would be on another API."""
        if (name, api) not in self._recast:
            self._recast[name, api] = self._study.spec.seats[name].model_copy(update={"api": api, "route": []})
        return self._recast[name, api]

    def _compare_arms(self, item: str, block: Mapping[str, Request]) -> None:
        for arm, other in combinations(block, 2):
            if (arm, other) in self._differ:
                continue
            if block[arm] == block[other]:
                self._alike.add((min(arm, other), max(arm, other)))
                continue
            self._differ |= {(arm, other), (other, arm)}
            if arm == next(iter(block)) and len(self.diffs) < MOST_DIFFS:
                pieces = word_diff(block[arm], block[other])
                self.diffs.append({"item": item, "control": arm, "treatment": other, "pieces": pieces})

    def _check_treatment(self, rendered: Rendered) -> None:
        cell = (rendered.unit.arm, rendered.unit.seat)
        if cell not in self._cells or rendered.unit.params:
            self._cells.add(cell)
            expected = settings(self._study.spec.seats[cell[1]], treatment(self._study, self._stage, *cell))
            if expected and (fault := mismatch(expected, json.loads(rendered.body))):
                self._untreated.append(f"in the arm {cell[0]}, {fault}")

    def checks(self) -> Iterator[Check]:
        """Yield preflight's checks of the contract, and of whether the arms differ."""
        own, *others = self._paths
        terms = {
            "the arms differ only where registered": self._checker.registered,
            "the requests are equally long": self._contract.equal_bytes,
            "no banned word is used": self._contract.banned,
        }
        held = " and ".join(term for term, asked in terms.items() if asked)
        if own.faults or (held and own.requests):
            detail = "; ".join(own.faults) or f"{held}, in all {counted(self.blocks.total(), 'block')}"
            yield Check("span contract", not own.faults, detail)
        else:
            yield Check("span contract", None, "there is no request" if held else "the study registers no [contract]")
        yield from self._application_checks()
        for path in others:
            detail = "; ".join(path.faults) or f"{counted(path.requests, 'request')} kept the contract"
            yield Check(f"wire capture ({path.stack}, {path.api})", path.passed, detail)
        yield Check("wire capture", own.passed or None, f"{counted(own.requests, 'request')} captured. {LIMITS}")
        if self._untreated:
            yield Check("proof of treatment", False, self._untreated[0])
        if self._alike and (reason := unchanged_reason(self._study)):
            yield Check("arms differ", False, reason, warning=True)
        elif not self._contract.aa_test and not own.faults:
            for arm, other in sorted(self._alike - self._differ):
                # The arms may first differ in a later stage, by their settings.
                if all(
                    not stage.settings or stage.settings(arm) == stage.settings(other) for stage in self._study.stages
                ):
                    cure = "Make them differ, or declare aa_test = true under [contract]."
                    # Another system's records can differ in ways that their prompts here do not show.
                    are_records = all(self._study.spec.seats[seat].path for seat in self._stage.seats)
                    text = f"the arms {arm} and {other} are identical. {cure}"
                    if are_records:
                        text = f"the arms {arm} and {other} have the same prompts, so only the table tells them apart."
                    yield Check("arms differ", False, text, warning=are_records)

    def _application_checks(self) -> Iterator[Check]:
        """Say, for each application under a span contract, whether what its model sees will be checked."""
        for name in self._stage.seats if self._contract.spans else ():
            seat = self._study.spec.seats[name]
            if is_held_to_spans(self._study, self._stage, name):
                later = "its own requests are checked when the run ends, and a breach voids the run. Try a pilot first"
                yield Check("span contract (proxy)", None, f"seats.{name}: {later}")
            elif seat.wire.application and not seat.path:
                never = "only its input is checked, and not what it shows to a model"
                yield Check("span contract (proxy)", None, f"seats.{name}: {never}")

    def captures(self) -> list[StoredCapture]:
        """Add this capture of the user's stacks to the record of captures, and return the whole record."""
        versions = {name: stack_versions(stack) for name, stack in self._stacks.items()}
        captures: list[CaptureResult] = [
            {
                "stack": path.stack,
                "api": path.api,
                "go": not path.faults,
                "problems": path.faults,
                "requests": path.requests,
                "versions": versions[path.stack],
                "code": sha256(self._study.materials.content(path.stack.rpartition(":")[0])),
            }
            for path in self._paths
            if path.stack != OWN and path.passed is not None
        ]
        return record_captures(self._study.folder, captures)


def _altered(meant: dict[str, Any], arrived: dict[str, Any]) -> str | None:
    """Return how a stack lost or changed a field, a role or the text. It may add fields and reshape messages."""
    sides = []
    for body in (meant, arrived):
        texts = [(at, "system" if role == "developer" else role, text) for at, role, text in prompt_texts(body)]
        fields = {key: body[key] for key in meant if key in body and key not in TEXT_FIELDS}
        # There are several ways to require the same tool.
        if tool := forced_tool(body):
            fields["tool_choice"] = tool
        sides.append({"prompt": [{role: text} for _, role, text in system_first(texts)]} | fields)
    return first_difference(sides[0], sides[1])


def _spacing_faults(block: Mapping[str, Request]) -> Iterator[str]:
    """Yield a fault where arms differ in the spacing of their JSON, which parsing would hide.

    Only a user's stack can vary it.
    """
    (first, usual), *others = (
        (arm, set(re.findall(rb"[,:]\s*|\s+", _JSON_STRING.sub(b"0", request.body)))) for arm, request in block.items()
    )
    for arm, spacing in others:
        if spacing != usual:
            stray = json.dumps(max(sorted(spacing ^ usual), key=len).decode())
            yield f"the arms {first} and {arm} differ outside the registered spans, at the JSON's spacing: {stray}"
