"""A study's deployments: one for preflight, and one for its run."""

from datetime import UTC, datetime
from typing import Any

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import State, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed
from prefect.types.entrypoint import EntrypointType

from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.flows.runtime.artifacts import as_text
from equipoise.flows.runtime.privacy import shares_text
from equipoise.flows.study import preflight_flow, run_flow
from equipoise.io.study_file import STUDY_FILE

FILE_SCHEDULE = "study-file"


def file_schedule(study: Study) -> list[DeploymentScheduleCreate]:
    """Return the cron schedule that the study file gives, if it gives one."""
    cron = study.spec.dispatch.schedule
    if cron is None:
        return []
    try:
        return [DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone="UTC"), slug=FILE_SCHEDULE)]
    except ValueError:
        raise InputError(
            f'{study.folder / STUDY_FILE}: dispatch.schedule: give a cron line, such as "0 6 * * 1".'
        ) from None


async def deployments_of(study: Study, client: PrefectClient) -> list[RunnerDeployment]:
    """Return a study's two deployments: its preflight and its run."""
    name, made = study.spec.name, []
    for flow in (preflight_flow, run_flow):
        try:
            known = await client.read_deployment_by_name(f"{flow.name}/{name}")
            await _drop_missed(known, client)
        except ObjectNotFound:
            known = None
        made.append(
            await flow.ato_deployment(
                name,
                parameters={"folder": str(study.folder)},
                description=f"{as_text(study.spec.question) if shares_text() else ''}\n\n{flow.description}".strip(),
                tags=[f"study:{name}"],
                schedules=_schedules(file_schedule(study) if flow is run_flow else [], known),
                paused=bool(known and known.paused),
                concurrency_limit=1 if flow is run_flow else None,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
        )
    return made


def _schedules(own: list[DeploymentScheduleCreate], known: DeploymentResponse | None) -> list[DeploymentScheduleCreate]:
    """Return the study file's schedule, with all that was done in the UI, which registering would otherwise undo."""
    earlier = known.schedules if known else []
    active = all(entry.active for entry in earlier if entry.slug == FILE_SCHEDULE)
    return [
        *(entry.model_copy(update={"active": active}) for entry in own),
        *(
            DeploymentScheduleCreate(
                schedule=entry.schedule,
                active=entry.active,
                parameters=entry.parameters,
                slug=entry.slug or str(entry.id),
            )
            for entry in earlier
            if entry.slug != FILE_SCHEDULE and entry.schedule
        ),
    ]


async def end_abandoned_runs(study: Study, client: PrefectClient) -> None:
    """Give a final state to the flow runs that a killed `serve` left under way, since they would block the study."""
    under_way = [StateType.PENDING, StateType.RUNNING, StateType.PAUSED, StateType.CANCELLING]
    message = "The process that served this flow run ended. Retry resumes it, and pays for no stored reply again."
    for flow_run in await client.read_flow_runs(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=[preflight_flow.name, run_flow.name])),
        deployment_filter=filters.DeploymentFilter(name=filters.DeploymentFilterName(any_=[study.spec.name])),
        flow_run_filter=filters.FlowRunFilter(
            state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=under_way))
        ),
    ):
        state = flow_run.state
        # A run that an operator has paused needs no process until it is resumed. A worker's run is not ours to end.
        if state and not state.state_details.pause_reschedule and not flow_run.work_pool_name:
            final: State[Any] = Cancelled(message=message) if state.is_cancelling() else Crashed(message=message)
            await client.set_flow_run_state(flow_run.id, final, force=True)


async def _drop_missed(deployment: DeploymentResponse, client: PrefectClient) -> None:
    """Delete the scheduled runs that fell due while nothing served them, which would all be paid for at once."""
    missed = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment.id]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])),
        tags=filters.FlowRunFilterTags(all_=["auto-scheduled"]),
        expected_start_time=filters.FlowRunFilterExpectedStartTime.model_validate({"before_": datetime.now(UTC)}),
        start_time=filters.FlowRunFilterStartTime(is_null_=True),
    )
    while flow_runs := await client.read_flow_runs(flow_run_filter=missed):
        for flow_run in flow_runs:
            await client.delete_flow_run(flow_run.id)
