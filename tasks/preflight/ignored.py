"""Finds arms that differ only in parameters that their endpoint ignores, which would be an unplanned A/A test."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from equipoise.design.adapter import Check
from equipoise.design.study import Study
from equipoise.tasks.render.units import Rendered
from equipoise.tasks.wire.quirks import heeded
from equipoise.tasks.wire.requests import build_body


class IgnoredTreatments:
    """Takes each request of the first stage, and compares the arms as their endpoints will read them."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._sent: Counter[str] = Counter()
        """For each arm, the sum of its requests' hashes, which does not depend on their order."""
        self._heeded: Counter[str] = Counter()
        """The same sum, of the requests without what their endpoint ignores."""
        self._ignored: dict[str, set[str]] = defaultdict(set)

    def add(self, request: Rendered) -> None:
        """Take one unit's request."""
        unit, body = request.unit, request.body
        seat = self._study.spec.seats[unit.seat]
        place = request.block, seat.wire.base_url(seat)
        self._sent[unit.arm] += hash((place, body))
        params = heeded(seat, request.params)
        if unit.prompt and params != request.params:
            self._ignored[unit.arm] |= {name for name, value in request.params.items() if params.get(name) != value}
            body = build_body(seat, unit.prompt, params)
        self._heeded[unit.arm] += hash((place, body))

    def checks(self) -> Iterator[Check]:
        """Yield a NO-GO for each pair of arms that differ on the wire, but not to the model."""
        study = self._study
        for arm, other in () if study.adapter.contract(study).aa_test else combinations(self._sent, 2):
            parts_later = any(
                stage.settings and stage.settings(arm) != stage.settings(other) for stage in study.stages[1:]
            )
            if self._sent[arm] != self._sent[other] and self._heeded[arm] == self._heeded[other] and not parts_later:
                names = ", ".join(f'"{name}"' for name in sorted(self._ignored[arm] | self._ignored[other]))
                text = (
                    f"the arms {arm} and {other} differ only in what their endpoint ignores or treats as equal: "
                    f"{names}. Vary a parameter that the endpoint uses, or use another seat."
                )
                yield Check("arms differ", False, text)
