"""The first screen: the finding in everyday words, and each arm's mean. The exact sentences stand further down."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from equipoise.adapter import Plot, Section
from equipoise.errors import counted, listed_in_words
from equipoise.measure import OF_THE_CALL
from equipoise.tasks.analysis.wording import has_stages, look_phrase, number, recommended_interval
from equipoise.tasks.errata import statement_pattern
from equipoise.tasks.report import Json

MOST_SENTENCES = 3


@dataclass(frozen=True)
class Scale:
    """How a measure's values are said."""

    words: str
    factor: float = 1
    value_form: str = "{}"
    change_form: str = "{}"
    unit: str = ""
    is_rate: bool = False

    def value(self, value: float | None, near: float = 1) -> str:
        if value is None:
            return "–"
        digits, *pointer = self.digits(value, near).partition(" [")  # An erratum's pointer goes after the unit.
        return "".join([self.value_form.format(digits), *pointer])

    def digits(self, value: float, near: float, sign: str = "") -> str:
        """A rate gets the places that show a gap of `near`, and that keep it from rounding to none or all."""
        if not self.is_rate:
            return number(value * self.factor, signed=bool(sign))
        least = min(gap for gap in (abs(near) / 3, abs(value), 1 - abs(value)) if gap > 1e-12)
        places = 0 if least >= 0.01 else 1 if least > 0.0005 else 3
        percent = round(value * 100, 9)  # Or two equal means, summed in different orders, could round apart.
        return format(percent, f"{sign if value else ''}.{places}f").replace("-", "−")

    @property
    def axis(self) -> str:
        return f"{self.words}, {self.unit}" if self.unit else self.words


_OF_THE_CALL = {
    "cost_usd": Scale("the cost of 1,000 calls", 1000, "${}", "{} USD", "USD"),
    "latency_s": Scale("latency", 1, "{} s", "{} s", "s"),
    "output_tokens": Scale("output tokens"),
}


def _described(results: Json, measure: str) -> Json:
    return next((one for one in results.get("measure_words", ()) if one["measure"] == measure), {})


def _in_stage(results: Json, measure: str, stage: str) -> str:
    """A judge's stage supplies another's scores, so it alone is no reason to name one."""
    described = _described(results, measure)
    return f" in the stage {stage}" * ("stage" in described if described else has_stages(results))


def scale_of(results: Json, measure: str) -> Scale:
    described = _described(results, measure)
    if described.get("is_rate"):
        return Scale(described["words"], 100, "{}%", "{} points", "%", is_rate=True)
    return _OF_THE_CALL.get(measure) or Scale(described.get("words", measure))


def main_measure(results: Json) -> str | None:
    """That of the ranking, or else of the first contrast that has arms' means."""
    known = [one["measure"] for one in results.get("arms", ()) if one["mean"] is not None]
    named = [one["measure"] for one in (*(results.get("ranking") or ()), *results["contrasts"])]
    return next((measure for measure in (*named, *known) if measure in known), None)


def finding(results: Json, errata: Sequence[Json] = ()) -> str:
    if results["status"] == "stopped":
        return "The run has not finished. `equipoise run` resumes it; until it ends, no scores are shown."
    lines = results["headline"].split("\n")
    leading = [one for one in results["contrasts"] if one["sentence"] in lines]
    measures = [one["measure"] for one in leading]
    beside = [one for one in results["contrasts"] if measures and one["measure"] not in measures]
    retold = [one for one in (*leading, *beside) if _can_retell(results, one, errata)]
    exact = {one["sentence"] for one in retold}
    told = [line for line in lines if line not in exact]
    # With a ranking, its sentence names the winner, and so stands before the contrasts.
    places = (at for at, line in enumerate(lines) if line in exact and not results.get("ranking"))
    at = next(places, len(told))
    told[at:at] = (
        sentence
        for measure in dict.fromkeys(one["measure"] for one in retold)
        for sentence in _sentences(results, [one for one in retold if one["measure"] == measure])
    )
    warning = {
        "void": "This run is void, so it supports no conclusion. For the record: ",
        "unreliable": "This run is unreliable. ",
    }
    return warning.get(results["status"], "") + "\n".join(told)


def _can_retell(results: Json, contrast: Json, errata: Sequence[Json]) -> bool:
    """Not a sentence that an erratum touches, nor a contrast that is more than the gap between two means."""
    struck = (statement_pattern(said["statement"]) for one in errata for said in one["statements"])
    if contrast.get("corrected") or any(re.search(pattern, contrast["sentence"]) for pattern in struck):
        return False
    means = contrast["treatment_mean"], contrast["control_mean"], contrast["estimate"]
    in_main_stage = all(one["stage"] == contrast["stage"] for one in results.get("arms", ()))
    if None in means or contrast["minus"] or not (in_main_stage and _described(results, contrast["measure"])):
        return False
    return bool(abs(means[0] - means[1] - means[2]) <= 1e-9 * max(1, abs(means[0])))


def _sentences(results: Json, contrasts: Sequence[Json]) -> Iterator[str]:
    """Decisions, then what was found with the greatest gain first, and last what was not."""
    for one in contrasts:
        if one.get("decision"):
            words = scale_of(results, one["measure"]).words
            treatment, control = _means(results, one)
            arms = f"{treatment} with {_side(one, 'treatment')}, and {control} with {_side(one, 'control')}"
            opening = words[0].upper() + words[1:] if words != one["measure"] else words
            yield f"{one['sentence']} {opening} {'were' if one['measure'] == 'output_tokens' else 'was'} {arms}."
    undecided = sorted((one for one in contrasts if not one.get("decision")), key=lambda one: -_gain(one))
    found, unfound = ([one for one in undecided if one["significant"] == shown] for shown in (True, False))
    in_full = undecided if len(undecided) <= MOST_SENTENCES else found if len(found) <= MOST_SENTENCES else found[:1]
    for one in sorted(in_full, key=lambda one: not one["significant"]):
        yield _sentence(results, one)
    rest = [one for one in found if one not in in_full]
    for words, group in (
        ("A gain was shown too for", [one for one in rest if _gain(one) > 0]),
        ("A loss was shown for", [one for one in rest if _gain(one) < 0]),
        ("The test showed nothing for", [one for one in unfound if one not in in_full]),
    ):
        if group:
            yield f"{words} {listed_in_words(one['name'] for one in group)}."


def _gain(contrast: Json) -> float:
    return float(contrast["estimate"] if contrast["better"] == "higher" else -contrast["estimate"])


def _side(contrast: Json, side: str) -> str:
    """Arms that are pooled for one level of a factor go by that level."""
    arms = contrast[side]
    shared = set.intersection(*(set(arm.split("+")) for arm in arms))
    if contrast.get("factor") and len(arms) > 1 and len(shared) == 1:
        return f"{contrast['factor']} {shared.pop()}"
    return listed_in_words(arms)


def _scope(results: Json, contrast: Json) -> str:
    """Where a contrast rests on less than the chart does, so that the two give different means."""
    if contrast["seat"]:
        return f"On the seat {contrast['seat']}, against"
    scale, own = scale_of(results, contrast["measure"]), _best_first(results, contrast["measure"])
    charted = {(one["arm"],): scale.value(one["mean"], contrast["estimate"]) for one in own}
    said = zip((contrast["treatment"], contrast["control"]), _means(results, contrast), strict=True)
    fewer = any(contrast["items"] < one["items"] for one in own)
    if fewer and any(charted.get(tuple(arms), mean) != mean for arms, mean in said):
        return f"On the {counted(contrast['items'], 'item')} that the test compared, against"
    return "Against"


def _means(results: Json, contrast: Json) -> list[str]:
    scale = scale_of(results, contrast["measure"])
    return [scale.value(contrast[f"{side}_mean"], contrast["estimate"]) for side in ("treatment", "control")]


def _sentence(results: Json, contrast: Json) -> str:
    scale, estimate = scale_of(results, contrast["measure"]), contrast["estimate"]
    (after, before), arm = _means(results, contrast), _side(contrast, "treatment")
    opening = f"{_scope(results, contrast)} {_side(contrast, 'control')}, {arm}"
    what = f'"{scale.words}"' if scale.words == contrast["measure"] else scale.words
    what += _in_stage(results, contrast["measure"], contrast["stage"])
    change = f"{scale.change_form.format(scale.digits(estimate, estimate, '+'))}{_interval(scale, contrast)}"
    if not contrast["significant"]:
        verb = {"two-sided": "change", "greater": "raise", "less": "cut"}[contrast["alternative"]]
        stop = f" The test was stopped{at}, as unlikely to show it." if (at := look_phrase(contrast)) else ""
        return f"{opening} was not shown to {verb} {what}: {after} against {before}, a gap of {change}.{stop}"
    speaks_for_itself = scale.words == "accuracy" or contrast["measure"] in OF_THE_CALL
    verdict = "" if speaks_for_itself else f", which is {'better' if _gain(contrast) > 0 else 'worse'}"
    verb = "raised" if estimate > 0 else "cut"
    return f"{opening} {verb} {what} from {before} to {after}{verdict}: a change of {change}{look_phrase(contrast)}."


def _interval(scale: Scale, contrast: Json) -> str:
    ends = recommended_interval(contrast)
    if contrast["degenerate"] or None in ends:
        return ""
    low, high = (scale.digits(end, contrast["estimate"], "+") for end in ends if end is not None)
    return f" ({'unadjusted ' * bool(contrast['family'])}{contrast['level'] * 100:g}% interval {low} to {high})"


def _best_first(results: Json, measure: str) -> list[Json]:
    arms = [one for one in results["arms"] if one["measure"] == measure and one["mean"] is not None]
    tested = (one["better"] for one in results["contrasts"] if one["measure"] == measure)
    better = _described(results, measure).get("better") or next(tested, None)
    if (ranking := results.get("ranking")) and ranking[0]["measure"] == measure:
        return sorted(arms, key=lambda one: [ranked["arm"] for ranked in ranking].index(one["arm"]))
    return sorted(arms, key=lambda one: one["mean"], reverse=better == "higher") if better else arms


def _scaled(scale: Scale, value: float | None) -> float | None:
    return None if value is None else value * scale.factor


def means_section(results: Json) -> Section:
    """As a chart for the page, and as a table for plain text."""
    if (measure := main_measure(results)) is None:
        return Section("")
    scale, arms = scale_of(results, measure), _best_first(results, measure)
    gaps = (one["estimate"] for one in results["contrasts"] if one["measure"] == measure)
    near = min(map(abs, filter(None, gaps)), default=1)
    level, stage = f"{arms[0]['level']:.0%} interval", _in_stage(results, measure, arms[0]["stage"])
    table = [
        {"arm": one["arm"], scale.words + stage: scale.value(one["mean"], near)}
        | {level: " to ".join(scale.value(end, near) for end in one["interval"]), "items": one["items"]}
        for one in arms
    ]
    series = {"estimate": [_scaled(scale, one["mean"]) for one in arms]}
    series |= {end: [_scaled(scale, one["interval"][at]) for one in arms] for at, end in enumerate(("low", "high"))}
    title = (
        f"Each arm, or version under test, with its mean{stage} (dot) and its {level} (line): "
        "the range of true values that the data allow."
    )
    labels = [f"{one['arm']}: {scale.value(one['mean'], near)}" for one in arms]
    return Section("", table=table, plots=[Plot("intervals", title, labels, series, scale.axis)])


def tradeoff_section(results: Json) -> Section:
    """Quality against cost and against latency, where those are known and not nothing."""
    measures = [main_measure(results), *(one["measure"] for one in results.get("arms", ()))]
    quality = next((name for name in measures if name and name not in OF_THE_CALL), None)
    plots = []
    for spent in ("cost_usd", "latency_s") if quality else ():
        across, up = scale_of(results, spent), scale_of(results, quality or "")
        paid = {one["arm"]: one["mean"] for one in _best_first(results, spent)}
        arms = [one for one in _best_first(results, quality or "") if one["arm"] in paid]
        if len(arms) > 1 and any(paid.values()):
            series = {
                "x": [_scaled(across, paid[one["arm"]]) for one in arms],
                "y": [_scaled(up, one["mean"]) for one in arms],
            }
            title = f"Each arm's mean: {up.words} against {across.words}"
            plots.append(Plot("points", title, [one["arm"] for one in arms], series, across.axis, up.axis))
    return Section("Quality against cost and time", plots=plots)
