"""What a run notes as it goes. An event is stored under its class's name, as `GaveUp` is under "gave_up"."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from equipoise.results import errata, labels
from equipoise.results.records import Json


class Event(TypedDict, total=False):
    """The ledger adds these."""

    event: str
    at: str


class Reason(Event):
    text: str


class FlowRun(Event):
    id: str | None


class Approved(Event):
    """An approval of the run's price. Releases before 0.3.0 stored neither key."""

    flow_run: NotRequired[str | None]
    ceiling_usd: NotRequired[float | None]


class Dispatch(Event):
    settings: Json
    changes: list[str]


class Software(Event):
    equipoise: str
    code: dict[str, str]


class Address(Event):
    """The digest of an address that came from the environment."""

    seat: str
    sha256: str


class Model(Event):
    seat: str
    model: str
    sha256: list[str]
    server: str
    weights: NotRequired[str | None]
    """What a model was converted to, or None for a GGUF file. Runs of the first release do not say."""


class Loras(Event):
    seat: str
    served: list[Any]


class KeyUsage(Event):
    seat: str
    when: str
    usd: float | None


class Planned(Event):
    stage: str
    digest: str
    wave: NotRequired[int]


class SheetWritten(Event):
    """A file seat's sheet for one stage and wave, with the digest of each of its files."""

    seat: str
    stage: str
    wave: int | None
    files: dict[str, str]


class TableTaken(SheetWritten):
    """The frozen files that answer a file seat in one stage and wave."""

    paths: list[str]
    """Where the files were looked for."""
    positions: tuple[int, int]
    """The range of the units that they answer, in the stage's order of dispatch."""
    first_stage: str
    """The stage of a row that names none."""
    settings: Mapping[str, Mapping[str, Any]]
    """Each arm's definition, with which the settings that a row records are compared."""


class Look(Event):
    """A registered look's decision, and the digest of the outcomes that it rests on."""

    look: int
    stop: bool
    stopped_conditions: list[str]
    outcomes: str


class ReservationRaised(Event):
    seat: str
    surcharge: int


class GaveUp(Event):
    seat: str


class FirstRepliesFailed(Event):
    stage: str
    seat: str


class Halt(Event):
    """Tells the workers of one `batch` to stop."""

    batch: str
    reason: str
    state: str


class BatchClaimed(Event):
    """Committed together with its calls' claims. `batches.py` tells what this event and the next six mean."""

    token: str
    stage: str
    seat: str
    calls: int
    blocks: int
    units: str
    reserved: int


class BatchAskedFor(Event):
    token: str
    file: str | None


class BatchCreated(Event):
    token: str
    id: str
    by_hand: bool


class BatchNotCreated(Event):
    token: str


class BatchCancelled(Event):
    token: str


class BatchLost(Event):
    token: str


class BatchEnded(Event):
    """Committed together with its replies."""

    token: str
    ending: str


class Stopped(Event):
    reason: str


class Looked(Event):
    how: str
    pending: int


class Sealed(Event):
    grid: str
    attempts: str


class Finished(Event):
    status: str
    results: str


class Accepted(Event):
    """The models' behaviour up to this run was accepted, so the runs after it form a new baseline."""

    reason: str


class OwnCheckFailed(Event):
    """What a study's own independent check found, for each later `verify` that does not run it."""

    mismatches: list[str]


class Explored(Event):
    report: str
    changes: list[str]


class Answer(Event):
    finding: str
    text: str


class Erratum(Event, errata.Erratum):
    pass


class Worksheet(Event):
    stage: str


class Agreement(Event, labels.LabelSet):
    pass


class Diverged(Event):
    """On a resume, a unit's tool or program did not repeat itself, so its later calls were made anew."""

    unit: str
    step: int
