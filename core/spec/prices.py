"""The prices that a study file states or a lock freezes, in USD for a million tokens."""

import operator
from typing import Annotated

from pydantic import Field

from equipoise.io.validation import Strict

Usd = Annotated[float, Field(ge=0, le=1_000_000)]


class TokenPrice(Strict):
    """USD for a million tokens. Cached tokens cost as input unless they have a price."""

    input: Usd
    """US dollars for a million input tokens."""
    output: Usd
    """US dollars for a million output tokens."""
    cache_read: Usd | None = None
    """US dollars for a million tokens read from the prompt cache. By default, the price of input."""
    cache_write: Usd | None = None
    """US dollars for a million tokens written to the prompt cache. By default, 1.25 times the price of input."""


class LongPromptPrice(TokenPrice):
    """The price of every token of a call whose prompt has more than `over` tokens."""

    over: Annotated[int, Field(ge=1, strict=True)]
    """The length of prompt, in tokens, above which this price applies."""


class TierPrice(TokenPrice):
    """A model's price at one service tier."""

    long_prompts: list[LongPromptPrice] = Field(default=[], exclude_if=operator.not_)
    """The prices that take over when a prompt is long."""


class Price(TierPrice):
    """A model's price, in USD for a million tokens, at the service tier that its seat asks for."""

    tiers: dict[str, TierPrice] = Field(default={}, exclude_if=operator.not_)
    """The model's price at other service tiers, such as "standard", "flex" or "priority"."""
