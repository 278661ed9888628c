"""The sections on a run's looks and on its ranking."""

from equipoise.results.conclusions import stop_text
from equipoise.results.records import Results
from equipoise.results.scales import cost_words
from equipoise.results.sections import Section
from equipoise.results.wording import money, number, p_text
from equipoise.tasks.report.means import arm_columns


def looks_section(results: Results) -> Section:
    """Return the report's section on the looks."""
    if not (stop := results.get("stopping")):
        return Section("Looks")
    table = [
        {
            "contrast": entry["name"],
            "look": at,
            "clusters": size,
            "p at this look": p_text(look["p"]),
            "stops at, before Holm" if entry["family"] else "stops at": p_text(look["threshold"]),
            "z": number(look["z"], signed=True),
            "outcome": entry["stopping"]["reason"] if at == entry["stopping"]["look"] else "go on",
        }
        for entry in results["contrasts"]
        for at, (look, size) in enumerate(zip(entry["stopping"]["looks"], stop["clusters"], strict=False), 1)
    ]
    unsent = " Units that were never sent count as skipped, and are not attrition." * bool(stop["calls_saved"])
    return Section("Looks", stop_text(stop, results) + unsent, table)


def ranking_section(results: Results) -> Section:
    """Return the report's section on the ranking."""
    ranking = results.get("ranking") or ()
    screened = any(ranked["dropped_at"] for ranked in ranking)
    table = [
        {
            **arm_columns(ranked),
            f"mean {ranked['measure']}": number(ranked["mean"]),
            "could be best": "yes" if ranked["could_be_best"] else f"no: {ranked['beaten_by']} beats it",
            **({"dropped at look": ranked["dropped_at"] or ""} if screened else {}),
            "items": ranked["items"],
            cost_words(results): money(ranked["cost_usd"] and ranked["cost_usd"] * 1000),
            "latency, s": number(ranked["latency_s"]),
        }
        for ranked in ranking
    ]
    return Section("Ranking", "A dropped arm's mean is over the items that it was sent." * screened, table)
