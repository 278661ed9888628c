"""How many of the first stage's calls earlier runs can answer."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from equipoise.adapter import Check
from equipoise.records import Reuse
from equipoise.study import Study

if TYPE_CHECKING:  # It loads the ledger's libraries, which a plain preflight does without.
    from equipoise.tasks.reuse import Earlier


def plan_reuse(study: Study, earlier: "Earlier | None") -> tuple[Collection[str], Reuse | None, list[Check]]:
    """The units that need no call, what the lock keeps of that, and what preflight says."""
    if earlier is None:
        return (), None, []
    first, *later = study.stages
    reused = earlier.match(first, calls := earlier.first_calls())
    plan = Reuse(runs=[run.number for run in earlier.runs], reused=len(reused), to_send=len(calls) - len(reused))
    text = f"{plan['reused']:,} reused from earlier runs, and {plan['to_send']:,} to send"
    if reused and any(seat.wire.local for seat in study.spec.seats.values()):
        text += ", if the local model's files are unchanged"
    if any(stage.needs for stage in later):
        text += f' in the stage "{first.name}". Later stages reuse what they can too, but are priced in full'
    checks = [Check("reuse", True, text)]
    for name, seat in study.spec.seats.items():
        if seat.url and not seat.files:
            text = f"seats.{name}: nothing shows that the service is unchanged, so it reuses no reply. Name its files."
            checks.append(Check("reuse", False, text, warning=True))
    return reused, plan, checks
