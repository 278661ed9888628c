"""The commands that work on stored runs."""

import json
import math
from pathlib import Path
from typing import Any, cast

import click

from equipoise.cli.output import Shown, command, folder_argument, gate_option, run_option, text_sections
from equipoise.cli.running import summarised
from equipoise.flows.api.gate import gated
from equipoise.results.records import Verification

_unblind = click.option("--unblind", is_flag=True, help="Show an unfinished run's scores. The report will say so.")


@command("analyze")
@folder_argument
@run_option
@_unblind
def analyze(folder: str, run: str | None, unblind: bool) -> Shown:
    """Score and analyse the stored replies anew. Nothing is sent."""
    from equipoise.flows.api import review

    return summarised(review.analyze(folder, run=run, unblind=unblind), folder)


@command("verify")
@folder_argument
@run_option
@click.option("--run-code", is_flag=True, help="Run the study's own Python, for its adapter's independent check.")
def verify(folder: str, run: str | None, run_code: bool) -> Shown:
    """Recompute the results from the stored bytes."""
    from equipoise.flows.api import review
    from equipoise.results.conclusions import verification_text

    verification = review.verify(folder, run=run, run_code=run_code)
    return verification, text_sections(verification_text(cast(Verification, verification)))


@command("report", code=lambda result: 0 if result["verification"]["verified"] else 3)
@folder_argument
@run_option
def report(folder: str, run: str | None) -> Shown:
    """Write a finished run's report again."""
    from equipoise.flows.api import review

    return summarised(review.report(folder, run=run), folder)


_ENDINGS = {".jsonl": "jsonl", ".parquet": "parquet", ".md": "markdown", ".tex": "latex"}


@command("export", code=lambda result: 3 if result.get("verified") is False else 0)
@folder_argument
@click.option("--table", type=click.Choice(["units", "attempts", "contrasts"]), default="units", show_default=True)
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "parquet", "markdown", "latex", "folder"]),
    help="By default the output's ending, or csv. Markdown and LaTeX give the tables and the methods paragraph to "
    "publish. A folder is the whole run, for `verify`.",
)
@click.option("--output", help="By default, standard output.")
@run_option
@_unblind
def export(folder: str, table: Any, format: Any, output: str | None, run: str | None, unblind: bool) -> Shown:
    """Write a run's data as a table, or its results and methods for a paper."""
    from equipoise.flows.api import running

    if output is None and (format == "folder" or click.get_current_context().params["as_json"]):
        raise click.UsageError("--json and --format folder need --output.")
    format = format or _ENDINGS.get(Path(output or "").suffix, "csv")
    written = running.export(folder, table=table, format=format, output=output, run=run, unblind=unblind)
    if format == "folder":
        return written, text_sections(f"Wrote {output}. Check it with: equipoise verify {output}")
    if written["blind"]:
        click.echo(
            "The run has not finished, so scores and replies are withheld. --unblind shows them, on the record.",
            err=True,
        )
    return written, text_sections(f"Wrote {output}") if output else []


def _replacement(text: str) -> tuple[str, Any]:
    path, given, value = text.rpartition("=") if "=" in text else (text, "", "")
    try:
        return path, json.loads(value, parse_constant=str) if given else None
    except ValueError:
        return path, value


@command("erratum")
@folder_argument
@click.option("--fault", default="", help="What was wrong. Required, except with --relabel.")
@click.option("--effect", default="", help="What that does to the conclusions. Required, except with --relabel.")
@click.option(
    "--relabel",
    multiple=True,
    metavar="OLD=NEW",
    help="Restate the results with an arm's right label. Repeat it to swap.",
)
@click.option(
    "--figure",
    "figures",
    multiple=True,
    metavar="PLACE[=VALUE]",
    help='A figure of results.json and its replacement, as "contrasts[0].p=0.04".',
)
@click.option(
    "--statement",
    "statements",
    multiple=True,
    nargs=2,
    metavar="FALSE TRUE",
    help="Words of the report, and their correction.",
)
@click.option("--needs-new-calls", metavar="WHY", help="Why only new calls could give a replacement.")
@click.option("--rerun", multiple=True, metavar="ARM", help="Price a re-run of this arm, without ordering it.")
@click.option("--from-analysis", is_flag=True, help="Take the figures that `analyze` now gives otherwise.")
@run_option
def erratum(
    folder: str,
    figures: tuple[str, ...],
    statements: tuple[tuple[str, str], ...],
    relabel: tuple[str, ...],
    **options: Any,
) -> Shown:
    """Add a dated correction to a finished run."""
    from equipoise.flows.api import review

    labels = {old.strip(): new.strip() for old, _, new in (pair.partition("=") for pair in relabel) if new.strip()}
    if len(labels) < len(relabel):
        raise click.UsageError("Give --relabel each arm once, with its right label, as in: --relabel a=b --relabel b=a")
    entry = review.erratum(
        folder, relabel=labels, figures=dict(map(_replacement, figures)), statements=dict(statements), **options
    )
    return entry, text_sections(entry["text"])


@command("history")
@folder_argument
@click.option("--accept", is_flag=True, help="Accept how the models now behave. The next runs form a new baseline.")
@click.option("--reason", default="", help="With --accept: why. The history prints it.")
def history(folder: str, accept: bool, reason: str) -> Shown:
    """Show each arm's level across the runs, and any drift."""
    from equipoise.flows.api import review
    from equipoise.tasks.report.history import History, history_sections

    past_runs = review.history(folder, accept=accept, reason=reason)
    return past_runs, [
        *history_sections(cast(History, past_runs)),
        *text_sections(f"Plots: {Path(folder) / past_runs['report']}"),
    ]


def _numbers(kind: type) -> Any:
    def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[float]:
        try:
            numbers = [kind(part) for text in given for part in text.split(",")]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise click.BadParameter("give numbers, separated by commas.")
        return list(dict.fromkeys(numbers))

    return split


@command("power")
@folder_argument
@click.option("--contrast", help="By default, the first.")
@click.option("--rate", type=float, help="The control's rate of right answers. 0.5 by default.")
@click.option("--pilot", is_flag=True, help="Take the scores, their correlation and the attrition from the last pilot.")
@click.option("--effects", multiple=True, callback=_numbers(float), help="Differences to look for, as 0.05,0.1.")
@click.option("--items", multiple=True, callback=_numbers(int), help="Numbers of items, as 100,200.")
@click.option("--draws", multiple=True, callback=_numbers(int), help="Numbers of draws, as 1,3.")
@click.option("--correlation", type=float, help="Between an item's arms. 0.5 by default.")
@click.option(
    "--cluster-correlation", type=float, help="Between the differences of two items of one cluster. 0.5 by default."
)
@click.option("--attrition", type=float, help="The share of units that is dropped.")
@click.option("--simulations", default=200, show_default=True)
def power(folder: str, **options: Any) -> Shown:
    """Simulate the registered test at several sizes, with their costs."""
    from equipoise.flows.api import review
    from equipoise.tasks.power import power_section

    table = review.power(folder, **options)
    return table, [power_section(table), *text_sections(f"Plot: {Path(folder) / table['report']}")]


@command("compare")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--item", default="item", show_default=True, help="A table's column of items.")
@click.option(
    "--arm", default="arm", show_default=True, help="A table's column of arms. Without it, each file is an arm."
)
@click.option("--score", "--metric", "score", help="A table's column of scores, or which of a log's metrics.")
@click.option("--cluster", help="The column, or the field of a log's samples, that groups related items.")
@click.option("--control", help="The arm that the others are compared with. By default, the first.")
@click.option("--better", type=click.Choice(["higher", "lower"]), help="By default, what the log says, or else higher.")
@click.option(
    "--range",
    type=(float, float),
    metavar="LOW HIGH",
    help="The possible scores. A claim needs it, unless all are 0 or 1.",
)
@click.option("--allow-cached", is_flag=True, help="Let replies from promptfoo's cache decide a gate.")
@click.option("--alpha", type=click.FloatRange(0, 1, min_open=True, max_open=True), default=0.05, show_default=True)
@click.option("--output", default="comparison", show_default=True, help="The folder for results.json and the report.")
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 3 if an arm is worse, or lacks too many scores to tell.",
)
@click.option("--claim", type=click.Choice(["better", "no-worse", "equivalent"]), help="What each arm is to be shown.")
@click.option("--margin", type=float, help="The largest difference that does not matter, such as 0.02.")
@gate_option
def compare(files: tuple[str, ...], fail_if_worse: bool, gate: bool, **options: Any) -> Shown:
    """Test results that exist: two runs' folders, logs of Inspect AI, lm-eval or promptfoo, or a table."""
    from equipoise.flows.api.compare import compare

    if gate and not options["claim"]:
        raise click.UsageError("--gate needs a claim, such as: --claim no-worse --margin 0.02")
    results = compare(*files, **options)
    results |= gated(results) if gate else {}
    return summarised(
        results | ({"passed": not (results["worse"] or results["may_be_worse"])} if fail_if_worse else {}), ""
    )
