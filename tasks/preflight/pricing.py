"""Quotes the most that a study can cost, seat by seat, and holds a run to that quote."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from equipoise.design.adapter import Check, Need, Stage
from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.io.home import daily_cap
from equipoise.io.study_file import STUDY_FILE
from equipoise.results.preflight import SeatQuote, Verdict
from equipoise.results.wording import money
from equipoise.spec.prices import Price
from equipoise.spec.seats import Seat
from equipoise.tasks.preflight.list_prices import with_list_prices
from equipoise.tasks.render.units import layered, standing_params
from equipoise.tasks.wire.environment import host_of
from equipoise.tasks.wire.prices import Tariff, Terms
from equipoise.tasks.wire.requests import output_cap

HIGHEST_CEILING_USD = 1_000_000
_CURE = "Add price = { input = ..., output = ... } and max_tokens, or for an application max_cost_usd."


@dataclass
class _SeatTotal:
    """The running total of one seat's calls."""

    seat: Seat
    """The seat, with the list prices that its calls need."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each model that takes its list price, where that came from."""
    tariffs: dict[Terms, Tariff] = field(default_factory=dict)
    units: int = 0
    prompt_tokens: int = 0
    worst: int | None = 0

    def tariff_for(self, params: Mapping[str, Any]) -> Tariff:
        """Return the tariff of a request, and look up its model's list price the first time that it is needed."""
        terms = Terms.of(self.seat, params)
        if terms not in self.tariffs:
            self.seat, sources = with_list_prices(self.seat, [terms.model])
            self.sources |= sources
            self.tariffs[terms] = Tariff.of(self.seat, terms)
        return self.tariffs[terms]

    def cure(self) -> str:
        """Say what the study must add for this seat to have a worst case."""
        for (model, tier), tariff in self.tariffs.items():
            if model != self.seat.model and not tariff.rates and not self.seat.wire.application:
                return f'An arm asks for another model, so add prices."{model}" = {{ input = ..., output = ... }}.'
            if tariff.rates and not tariff.possible_tiers:
                return f"Add tiers.{tier} = {{ input = ..., output = ... }} to the price of {model}."
        return _CURE


class Quote:
    """Adds up the worst case of a study's calls."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._seats: dict[str, _SeatTotal] = {}
        self.by_stage: dict[str, int] = {}
        """The picodollars of each stage's calls that have a price."""
        self.behind_proxy: list[str] = []
        """The paid seats that programs use."""

    def add(
        self, stage: str, seat: str, prompt_bound: int, variants: Iterable[Mapping[str, Any]], units: int = 1
    ) -> int | None:
        """Add calls to a seat, and return the picodollars that each reserves.

        Each is made with one of the `variants` of parameters, and is priced at the dearest.
        """
        if seat not in self._seats:
            self._seats[seat] = _SeatTotal(self._study.spec.seats[seat])
        quote = self._seats[seat]
        tokens = quote.seat.prompt_tokens or prompt_bound
        amounts = [quote.tariff_for(params).worst(tokens, output_cap(params)) for params in variants]
        each = None if None in amounts else max(amount or 0 for amount in amounts)
        quote.units += units
        quote.prompt_tokens = max(quote.prompt_tokens, tokens)
        quote.worst = None if each is None or quote.worst is None else quote.worst + each * units
        self.by_stage[stage] = self.by_stage.get(stage, 0) + (each or 0) * units
        return each

    def add_programs(self) -> None:
        """Price the seats that programs use. A program's calls have no worst case, so only a ceiling bounds them."""
        spec = self._study.spec
        for name in [used for program in list(self._seats) for used in spec.seats[program].uses]:
            if self.add("", name, 1, [spec.seats[name].params], units=0) != 0:
                self.behind_proxy.append(name)
        self.by_stage.pop("", None)
        if self.behind_proxy and spec.dispatch.ceiling_usd is None:
            raise InputError(
                f"{STUDY_FILE}: dispatch.ceiling_usd: a program can call the paid seat {self.behind_proxy[0]} any "
                "number of times, so the study needs a ceiling. Add one, such as ceiling_usd = 5."
            )

    @property
    def worst_case_usd(self) -> float | None:
        """The most that one attempt at each call can cost, or None if a seat lacks a price or an output cap."""
        amounts = [quote.worst for quote in self._seats.values()]
        if self.behind_proxy:
            return self._study.spec.dispatch.ceiling_usd
        return None if None in amounts else sum(filter(None, amounts)) / 1e12

    @property
    def ceiling_usd(self) -> float | None:
        """The ceiling under which a run would start."""
        return _ceiling(self._study, self.worst_case_usd)

    def seats(self) -> Iterator[SeatQuote]:
        """Yield each seat's entry in the verdict, which the lock freezes."""
        for name, quote in self._seats.items():
            seat = quote.seat
            entry: SeatQuote = {
                "seat": name,
                "host": host_of(seat),
                "units": quote.units,
                "prompt_tokens": quote.prompt_tokens,
                "prompt_tokens_basis": "declared" if seat.prompt_tokens else "upper bound",
                "worst_case_usd": None if quote.worst is None else quote.worst / 1e12,
                "worst_case_with_retries_usd": None if quote.worst is None else 2 * quote.worst / 1e12,
                "prices": {model: price.model_dump() for model, price in seat.prices.items()},
            }
            if name in self.behind_proxy:
                entry["behind_proxy"] = True
            if seat.price and seat.price != self._study.spec.seats[name].price:
                entry["price"] = seat.price.model_dump()
            if seat.model in quote.sources:
                entry["price_source"] = quote.sources[seat.model]
            yield entry

    def checks(self) -> Iterator[Check]:
        """Yield what preflight says of prices and the ceiling. A limit on money without a worst case is refused."""
        ceiling, worst = self.ceiling_usd, self.worst_case_usd
        cures = {name: quote.cure() for name, quote in self._seats.items() if quote.worst is None}
        require_prices(self._study, cures, cures)
        for name, quote in self._seats.items():
            if quote.seat.batch:
                yield Check("batch", True, f"seats.{name} goes in batches, at half its price. Each may take a day.")
            for model, source in quote.sources.items():
                price = quote.seat.prices.get(model, quote.seat.price)
                assert price is not None
                text = (
                    f"seats.{name} has no price for {model}, so it takes ${price.input:g} for a million tokens of "
                    f"input and ${price.output:g} for output from {source}. If you pay otherwise, set its price."
                )
                yield Check("price", False, text, warning=True)
        for name, cure in cures.items():
            yield Check(
                "ceiling",
                False,
                f"spending has no limit, because seats.{name} has no worst-case cost. {cure}",
                warning=True,
            )
        if self.behind_proxy:
            text = f"a program's calls have no bound, so the worst case is the ceiling, {money(ceiling)}."
            yield Check("cost", True, f"{text} `equipoise pilot` measures the likely cost.")
        if worst is None or ceiling is None:
            return
        if worst > ceiling:
            text = (
                f"the worst case, {money(worst)}, is {money(worst - ceiling)} above the ceiling of {money(ceiling)}. "
                "The run stops if it gets there."
            )
            yield Check("ceiling", False, text, warning=True)
        elif worst and self._study.spec.dispatch.ceiling_usd is None:
            text = f"it is the worst case, {money(worst)}, and retries count against it. Set ceiling_usd to change it."
            yield Check("ceiling", True, text)


def params_by_arm(study: Study, stage: Stage, need: Need) -> list[dict[str, Any]]:
    """Return the parameters that the calls of a need would have in each arm."""
    stage = stage if need.treated else replace(stage, treated=False)
    return [layered(standing_params(study, stage, arm, need.seat), need.params) for arm in study.arms]


def likely_cost(study: Study, stage: Stage, worst: Quote) -> Iterator[Check]:
    """Yield what a stage's episodes are likely to cost, beside their worst case, and what each figure assumes."""
    if stage.episodes and stage.episodes.estimate:
        estimate, likely = stage.episodes.estimate(), Quote(study)
        for need in estimate.needs:
            likely.add(stage.name, need.seat, need.prompt_tokens, params_by_arm(study, stage, need), need.units)
        if likely.worst_case_usd is not None:
            yield Check(
                "cost",
                True,
                f"the episodes are likely to cost {money(likely.worst_case_usd)}, assuming {estimate.likely_assumes}. "
                f"Their worst case is {money(worst.by_stage[stage.name] / 1e12)}, assuming {estimate.worst_assumes}. "
                "`equipoise pilot` measures the real cost.",
            )


def _ceiling(study: Study, worst_case_usd: float | None) -> float | None:
    """Return the ceiling that the study sets, or else the worst case."""
    stated = study.spec.dispatch.ceiling_usd
    if stated is not None or worst_case_usd is None:
        return stated
    # A critique is one call to each critic and cannot be resumed, so it needs room for a retry and for probes.
    room = 3 if study.adapter.name == "critique" else 1
    return min(room * worst_case_usd, HIGHEST_CEILING_USD)


def as_quoted(study: Study, verdict: Verdict) -> Study:
    """Return the study with the prices that its preflight froze, and with that quote as its default ceiling."""
    seats = dict(study.spec.seats)
    for entry in verdict["seats"]:
        seat = seats[entry["seat"]]
        prices = {model: Price(**price) for model, price in entry.get("prices", {}).items()}
        seat = seat.model_copy(
            update={"price": Price(**entry["price"]) if "price" in entry else seat.price, "prices": prices}
        )
        seats[entry["seat"]] = seat if "prices" in entry else _with_arms_priced(study, seat)
    dispatch = study.spec.dispatch.model_copy(update={"ceiling_usd": _ceiling(study, verdict["worst_case_usd"])})
    return study.with_money(study.spec.model_copy(update={"seats": seats, "dispatch": dispatch}))


def _with_arms_priced(study: Study, seat: Seat) -> Seat:
    """Price the arms' models and tiers for a lock that froze one price a seat, as locks before 0.3.0 did.

    The frozen file cannot gain a price, so the seat's own stands in where the list has none.
    """
    asked = [Terms.of(seat, seat.params | arm.params) for arm in study.arms.values()]
    seat, _ = with_list_prices(seat, [terms.model for terms in asked])
    if seat.price is None:
        return seat
    prices = {seat.model: seat.price, **seat.prices}
    for model, tier in asked:
        price = prices.setdefault(model, seat.price)
        if not Tariff.of(seat, Terms(model, tier)).possible_tiers:
            prices[model] = price.model_copy(update={"tiers": {tier: price, **price.tiers}})
    return seat.model_copy(update={"price": prices.pop(seat.model), "prices": prices})


def require_prices(study: Study, unpriced: Iterable[str], cures: Mapping[str, str] | None = None) -> None:
    """Refuse a ceiling or a daily cap if any seat has no worst case."""
    rules = study.spec.dispatch
    limit = "a daily cap" if rules.ceiling_usd is None else "ceiling_usd"
    faults = [
        f"{STUDY_FILE}: seats.{seat}: {limit} needs a price and an output cap for every seat. "
        + (cures or {}).get(seat, _CURE)
        for seat in unpriced
    ]
    if (daily_cap(rules.daily_cap_usd), rules.ceiling_usd) != (None, None) and faults:
        raise InputError(*faults)
