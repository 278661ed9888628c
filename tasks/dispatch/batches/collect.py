"""Stores what came of a batch's calls. The slices then score the replies, as they do after a crash."""

from collections.abc import Sequence

from equipoise.ledger.batches import Batch, BatchedCall, end_batch
from equipoise.ledger.calls import Attempt, ReplyRow
from equipoise.tasks.dispatch.calls import reply_row
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.dispatch.sources.batch.api import Lines, State
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply, parse


def may_have_run(state: State, lines: Lines) -> bool:
    """Return whether a call that has no line in its batch's results may have reached the model, and been billed."""
    return state.ending == "completed" or sum(line.status == 200 for line in lines.values()) < state.answered


def rows_of(sender: Sender, batch: Batch, calls: Sequence[BatchedCall], state: State, lines: Lines) -> list[ReplyRow]:
    """Return a ledger row for each call of an ended batch: its reply, or else its loss or its release."""
    wire = sender.job.study.spec.seats[batch.seat].wire
    without_line, rows, arrived = lost if may_have_run(state, lines) else unsent, [], []
    for call, attempt, _ in calls:
        line = lines.get(batch.custom_id(call.id))
        if line is None:
            rows.append(without_line(attempt))
        elif line.status is None or (state.ending == "failed" and line.status != 200):
            rows.append(unsent(attempt, line.body))
        else:
            arrived.append((call, attempt, parse(wire, line)))
    # The answers first: they show that a bad request is the fault of its own call alone.
    arrived.sort(key=lambda result: result[2].reply is None)
    return rows + [sender.calls.classify_and_bill(*result)[0] for result in arrived]


def unsent(attempt: Attempt, body: bytes = b"") -> ReplyRow:
    """Return the result of an attempt that never left. It costs nothing, and does not count."""
    why = body.decode() or "its batch ended before it was sent"
    return reply_row(attempt, ParsedReply("unsent", body=body, message=why), Kind.NOT_CONNECTED, None)


def lost(attempt: Attempt) -> ReplyRow:
    """Return the ledger row of a call that may have run, and for which its batch gave no result."""
    return reply_row(attempt, ParsedReply("lost", message="its batch gave no result for it"), Kind.PROVIDER, None)


def store(sender: Sender, batch: Batch, ending: str, rows: Sequence[ReplyRow]) -> None:
    """Commit a batch's ending with its replies, and settle its money."""
    sender.recorder.committed = end_batch(sender.job.run, batch, ending, rows)
    batch.ending = ending
    sender.recorder.day.correct(batch.claimed_at, sum(row.charged or 0 for row in rows) - batch.reserved)
    sender.budget.batched -= batch.calls
    for row in rows:
        sender.progress.count_reply(row)
