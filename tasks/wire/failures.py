"""What each cause of failure means for a call, and how long to wait before the next."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from equipoise.io.files import canonical


class Kind(Enum):
    """The class of a reply, which decides whether its call is retried or the run stops."""

    ANSWERED = auto()
    PROVIDER = auto()
    """The provider failed, so the call is dead and may be retried."""
    UNSERVABLE = auto()
    """This prompt can never be served."""
    THROTTLED = auto()
    FATAL = auto()
    NOT_CONNECTED = auto()


KINDS = {
    "ok": Kind.ANSWERED,
    **dict.fromkeys(["server_error", "error_body", "blank_body", "bad_body", "null_content"], Kind.PROVIDER),
    **dict.fromkeys(["deadline", "broken_connection", "too_large", "cached_reply", "unfinished"], Kind.PROVIDER),
    **dict.fromkeys(["too_long", "moderated", "no_row"], Kind.UNSERVABLE),
    **dict.fromkeys(["bad_key", "no_credit", "unknown_model", "bad_request", "redirected"], Kind.FATAL),
    "throttled": Kind.THROTTLED,
    "not_connected": Kind.NOT_CONNECTED,
}


def retry_after(headers: Mapping[str, str], error: Any) -> float | None:
    """Return the seconds to wait, from either header, as a number or a date, or from the body."""
    text = headers.get("retry-after", "")
    hints = [_seconds(headers.get("retry-after-ms", ""), 0.001), _seconds(text), _until(text)]
    if error is not None and (match := re.search(r'"(?:retryDelay|retry_after)":"?([\d.]+)', canonical(error))):
        hints.append(_seconds(match[1]))
    return next((hint for hint in hints if hint is not None), None)


def _seconds(text: str, scale: float = 1) -> float | None:
    """Return a header's number as seconds, or None if it is not a finite number of 0 or more."""
    try:
        value = float(text) * scale
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None


def _until(text: str) -> float | None:
    """Return the seconds until an HTTP date, or None if the text is not a date."""
    try:
        return max(parsedate_to_datetime(text.replace("-0000", "+0000")).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None
