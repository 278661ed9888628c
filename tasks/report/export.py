"""A run's units, attempts and contrasts as CSV, JSONL or Parquet."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from sys import intern
from typing import IO, Any

import polars as pl

from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results.intervals import method_name
from equipoise.results.records import Results
from equipoise.results.wording import tested_name
from equipoise.tasks.analysis.labelled import decided_by_labels
from equipoise.tasks.analysis.status import finished_results
from equipoise.tasks.analysis.stored import graded_rows
from equipoise.tasks.report.errata import figure_line
from equipoise.tasks.wire.values import Usage

TEXT, WHOLE, REAL = pl.String, pl.Int64, pl.Float64
_PLACE = {
    "unit": TEXT,
    "stage": TEXT,
    "item": TEXT,
    "arm": TEXT,
    "variant": TEXT,
    "seat": TEXT,
    "draw": WHOLE,
}
_CORRECTION = {"corrected_arm": TEXT, "correction": TEXT}
"""Empty unless the run has an erratum."""
COLUMNS: Mapping[str, Mapping[str, Any]] = {
    "units": _PLACE
    | {
        "cluster": TEXT,
        "position": WHOLE,
        "outcome": TEXT,
        "score": REAL,
        "attempts": WHOLE,
        "cost_usd": REAL,
    }
    | dict.fromkeys(["route", "reason", "text", "fields"], TEXT)
    | {"latency_s": REAL, "output_tokens": WHOLE, "cause": TEXT, "cut_off": pl.Boolean, "source": TEXT}
    | _CORRECTION,
    "attempts": _PLACE
    | {"attempt": WHOLE, "cause": TEXT, "dead": pl.Boolean, "http_status": WHOLE, "cost_usd": REAL}
    | dict.fromkeys(["model", "route", "fingerprint"], TEXT)
    | {f"{name}_tokens": WHOLE for name in Usage._fields}
    | {"sent_at": REAL, "ended_at": REAL}
    | dict.fromkeys(["excerpt", "request", "reply", "call"], TEXT)
    | {"step": WHOLE, "purpose": TEXT, "source": TEXT}
    | _CORRECTION,
    "contrasts": dict.fromkeys(["contrast", "seat", "stage", "measure", "treatment", "control"], TEXT)
    | dict.fromkeys(["treatment_mean", "control_mean", "estimate", "low", "high", "level"], REAL)
    | dict.fromkeys(["interval_method", "test", "alternative", "family"], TEXT)
    | {"p": REAL, "p_adjusted": REAL, "decision": TEXT, "items": WHOLE, "clusters": WHOLE, "units": WHOLE}
    | {"status": TEXT, "correction": TEXT},
}
_SURROGATE = re.compile("[\ud800-\udfff]")


def table_records(run: Run, table: str, *, blind: bool) -> Iterator[dict[str, Any]]:
    """Return a table's records, as the run stored them. In a corrected run, each points to the errata."""
    errata = run.events(events.Erratum)
    numbers = ", ".join(str(erratum["number"]) for erratum in errata)
    pointer = f"See erratum {numbers} in runs/{run.label}/report.html." if errata else None
    if table == "contrasts":
        results = decided_by_labels(finished_results(run), run.events(events.Agreement))
        figures = [figure for erratum in errata for figure in erratum["figures"]]

        def correction(at: int) -> str | None:
            own = (figure for figure in figures if figure["figure"].startswith(f"contrasts[{at}]"))
            return pointer and " ".join([pointer, *(figure_line(results, figure) for figure in own)])

        return (record | {"correction": correction(at)} for at, record in enumerate(contrast_records(results)))
    records = (unit_records if table == "units" else attempt_records)(run, blind=blind)
    labels = next((erratum["restated"]["labels"] for erratum in reversed(errata) if "restated" in erratum), None)

    def corrected(record: dict[str, Any]) -> dict[str, Any]:
        return record | {
            "corrected_arm": (labels and labels.get(record["arm"], record["arm"])) or None,
            "correction": pointer,
        }

    return map(corrected, records) if errata else records


def contrast_records(results: Results) -> Iterator[dict[str, Any]]:
    """Yield a record for each registered test, with its figures unrounded."""
    for entry in results["contrasts"]:
        sides = [entry["treatment"], entry["control"]]
        treatment, control = map(", ".join, sides)
        if entry["minus"]:
            treatment, control = (" less ".join(map(", ".join, pair)) for pair in (sides, entry["minus"]))
        yield {name: entry.get(name) for name in COLUMNS["contrasts"]} | {
            "measure": tested_name(entry),
            "treatment": treatment,
            "control": control,
            "low": entry["interval"][0],
            "high": entry["interval"][1],
            "interval_method": entry["interval_method"] and method_name(entry["interval_method"]),
            "status": results["status"],
        }


def unit_records(run: Run, *, blind: bool) -> Iterator[dict[str, Any]]:
    """Yield a record for each unit. `blind` leaves out whatever would tell its score."""
    calls: dict[str, list[Any]] = defaultdict(lambda: [0, 0.0])
    sources: dict[str, str] = {}
    for call in run.attempts():
        sources[call["unit"]] = intern(call["source"])
        total = calls[call["unit"]]
        total[0] += call["counts"]
        total[1] = None if None in (total[1], call["cost_usd"]) else round(total[1] + call["cost_usd"], 12)
    for rows in graded_rows(run).values():
        for row in rows:
            record = {name: getattr(row, name, None) for name in COLUMNS["units"]}
            record |= dict(zip(("attempts", "cost_usd"), calls[row.unit], strict=True))
            record["source"] = sources.get(row.unit)
            record |= {"outcome": row.outcome.value, "fields": json.dumps(row.fields) if row.fields else None}
            yield record | (dict.fromkeys(["score", "text", "fields", "latency_s", "output_tokens"]) if blind else {})


def attempt_records(run: Run, *, blind: bool) -> Iterator[dict[str, Any]]:
    """Yield a record for each attempt. `blind` leaves out the replies that were scored."""
    for call in run.attempts(bodies=True):
        call |= {f"{name}_tokens": count for name, count in zip(Usage._fields, call.get("usage", ()), strict=False)}
        call |= {name: bytes(call[name]).decode("utf-8", "surrogateescape") for name in ("request", "reply")}
        if blind and call["counts"] and not call["dead"]:
            call["reply"] = None
        yield {name: call.get(name) for name in COLUMNS["attempts"]}


def spreadsheet_safe(value: Any) -> Any:
    """Return the cell, with a leading apostrophe if a spreadsheet would run it as a formula."""
    formula = (
        isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-?\d+(\.\d+)?", value)
    )
    return f"'{value}" if formula else value


def write_table(
    records: Iterable[Mapping[str, Any]], columns: Mapping[str, Any], format: str, target: IO[bytes]
) -> None:
    if format == "jsonl":
        target.writelines(json.dumps(record).encode() + b"\n" for record in records)
    elif format == "csv":
        text = io.TextIOWrapper(target, "utf-8", "backslashreplace", newline="")
        writer = csv.writer(text)
        writer.writerow(columns)
        writer.writerows([spreadsheet_safe(record[name]) for name in columns] for record in records)
        text.detach().flush()
    else:
        frame_of_records(records, columns).write_parquet(buffer := io.BytesIO())
        target.write(buffer.getvalue())


def frame_of_records(records: Iterable[Mapping[str, Any]], columns: Mapping[str, Any]) -> pl.DataFrame:
    rows = list(records)
    return pl.DataFrame([_column(name, [row[name] for row in rows], kind) for name, kind in columns.items()])


def _column(name: str, values: Sequence[Any], kind: Any) -> pl.Series:
    """Return a column, as bytes if its text has a lone surrogate, which Parquet's text cannot hold."""
    if kind is TEXT and any(value and _SURROGATE.search(value) for value in values):
        errors = "surrogateescape" if name == "reply" else "surrogatepass"
        return pl.Series(
            name, [None if value is None else value.encode("utf-8", errors) for value in values], pl.Binary
        )
    return pl.Series(name, values, kind)
