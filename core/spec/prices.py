"""The prices that a study file states or a lock freezes, in USD for a million tokens."""

import operator
from typing import Annotated

from pydantic import Field

from equipoise.io.validation import Strict

Usd = Annotated[float, Field(ge=0, le=1_000_000)]


class TokenPrice(Strict):
    """USD for a million tokens. Cached tokens cost as input unless they have a price."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class LongPromptPrice(TokenPrice):
    """The price of every token of a call whose prompt has more than `over` tokens."""

    over: Annotated[int, Field(ge=1, strict=True)]


class TierPrice(TokenPrice):
    """A model's price at one service tier."""

    long_prompts: list[LongPromptPrice] = Field(default=[], exclude_if=operator.not_)
    """The prices that take over when a prompt is long."""


class Price(TierPrice):
    """A model's price, in USD for a million tokens, at the service tier that its seat asks for."""

    tiers: dict[str, TierPrice] = Field(default={}, exclude_if=operator.not_)
    """The model's price at other service tiers, such as "standard", "flex" or "priority"."""
