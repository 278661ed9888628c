"""The most that a study can cost, seat by seat."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from equipoise.adapter import Check
from equipoise.errors import InputError
from equipoise.home import daily_cap
from equipoise.records import Verdict
from equipoise.spec import Price
from equipoise.study import STUDY_FILE, Study
from equipoise.tasks.analysis.wording import money
from equipoise.tasks.preflight.list_prices import ListPrice, list_price
from equipoise.tasks.wire.prices import Tariff
from equipoise.tasks.wire.requests import output_cap


@dataclass
class _Line:
    tariff: Tariff
    declared: int | None
    listed: ListPrice | None
    units: int = 0
    prompt_tokens: int = 0
    worst: int | None = 0


class Quote:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._lines: dict[str, _Line] = {}
        self.by_stage: dict[str, int] = {}
        """Picodollars, of the seats that have a price."""

    def add(self, stage: str, seat: str, prompt_bound: int, params: Mapping[str, Any], units: int = 1) -> None:
        if seat not in self._lines:
            spec = self._study.spec.seats[seat]
            if listed := None if spec.price else list_price(spec):
                spec = spec.model_copy(update={"price": listed.price})
            self._lines[seat] = _Line(Tariff.of(spec), spec.prompt_tokens, listed)
        line = self._lines[seat]
        tokens = line.declared or prompt_bound
        each = line.tariff.worst(tokens, output_cap(params))
        line.units += units
        line.prompt_tokens = max(line.prompt_tokens, tokens)
        line.worst = None if each is None or line.worst is None else line.worst + each * units
        self.by_stage[stage] = self.by_stage.get(stage, 0) + (each or 0) * units

    @property
    def worst_case_usd(self) -> float | None:
        amounts = [line.worst for line in self._lines.values()]
        return None if None in amounts else sum(filter(None, amounts)) / 1e12

    def seats(self) -> list[dict[str, Any]]:
        return [
            {
                "seat": seat,
                "units": line.units,
                "prompt_tokens": line.prompt_tokens,
                "prompt_tokens_basis": "declared" if line.declared else "upper bound",
                "worst_case_usd": None if line.worst is None else line.worst / 1e12,
                "worst_case_with_retries_usd": None if line.worst is None else 2 * line.worst / 1e12,
            }
            | ({"price": line.listed.price.model_dump(), "price_source": line.listed.source} if line.listed else {})
            for seat, line in self._lines.items()
        ]

    def checks(self) -> Iterator[Check]:
        ceiling, worst = self._study.spec.dispatch.ceiling_usd, self.worst_case_usd
        require_prices(self._study, [seat for seat, line in self._lines.items() if line.worst is None])
        for seat, line in self._lines.items():
            if self._study.spec.seats[seat].batch:
                yield Check("batch", True, f"seats.{seat} goes in batches, at half its price. Each may take a day.")
            if line.listed:
                yield from _list_price_checks(seat, line.listed, line.prompt_tokens)
        if worst is not None and ceiling is not None and worst > ceiling:
            text = (
                f"the worst case, {money(worst)}, is {money(worst - ceiling)} above the ceiling of {money(ceiling)}. "
                "The run stops if it gets there."
            )
            yield Check("ceiling", False, text, warning=True)
        elif ceiling is None and worst != 0:
            yield Check("ceiling", False, "there is none. Set ceiling_usd under [dispatch].", warning=True)


def _list_price_checks(seat: str, listed: ListPrice, prompt_tokens: int) -> Iterator[Check]:
    text = (
        f"seats.{seat} states none, so it takes ${listed.price.input:g} for a million tokens of input and "
        f"${listed.price.output:g} for output from {listed.source}. If you pay otherwise, set its price."
    )
    yield Check("price", False, text, warning=True)
    if listed.dearer_from and prompt_tokens > listed.dearer_from:
        text = f"seats.{seat}: a prompt of over {listed.dearer_from:,} tokens costs more than that. Set its price."
        yield Check("price", False, text, warning=True)


def with_frozen_prices(study: Study, verdict: Verdict) -> Study:
    """The study, with the list prices that its preflight took."""
    prices = {one["seat"]: Price(**one["price"]) for one in verdict["seats"] if "price" in one}
    if not prices:
        return study
    seats = {
        name: seat.model_copy(update={"price": prices.get(name, seat.price)}) for name, seat in study.spec.seats.items()
    }
    return replace(study, spec=study.spec.model_copy(update={"seats": seats}))


def require_prices(study: Study, unpriced: list[str]) -> None:
    """A limit on money needs a worst case for every call."""
    rules = study.spec.dispatch
    if (daily_cap(rules.daily_cap_usd), rules.ceiling_usd) != (None, None) and unpriced:
        limit = "a daily cap" if rules.ceiling_usd is None else "ceiling_usd"
        cure = "Add price = { input = ..., output = ... } and max_tokens, or for an application max_cost_usd."
        raise InputError(
            *(
                f"{STUDY_FILE}: seats.{seat}: {limit} needs a price and an output cap for every seat. {cure}"
                for seat in unpriced
            )
        )
