"""List prices from genai-prices, for seats that state none. Its table is installed, so no network is needed."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from equipoise.spec import Price, Seat

# Only its maker sells such a model, so that price is a fair guess at a gateway. Open models can be served for free.
_MAKERS = {r"gpt-(?!oss)|chatgpt-|o\d": "openai", "claude-": "anthropic", "gemini-": "google", "grok-": "x-ai"}


class ListPrice(NamedTuple):
    price: Price
    source: str
    dearer_from: int | None
    """The prompt tokens beyond which the provider charges more than this."""


def list_price(seat: Seat) -> ListPrice | None:
    if seat.wire.local or seat.wire.application or seat.server in ("vllm", "llama.cpp", "ollama"):
        return None
    url = seat.wire.base_url(seat)
    places = [{"provider_api_url": url}] if urlsplit(url).scheme == "https" else []
    places += [{"provider_id": "openrouter"}] if seat.wire.routes and "/" in seat.model else []
    places += [{"provider_id": maker} for pattern, maker in _MAKERS.items() if re.match(pattern, seat.model)]
    for place in places:
        with suppress(LookupError):
            return _look_up(seat.model, place)
    return None


def _look_up(model: str, place: dict[str, Any]) -> ListPrice | None:
    import genai_prices

    # Some providers are cheaper at night, and a run can go on at any hour.
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    usage = genai_prices.Usage(input_tokens=1, output_tokens=1)
    quotes = [genai_prices.calc_price(usage, model, genai_request_timestamp=hour, **place) for hour in hours]
    quote = max(quotes, key=lambda one: one.total_price)
    rates = {name: rate for name in Price.model_fields if (rate := getattr(quote.model_price, f"{name}_mtok", None))}
    if not {"input", "output"} <= rates.keys():
        return None
    return ListPrice(
        Price(**{name: float(getattr(rate, "base", rate)) for name, rate in rates.items()}),
        f"genai-prices {genai_prices.__version__}, for {quote.model.id} at {quote.provider.name}",
        min((tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())), default=None),
    )
