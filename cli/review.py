"""The commands that work on stored runs."""

import json
import math
from pathlib import Path
from typing import Any, cast

import click

from equipoise.cli.output import Shown, command, folder_argument, gate_option, run_option, text_sections
from equipoise.cli.running import summarised
from equipoise.errors import ExitCode
from equipoise.flows.api.gate import gated
from equipoise.results.records import Verification

_unblind = click.option("--unblind", is_flag=True, help="Show an unfinished run's scores. The report will say so.")


@command("analyze")
@folder_argument
@run_option
@_unblind
def analyze(folder: str, run: str | None, unblind: bool) -> Shown:
    """Score and test the stored replies again. Nothing is sent."""
    from equipoise.flows.api import review

    return summarised(review.analyze(folder, run=run, unblind=unblind), folder)


@command("verify")
@folder_argument
@run_option
@click.option("--run-code", is_flag=True, help="Run the study's own Python, for its adapter's independent check.")
def verify(folder: str, run: str | None, run_code: bool) -> Shown:
    """Recompute the results from the stored replies, with separate code."""
    from equipoise.flows.api import review
    from equipoise.results.conclusions import verification_text

    verification = review.verify(folder, run=run, run_code=run_code)
    return verification, text_sections(verification_text(cast(Verification, verification)))


@command("report", code=lambda result: ExitCode.DONE if result["verification"]["verified"] else ExitCode.CHECK_FAILED)
@folder_argument
@run_option
def report(folder: str, run: str | None) -> Shown:
    """Write a finished run's report again."""
    from equipoise.flows.api import review

    return summarised(review.report(folder, run=run), folder)


_ENDINGS = {".jsonl": "jsonl", ".parquet": "parquet", ".md": "markdown", ".tex": "latex"}


@command("export", code=lambda result: ExitCode.CHECK_FAILED if result.get("verified") is False else ExitCode.DONE)
@folder_argument
@click.option(
    "--table",
    type=click.Choice(["units", "attempts", "contrasts"]),
    default="units",
    show_default=True,
    help="A row for each unit, for each request sent, or for each test.",
)
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "parquet", "markdown", "latex", "folder"]),
    help="By default the ending of --output, or else csv. markdown and latex give the tables and the methods paragraph "
    "for a paper. folder copies the whole run, so that others can verify it.",
)
@click.option("--output", metavar="PATH", help="Where to write. By default, standard output.")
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
    """Parse `--figure PATH=VALUE` into the path and the value, which is None if none is given."""
    path, given, value = text.rpartition("=") if "=" in text else (text, "", "")
    try:
        return path, json.loads(value, parse_constant=str) if given else None
    except ValueError:
        return path, value


@command("erratum")
@folder_argument
@click.option("--fault", default="", help="What was wrong. Required, except with --relabel.")
@click.option("--effect", default="", help="How the fault affects the conclusions. Required, except with --relabel.")
@click.option(
    "--relabel",
    multiple=True,
    metavar="OLD=NEW",
    help="Give an arm its right name, and restate the results. Use it twice to swap two arms.",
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
    help="A false statement in the report, and its correction.",
)
@click.option("--needs-new-calls", metavar="WHY", help="Why only new calls could give a replacement.")
@click.option(
    "--rerun", multiple=True, metavar="ARM", help="Show the price of running this arm again. Nothing is sent."
)
@click.option("--from-analysis", is_flag=True, help="Correct each figure that `analyze` computes differently.")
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
    """Show each arm's results over time, and any drift."""
    from equipoise.flows.api import review
    from equipoise.tasks.report.history import History, history_sections

    past_runs = review.history(folder, accept=accept, reason=reason)
    return past_runs, [
        *history_sections(cast(History, past_runs)),
        *text_sections(f"Plots: {Path(folder) / past_runs['report']}"),
    ]


def _numbers(kind: type) -> Any:
    """Return a click callback that reads numbers separated by commas."""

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
@click.option("--contrast", metavar="NAME", help="The contrast to plan for. By default, the first.")
@click.option("--rate", type=float, help="The control arm's accuracy, from 0 to 1. By default 0.5.")
@click.option(
    "--pilot", is_flag=True, help="Estimate the scores, their correlation and the losses from the last pilot."
)
@click.option("--effects", multiple=True, callback=_numbers(float), help="The differences to detect, such as 0.05,0.1.")
@click.option("--items", multiple=True, callback=_numbers(int), help="The numbers of items to try, such as 100,200.")
@click.option("--draws", multiple=True, callback=_numbers(int), help="The numbers of draws to try, such as 1,3.")
@click.option("--correlation", type=float, help="How alike an item's scores are in the two arms. By default 0.5.")
@click.option(
    "--cluster-correlation", type=float, help="How alike the differences are within a cluster of items. By default 0.5."
)
@click.option("--attrition", type=float, help="The share of units that you expect to get no reply.")
@click.option(
    "--simulations", default=200, show_default=True, help="Simulated studies for each row. More give steadier figures."
)
def power(folder: str, **options: Any) -> Shown:
    """Estimate how many items you need. Nothing is sent.

    It simulates the study at several sizes. For each, it shows the cost and the power: the chance of finding an effect
    that is really there.
    """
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
@click.option(
    "--better",
    type=click.Choice(["higher", "lower"]),
    help="Which scores are better. By default, what the log says, or else higher.",
)
@click.option(
    "--range",
    type=(float, float),
    metavar="LOW HIGH",
    help="The lowest and highest possible score. A claim needs it, unless all scores are 0 or 1.",
)
@click.option("--allow-cached", is_flag=True, help="Let replies from promptfoo's cache decide a gate.")
@click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    show_default=True,
    help="The significance threshold.",
)
@click.option("--output", default="comparison", show_default=True, help="The folder for results.json and the report.")
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 3 if an arm is worse, or lacks too many scores to tell.",
)
@click.option(
    "--claim",
    type=click.Choice(["better", "no-worse", "equivalent"]),
    help="What to show about each arm, against the control.",
)
@click.option("--margin", type=float, help="The largest difference that does not matter, such as 0.02.")
@gate_option
def compare(files: tuple[str, ...], fail_if_worse: bool, gate: bool, **options: Any) -> Shown:
    """Compare results that you already have, with a paired test.

    Each FILE is a run's folder, a log of Inspect AI, lm-eval or promptfoo, or a table of scores.
    """
    from equipoise.flows.api.compare import compare

    if gate and not options["claim"]:
        raise click.UsageError("--gate needs a claim, such as: --claim no-worse --margin 0.02")
    results = compare(*files, **options)
    results |= gated(results) if gate else {}
    return summarised(
        results | ({"passed": not (results["worse"] or results["may_be_worse"])} if fail_if_worse else {}), ""
    )
