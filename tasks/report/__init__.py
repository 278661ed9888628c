"""What people read: the report, its Markdown twin, and exported tables."""

from collections.abc import Mapping
from typing import Any

Json = Mapping[str, Any]
"""A stored record, which a report only reads."""
