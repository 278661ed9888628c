"""The sections on a run's looks and on its ranking."""

from equipoise.adapter import Section
from equipoise.errors import counted
from equipoise.tasks.analysis.wording import money, number, p_text
from equipoise.tasks.report import Json

_WHY = {"efficacy": "once it was decided", "futility": "as no test was likely to show what it sought"}


def expected_text(plan: Json) -> str:
    """What preflight expects a study with looks to cost, at the prices of the worst case."""
    shares = [
        f"{plan[f'expected_share{case}']:.0%} of the calls ({money(plan[f'expected_usd{case}'])})"
        for case in ("", "_without_effect")
    ]
    return (
        f"Expected with looks: {shares[0]} if each test succeeds four times in five, "
        f"and {shares[1]} if there is nothing to show."
    )


def in_wave(planned: Json) -> str:
    return f" in wave {planned['wave']}" if "wave" in planned else ""


def look_text(look: Json) -> str:
    decision = "stop" if look["stop"] else "go on"
    return f"Look {look['look']}: {decision}. The outcomes so far were sealed as {look['outcomes'][:16]}."


def stop_text(results: Json) -> str:
    stop = results["stopping"]
    look = f"look {stop['look']} of {stop['looks']}"
    if stop["reason"] == "end":
        where = f"It went on to {look}."
    else:
        where = f"Stopped at {look}, {_WHY[stop['reason']] if results['contrasts'] else 'once one arm was left'}."
    amount = f", and about {money(stop['saved_usd'])}" if stop["saved_usd"] else ""
    return f"{where} The looks saved {counted(stop['calls_saved'], 'call')}{amount}." if stop["calls_saved"] else where


def looks_section(results: Json) -> Section:
    if not (stop := results.get("stopping")):
        return Section("Looks")
    table = [
        {
            "contrast": one["name"],
            "look": at,
            "clusters": size,
            "p at this look": p_text(look["p"]),
            "stops at, before Holm" if one["family"] else "stops at": p_text(look["threshold"]),
            "z": number(look["z"], signed=True),
            "outcome": one["stopping"]["reason"] if at == one["stopping"]["look"] else "go on",
        }
        for one in results["contrasts"]
        for at, (look, size) in enumerate(zip(one["stopping"]["looks"], stop["clusters"], strict=False), 1)
    ]
    unsent = " Units that were never sent count as skipped, and are not attrition." * bool(stop["calls_saved"])
    return Section("Looks", stop_text(results) + unsent, table)


def ranking_section(results: Json) -> Section:
    ranking = results.get("ranking") or ()
    screened = any(one["dropped_at"] for one in ranking)
    table = [
        {
            "arm": one["arm"],
            f"mean {one['measure']}": number(one["mean"]),
            "could be best": "yes" if one["could_be_best"] else f"no: {one['beaten_by']} beats it",
            **({"dropped at look": one["dropped_at"] or ""} if screened else {}),
            "items": one["items"],
            "cost of 1,000 calls": money(one["cost_usd"] and one["cost_usd"] * 1000),
            "latency, s": number(one["latency_s"]),
        }
        for one in ranking
    ]
    return Section("Ranking", "A dropped arm's mean is over the items that it was sent." * screened, table)
