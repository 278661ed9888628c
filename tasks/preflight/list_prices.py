"""List prices from genai-prices, for what a study does not price. Its table is installed, so no network is needed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from equipoise.spec.prices import LongPromptPrice, Price, TierPrice, TokenPrice
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.values import AUTO_TIER, STANDARD_TIER, service_tier

# Only its maker sells such a model, so that price is a fair guess at a gateway. Open models can be served for free.
_MAKERS = {r"gpt-(?!oss)|chatgpt-|o\d": "openai", "claude-": "anthropic", "gemini-": "google", "grok-": "x-ai"}


class ListPrice(NamedTuple):
    """A model's price at each service tier that the table lists, and the entry that it came from."""

    tiers: dict[str, TierPrice]
    source: str


def with_list_prices(seat: Seat, models: Iterable[str]) -> tuple[Seat, dict[str, str]]:
    """Return the seat with list prices where it states none, and the source of each model's list price.

    A stated price stands. The tiers that it leaves out differ from it by the same factors as in the list.
    """
    own_tier = service_tier(seat.params) or AUTO_TIER
    own_tier = STANDARD_TIER if own_tier == AUTO_TIER else own_tier
    prices, sources = seat.prices | ({seat.model: seat.price} if seat.price else {}), {}
    for model in dict.fromkeys([seat.model, *models]):
        listed = list_price(seat, model)
        if listed is None or own_tier not in listed.tiers:
            continue
        own = listed.tiers[own_tier]
        others = {tier: price for tier, price in listed.tiers.items() if tier != own_tier}
        if stated := prices.get(model):
            scaled = {
                tier: _scaled(stated, price.input / own.input, price.output / own.output)
                for tier, price in others.items()
            }
            prices[model] = stated.model_copy(update={"tiers": scaled | stated.tiers})
        else:
            prices[model], sources[model] = Price(**dict(own), tiers=others), listed.source
    return seat.model_copy(update={"price": prices.pop(seat.model, None), "prices": prices}), sources


def list_price(seat: Seat, model: str) -> ListPrice | None:
    """Return the list price of a model at the seat's provider, or else at the model's maker."""
    if seat.wire.local or seat.wire.application or seat.server in ("vllm", "llama.cpp", "ollama"):
        return None
    url = seat.wire.base_url(seat)
    providers = [{"provider_api_url": url}] if urlsplit(url).scheme == "https" else []
    providers += [{"provider_id": "openrouter"}] if seat.wire.routes and "/" in model else []
    providers += [{"provider_id": maker} for pattern, maker in _MAKERS.items() if re.match(pattern, model)]
    for provider in providers:
        with suppress(LookupError):
            return _look_up(model, provider)
    return None


def _look_up(model: str, provider: dict[str, Any]) -> ListPrice | None:
    """Return a model's list price from genai-prices, at its dearest hour of the day."""
    import genai_prices

    # Some providers are cheaper at night, and a run can go on at any hour.
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    usage = genai_prices.Usage(input_tokens=1, output_tokens=1)
    quotes = {hour: genai_prices.calc_price(usage, model, genai_request_timestamp=hour, **provider) for hour in hours}
    dearest_hour = max(hours, key=lambda hour: quotes[hour].total_price)
    quote = quotes[dearest_hour]
    if not all(getattr(quote.model_price, name, None) for name in ("input_mtok", "output_mtok")):
        return None
    contexts = {service_tier(variant.when): variant.when for variant in quote.model.price_variants or ()}
    tiers = {tier: _tier_price(quote.model.get_prices(dearest_hour, when)) for tier, when in contexts.items() if tier}
    tiers[STANDARD_TIER] = _tier_price(quote.model_price)
    return ListPrice(tiers, f"genai-prices {genai_prices.__version__}, for {quote.model.id} at {quote.provider.name}")


def _tier_price(listed: Any) -> TierPrice:
    """Convert a `ModelPrice` of genai-prices, each of whose rates is a number or has steps by prompt length."""
    rates = {name: rate for name in TokenPrice.model_fields if (rate := getattr(listed, f"{name}_mtok", None))}

    def rates_over(tokens: int) -> dict[str, Any]:
        by_name = {}
        for name, rate in rates.items():
            steps = [step.price for step in getattr(rate, "tiers", ()) if step.start <= tokens]
            by_name[name] = float(steps[-1] if steps else getattr(rate, "base", rate))
        return by_name

    starts = sorted({step.start for rate in rates.values() for step in getattr(rate, "tiers", ())} - {0})
    return TierPrice(**rates_over(0), long_prompts=[LongPromptPrice(over=at, **rates_over(at)) for at in starts])


def _scaled(price: TierPrice, input_factor: float, output_factor: float) -> TierPrice:
    """Return a price whose input and cache rates are multiplied by one factor, and its output rate by another."""

    def rates(unscaled: TokenPrice) -> dict[str, Any]:
        return {
            name: round(rate * (output_factor if name == "output" else input_factor), 9)
            for name in TokenPrice.model_fields
            if (rate := getattr(unscaled, name)) is not None
        }

    longer = [LongPromptPrice(over=long.over, **rates(long)) for long in price.long_prompts]
    return TierPrice(**rates(price), long_prompts=longer)
