"""Finds, among a study's earlier runs, a reply for each call whose request, endpoint and draw are unchanged."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from equipoise.design.adapter import Stage
from equipoise.design.study import Study
from equipoise.io.files import canonical, sha256
from equipoise.io.materials import Materials
from equipoise.ledger import events
from equipoise.ledger.reuse import Origin, PaidAnswer, Place, UnitRequest, paid_answers
from equipoise.ledger.run import Run
from equipoise.spec.applications import freeze_files
from equipoise.spec.seats import Seat
from equipoise.tasks.render.units import render_stage
from equipoise.tasks.wire.replies import RawReply, parse
from equipoise.tasks.wire.requests import with_storing_off

# What decides who answers, and is not in the request's bytes. A seat's name, price, pace and batching do not.
_ENDPOINT = {
    *("api", "model", "base_url", "base_url_env", "headers", "query", "simulated"),
    *("loras", "weights", "context", "function", "command", "url", "text_path", "cost_path"),
}
_Asked = tuple[str, int, str]
"""An endpoint, a draw and a request's digest."""


class Earlier:
    """The replies that earlier runs paid for, by what was asked.

    `now` is the run that takes them. Preflight has none, and takes a local model's files as unchanged.
    """

    def __init__(self, study: Study, runs: Sequence[Run], now: Run | None = None) -> None:
        self._study, self.runs, self._now = study, runs, now
        self._endpoints = _endpoints(study.spec.seats, study.materials)
        self._answers: dict[_Asked, dict[tuple[int, str], list[tuple[Origin, bool]]]] = defaultdict(dict)
        for run in runs:
            for asked, answer in self._usable(run):
                self._answers[asked].setdefault((run.id, answer.origin.call), []).append((answer.origin, answer.dead))

    def first_calls(self) -> list[UnitRequest]:
        """Return the calls of the study's first stage, rendered without a ledger."""
        rendered = render_stage(self._study, self._study.stages[0], {})
        return [
            UnitRequest(call.id, call.unit.seat, call.unit.draw, sha256(call.body)) for call in rendered if call.body
        ]

    def runs_of_use(self) -> set[int]:
        """Return the ids of the runs that may answer a call of the study's first stage."""
        stage = self._study.stages[0]
        # The calls of an episode or a program are not known yet.
        if stage.episodes or any(seat.uses for seat in self._study.spec.seats.values()):
            return {run for answers in self._answers.values() for run, _ in answers}
        return {origin.run for origin in self.match(stage, self.first_calls()).values()}

    def match(
        self, stage: Stage, calls: Sequence[UnitRequest], taken: Collection[tuple[int, str]] = ()
    ) -> dict[str, Origin]:
        """Return the earlier reply for each unit that has one: the unit's own, or else the earliest. No score is read.

        An earlier call serves one call at most. `taken` holds those that serve already, by run and call.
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

    def match_step(
        self,
        stage: Stage,
        wanted: UnitRequest,
        call: str,
        taken: Collection[tuple[int, str]],
        owed: Mapping[str, Place],
    ) -> Origin | None:
        """Return the reply for one call of an episode: that call's own, or else the earliest about the same item.

        A unit that is `owed`, and that opens as it did before, keeps its own replies.
        """

        def is_free(origin: Origin) -> bool:
            is_kept = origin.unit in owed and owed[origin.unit].opening == origin.opening
            # An episode that has not started asks under its unit's id, and may turn out to share the call.
            return call in (origin.call, wanted.unit) or origin.unit == wanted.unit or not is_kept

        item = owed[wanted.unit].item
        retries = self._study.on_model_failure(stage) == "retry"
        found = self._answers.get((self._endpoints.get(wanted.seat, ""), wanted.draw, wanted.request), {})
        answers = [answers[-1 if retries else 0] for source, answers in found.items() if source not in taken]
        usable = [origin for origin, dead in answers if origin.item == item and not (retries and dead)]
        return min(
            filter(is_free, usable), key=lambda origin: (origin.call != call, origin.unit != wanted.unit), default=None
        )

    def _usable(self, run: Run) -> Iterator[tuple[_Asked, PaidAnswer]]:
        """Yield the answers that a run got from endpoints that the study still uses."""
        seats = {name: Seat.model_validate(seat) for name, seat in run.lock["design"]["seats"].items()}
        endpoints = _endpoints(seats, Materials(self._study.folder, run.materials()))
        same = {
            name: endpoint
            for name, endpoint in endpoints.items()
            for ours in self._endpoints
            if self._endpoints[ours] == endpoint and self._is_served_alike(run, name, ours)
        }
        for answer in paid_answers(run) if same else ():
            call, raw = answer.asked, RawReply(answer.http_status, {}, answer.body)
            # An earlier release may have taken a provider's failure for an answer.
            if call.seat in same and parse(seats[call.seat].speaking(answer.api).wire, raw).reply:
                request = sha256(with_storing_off(seats[call.seat], answer.request_body))
                yield (same[call.seat], call.draw, request), answer

    def _is_served_alike(self, run: Run, theirs: str, ours: str) -> bool:
        """Return whether two seats had the same model files and address, which the design does not hold."""
        seat = self._study.spec.seats[ours]
        if seat.base_url_env:
            return _noted(run, events.Address, theirs) == {canonical(address_digest(seat))}
        if self._now and seat.wire.local:
            return _noted(run, events.Model, theirs) == _noted(self._now, events.Model, ours)
        return True


def address_digest(seat: Seat) -> str:
    """Return the digest of a seat's address, which stands for it in the ledger."""
    return sha256(seat.wire.base_url(seat))


def _noted(run: Run, kind: type[events.Model | events.Address], seat: str) -> set[str]:
    """Return the digests of the models or addresses that a run recorded for a seat."""
    noted: Sequence[Mapping[str, Any]] = run.events(kind)
    return {canonical(event["sha256"]) for event in noted if event["seat"] == seat}


def _endpoints(seats: Mapping[str, Seat], materials: Materials) -> dict[str, str]:
    """Return a digest of who answers each seat, but for a service that names no files to show it unchanged."""

    def endpoint(name: str) -> list[Any]:
        seat = seats[name]
        code = {file: sha256(materials.content(file)) for file in freeze_files(name, seat, materials)}
        return [seat.model_dump(mode="json", include=_ENDPOINT), code]

    def is_reusable(seat: Seat) -> bool:
        """Return whether a seat's replies can be reused. A table is read again, since its rows may have changed.

        A program with `uses` runs again, so that its calls, with their steps and costs, are in this run too.
        """
        return bool(seat.files or not (seat.url or seat.path)) and not seat.uses

    return {name: sha256(canonical(endpoint(name))) for name, seat in seats.items() if is_reusable(seat)}
