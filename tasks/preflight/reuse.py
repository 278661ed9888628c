"""How many of the first stage's calls earlier runs can answer."""

from collections.abc import Collection

from equipoise.adapter import Check
from equipoise.files import sha256
from equipoise.ledger.reuse import UnitRequest
from equipoise.records import Reuse
from equipoise.study import Study
from equipoise.tasks.render.units import render_stage
from equipoise.tasks.reuse import Earlier


def plan_reuse(study: Study, earlier: Earlier | None) -> tuple[Collection[str], Reuse | None, list[Check]]:
    """The units that need no call, what the lock keeps of that, and what preflight says."""
    if earlier is None:
        return (), None, []
    first, *later = study.stages
    rendered = (one for one in render_stage(study, first, {}) if one.body)
    calls = [UnitRequest(one.id, one.unit.seat, one.unit.draw, sha256(one.body)) for one in rendered]
    reused = earlier.match(first, calls)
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
