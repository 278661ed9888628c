"""How many of the first stage's calls earlier runs can answer."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from equipoise.design.adapter import Check
from equipoise.design.study import Study
from equipoise.results.preflight import Reuse

if TYPE_CHECKING:  # It loads the ledger's libraries, which a plain preflight does without.
    from equipoise.tasks.dispatch.reuse import Earlier


def plan_reuse(study: Study, earlier: "Earlier | None") -> tuple[Collection[str], Reuse | None, list[Check]]:
    """Return the units that need no call, the counts that the lock keeps, and preflight's checks."""
    if earlier is None:
        return (), None, []
    first, *later = study.stages
    calls = earlier.first_calls()
    reused = earlier.match(first, calls)
    own = [run.number for run in earlier.runs if run.kind == "run"]
    plan = Reuse(runs=own, reused=len(reused), to_send=len(calls) - len(reused))
    if baselines := [run.number for run in earlier.runs if run.kind == "baseline"]:
        plan["baselines"] = baselines
    text = f"{plan['reused']:,} reused from earlier runs, and {plan['to_send']:,} to send"
    if reused and any(seat.wire.local for seat in study.spec.seats.values()):
        text += ", if the local model's files are unchanged"
    if study.needs_proxy(first):
        text += ". A program runs again, and its own calls reuse what they can"
    elif first.episodes:
        text += " among the episodes' first calls. Later calls reuse what they can too, but all are priced in full"
    elif any(stage.needs for stage in later):
        text += f' in the stage "{first.name}". Later stages reuse what they can too, but are priced in full'
    checks = [Check("reuse", True, text)]
    for name, seat in study.spec.seats.items():
        if seat.url and not seat.files:
            text = f"seats.{name}: nothing shows that the service is unchanged, so it reuses no reply. Set its `files`."
            checks.append(Check("reuse", False, text, warning=True))
    return reused, plan, checks
