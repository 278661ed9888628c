"""What the results say of replies that came from a table: their source, their readers, and their proof of treatment."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from equipoise.design.study import Study
from equipoise.results import run_notes
from equipoise.results.records import RuleResult
from equipoise.tasks.render.units import mismatch
from equipoise.tasks.replies.frozen import arm_settings
from equipoise.units.measure import ANSWERED
from equipoise.units.rows import Row, Rows


def _answered_by_seat(study: Study, rows: Rows) -> dict[str, list[Row]]:
    """Return each file seat's rows that have a reply."""
    return {
        name: [row for stage in rows.values() for row in stage if row.seat == name and row.outcome in ANSWERED]
        for name, seat in sorted(study.spec.seats.items())
        if seat.path
    }


def table_flags(study: Study, rows: Rows, with_sheets: set[str]) -> Iterator[str]:
    """Yield where each file seat's replies came from. `with_sheets` are the seats that were answered on a sheet."""
    for name, answered in _answered_by_seat(study, rows).items():
        seat = study.spec.seats[name]
        if answered:
            yield run_notes.from_table(name, seat.path or "", seat.model, len(answered), name in with_sheets)
        arms_seen: dict[tuple[str, str], set[str]] = defaultdict(set)
        for row in answered:
            if "reader" in row.fields:
                arms_seen[row.fields["reader"], row.cluster].add(row.arm)
        if readers := {reader for (reader, _), arms in arms_seen.items() if len(arms) > 1}:
            yield run_notes.saw_two_arms(name, len(readers))


def treatment_rule(study: Study, rows: Rows) -> Iterator[RuleResult]:
    """Yield whether the settings that the tables record are those of each row's arm, if they record any.

    The rows stay in the analysis, so that a result that was published from them can be reproduced, and then corrected.
    """
    audited = [row for own in _answered_by_seat(study, rows).values() for row in own if "applied" in row.fields]
    if not audited:
        return
    names = {name for row in audited for name in row.fields["applied"]}
    settings = {
        arm: {name: value for name, value in defined.items() if name in names}
        for arm, defined in arm_settings(study).items()
    }
    faults = [
        (row, fault) for row in audited if (fault := mismatch(settings.get(row.arm, {}), row.fields["applied"] or None))
    ]
    detail = run_notes.treatment_proven(len(audited), sorted(names))
    if faults:
        wrong, sizes = Counter(row.arm for row, _ in faults), Counter(row.arm for row in audited)
        sentences, labels = [], {}
        for arm in sorted(wrong):
            own = [(row, fault) for row, fault in faults if row.arm == arm]
            fitting = [
                other
                for other, defined in settings.items()
                if defined and not any(mismatch(defined, row.fields["applied"]) for row, _ in own)
            ]
            row, fault = min(own, key=lambda pair: pair[0].item)
            sentences.append(run_notes.treatment_unproven(arm, wrong[arm], sizes[arm], row.item, fault, fitting))
            if len(fitting) == 1 and wrong[arm] == sizes[arm]:
                labels[arm] = fitting[0]
        sentences += [run_notes.relabel_advice(labels)] if labels else []
        detail = " ".join(["Proof of treatment failed.", *sentences])
    yield {"rule": "treatment", "breaks": "unreliable", "value": len(faults), "passed": not faults, "detail": detail}
