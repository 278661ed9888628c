"""What a changed study can make of a run's stored replies. Each change is used, or refused by name."""

from collections.abc import Sequence
from dataclasses import replace

from equipoise.errors import CheckFailed
from equipoise.ledger.run import Run
from equipoise.study import Study, load_study
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.render.units import render_stage
from equipoise.units import Row, Rows


def rows_under(study: Study, run: Run, stored: Rows, changes: Sequence[str]) -> Rows:
    """The stored rows that the study still plans, in the clusters that it now gives."""
    frozen = load_study(study.folder, run.materials())
    items, arms = frozen.items.keys() - study.items.keys(), frozen.arms.keys() - study.arms.keys()
    seats, draws = {*frozen.seats} - {*study.seats}, range(study.spec.draws + 1, frozen.spec.draws + 1)

    def still_planned(row: Row) -> bool:
        return not (row.item in items or row.arm in arms or row.stratum in seats or row.draw in draws)

    def regrouped(row: Row) -> Row:
        return replace(row, cluster=study.items[row.item].cluster) if row.item in study.items else row

    rows = {name: [regrouped(row) for row in members if still_planned(row)] for name, members in stored.items()}
    then, now = graded(frozen.stages, stored), graded(study.stages, rows)
    for stage in study.stages:
        if stage.read and run.is_planned(stage.name):
            sent = {one.id: hash(one.body) for one in render_stage(frozen, frozen.stage(stage.name), then)}
            if any(one.body and sent.get(one.id) != hash(one.body) for one in render_stage(study, stage, now)):
                raise CheckFailed(
                    f'The study now makes other requests in the stage "{stage.name}" than run {run.label} made, so '
                    "its stored replies cannot answer them. It has changed in these ways:",
                    *changes[:20],
                    'Undo what changes the requests, or pay for new calls: equipoise run --new --reason "..."',
                )
    return rows
