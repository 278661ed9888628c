"""Where Equipoise keeps what spans studies: models, downloads, the day's spend, the server's address."""

import os
import re
from pathlib import Path

from equipoise.errors import InputError


def home(*parts: str) -> Path:
    """Return a folder under `EQUIPOISE_HOME` (by default `~/.equipoise`), and make it if it is missing."""
    folder = Path(os.environ.get("EQUIPOISE_HOME") or Path.home() / ".equipoise").joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def daily_cap(registered: float | None) -> float | None:
    """Return the lower of a study's own daily cap and the user's, from `EQUIPOISE_DAILY_CAP_USD`."""
    text = os.environ.get("EQUIPOISE_DAILY_CAP_USD", "").strip()
    if text and not re.fullmatch(r"\d{1,6}(\.\d*)?|\.\d+", text):
        raise InputError("EQUIPOISE_DAILY_CAP_USD: this must be a number of dollars, such as 5.00.")
    return min((cap for cap in (registered, float(text) if text else None) if cap is not None), default=None)
