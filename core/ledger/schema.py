"""The ledger's tables. Rows are only ever added, but `accounts` holds running totals, and a reply that proves to be a
model failure when it is scored gets that cause.

Money is in whole picodollars. JSON is stored as ASCII text.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "2"
metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study", Text, nullable=False),
    Column("kind", Text, nullable=False),  # run, pilot or critique
    Column("number", Integer, nullable=False),
    Column("lock", Text, nullable=False),
    UniqueConstraint("study", "kind", "number"),
)

# Requests, materials and results, by their SHA-256.
blobs = Table(
    "blobs",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# The key to the condition codes. No other table names an arm.
conditions = Table(
    "conditions",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("condition", Text, primary_key=True),
    Column("arm", Text, nullable=False),
)

units = Table(
    "units",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("unit", Text, primary_key=True),
    Column("stage", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("block", Integer, nullable=False),
    Column("slice", Integer, nullable=False),
    Column("item", Text, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("condition", Text, nullable=False),
    Column("variant", Text, nullable=False),
    Column("seat", Text, nullable=False),
    Column("stratum", Text, nullable=False),
    Column("draw", Integer, nullable=False),
    Column("request", Text),
    Column("prompt_bound", Integer),
    Column("output_cap", Integer),
    Column("data", Text, nullable=False),
    Index("units_by_slice", "run", "stage", "slice"),
)

# A call in a unit's episode. A probe has "" for its unit.
calls = Table(
    "calls",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("unit", Text, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("step", Integer, nullable=False),
    Column("purpose", Text, nullable=False),  # turn, user, inner, judge or probe
    Column("seat", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("prompt_bound", Integer),
    Column("output_cap", Integer),
    Column("api", Text),  # For a call from an application, where it is not the seat's own.
    Column("shared", Boolean, nullable=False),  # Another unit has a row for the same call, and pays for it.
)

# The intent to send, committed before the request leaves.
attempts = Table(
    "attempts",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("number", Integer, primary_key=True),  # Counts every sending, the throttled ones too.
    Column("attempt", Integer, nullable=False),
    Column("request", Text, nullable=False),
    Column("sent_at", Double, nullable=False),
    Column("reserved", BigInteger),
    # live, batch, reused or file. The retry of a reused reply is live.
    Column("source", Text, nullable=False, server_default="live"),
    CheckConstraint("attempt IN (1, 2)", name="two_attempts"),
)

replies = Table(
    "replies",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("ended_at", Double, nullable=False),
    Column("cause", Text, nullable=False),
    Column("counts", Boolean, nullable=False),  # Whether it uses up one of the call's two attempts.
    Column("dead", Boolean, nullable=False),
    Column("http_status", Integer),
    Column("body", LargeBinary, nullable=False),
    Column("charged", BigInteger),
    Column("detail", Text, nullable=False),
    Column("digest", Text, nullable=False),
)

# A unit with no row here is pending.
outcomes = Table(
    "outcomes",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("unit", Text, primary_key=True),
    Column("outcome", Text, nullable=False),
    Column("score", Double),
    Column("sendings", Integer, nullable=False),
    Column("record", Text, nullable=False),
    Column("cause", Text),
    Column("cost", BigInteger),
    Column("latency_s", Double),
    Column("output_tokens", BigInteger),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Integer, nullable=False, index=True),
    Column("at", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("detail", Text, nullable=False),
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("amount", BigInteger, nullable=False),
)
