"""Preflight: render, check and price a study, with no network."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from equipoise.design.adapter import Check
from equipoise.design.study import Study, check_units
from equipoise.errors import EquipoiseError, InputError, describe
from equipoise.io.files import canonical
from equipoise.io.study_file import STUDY_FILE
from equipoise.results.preflight import CheckResult, SeatQuote, StageQuote, Verdict
from equipoise.spec.seats import param_faults
from equipoise.tasks.preflight.looks import plan_looks
from equipoise.tasks.preflight.pricing import Quote, likely_cost, params_by_arm
from equipoise.tasks.preflight.ranges import WorstCase, built_in_ranges
from equipoise.tasks.preflight.rehearsal import rehearse
from equipoise.tasks.preflight.reuse import plan_reuse
from equipoise.tasks.preflight.survey import survey_requests
from equipoise.tasks.preflight.trial import scorer_faults
from equipoise.tasks.render.spool import Spool
from equipoise.tasks.replies.checks import table_checks
from equipoise.tasks.treatment.application import start_application
from equipoise.tasks.wire.environment import address_faults, environment_faults, network_faults
from equipoise.tasks.wire.quirks import quirks, schema_checks
from equipoise.units.measure import OF_THE_CALL

if TYPE_CHECKING:
    from equipoise.tasks.dispatch.reuse import Earlier

NO_PROXY_AT_IMPORT = " The proxy answers only while the program serves a unit, so call no model on import."


class Preflight(NamedTuple):
    """Preflight's verdict, and the requests that it rendered if they were kept."""

    verdict: Verdict
    spool: Spool | None


def preflight_study(
    study: Study,
    *,
    pilot: bool = False,
    more: Sequence[Check] = (),
    earlier: "Earlier | None" = None,
    spool: Spool | None = None,
) -> Preflight:
    """Render, check and price a study, and return the verdict.

    Bad input raises, and a failed check makes `go` false. Replies that `earlier` can supply are not priced.
    A `spool` is filled with the first stage's units.
    """
    _require_sendable(study)
    first, *later = study.stages
    needs = [(stage, need) for stage in later for need in stage.needs]
    check_units(sum(need.units for _, need in needs))
    reused, reuse, reuse_checks = plan_reuse(study, earlier)
    quote = Quote(study)
    survey = survey_requests(study, quote, reused, spool)
    rows, audit, shapes = survey.rows, survey.audit, survey.shapes
    worst_units = {
        stage.name: survey.worst_unit if stage is first else WorstCase() for stage in study.stages if stage.read
    }
    episodes: dict[tuple[str, str], WorstCase] = defaultdict(WorstCase)
    for stage, need in [(first, need) for need in (first.episodes.needs() if first.episodes else ())] + needs:
        by_arm = params_by_arm(study, stage, need)
        shapes |= {(need.seat, canonical(params)): (params, False, 0) for params in by_arm}
        reserved = quote.add(stage.name, need.seat, need.prompt_tokens, by_arm, need.units)
        of_unit = WorstCase.of_call(reserved, by_arm)
        if stage.episodes:
            of_unit = episodes[stage.name, need.seat] = episodes[stage.name, need.seat].followed_by(of_unit)
        if need.treated:
            worst_units[stage.name] = worst_units.get(stage.name, WorstCase()).covering(of_unit)
    quote.add_programs()
    study = study.with_ranges({stage: built_in_ranges(study, worst) for stage, worst in worst_units.items()})

    checks = [
        *reuse_checks,
        *quote.checks(),
        *likely_cost(study, first, quote),
        *survey.checks,
        *(Check("scorer", False, fault) for fault in scorer_faults(study)),
        *table_checks(study, rows),
        *_adapter_checks(study),
    ]
    for (name, *_), (params, requires_tool, tools) in shapes.items():
        checks += quirks(name, study.spec.seats[name], params, requires_tool=requires_tool, tools=tools)
    for (name, _), schema in survey.schemas.items():
        checks += schema_checks(name, study.spec.seats[name], schema)
    checks += [*_key_checks(study), *_application_checks(study), *rehearse(study, rows, pilot=pilot)]
    # A program's calls have no worst case. The quote gives the ceiling in its place, which cannot be scaled.
    looks, look_checks = plan_looks(study, rows, None if quote.behind_proxy else quote.worst_case_usd)
    checks = list(dict.fromkeys([*checks, *look_checks, *more]))
    failed = [check for check in checks if check.passed is False]
    worst, strata = quote.worst_case_usd, {row.stratum for row in rows}
    stage_units = {first.name: len(rows)}
    stage_units |= {stage.name: sum(need.units for need in stage.needs) for stage in later if stage.needs}
    seats: list[SeatQuote] = [
        {**seat, "blocks": audit.blocks.get(seat["seat"]) if seat["seat"] in strata else None} for seat in quote.seats()
    ]
    verdict: Verdict = {
        "study": study.spec.name,
        "go": all(check.warning for check in failed),
        "units": len(rows) + sum(need.units for _, need in needs),
        "blocks": audit.blocks.total(),
        "worst_case_usd": worst,
        "worst_case_with_retries_usd": None if worst is None else 2 * worst,
        "ceiling_usd": quote.ceiling_usd,
        "network_calls": study.materials.downloads,
        "problems": [f"{check.name}: {check.detail}" for check in failed if not check.warning],
        "warnings": [f"{check.name}: {check.detail}" for check in failed if check.warning],
        "checks": [
            CheckResult(name=check.name, passed=check.passed, detail=check.detail, warning=check.warning)
            for check in checks
        ],
        "stages": [
            StageQuote(
                stage=name, units=units, worst_case_usd=None if worst is None else quote.by_stage.get(name, 0) / 1e12
            )
            for name, units in stage_units.items()
        ],
        "seats": seats,
        "treatment_bytes": {
            name: {"least": min(sizes), "most": max(sizes), "total": sum(sizes)}
            for name, sizes in audit.span_bytes.items()
        },
        "diffs": audit.diffs,
        "captures": audit.captures(),
        "requests_digest": survey.digest,
        "ranges": study.ranges,
    }
    if looks:
        verdict["stopping"] = looks
    if reuse:
        verdict["reuse"] = reuse
    return Preflight(verdict, spool)


def _require_sendable(study: Study) -> None:
    """Refuse a seat's address that the study cannot have meant, and an arm's parameters that no seat could have.

    Loading does not refuse them, because a run that an earlier release froze with them must still open.
    """
    spec = study.spec
    faults = [f"seats.{name}: {fault}" for name, seat in spec.seats.items() for fault in address_faults(seat)]
    arms = {f"arms.{name}": arm for name, arm in spec.arms.items()}
    for factor, levels in spec.factors.items():
        arms |= {f"factors.{factor}.{name}": level for name, level in levels.items()}
    treated = [spec.seats[seat] for stage in study.stages if stage.treated for seat in stage.seats]
    if not all(seat.wire.application for seat in treated):  # An application's parameters are its own.
        faults += [f"{place}.params: {fault}." for place, arm in arms.items() for fault in param_faults(arm.params)]
    if faults:
        raise InputError(*(f"{STUDY_FILE}: {fault}" for fault in faults))


def with_frozen_ranges(study: Study, verdict: Verdict) -> Study:
    """Return the study with the ranges in its lock. An earlier release froze none, so a claim's are derived now."""
    ranking = study.spec.ranking
    tested = {ranking and ranking.measure, *(contrast.measure for contrast in study.spec.contrasts if contrast.claim)}
    if "ranges" not in verdict and tested.intersection(OF_THE_CALL):
        with suppress(InputError):  # The run must still open. With no range, its claim is inconclusive and says why.
            verdict = preflight_study(study, pilot=True).verdict
    return study.with_ranges(verdict.get("ranges", {}))


def _adapter_checks(study: Study) -> list[Check]:
    """Return the adapter's own checks. An unexpected error in them is a failed check."""
    try:
        return list(study.adapter.checks(study))
    except EquipoiseError:
        raise
    except Exception as error:
        return [Check("the adapter's checks", False, f"they raised {describe(error)}")]


def _application_checks(study: Study) -> Iterator[Check]:
    """Yield, for each function or command seat, whether it loads."""
    for name, seat in study.spec.seats.items():
        if seat.function or seat.command:
            child = start_application(study, name)
            try:
                child(None)
                yield Check("application", True, f"seats.{name}: {seat.function or seat.model} loads")
            except InputError as error:
                yield Check("application", False, f"seats.{name}: {error}{NO_PROXY_AT_IMPORT * bool(seat.uses)}")
            finally:
                child.end()


def _key_checks(study: Study) -> Iterator[Check]:
    """Yield a warning for each API key that is not set, and for each fault in a seat's environment."""
    for name, seat in study.spec.seats.items():
        if seat.api_key_env and not seat.api_key_secret and not os.environ.get(seat.api_key_env, "").strip():
            yield Check("keys", False, f"seats.{name}: {seat.api_key_env} is not set. A run needs it.", warning=True)
        for fault in (*environment_faults(seat), *network_faults(seat)):
            yield Check("environment", False, f"seats.{name}: {fault}", warning=True)
