"""Ledger format 1. A released migration is never edited, so it spells its tables out."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _table(name: str, key: dict[str, Any], required: dict[str, Any], *more: Any, **optional: Any) -> None:
    """Create a table from its key columns, its required columns and its optional ones."""
    op.create_table(
        name,
        *(sa.Column(column, kind, primary_key=True) for column, kind in key.items()),
        *(sa.Column(column, kind, nullable=False) for column, kind in required.items()),
        *(sa.Column(column, kind) for column, kind in optional.items()),
        *more,
    )


def upgrade() -> None:
    text, whole, large, real, flag = sa.Text, sa.Integer, sa.BigInteger, sa.Double, sa.Boolean
    unit = {"run": whole, "unit": text}
    sending = {**unit, "number": whole}
    _table(
        "runs",
        {"id": whole},
        {"study": text, "kind": text, "number": whole, "lock": text},
        sa.UniqueConstraint("study", "kind", "number"),
    )
    _table("blobs", {"digest": text}, {"content": sa.LargeBinary})
    _table("conditions", {"run": whole, "condition": text}, {"arm": text})
    _table(
        "units",
        unit,
        dict.fromkeys(["stage", "item", "cluster", "condition", "variant", "seat", "stratum", "data"], text)
        | dict.fromkeys(["position", "block", "slice", "draw"], whole),
        request=text,
        prompt_bound=whole,
        output_cap=whole,
    )
    op.create_index("units_by_slice", "units", ["run", "stage", "slice"])
    _table(
        "attempts",
        sending,
        {"attempt": whole, "request": text, "sent_at": real},
        sa.CheckConstraint("attempt IN (1, 2)", name="two_attempts"),
        reserved=large,
    )
    _table(
        "replies",
        sending,
        {"ended_at": real, "counts": flag, "dead": flag, "body": sa.LargeBinary}
        | dict.fromkeys(["cause", "detail", "digest"], text),
        http_status=whole,
        charged=large,
    )
    _table("outcomes", unit, {"outcome": text, "sendings": whole, "record": text}, score=real)
    _table("events", {"id": whole}, {"run": whole, "at": text, "kind": text, "detail": text})
    op.create_index("ix_events_run", "events", ["run"])
    _table("accounts", {"name": text}, {"amount": large})
