"""How each measure's values are said in everyday words, and which measure and arms a result leads with."""

from dataclasses import dataclass

from equipoise.results.arms import ArmMean, MeasureWords, PairwiseTally, Ranked, Reliability, TurnMean
from equipoise.results.drift import ArmDrift
from equipoise.results.records import Results
from equipoise.results.wording import has_stages, number, tested_name

ArmEntry = ArmMean | ArmDrift | Ranked | Reliability | TurnMean | PairwiseTally


@dataclass(frozen=True)
class Scale:
    """How a measure's values are worded and formatted."""

    words: str
    factor: float = 1
    value_form: str = "{}"
    change_form: str = "{}"
    unit: str = ""
    is_rate: bool = False

    def value(self, value: float | None, near: float = 1) -> str:
        """Return a value with its unit. `near` is the smallest gap that its digits must show."""
        if value is None:
            return "–"
        digits, *pointer = self.digits(value, near).partition(" [")  # An erratum's pointer goes after the unit.
        return "".join([self.value_form.format(digits), *pointer])

    def digits(self, value: float, near: float, sign: str = "") -> str:
        """Return a value's digits. A rate gets enough to show a gap of `near`, and never rounds to 0% or 100%."""
        if not self.is_rate:
            return number(value * self.factor, signed=bool(sign))
        least = min(gap for gap in (abs(near) / 3, abs(value), 1 - abs(value)) if gap > 1e-12)
        places = 0 if least >= 0.01 else 1 if least > 0.0005 else 3
        percent = round(value * 100, 9)  # Or two equal means, summed in different orders, could round apart.
        return format(percent, f"{sign if value else ''}.{places}f").replace("-", "−")

    @property
    def axis(self) -> str:
        """The label of a plot's axis: the measure's words and its unit."""
        return f"{self.words}, {self.unit}" if self.unit else self.words


_OF_THE_CALL = {
    "latency_s": Scale("latency", 1, "{} s", "{} s", "s"),
    "output_tokens": Scale("output tokens"),
}


def described(results: Results, measure: str) -> MeasureWords | None:
    """Return a measure's everyday name, or None if the results give it none."""
    return next((entry for entry in results.get("measure_words", ()) if entry["measure"] == measure), None)


def in_stage(results: Results, measure: str, stage: str | None) -> str:
    """Return the words that name a figure's stage, or "" where only one stage has scores of its own."""
    words = described(results, measure)
    return f" in the stage {stage}" * ("stage" in words if words else has_stages(results))


def cost_words(results: Results) -> str:
    """Return the words for 1,000 times a unit's cost."""
    kind = results.get("unit_kind")
    return "agent's " * (kind == "episode_with_user") + f"cost of 1,000 {'episodes' if kind else 'calls'}"


def scale_of(results: Results, measure: str) -> Scale:
    """Return how a measure's values are said."""
    words = described(results, measure)
    if words and words["is_rate"]:
        return Scale(words["words"], 100, "{}%", "{} points", "%", is_rate=True)
    if measure == "cost_usd":
        return Scale(f"the {cost_words(results)}", 1000, "${}", "{} USD", "USD")
    return _OF_THE_CALL.get(measure) or Scale(words["words"] if words else measure)


def main_measure(results: Results) -> str | None:
    """Return the measure of the ranking, or else of the first contrast that has arms' means, or of the monitor."""
    known = [entry["measure"] for entry in results.get("arms", ()) if entry["mean"] is not None]
    named = [ranked["measure"] for ranked in results.get("ranking") or ()]
    named += [contrast["measure"] for contrast in results["contrasts"]]
    named += [drift["measure"]] if (drift := results.get("drift")) else []
    return next((measure for measure in (*named, *known) if measure in known), None)


def best_first(results: Results, measure: str) -> list[ArmMean]:
    """Return the arms that have a mean of this measure, seat by seat and best first."""
    arms = [entry for entry in results["arms"] if entry["measure"] == measure and entry["mean"] is not None]
    tested = (entry["better"] for entry in results["contrasts"] if tested_name(entry) == measure)
    words = described(results, measure)
    better = words["better"] if words else next(tested, None)
    if (ranking := results.get("ranking")) and ranking[0]["measure"] == measure:
        return sorted(arms, key=lambda arm: list(map(arm_label, ranking)).index(arm_label(arm)))
    sign = {"higher": -1, "lower": 1}.get(better or "", 0)
    return sorted(arms, key=lambda arm: (arm.get("seat") or "", sign * (arm["mean"] or 0)))


def arm_label(entry: ArmEntry) -> str:
    """Return the name of an entry's arm, with its seat in a study that has several."""
    return f"{entry['arm']} on {entry['seat']}" if entry.get("seat") else entry["arm"]
