"""What a call costs, in whole picodollars, so that sums are exact."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from equipoise.spec import Seat
from equipoise.tasks.wire.replies import ParsedReply
from equipoise.tasks.wire.values import count, table

# A token is at least a byte. These cover what a chat template, and a provider's prompt for tools, add.
TEMPLATE_TOKENS = 100
TOOL_TOKENS = 700


def pico(usd: float) -> int:
    return int((Decimal(repr(usd)) * 10**12).to_integral_value())


def prompt_bound(body: bytes, *, tools: bool) -> int:
    return len(body) + TEMPLATE_TOKENS + TOOL_TOKENS * tools


@dataclass(frozen=True)
class Tariff:
    """A seat's picodollars a token, in the order of `Usage`, or None where it has no price."""

    rates: tuple[int, ...] | None
    writes_priced: bool = True
    per_call: int | None = None
    """What a call to an application reserves."""

    @classmethod
    def of(cls, seat: Seat) -> "Tariff":
        if seat.wire.application:
            return cls(None, per_call=None if seat.max_cost_usd is None else pico(seat.max_cost_usd))
        if (price := seat.price) is None:
            return cls((0, 0, 0, 0) if seat.wire.local else None)
        rates = (price.input, price.cache_read, price.cache_write, price.output)
        each = tuple(pico(price.input if rate is None else rate) // 10**6 for rate in rates)
        each = tuple(rate // 2 for rate in each) if seat.batch else each
        return cls(each, writes_priced=price.cache_write is not None)

    def worst(self, prompt_tokens: int, output_cap: int | None) -> int | None:
        if self.rates is None or (output_cap is None and self.rates[3]):
            return self.per_call
        return prompt_tokens * max(self.rates[:3]) + (output_cap or 0) * self.rates[3]

    def cost(self, parsed: ParsedReply) -> int | None:
        """The provider's own figure, or else its usage at our prices. None where it gave neither."""
        if parsed.unbilled:
            return 0
        if (cost := _dollars(parsed.billed.get("cost"))) is not None:
            upstream = _dollars(table(parsed.billed.get("cost_details")).get("upstream_inference_cost")) or 0
            return pico(cost + upstream if parsed.billed.get("is_byok") else cost)
        for name, each in parsed.billing.costs.items():
            if type(ticks := parsed.billed.get(name)) is int and 0 <= ticks * each < 10**17:
                return ticks * each
        if self.rates is None or (usage := parsed.usage) is None:
            return None
        fresh, read, write, output = self.rates
        write = write if self.writes_priced else fresh * parsed.billing.write_percent // 100
        cost = usage.input * fresh + usage.cache_read * read + usage.cache_write * write + usage.output * output
        if hourly := count(table(parsed.billed.get("cache_creation")), "ephemeral_1h_input_tokens"):
            cost += min(hourly, usage.cache_write) * max(fresh * parsed.billing.hour_write_percent // 100 - write, 0)
        return cost


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 10**5 else None
