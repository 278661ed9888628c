"""What the scorers that ask a judge have in common."""

from dataclasses import replace
from typing import Any

from equipoise.units.messages import Prompt

ORDERS = ("shown first", "shown second")
"""Where a pairwise judge is shown an arm's reply. The baseline's reply has the other place."""


def json_request(text: str, instruction: str, properties: dict[str, Any], *, structured: bool) -> Prompt:
    """Return a judge's request for a JSON object with these properties. If `structured`, it carries the schema."""
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    return replace(Prompt.of(f"{text.rstrip()}\n\n{instruction}"), schema=schema if structured else None)
