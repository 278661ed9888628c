"""The switch that keeps prompts, replies and providers' errors out of Prefect, which may be another party's server."""

import os

from equipoise.errors import InputError

TEXT_VARIABLE = "EQUIPOISE_PREFECT_TEXT"
WITHHELD = f"The details are withheld, since {TEXT_VARIABLE} is off. The terminal and `equipoise status` have them."
_VALUES = {"": True, "on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def shares_text() -> bool:
    """Tell whether Prefect may be given text that can quote an item, a reply or a provider's error."""
    value = os.environ.get(TEXT_VARIABLE, "").strip().lower()
    if value not in _VALUES:
        raise InputError(f'{TEXT_VARIABLE}: this must be "on" or "off".')
    return _VALUES[value]
