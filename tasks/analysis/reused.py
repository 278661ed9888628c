"""What a reader must know of a run's reused replies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain

from equipoise.errors import counted, listed_in_words
from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import Run
from equipoise.records import ContrastResult, Json


def reuse_flags(run: Run, served: Sequence[Json], contrasts: Sequence[ContrastResult]) -> Iterator[str]:
    """`served` tells who answered the calls that this run sent."""
    if "reuse" not in run.lock["preflight"] or not (reused := list(reused_replies(run))):
        return
    days = sorted({datetime.fromtimestamp(one["reused"]["at"], UTC).date().isoformat() for one in reused})
    runs, arms = sorted({one["reused"]["run"] for one in reused}), sorted({one["arm"] for one in reused})
    yield (
        f"{counted(len(reused), 'reply was', 'replies were')} reused from {_named('run', runs)}, "
        f"made {f'on {days[0]}' if len(days) == 1 else f'between {days[0]} and {days[-1]}'}, in {_named('arm', arms)}. "
        "Reused replies were not interleaved with new calls, their scores could have been seen before this design "
        "was frozen, and their latency is that of their own time."
    )
    servers: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, calls in enumerate((reused, served)):
        for one in calls:
            if "model" in one:
                servers[one["seat"]][side].add(" ".join(filter(None, (one["model"], one.get("fingerprint")))))
    for seat, (then, now) in sorted(servers.items()):
        if then and now and then != now:
            old, new = (listed_in_words(sorted(names)) for names in (then, now))
            yield (
                f"The seat {seat} has changed its model or fingerprint: {old} made the reused replies, and {new} the "
                "new ones. That change may pass for a difference between arms."
            )
    for contrast in contrasts:
        compared = {*contrast["treatment"], *contrast["control"], *chain(*contrast["minus"] or ())}
        if contrast["measure"] == "latency_s" and any(
            one["stage"] == contrast["stage"] and one["arm"] in compared for one in reused
        ):
            yield f"{contrast['name']} rests on reused latencies. A server's load at another time may decide it."


def _named(kind: str, names: Sequence[object]) -> str:
    return f"{kind}{'s' * (len(names) > 1)} {listed_in_words(names)}"
