"""What a run notes as it goes. An event is stored under its class's name, as `GaveUp` is under "gave_up"."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from equipoise.results import errata, labels
from equipoise.results.records import Json


class Event(TypedDict, total=False):
    """The keys that the ledger adds to every event: its kind and its time."""

    event: str
    at: str


class Reason(Event):
    """The reason that the user gave for a run."""

    text: str


class FlowRun(Event):
    """The Prefect flow run that worked on the run."""

    id: str | None


class Approved(Event):
    """An approval of the run's price. Releases before 0.3.0 stored neither key."""

    flow_run: NotRequired[str | None]
    ceiling_usd: NotRequired[float | None]


class Dispatch(Event):
    """The limits on speed and spending under which the run went on, and how they had changed."""

    settings: Json
    changes: list[str]


class Software(Event):
    """The release of Equipoise, and the digests of the code, with which the run went on."""

    equipoise: str
    code: dict[str, str]


class Address(Event):
    """The digest of an address that came from the environment."""

    seat: str
    sha256: str


class Model(Event):
    """The model that a local seat served, with the digests of its files."""

    seat: str
    model: str
    sha256: list[str]
    server: str
    weights: NotRequired[str | None]
    """What a model was converted to, or None for a GGUF file. Runs of the first release do not say."""


class Loras(Event):
    """The LoRA adapters that a seat's server had loaded."""

    seat: str
    served: list[Any]


class KeyUsage(Event):
    """What a provider says that a seat's API key has spent."""

    seat: str
    when: str
    usd: float | None


class Planned(Event):
    """A stage's units, or one wave of them, were stored."""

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
    """A seat charged more than was reserved, so each later call reserves a surcharge too."""

    seat: str
    surcharge: int


class GaveUp(Event):
    """A seat was given up, as the study registered, to stay under the ceiling."""

    seat: str


class FirstRepliesFailed(Event):
    """The run was stopped because a seat's first replies in a stage all failed in one way."""

    stage: str
    seat: str


class Halt(Event):
    """Tells one group of workers to stop. `batch` is the group's id, and has nothing to do with a provider's batch."""

    batch: str
    reason: str
    state: str


class BatchClaimed(Event):
    """A batch's calls were claimed, in the same commit. `batches.py` gives the order of a batch's events."""

    token: str
    stage: str
    seat: str
    calls: int
    blocks: int
    units: str
    reserved: int


class BatchAskedFor(Event):
    """The request that creates a batch is about to be sent."""

    token: str
    file: str | None


class BatchCreated(Event):
    """The provider has the batch under this id. `by_hand` is set if the user said so."""

    token: str
    id: str
    by_hand: bool


class BatchNotCreated(Event):
    """The provider did not create a batch that was asked for."""

    token: str


class BatchCancelled(Event):
    """The user asked to cancel a batch."""

    token: str


class BatchLost(Event):
    """The user said that a batch's results are gone for good."""

    token: str


class BatchEnded(Event):
    """A batch has ended. This is committed together with its replies."""

    token: str
    ending: str


class Stopped(Event):
    """The run stopped before its end."""

    reason: str
    attempts: NotRequired[int]
    """How many it had made. If it now has more, it was resumed."""


class Looked(Event):
    """Someone saw scores by arm before the run had finished. This is not a registered `Look`."""

    how: str
    pending: int


class Sealed(Event):
    """The digests of all outcomes and attempts, taken before the analysis."""

    grid: str
    attempts: str


class Finished(Event):
    """The run's status, and the digest of its stored results."""

    status: str
    results: str


class Accepted(Event):
    """The models' behaviour up to this run was accepted, so the runs after it form a new baseline."""

    reason: str


class OwnCheckFailed(Event):
    """What a study's own independent check found, for each later `verify` that does not run it."""

    mismatches: list[str]


class Explored(Event):
    """An exploratory analysis was made of the run's replies."""

    report: str
    changes: list[str]


class Answer(Event):
    """The user's answer to a critic's finding."""

    finding: str
    text: str


class Erratum(Event, errata.Erratum):
    """A correction to a finished run."""


class Worksheet(Event):
    """A worksheet of a judge's stage was written for people to label."""

    stage: str


class Agreement(Event, labels.LabelSet):
    """People's labels were compared with a judge's grades."""


class Diverged(Event):
    """On a resume, a unit's tool or program did not repeat itself, so its later calls were made anew."""

    unit: str
    step: int
