"""Prices a request by what it asks for, and bills it by its reply, in whole picodollars so that sums are exact.

tariff = PriceList(seat).tariff(request_body)
reserved = tariff.worst(prompt_tokens, output_cap)
charged = tariff.cost(parsed_reply)
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple, Self

from equipoise.spec.prices import Price, TierPrice, TokenPrice
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.images import tokens_of_pictures
from equipoise.tasks.wire.replies import ParsedReply
from equipoise.tasks.wire.values import (
    AUTO_TIER,
    CACHE_WRITE_PERCENT,
    COST_FIELDS,
    HOUR_CACHE_WRITE_PERCENT,
    STANDARD_TIER,
    count,
    service_tier,
    table,
)

# A token is at least a byte. These cover what a chat template, and a provider's prompt for tools, add.
TEMPLATE_TOKENS = 100
TOOL_TOKENS = 700
_FREE = Price(input=0, output=0)


def pico(usd: float) -> int:
    """Return an amount of USD as whole picodollars."""
    return int((Decimal(repr(usd)) * 10**12).to_integral_value())


def prompt_bound(body: bytes, *, tools: bool) -> int:
    """Return the most prompt tokens that a request can be billed for."""
    return len(body) + tokens_of_pictures(body) + TEMPLATE_TOKENS + TOOL_TOKENS * tools


class Terms(NamedTuple):
    """The fields of a request that choose its price."""

    model: str
    tier: str

    @classmethod
    def of(cls, seat: Seat, fields: Mapping[str, Any]) -> Self:
        """Return the terms that a request's fields, or a study's parameters, ask of a seat."""
        model = str(fields.get("model", seat.model))
        return cls(seat.model if model in seat.loras else model, service_tier(fields) or AUTO_TIER)


class _Rates(NamedTuple):
    """Picodollars a token, for a call whose prompt has more than `over` tokens."""

    over: int
    input: int
    cache_read: int
    cache_write: int | None
    output: int


@dataclass(frozen=True)
class Tariff:
    """What one model charges for requests that ask for one service tier."""

    rates: Mapping[str, list[_Rates]] = field(default_factory=dict)
    """The rates of each service tier that has a price, from short prompts to long ones."""
    asked_tier: str = AUTO_TIER
    possible_tiers: tuple[str, ...] = ()
    """The tiers at which the provider may serve the request. It is empty if the request has no price."""
    per_call: int | None = None
    """What a call to an application reserves."""

    @classmethod
    def of(cls, seat: Seat, terms: Terms | None = None) -> Self:
        """Return the seat's tariff for these terms, which by default are those of its own parameters."""
        if seat.wire.application:
            is_priced = seat.uses or seat.path or seat.max_cost_usd is not None
            return cls(per_call=pico(seat.max_cost_usd or 0) if is_priced else None)
        own = Terms.of(seat, seat.params)
        model, tier = terms or own
        price = seat.price if model == seat.model else seat.prices.get(model)
        if seat.wire.local:
            price, tier = seat.price or _FREE, own.tier
        if price is None:
            return cls()
        prices = {STANDARD_TIER if own.tier == AUTO_TIER else own.tier: price, **price.tiers}
        prices[AUTO_TIER] = prices.get(STANDARD_TIER, price)
        possible = {tier, STANDARD_TIER}  # A provider that is short of room falls back on the standard tier.
        if tier == AUTO_TIER and not seat.batch:
            possible.add("priority")  # A setting of the user's account can choose it.
        rates = {name: _rates_by_length(tier_price, halved=seat.batch) for name, tier_price in prices.items()}
        return cls(rates, tier, tuple(possible & rates.keys()) if tier in rates else ())

    def worst(self, prompt_tokens: int, output_cap: int | None) -> int | None:
        """Return the most that a call can cost, or None if it lacks a price or an output cap."""
        most = None
        for over, each_input, each_output in self._dearest_rates:
            if prompt_tokens > over:
                if output_cap is None and each_output:
                    return self.per_call
                most = max(most or 0, prompt_tokens * each_input + (output_cap or 0) * each_output)
        return self.per_call if most is None else most

    @cached_property
    def _dearest_rates(self) -> set[tuple[int, int, int]]:
        """For each rate that may apply: the prompt size above which it does, and its dearest input and output."""
        possible = (rates for tier in self.possible_tiers for rates in self.rates[tier])
        return {
            (rates.over, max(rates.input, rates.cache_read, rates.cache_write or 0), rates.output) for rates in possible
        }

    def cost(self, parsed: ParsedReply) -> int | None:
        """Return the cost that a reply states, or else that of its usage at the tier that served it, or None."""
        if parsed.unbilled:
            return 0
        if (stated := _stated_cost(parsed.billed)) is not None:
            return stated
        usage, by_length = parsed.usage, self.rates.get(parsed.tier or "") or self.rates.get(self.asked_tier)
        if usage is None or by_length is None:
            return None
        rates = next(rates for rates in reversed(by_length) if usage.prompt > rates.over)
        write = rates.input * CACHE_WRITE_PERCENT // 100 if rates.cache_write is None else rates.cache_write
        hour_write = max(write, rates.input * HOUR_CACHE_WRITE_PERCENT // 100)
        kept_an_hour = count(table(parsed.billed.get("cache_creation")), "ephemeral_1h_input_tokens") or 0
        return (
            usage.input * rates.input
            + usage.cache_read * rates.cache_read
            + usage.cache_write * write
            + min(kept_an_hour, usage.cache_write) * (hour_write - write)
            + usage.output * rates.output
        )


class PriceList:
    """Gives the tariff of any request to one seat."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._tariffs: dict[Terms, Tariff] = {}
        self._usual_start = b'{"model":%b,' % json.dumps(seat.model, ensure_ascii=False).encode()

    def tariff(self, body: bytes) -> Tariff:
        """Return the tariff of a request, given its bytes. With no bytes, it is that of the seat's own parameters."""
        if not body:
            return self.tariff_for(self._seat.params)
        # Most requests keep the seat's model and name no tier, and need not be parsed.
        usual = body.startswith(self._usual_start) and b'"service_tier"' not in body and b'"speed"' not in body
        return self._usual_tariff if usual else self.tariff_for(json.loads(body))

    @cached_property
    def _usual_tariff(self) -> Tariff:
        """The tariff of a request that names no other model or tier."""
        return self.tariff_for({})

    def tariff_for(self, fields: Mapping[str, Any]) -> Tariff:
        """Return the tariff of a request, given its fields or the parameters from which it will be built."""
        terms = Terms.of(self._seat, fields)
        if terms not in self._tariffs:
            self._tariffs[terms] = Tariff.of(self._seat, terms)
        return self._tariffs[terms]


def _rates_by_length(price: TierPrice, *, halved: bool) -> list[_Rates]:
    """Return a tier's rates, from short prompts to long ones."""

    def per_token(usd: float) -> int:
        return pico(usd) // 10**6 // (2 if halved else 1)

    def rates(over: int, usd: TokenPrice) -> _Rates:
        read = usd.input if usd.cache_read is None else usd.cache_read
        write = None if usd.cache_write is None else per_token(usd.cache_write)
        return _Rates(over, per_token(usd.input), per_token(read), write, per_token(usd.output))

    longer = sorted(price.long_prompts, key=lambda long: long.over)
    return [rates(-1, price), *(rates(long.over, long) for long in longer)]


def _stated_cost(usage: Mapping[str, Any]) -> int | None:
    """Return the provider's own figure for a call's cost, if its usage has one."""
    if (cost := _dollars(usage.get("cost"))) is not None:
        upstream = _dollars(table(usage.get("cost_details")).get("upstream_inference_cost")) or 0
        return pico(cost + upstream if usage.get("is_byok") else cost)
    for name, unit in COST_FIELDS.items():
        if type(ticks := usage.get(name)) is int and 0 <= ticks * unit < 10**17:
            return ticks * unit
    return None


def _dollars(value: Any) -> float | None:
    """Return a cost that a reply states, or None if it is not a plausible amount."""
    return float(value) if type(value) in (int, float) and 0 <= value < 10**5 else None
