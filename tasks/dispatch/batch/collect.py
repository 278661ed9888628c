"""Stores what came of a batch's calls. The slices then score the replies, as they do after a crash."""

from collections.abc import Sequence

from equipoise.ledger.batches import Batch, ClaimedCall, end_batch
from equipoise.ledger.journal import Claim, ReplyRow
from equipoise.tasks.dispatch.attempt import reply_row
from equipoise.tasks.dispatch.batch.api import Lines, State
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply, parse


def may_have_run(state: State, lines: Lines) -> bool:
    """Whether a call that has no line may have reached the model, and been billed."""
    return state.ending == "completed" or sum(line.status == 200 for line in lines.values()) < state.answered


def rows_of(sender: Sender, batch: Batch, calls: Sequence[ClaimedCall], state: State, lines: Lines) -> list[ReplyRow]:
    study, budget = sender.job.study, sender.budget
    without_line, rows, arrived = lost if may_have_run(state, lines) else unsent, [], []
    for owed, claim in calls:
        if (line := lines.get(batch.custom_id(owed.id))) is None:
            rows.append(without_line(claim))
        elif line.status is None or (state.ending == "failed" and line.status != 200):
            rows.append(unsent(claim, line.body))
        else:
            arrived.append((owed, claim, parse(study.spec.seats[batch.seat].wire, line, study.rulebook)))
    # The answers first: they show that a bad request is the fault of its own call alone.
    for owed, claim, parsed in sorted(arrived, key=lambda call: call[2].reply is None):
        cost = budget.tariffs[batch.seat].cost(parsed)
        rows.append(reply_row(claim, parsed, sender.rejections.kind_of(owed, parsed), cost))
        budget.learn(owed, parsed, cost)
    return rows


def unsent(claim: Claim, body: bytes = b"") -> ReplyRow:
    """It costs nothing, and uses up no attempt."""
    why = body.decode() or "its batch ended before it was sent"
    return reply_row(claim, ParsedReply("unsent", body=body, message=why), Kind.NOT_CONNECTED, None)


def lost(claim: Claim) -> ReplyRow:
    return reply_row(claim, ParsedReply("lost", message="its batch gave no result for it"), Kind.PROVIDER, None)


def store(sender: Sender, batch: Batch, calls: Sequence[ClaimedCall], ending: str, rows: Sequence[ReplyRow]) -> None:
    sender.recorder.committed = end_batch(sender.job.run, batch, ending, rows)
    batch.ending = ending
    sender.recorder.day.correct(batch.claimed_at, sum(row.charged or 0 for row in rows) - batch.reserved)
    sender.budget.batched -= batch.calls
    owed = {one.id: one for one, _ in calls}
    for row in rows:
        sender.count(owed[row.claim.unit], row, lambda owed, row: None)
