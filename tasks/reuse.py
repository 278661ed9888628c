"""Finds, among a study's earlier runs, a reply for each call whose request, endpoint and draw are unchanged."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from equipoise.adapter import Stage
from equipoise.applications import freeze_files
from equipoise.files import canonical, sha256
from equipoise.ledger import events
from equipoise.ledger.reuse import Origin, PaidAnswer, UnitRequest, paid_answers
from equipoise.ledger.run import Run
from equipoise.materials import Materials
from equipoise.spec import Seat
from equipoise.study import Study
from equipoise.tasks.render.units import render_stage
from equipoise.tasks.wire.replies import RawReply, parse

# What decides who answers, and is not in the request's bytes. A seat's name, price, pace and batching do not.
_ENDPOINT = {
    *("api", "model", "base_url", "base_url_env", "headers", "query", "simulated"),
    *("loras", "weights", "context", "function", "url", "text_path", "cost_path", "uses"),
}
_Asked = tuple[str, int, str]
"""An endpoint, a draw and a request's digest."""


class Earlier:
    """`now` is the run that takes the replies. Preflight has none, and takes a local model's files as unchanged."""

    def __init__(self, study: Study, runs: Sequence[Run], now: Run | None = None) -> None:
        self._study, self.runs, self._now = study, runs, now
        self._endpoints = _endpoints(study.spec.seats, study.materials)
        self._answers: dict[_Asked, dict[tuple[int, str], list[tuple[Origin, bool]]]] = defaultdict(dict)
        for run in runs:
            for asked, answer in self._usable(run):
                self._answers[asked].setdefault(answer.origin[:2], []).append((answer.origin, answer.dead))

    def first_calls(self) -> list[UnitRequest]:
        """Those of the study's first stage, before any is planned."""
        rendered = render_stage(self._study, self._study.stages[0], {})
        return [UnitRequest(one.id, one.unit.seat, one.unit.draw, sha256(one.body)) for one in rendered if one.body]

    def match(
        self, stage: Stage, calls: Sequence[UnitRequest], taken: Collection[tuple[int, str]] = ()
    ) -> dict[str, Origin]:
        """The reply for each unit that has one. No score is read: a unit's own comes first, and then the earliest.

        An earlier unit serves one unit at most. `taken` holds those that serve already, by run and unit.
        """
        retries = self._study.on_model_failure(stage) == "retry"
        found: dict[str, Origin] = {}
        used = set(taken)
        for own_only in (True, False):
            for call in sorted(call for call in calls if call.unit not in found):
                asked = self._endpoints.get(call.seat, ""), call.draw, call.request
                for source, answers in self._answers.get(asked, {}).items():
                    # Where failures are retried, the last reply stands, and two failures drop the unit.
                    origin, dead = answers[-1 if retries else 0]
                    if not (source in used or (retries and dead) or (own_only and origin.unit != call.unit)):
                        found[call.unit] = origin
                        used.add(source)
                        break
        return found

    def _usable(self, run: Run) -> Iterator[tuple[_Asked, PaidAnswer]]:
        seats = {name: Seat.model_validate(seat) for name, seat in run.lock["design"]["seats"].items()}
        endpoints = _endpoints(seats, Materials(self._study.folder, run.materials()))
        same = {
            name: endpoint
            for name, endpoint in endpoints.items()
            for ours in self._endpoints
            if self._endpoints[ours] == endpoint and self._is_served_alike(run, name, ours)
        }
        for answer in paid_answers(run) if same else ():
            call, raw = answer.call, RawReply(answer.http_status, {}, answer.body)
            # An older rulebook may have taken a provider's failure for an answer.
            if call.seat in same and parse(seats[call.seat].wire, raw, self._study.rulebook).reply:
                yield (same[call.seat], call.draw, call.request), answer

    def _is_served_alike(self, run: Run, theirs: str, ours: str) -> bool:
        """A local model's files, and an address from the environment, are not in the design."""
        seat = self._study.spec.seats[ours]
        if seat.base_url_env:
            return _noted(run, events.Address, [theirs]) == {canonical(address_digest(seat))}
        if self._now and (seat.wire.local or seat.uses):
            return _noted(run, events.Model, [theirs, *seat.uses]) == _noted(
                self._now, events.Model, [ours, *seat.uses]
            )
        return True


def address_digest(seat: Seat) -> str:
    return sha256(seat.wire.base_url(seat))


def _noted(run: Run, kind: type[events.Model | events.Address], seats: Sequence[str]) -> set[str]:
    noted: Sequence[Mapping[str, Any]] = run.events(kind)
    return {canonical(event["sha256"]) for event in noted if event["seat"] in seats}


def _endpoints(seats: Mapping[str, Seat], materials: Materials) -> dict[str, str]:
    """Nothing shows that a service's code is unchanged unless its seat names its files, so that seat has none."""

    def endpoint(name: str) -> list[Any]:
        seat = seats[name]
        code = {file: sha256(materials.content(file)) for file in freeze_files(name, seat, materials)}
        return [seat.model_dump(mode="json", include=_ENDPOINT), code, *map(endpoint, seat.uses)]

    return {name: sha256(canonical(endpoint(name))) for name, seat in seats.items() if seat.files or not seat.url}
