"""The commands that check a treatment or a judge against evidence from outside a run."""

import json
from collections import Counter
from typing import Any, cast

import click

from equipoise.cli.output import Shown, command, folder_argument, run_option, text_sections

MOST_REASONS = 20


@command("audit")
@click.argument("records")
@click.option("--arms", required=True, metavar="FILE", help="The arms' definitions, in TOML or JSON.")
@click.option("--arm-column", default="arm", show_default=True, help="The column that names each unit's arm.")
@click.option("--applied-column", help='The column of settings. By default "applied", or a column for each setting.')
@click.option("--id-column", help='The column that names a unit. By default "unit" or "id".')
def audit(records: str, arms: str, **columns: Any) -> Shown:
    """Check that data from another system was made with each arm's settings.

    RECORDS is a table with a row for each unit, or a folder with one JSON file for each.
    """
    from equipoise.flows.api import audit as steps
    from equipoise.results.sections import Section
    from equipoise.tasks.report.preflight import check_word

    result = steps.audit(records, arms, **columns)
    arms_table = [
        {name: arm[name] for name in ("arm", "units", "mismatched")}
        | {"result": check_word(arm["passed"])}
        | {"settings": arm["settings"] and json.dumps(arm["settings"], ensure_ascii=False)}
        for arm in result["arms"]
    ]
    sections = [Section("Proof of treatment", table=arms_table)]
    if result["passed"]:
        return result, [*sections, *text_sections(f"All {result['units']:,} units were made as their arms say.")]
    place = "file" if "file" in result["mismatches"][0] else "row"
    first = {(mismatch["arm"], mismatch["reason"]): mismatch[place] for mismatch in reversed(result["mismatches"])}
    counts = Counter((mismatch["arm"], mismatch["reason"]) for mismatch in result["mismatches"]).most_common(
        MOST_REASONS
    )
    reasons = [
        {"arm": kind[0], "reason": kind[1], "units": count, f"first {place}": first[kind]} for kind, count in counts
    ]
    verdict = f"FAILED: {result['mismatched']:,} of {result['units']:,} units lack proof. --json lists them all."
    return result, [*sections, Section("Mismatches", table=reasons), *text_sections(verdict)]


@command("worksheet")
@folder_argument
@click.option(
    "--output", metavar="FILE", help="Write a sample of replies to label to this CSV file, with no arms or grades."
)
@click.option("--size", default=50, show_default=True, help="The most rows to write.")
@click.option("--items", type=int, help="Write this many items, with every arm's reply. It replaces --size.")
@click.option("--labels", metavar="FILE", help="Read a labelled worksheet, and record its agreement with the judge.")
@click.option("--labeller", default="", metavar="NAME", help="Who gave the labels, for the record.")
@click.option("--stage", help="The judge's stage. By default the first.")
@click.option("--measure", help="The judged measure. By default the first that a contrast tests.")
@run_option
def worksheet(
    folder: str, output: str | None, size: int, items: int | None, labels: str | None, labeller: str, **which: Any
) -> Shown:
    """Check a judge against people's labels."""
    if bool(output) == bool(labels):
        raise click.UsageError("Give --output to write a worksheet, or --labels to read one back.")
    from equipoise.flows.api import audit as steps
    from equipoise.results.claims import notes_on
    from equipoise.results.labels import FEWEST_LABELLED, LabelSet
    from equipoise.results.sections import Section
    from equipoise.results.wording import number

    if output:
        result = steps.worksheet(folder, output, size=size, items=items, **which)
        few = (
            f"It has every arm of {result['clusters']:,} items or clusters. That gives an agreement, but a corrected "
            f"difference needs {FEWEST_LABELLED}: see --items."
        )
        return result, text_sections(
            f"Wrote {result['rows']:,} rows to {output}. The judge graded {result['graded']:,} in all.",
            f'Have each "label" filled in for "{result["measure"]}", with {result["scale"]}.',
            "Then give the file to --labels, with the same --stage and --measure.",
            *([few] if result["clusters"] < FEWEST_LABELLED else []),
        )
    result = steps.agreement(folder, labels or "", labeller=labeller, **which)
    kappa = "undefined, since neither side varies" if result["kappa"] is None else number(result["kappa"])
    text = (
        f"{result['labelled']:,} of {result['rows']:,} rows have a label. "
        f"Agreement with the judge: {result['agreement']:.1%}. Cohen's kappa: {kappa}."
    )
    sections = [Section("Agreement", text, result["arms"]), Section("Judge and label", table=result["confusion"])]
    return result, [*sections, *text_sections(*notes_on(cast(LabelSet, result)))]
