"""The flows that a study's deployments run."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from pydantic import Field

from equipoise.design.loading import load_study
from equipoise.flows.drive import drive_deployed
from equipoise.flows.protocol import check_study, run_study


def _field(title: str, description: str) -> Any:
    """Return a flow's parameter, with the title and the description that Prefect's form shows."""
    return Field(description=description, json_schema_extra={"title": title})  # Prefect overwrites a plain `title`.


Folder = Annotated[str, _field("Study folder", "The folder that holds study.toml, on the machine that runs the flow.")]
New = Annotated[
    bool, _field("New run", "Start a replication. Otherwise the last run is resumed. A scheduled run is always new.")
]
Reuse = Annotated[
    bool,
    _field(
        "Reuse replies", "In a new run, send only what no earlier run has a reply to. A scheduled run never reuses."
    ),
]
Abandon = Annotated[
    bool,
    _field(
        "Abandon unfinished run", "With a new run: start afresh, though the last run has this design and is unfinished."
    ),
]
Reason = Annotated[str, _field("Reason", "Why the design has changed, if it has. The report prints this.")]


def _named(what: str) -> Callable[[], str]:
    """Return the function that names a flow run after its study's folder."""
    return lambda: f"{what} {Path(flow_run.parameters['folder']).name}"


@flow(name="equipoise-preflight", flow_run_name=_named("preflight"))
def preflight_flow(folder: Folder) -> State[Any]:
    """Render, check and price a study. Nothing is sent."""
    return drive_deployed(lambda steps: check_study(load_study(folder), steps))


@flow(name="equipoise-run", flow_run_name=_named("run"))
def run_flow(
    folder: Folder, new: New = False, reason: Reason = "", reuse: Reuse = False, abandon: Abandon = False
) -> State[Any]:
    """Take a study from its file to a verified report, resuming where it stopped."""
    return drive_deployed(
        lambda steps: run_study(load_study(folder), steps, new=new, reason=reason, reuse=reuse, abandon=abandon)
    )
