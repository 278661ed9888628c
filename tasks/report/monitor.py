"""The report's section on the drift alarm."""

from equipoise.results.drift import Fall
from equipoise.results.drift_wording import NAMED_ITEMS
from equipoise.results.records import Results
from equipoise.results.scales import scale_of
from equipoise.results.sections import Section
from equipoise.tasks.report.means import arm_columns

_ROLES = {"baseline": "joins the baseline", "compared": "no alarm", "left-out": "too few new replies"}


def drift_section(results: Results) -> Section:
    """Return the table of how each arm stands against its baseline."""
    if not (drift := results.get("drift")):
        return Section("Drift")
    scale = scale_of(results, drift["measure"])
    table = [
        arm_columns(arm)
        | {"state": f"ALARM, since run {arm['since']}" if arm["alarm"] else _ROLES[arm["role"]]}
        | {"baseline": scale.value(arm["baseline"]), "this run": scale.value(arm["now"])}
        | {"baseline runs": arm["baseline_runs"], "evidence": f"{arm['evidence']:.3g}", "no score": arm["lost"]}
        | ({"items that got worse": _items(arm["fall"])} if arm["fall"] else {})
        for arm in drift["arms"]
    ]
    text = (
        f"Each arm is compared with its own earlier runs, item by item, in {scale.words}. The evidence of a fall "
        f"starts at 1, adds up over the runs, and raises the alarm at {drift['threshold']:g}."
    )
    return Section("Drift", text, table)


def _items(fall: Fall) -> str:
    """Return the number of items that got worse, with the first few named."""
    named = fall["items"][:NAMED_ITEMS]
    return f"{fall['worse']:,}" + f", such as {', '.join(named)}" * bool(named)
