"""All that a report rests on, gathered from the ledger."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain

from equipoise.design.adapter import Stage
from equipoise.io.pictures import Picture, preview_address
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.results.errata import Erratum
from equipoise.results.labels import LabelSet
from equipoise.results.lock import Lock
from equipoise.results.records import DeadCall, Json, Results, Verification
from equipoise.tasks.analysis.labelled import decided_by_labels
from equipoise.tasks.analysis.relabelling import stored_restatement
from equipoise.tasks.analysis.status import attrition_log
from equipoise.tasks.analysis.stored import frozen_stages
from equipoise.tasks.render.contracts import request_parts
from equipoise.tasks.replies.frozen import seats_with_sheets
from equipoise.tasks.report.pointers import pointed
from equipoise.tasks.verify.queries import Queries
from equipoise.tasks.wire.images import pictures_in
from equipoise.units.rows import Item, Row, Rows

Prompts = Mapping[str, Sequence[tuple[str, str]]]
"""For each unit, the role and the text of each part of its request. A picture's text is a data address."""
Fields = Callable[[str], Mapping[str, object]]
"""A function that returns an item's fields."""
WITHHELD = "[Not printed here. `equipoise export` has this reply.]"


@dataclass(frozen=True)
class Dossier:
    """The results, rows and history that a report is made from.

    Results from another tool come with no lock, stages, events or verification.
    """

    results: Results
    rows: Rows
    prompts_of: Callable[[Sequence[Row]], Prompts]
    lock: Lock | None = None
    stages: Sequence[Stage] = ()
    events: Sequence[Json] = ()
    errata: Sequence[Erratum] = ()
    label_sets: Sequence[LabelSet] = ()
    verification: Verification | None = None
    attrition: Sequence[DeadCall] = ()
    restated: Results | None = None
    """The results under the labels that the last such erratum gives."""
    fields: Callable[[], Fields] = lambda: lambda item: {}
    """Reads the table of items."""
    history: str | None = None
    """The address of the study's history, from the report."""
    with_sheets: Callable[[], Collection[str]] = tuple
    """Finds the file seats that were answered on this run's blind sheets."""

    def by_item(self) -> Iterator[Row]:
        """Yield the rows of all stages with each item's together, and without the replies that are withheld."""
        if isinstance(self.rows, _StoredRows):
            rows = self.rows.run.rows_by_item()
        else:
            rows = iter(sorted(chain(*self.rows.values()), key=lambda row: (len(row.item), row.item)))
        withheld = set(self.results["adapter"].get("withheld", ()))
        return (_without_reply(row) if row.unit in withheld else row for row in rows) if withheld else rows


def _without_reply(row: Row) -> Row:
    """Return a row with its reply, its fields and its transcript withheld."""
    return replace(row, text=WITHHELD, fields={}, transcript=None)


class _StoredRows(Mapping[str, Sequence[Row]]):
    """A run's rows, of which a stage is read only if it is asked for."""

    def __init__(self, run: Run, withheld: Collection[str]) -> None:
        self.run, self._withheld = run, set(withheld)

    def __getitem__(self, stage: str) -> Sequence[Row]:
        if stage not in self:
            raise KeyError(stage)
        return [_without_reply(row) if row.unit in self._withheld else row for row in self.run.rows(stage)]

    def __contains__(self, stage: object) -> bool:
        return stage in list(self)

    def __iter__(self) -> Iterator[str]:
        return (stage["name"] for stage in self.run.lock["stages"])

    def __len__(self) -> int:
        return len(self.run.lock["stages"])


def run_dossier(
    run: Run,
    results: Results,
    verification: Verification | None,
    rows: Rows | None = None,
    items: Mapping[str, Item] | None = None,
) -> Dossier:
    """Return a run's dossier. `rows` replace the stored ones in an exploratory or restated analysis.

    A caller that has the run's `items` in memory gives them, which spares reading their table again.
    """

    @lru_cache(maxsize=256)
    def preview(picture: Picture) -> str:
        return preview_address(run.ledger.blob(picture.digest), picture.media_type)

    def parts_of(body: bytes) -> list[tuple[str, str]]:
        return [*(("image", preview(picture)) for picture in pictures_in(body)), *request_parts(body)]

    def prompts_of(rows: Sequence[Row]) -> Prompts:
        return {unit: parts_of(body) for unit, body in run.requests([row.unit for row in rows])}

    def fields() -> Fields:
        known = items if items and run.lock["design"]["items"] else Queries(run.ledger, run.id).stored().items
        return lambda item: known[item].fields if item in known else {}

    rows = rows or _StoredRows(run, results["adapter"].get("withheld", ()))
    # Errata and labels speak of the registered results alone.
    is_registered = results["label"] not in ("exploratory", "restated")
    errata = run.events(events.Erratum) if is_registered else []
    label_sets = run.events(events.Agreement) if is_registered else []
    results = decided_by_labels(results, label_sets)
    lock, stages = _shown_lock(run), [stage for stage in frozen_stages(run) if stage.name in rows]
    restated = next((stored_restatement(run, erratum) for erratum in reversed(errata) if "restated" in erratum), None)
    record = run.history(), errata, label_sets, verification, attrition_log(run), restated
    history = None if run.kind != "run" else "../history.html" if is_registered else "../../history.html"
    return Dossier(results, rows, prompts_of, lock, stages, *record, fields, history, lambda: seats_with_sheets(run))


def _shown_lock(run: Run) -> Lock:
    """Return the lock, with a pointer on each figure that its amendment quotes and an erratum has corrected."""
    if not (amendment := run.lock["amendment"]):
        return run.lock
    errata = {earlier.number: earlier.events(events.Erratum) for earlier in list_runs(run.ledger, run.study)}
    seen = [
        pointed(earlier, errata.get(earlier["run"], ()), f"see run {earlier['run']}'s erratum")
        for earlier in amendment["seen"]
    ]
    return {**run.lock, "amendment": {**amendment, "seen": seen}}
