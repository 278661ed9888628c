"""A study's deployments: one for preflight, and one for its run."""

from datetime import UTC, datetime

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from equipoise.errors import InputError
from equipoise.flows.study import preflight_flow, run_flow
from equipoise.study import STUDY_FILE, Study

FILE_SCHEDULE = "study-file"


def file_schedule(study: Study) -> list[DeploymentScheduleCreate]:
    if (cron := study.spec.dispatch.schedule) is None:
        return []
    try:
        return [DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone="UTC"), slug=FILE_SCHEDULE)]
    except ValueError:
        raise InputError(
            f'{study.folder / STUDY_FILE}: dispatch.schedule: give a cron line, such as "0 6 * * 1".'
        ) from None


async def deployments_of(study: Study, client: PrefectClient) -> list[RunnerDeployment]:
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
                description=f"{study.spec.question}\n\n{flow.description}".strip(),
                tags=[f"study:{name}"],
                schedules=_schedules(file_schedule(study) if flow is run_flow else [], known),
                paused=bool(known and known.paused),
                concurrency_limit=1 if flow is run_flow else None,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
        )
    return made


def _schedules(own: list[DeploymentScheduleCreate], known: DeploymentResponse | None) -> list[DeploymentScheduleCreate]:
    """The study file's schedule, and all that was done in the UI, which registering would otherwise undo."""
    earlier = known.schedules if known else []
    active = all(one.active for one in earlier if one.slug == FILE_SCHEDULE)
    return [
        *(one.model_copy(update={"active": active}) for one in own),
        *(
            DeploymentScheduleCreate(
                schedule=one.schedule, active=one.active, parameters=one.parameters, slug=one.slug or str(one.id)
            )
            for one in earlier
            if one.slug != FILE_SCHEDULE and one.schedule
        ),
    ]


async def _drop_missed(deployment: DeploymentResponse, client: PrefectClient) -> None:
    """Scheduled runs that fell due while nothing served them would otherwise all be paid for at once."""
    missed = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment.id]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])),
        tags=filters.FlowRunFilterTags(all_=["auto-scheduled"]),
        expected_start_time=filters.FlowRunFilterExpectedStartTime.model_validate({"before_": datetime.now(UTC)}),
        start_time=filters.FlowRunFilterStartTime(is_null_=True),
    )
    while found := await client.read_flow_runs(flow_run_filter=missed):
        for flow_run in found:
            await client.delete_flow_run(flow_run.id)
