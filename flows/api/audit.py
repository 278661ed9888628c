"""The steps that check a treatment or a judge against evidence from outside a run. They send nothing."""

import io
from pathlib import Path

from equipoise.errors import InputError
from equipoise.flows.runs import stored_run
from equipoise.flows.verifying import reissue
from equipoise.io.files import decode, read_bytes, sha256, write_whole
from equipoise.io.tables import read_table
from equipoise.ledger import events
from equipoise.results.records import Json
from equipoise.tasks.analysis.results import as_json
from equipoise.tasks.analysis.worksheet import Worksheet
from equipoise.tasks.report.export import TEXT, write_table
from equipoise.tasks.treatment.audit import audit_records, read_definitions, read_folder


def audit(
    records: str | Path,
    arms: str | Path,
    *,
    arm_column: str = "arm",
    applied_column: str | None = None,
    id_column: str | None = None,
) -> Json:
    """Check that each unit in a table of `records` was made as the TOML or JSON file `arms` defines its arm.

    `records` may also be a folder with one JSON file for each unit.
    The settings are an object in `applied_column` (by default "applied", if there is one), or else columns.
    """
    definitions = read_definitions(decode(read_bytes(Path(arms)), str(arms)), str(arms))
    if Path(records).is_dir():
        table, files = read_folder(Path(records))
    else:
        table, files = read_table(read_bytes(Path(records)), str(records), expect=[arm_column]), []
    return audit_records(table, definitions, arm=arm_column, applied=applied_column, id=id_column, files=files)


def worksheet(
    folder: str | Path,
    output: str | Path,
    *,
    size: int = 50,
    stage: str | None = None,
    run: int | str | None = None,
    items: int | None = None,
    measure: str | None = None,
) -> Json:
    """Write a seeded sample of a judge's rows as CSV, with no arm and no score, for people to label.

    The sample is `size` rows, or else every arm of so many `items`.
    """
    if size < 1 or (items is not None and items < 1):
        raise InputError("A worksheet needs at least one row.")
    if Path(output).suffix.lower() != ".csv":
        raise InputError(f"{output}: a worksheet is CSV. Give a name that ends in .csv.")
    if Path(output).exists():
        raise InputError(f"{output}: this file is already there, and may hold labels. Choose another name.")
    with stored_run(folder, run) as (stored, _):
        sheet = Worksheet(stored, stage, measure)
        rows, content = sheet.sample(sheet.rows_for(items) if items else size), io.BytesIO()
        write_table(rows, dict.fromkeys(rows[0], TEXT), "csv", content)
        write_whole(Path(output), b"\xef\xbb\xbf" + content.getvalue())  # Without the mark, Excel misreads UTF-8.
        written: Json = {"stage": sheet.stage, "rows": len(rows), "graded": sheet.graded, "range": sheet.range}
        written |= {"measure": sheet.measure.name, "scale": sheet.scale, "clusters": sheet.whole_clusters(len(rows))}
        stored.note(events.Worksheet, **written)
        return {"study": stored.study, "run": stored.number, "output": str(output), **written}


def agreement(
    folder: str | Path,
    labels: str | Path,
    *,
    labeller: str = "",
    stage: str | None = None,
    run: int | str | None = None,
    measure: str | None = None,
) -> Json:
    """Join a labelled worksheet to the judge's scores by id, and record their agreement and the corrected contrasts.

    The report is written again with them. results.json stays as it is.
    """
    content = read_bytes(Path(labels))
    table = read_table(content, str(labels), expect=["id", "label"], as_typed=["id"])
    with stored_run(folder, run) as (stored, source):
        sheet = Worksheet(stored, stage, measure)
        given = sheet.read_labels(table)
        result: Json = {"stage": sheet.stage, "labeller": labeller, "sha256": sha256(content), "rows": len(table.rows)}
        result |= sheet.compare(given) | {"labels": {sheet.rows[id].unit: label for id, label in given.items()}}
        result |= {"measure": sheet.measure.name, "corrected": as_json(sheet.corrections(given))}
        stored.note(events.Agreement, **result)
        reissue(stored, source)
        return {"study": stored.study, "run": stored.number, **result}
