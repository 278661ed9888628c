"""Spend, usage and the models that served, added up from the replies' own bytes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from equipoise.tasks.verify.stored import Row
from equipoise.tasks.wire.values import (
    CACHE_READ_NAMES,
    CACHE_WRITE_NAMES,
    CACHE_WRITE_PERCENT,
    COST_FIELDS,
    HOUR_CACHE_WRITE_PERCENT,
)

PICO = 10**12
BILLED_APIS = (
    "openai-chat",
    "openrouter",
    "local",
    "openai-responses",
    "anthropic",
    "python",
    "command",
    "http",
    "file",
)
Json = Mapping[str, Any]


def _object(value: Any) -> Json:
    """Return a value if it is a JSON object, and else an empty one."""
    return value if type(value) is dict else {}


def _tokens(value: Any, otherwise: int = 0) -> int:
    """Return a value if it is a plausible count of tokens, and else `otherwise`."""
    return value if type(value) is int and 0 <= value < 10**9 else otherwise


def tokens_in(api: str, usage: Json) -> list[int] | None:
    """Return a usage's fresh input, cache reads, cache writes and output, with each token counted once."""
    chat = api != "anthropic" and api != "openai-responses"
    prompt = _tokens(usage.get("prompt_tokens" if chat else "input_tokens"), -1)
    output = _tokens(usage.get("completion_tokens" if chat else "output_tokens"), -1)
    if prompt < 0 or output < 0:
        return None
    if api == "anthropic":
        return [prompt, *(_tokens(usage.get(f"cache_{use}_input_tokens")) for use in ("read", "creation")), output]
    details = _object(usage.get("prompt_tokens_details" if chat else "input_tokens_details"))
    read, written = _tokens(details.get("cached_tokens")), _tokens(details.get("cache_write_tokens"))
    has_name = {*usage, *details}.__contains__
    for name in filter(has_name, CACHE_READ_NAMES):
        read = read or _tokens(usage.get(name)) or _tokens(details.get(name))
    for name in filter(has_name, CACHE_WRITE_NAMES):
        written = written or _tokens(usage.get(name)) or _tokens(details.get(name))
    read = min(prompt, read)
    written = min(prompt - read, written)
    return [prompt - read - written, read, written, max(output, _tokens(usage.get("total_tokens")) - prompt)]


def _tier_named(fields: Json) -> str | None:
    """Return the service tier that a request or a reply names, under the name that prices use."""
    if fields.get("speed") == "fast":
        return "fast"
    name = fields.get("service_tier")
    if type(name) is not str:
        return None
    return "standard" if name in ("default", "standard_only", "on_demand") else name


def rates_of(seat: Json, request: Json, reply_tier: str | None, tokens: list[int] | None) -> list[int] | None:
    """Return a call's picodollars a token, in the order of `tokens_in`, and last for a write cached for an hour."""
    model = str(request.get("model", seat["model"]))
    own_model = model == seat["model"] or model in seat["loras"] or seat["api"] == "local"
    price = seat["price"] if own_model else seat.get("prices", {}).get(model)
    if price is None or tokens is None:
        return [0] * 5 if seat["api"] == "local" else None
    own_tier = _tier_named(seat["params"]) or "auto"
    by_tier = {"standard" if own_tier == "auto" else own_tier: price} | price.get("tiers", {})
    by_tier["auto"] = by_tier.get("standard", price)
    asked_tier = own_tier if seat["api"] == "local" else _tier_named(request) or "auto"
    if (price := by_tier.get(reply_tier or "", by_tier.get(asked_tier))) is None:
        return None
    for long in sorted(price.get("long_prompts", ()), key=lambda long: long["over"]):
        if sum(tokens[:3]) > long["over"]:
            price = long
    listed = [price[name] for name in ("input", "cache_read", "cache_write", "output")]
    rates = [_picodollars(price["input"] if rate is None else rate) // 10**6 for rate in listed]
    if seat.get("batch"):
        rates = [rate // 2 for rate in rates]
    if price["cache_write"] is None:
        rates[2] = rates[0] * CACHE_WRITE_PERCENT // 100
    return [*rates, max(rates[2], rates[0] * HOUR_CACHE_WRITE_PERCENT // 100)]


@lru_cache(256)
def _picodollars(dollars: float) -> int:
    return round(Fraction(str(dollars)) * PICO)


def _is_money(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 100_000


def cost_of(usage: Json, tokens: list[int] | None, rates: list[int] | None) -> int | None:
    """Return a call's picodollars: the provider's own figure, or else its tokens at its rates."""
    if "cost" in usage and _is_money(usage["cost"]):
        upstream = _object(usage.get("cost_details")).get("upstream_inference_cost")
        return _picodollars(usage["cost"] + (upstream if usage.get("is_byok") and _is_money(upstream) else 0))
    for name in COST_FIELDS.keys() & usage.keys():
        if type(usage[name]) is int and _is_money(usage[name] * COST_FIELDS[name] // PICO):
            return int(usage[name] * COST_FIELDS[name])
    if tokens is None or rates is None:
        return None
    fresh, read, written, output = tokens
    hourly = min(written, _tokens(_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")))
    counts = (fresh, read, written - hourly, output, hourly)
    return sum(count * rate for count, rate in zip(counts, rates, strict=True))


@dataclass(slots=True)
class _Usage:
    """The running totals of one stage, seat and arm."""

    attempts: int = 0
    with_usage: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost: int | None = 0


class Bills:
    """Adds up the attempts' costs, tokens and serving models."""

    def __init__(self) -> None:
        self.retried = 0
        self.assumed = 0
        """Picodollars that stand at their reservation."""
        self.probes: list[int | None] = []
        """The picodollars that each probe cost."""
        self._usage: dict[tuple[str, str, str], _Usage] = {}
        self._served: Counter[tuple[str, str, str, str]] = Counter()

    def add(self, row: Row, seat: str, cost: int | None, tokens: list[int] | None, served: Mapping[str, str]) -> None:
        cell = (row.stage, seat, row.arm)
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
            self._served[seat, served["model"], served.get("route", ""), served.get("fingerprint", "")] += 1

    def figures(self) -> dict[str, Any]:
        """Return the recomputed spend, retries, usage and serving models, under their keys in the results."""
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
