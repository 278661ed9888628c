"""Spend, usage and the models that served, added up from the replies' own bytes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from equipoise.rulebooks import Billing
from equipoise.tasks.verify.stored import Row

PICO = 10**12
BILLED_APIS = ("openai-chat", "openrouter", "local", "openai-responses", "anthropic", "python", "http")
Json = Mapping[str, Any]


def _object(value: Any) -> Json:
    return value if type(value) is dict else {}


def _tokens(value: Any, otherwise: int = 0) -> int:
    return value if type(value) is int and 0 <= value < 10**9 else otherwise


def tokens_in(api: str, usage: Json, rules: Billing) -> list[int] | None:
    """Fresh input, cache reads, cache writes and output, each token once."""
    chat = api != "anthropic" and api != "openai-responses"
    prompt = _tokens(usage.get("prompt_tokens" if chat else "input_tokens"), -1)
    output = _tokens(usage.get("completion_tokens" if chat else "output_tokens"), -1)
    if prompt < 0 or output < 0:
        return None
    if api == "anthropic":
        return [prompt, *(_tokens(usage.get(f"cache_{use}_input_tokens")) for use in ("read", "creation")), output]
    details = _object(usage.get("prompt_tokens_details" if chat else "input_tokens_details"))
    read, written = _tokens(details.get("cached_tokens")), _tokens(details.get("cache_write_tokens"))
    for name in rules.cache_reads:
        read = read or _tokens(usage.get(name)) or _tokens(details.get(name))
    for name in rules.cache_writes:
        written = written or _tokens(usage.get(name)) or _tokens(details.get(name))
    read = min(prompt, read)
    written = min(prompt - read, written)
    return [prompt - read - written, read, written, max(output, _tokens(usage.get("total_tokens")) - prompt)]


def rates_of(seat: Json, rules: Billing) -> list[int] | None:
    """Picodollars a token, in the order of `tokens_in`, and last for a write that is cached for an hour."""
    if (price := seat["price"]) is None:
        return [0] * 5 if seat["api"] == "local" else None
    listed = [price[name] for name in ("input", "cache_read", "cache_write", "output")]
    rates = [_picodollars(price["input"] if one is None else one) // 10**6 for one in listed]
    if seat.get("batch"):
        rates = [rate // 2 for rate in rates]
    if price["cache_write"] is None:
        rates[2] = rates[0] * rules.write_percent // 100
    return [*rates, max(rates[2], rates[0] * rules.hour_write_percent // 100)]


def _picodollars(dollars: float) -> int:
    return round(Fraction(str(dollars)) * PICO)


def _is_money(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 100_000


def cost_of(usage: Json, tokens: list[int] | None, rates: list[int] | None, rules: Billing) -> int | None:
    """Picodollars: the provider's own figure, or else the tokens at the seat's prices."""
    if "cost" in usage and _is_money(usage["cost"]):
        upstream = _object(usage.get("cost_details")).get("upstream_inference_cost")
        return _picodollars(usage["cost"] + (upstream if usage.get("is_byok") and _is_money(upstream) else 0))
    for name in rules.costs.keys() & usage.keys():
        if type(usage[name]) is int and _is_money(usage[name] * rules.costs[name] // PICO):
            return int(usage[name] * rules.costs[name])
    if tokens is None or rates is None:
        return None
    fresh, read, written, output = tokens
    hourly = min(written, _tokens(_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")))
    counts = (fresh, read, written - hourly, output, hourly)
    return sum(count * rate for count, rate in zip(counts, rates, strict=True))


@dataclass(slots=True)
class _Usage:
    attempts: int = 0
    with_usage: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost: int | None = 0


class Bills:
    def __init__(self) -> None:
        self.retried = 0
        self.assumed = 0
        """Picodollars that stand at their reservation."""
        self.probes: list[int | None] = []
        """What each cost."""
        self._usage: dict[tuple[str, str, str], _Usage] = {}
        self._served: Counter[tuple[str, str, str, str]] = Counter()

    def add(self, row: Row, cost: int | None, tokens: list[int] | None, served: Mapping[str, str]) -> None:
        cell = (row.stage, row.seat, row.arm)
        usage = self._usage.get(cell) or self._usage.setdefault(cell, _Usage())
        usage.attempts += 1
        usage.cost = None if cost is None or usage.cost is None else usage.cost + cost
        if tokens:
            usage.with_usage += 1
            usage.input_tokens += tokens[0]
            usage.cache_read_tokens += tokens[1]
            usage.cache_write_tokens += tokens[2]
            usage.output_tokens += tokens[3]
        if "model" in served:
            self._served[row.seat, served["model"], served.get("route", ""), served.get("fingerprint", "")] += 1

    def figures(self) -> dict[str, Any]:
        costs = [*(usage.cost for usage in self._usage.values()), *self.probes]
        return {
            "retried": self.retried,
            "spend_usd": None if None in costs else sum(filter(None, costs)) / PICO,
            "assumed_usd": None if None in costs else self.assumed / PICO,
            **({"probes": len(self.probes)} if self.probes else {}),
            "usage": [
                dict(zip(("stage", "seat", "arm"), cell, strict=True))
                | {name: getattr(usage, name) for name in _Usage.__annotations__ if name != "cost"}
                | {"cost_usd": None if usage.cost is None else usage.cost / PICO}
                for cell, usage in sorted(self._usage.items())
            ],
            "served": [
                dict(zip(("seat", "model", "route", "fingerprint"), who, strict=True)) | {"calls": calls}
                for who, calls in sorted(self._served.items())
            ],
        }
