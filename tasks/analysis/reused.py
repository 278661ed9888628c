"""What a reader must know of a run's reused replies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain

from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import Run
from equipoise.results import run_notes
from equipoise.results.contrasts import ContrastResult
from equipoise.results.records import Served


def reuse_flags(run: Run, served: Sequence[Served], contrasts: Sequence[ContrastResult]) -> Iterator[str]:
    """Yield the warnings about a run's reused replies. `served` names the models that answered its new calls."""
    replies = list(reused_replies(run)) if "reuse" in run.lock["preflight"] else []
    if not replies:
        return
    days = sorted({datetime.fromtimestamp(reply["reused"]["at"], UTC).date().isoformat() for reply in replies})
    names = {reply["reused"]["run_id"]: reply["reused"]["run"] for reply in replies}
    runs, arms = [names[run_id] for run_id in sorted(names)], sorted({reply["arm"] for reply in replies})
    yield run_notes.reused(len(replies), runs, days, arms)
    then, now = models_by_seat(replies), models_by_seat(served)
    for seat in sorted(then.keys() & now.keys()):
        if then[seat] != now[seat]:
            yield run_notes.model_changed(seat, sorted(then[seat]), sorted(now[seat]))
    reused_arms = {(reply["stage"], reply["arm"]) for reply in replies}
    for contrast in contrasts:
        compared = {*contrast["treatment"], *contrast["control"], *chain(*contrast["minus"] or ())}
        if contrast["measure"] == "latency_s" and any((contrast["stage"], arm) in reused_arms for arm in compared):
            yield run_notes.reused_latencies(contrast["name"])


def models_by_seat(calls: Iterable[Mapping[str, object]]) -> dict[str, set[str]]:
    """Return the models that answered each seat's calls, each followed by its fingerprint if it gave one."""
    models = defaultdict(set)
    for call in calls:
        if "model" in call:
            models[str(call["seat"])].add(f"{call['model'] or ''} {call.get('fingerprint') or ''}".strip())
    return dict(models)
