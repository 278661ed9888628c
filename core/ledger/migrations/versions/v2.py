"""Ledger format 2: a unit owns its calls, and a failure has a code. A released migration is never edited.

In format 1 a unit was one request. Its id becomes its call's id, so every digest and seal still holds.
"""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_SENTENCES = {
    "the model refused": "refusal",
    "the output cap cut it off": "cut_off",
    "its seat was given up when the ceiling neared": "given_up",
    "not sent: a look had stopped it": "stopped_early",
}
_FAILED_EARLIER = ": in an earlier turn"
_OUTCOMES = """
SELECT o.unit, o.outcome, o.record, r.cause, r.detail, r.charged, a.reserved
FROM outcomes o
LEFT JOIN attempts a ON a.run = o.run + 0 AND a.call = o.unit AND a.number = o.sendings
LEFT JOIN replies r ON r.run = o.run + 0 AND r.call = o.unit AND r.number = o.sendings
WHERE o.run = :run AND o.unit > :after ORDER BY o.unit LIMIT 2000
"""
_FIRST_CALLS = """
INSERT INTO calls (run, unit, call, step, purpose, seat, request, prompt_bound, output_cap, shared)
SELECT u.run, u.unit, u.unit, :step, :purpose, u.seat, u.request, u.prompt_bound, u.output_cap, :shared
FROM units u WHERE u.run = :run AND u.stage = :stage
AND EXISTS (SELECT 1 FROM attempts a WHERE a.run = u.run + 0 AND a.call = u.unit)
"""
_TURNS = """
SELECT u.item, k.arm, u.variant, u.stratum, u.draw, u.data, c.call, c.seat, c.request, c.prompt_bound, c.output_cap
FROM units u JOIN conditions k ON k.run = u.run AND k.condition = u.condition
JOIN calls c ON c.run = u.run + 0 AND c.unit = u.unit
WHERE u.run = :run AND u.stage = :stage
"""


def upgrade() -> None:
    calls = op.create_table(
        "calls",
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("unit", sa.Text, primary_key=True),
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("step", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("purpose", "seat", "request")),
        sa.Column("prompt_bound", sa.Integer),
        sa.Column("output_cap", sa.Integer),
        sa.Column("api", sa.Text),
        sa.Column("shared", sa.Boolean, nullable=False),
    )
    for table in ("attempts", "replies"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN unit TO call")
    op.add_column("attempts", sa.Column("source", sa.Text, nullable=False, server_default="live"))
    added = {"cause": sa.Text, "cost": sa.BigInteger, "latency_s": sa.Double, "output_tokens": sa.BigInteger}
    for name, kind in added.items():
        op.add_column("outcomes", sa.Column(name, kind))
    for run, lock in _rows("SELECT id, lock FROM runs"):
        _add_calls(calls, run, json.loads(lock))
        _name_sources(run, json.loads(lock))
        _complete_outcomes(run)


def _rows(sql: str, **values: Any) -> list[Any]:
    return list(op.get_bind().execute(sa.text(sql), values))


def _execute(sql: str, **values: Any) -> None:
    op.get_bind().execute(sa.text(sql), values)


def _add_calls(calls: sa.Table, run: int, lock: dict[str, Any]) -> None:
    """Give each unit that was sent its one call. Each turn of a conversation was a stage, and becomes a step."""
    follow_ups = lock["design"]["options"].get("follow_ups", ()) if lock["adapter"] == "prompt" else ()
    for stage in lock["stages"]:
        step = len(follow_ups) + 1 if stage["name"] == "answer" else 1
        purpose = "judge" if stage["judge"] else "turn"
        _execute(_FIRST_CALLS, run=run, stage=stage["name"], step=step, purpose=purpose, shared=False)
    for step in range(1, len(follow_ups) + 1):
        references = _references_to_turn(run, step)
        while rows := list(islice(references, 2000)):
            op.bulk_insert(calls, rows)
    probes = _rows("SELECT call, request FROM attempts WHERE run = :run AND call LIKE 'probe %'", run=run)
    probe = {"run": run, "unit": "", "step": 1, "purpose": "probe", "shared": False}
    op.bulk_insert(
        calls, [probe | {"call": call, "seat": call.split(" ", 2)[2], "request": request} for call, request in probes]
    )


def _references_to_turn(run: int, step: int) -> Iterator[dict[str, Any]]:
    """Let the unit of each arm's last turn refer to the call of an earlier turn."""
    for item, arm, variant, stratum, draw, data, *call in _rows(_TURNS, run=run, stage=f"turn_{step}"):
        facts = dict(zip(("call", "seat", "request", "prompt_bound", "output_cap"), call, strict=True))
        for sharer in (arm, *json.loads(data).get("shared_with", ())):
            place = json.dumps(["answer", item, sharer, variant, stratum, draw], separators=(",", ":"))
            unit = hashlib.sha256(place.encode()).hexdigest()[:20]
            yield facts | {"run": run, "unit": unit, "step": step, "purpose": "turn", "shared": True}


def _name_sources(run: int, lock: dict[str, Any]) -> None:
    """Mark each of a run's attempts that went in a batch, or that was reused, with that source."""
    update = "UPDATE attempts SET source = :source WHERE run = :run AND "
    for name, seat in lock["design"]["seats"].items():
        if seat.get("batch"):
            on_seat = "call IN (SELECT call FROM calls WHERE run = :run AND seat = :seat AND purpose <> 'probe')"
            _execute(update + on_seat, source="batch", run=run, seat=name)
    if "reuse" in lock["preflight"]:
        copied = "(call, number) IN (SELECT call, number FROM replies WHERE run = :run AND detail LIKE :mark)"
        _execute(update + copied, source="reused", run=run, mark='%"reused":%')


def _complete_outcomes(run: int) -> None:
    """Fill in the cause, cost, latency and output tokens of each of a run's outcomes."""
    update = sa.text(
        "UPDATE outcomes SET cause = :cause, cost = :cost, latency_s = :latency_s, output_tokens = :output_tokens "
        "WHERE run = :run AND unit = :unit"
    )
    after = ""
    while rows := _rows(_OUTCOMES, run=run, after=after):
        values = [{"run": run, "unit": row.unit, "cause": _cause(row), **_measures(row)} for row in rows]
        op.get_bind().execute(update, values)
        after = rows[-1].unit


def _cause(row: Any) -> str | None:
    """Return the code of a failure, which format 1 kept only as a sentence."""
    if row.outcome == "scored":
        return None
    if row.outcome == "harness_error":
        return "harness_error"
    if row.outcome != "skipped":
        return str(row.cause or "unreadable")
    reason = json.loads(row.record).get("reason", "")
    return "failed_earlier" if reason.endswith(_FAILED_EARLIER) else _SENTENCES.get(reason, "no_input")


def _measures(row: Any) -> dict[str, Any]:
    """Return the cost, latency and tokens that format 1 showed for a unit: those of its last attempt."""
    detail = json.loads(row.detail or "{}")
    usage = detail.get("usage")
    cost = row.charged if usage or "billed" in detail or row.charged != row.reserved else None
    return {
        "cost": detail["reused"]["worth"] if "reused" in detail else cost,
        "latency_s": detail.get("latency_s"),
        "output_tokens": usage[3] if usage else None,
    }
