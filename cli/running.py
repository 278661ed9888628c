"""The commands that lead up to a run, and make it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from equipoise.cli.output import Shown, command, folder_argument, gate_option, run_option, text_sections
from equipoise.errors import ExitCode
from equipoise.flows.api import running
from equipoise.results.preflight import Verdict
from equipoise.results.records import Results

if TYPE_CHECKING:
    from equipoise.results.sections import Section

_new = click.option("--new", is_flag=True, help="Start a new run. If the design has changed, also give --reason.")
_reason = click.option("--reason", default="", help="Why the design has changed. The report prints it.")
_abandon = click.option(
    "--abandon", is_flag=True, help="With --new: start again, instead of resuming an unfinished run."
)


def summarised(summary: Mapping[str, Any], folder: str) -> Shown:
    """Return a run's summary as a command's result. Its sections are made only if they are shown."""

    def sections() -> Iterator["Section"]:
        from equipoise.tasks.report.sections import summary_sections

        yield from summary_sections(cast(Results, summary), Path(folder.removesuffix("study.toml")))

    return summary, sections()


@command("init")
@click.argument("template")
@folder_argument
@click.option("--items", metavar="FILE", help="Your table of items.")
@click.option("--target", metavar="COLUMN", help="The column that holds the right answers.")
@click.option(
    "--arm",
    "arms",
    multiple=True,
    metavar="NAME=FILE",
    help="An arm's name and its prompt file. Give two or more. The first is the control.",
)
@click.option("--model", metavar="NAME", help="The model to ask.")
@click.option("--base-url", metavar="URL", help="The address of its server, such as http://localhost:8000/v1.")
@click.option(
    "--api-key-env", metavar="VARIABLE", help="The environment variable with the API key. By default, the vendor's."
)
@click.option("--question", metavar="COLUMN", help="The column to send, if no prompt file names one.")
@click.option("--margin", type=float, help="Test that each arm is at most this much worse, instead of better.")
@click.option("--simulated", is_flag=True, help="The server is a stand-in, so label its replies as simulated.")
def init(template: str, folder: str, arms: tuple[str, ...], **options: Any) -> Shown:
    """Create a study from a template, or from your own items and prompt files.

    TEMPLATE is prompt, judged, application, agent, own_agent, text-arms, chess, rerolls, lora-gate or pipeline.
    rerolls-local and pipeline-local are small versions that need no API key. The options are for prompt.
    """
    files = {name: file for name, _, file in (arm.partition("=") for arm in arms) if name and file}
    if len(files) < len(arms):
        raise click.UsageError("Give each --arm a name of its own and a file, as in: --arm old=a.txt --arm new=b.txt")
    made = running.init(template, folder, arms=files, **options)
    if "scorer" not in made:
        return made, text_sections(
            f"Laid out {template} in {folder}. Edit its study.toml, then: equipoise preflight {folder}"
        )
    return made, text_sections(
        f"Wrote {Path(folder) / 'study.toml'}: {made['units']:,} calls, with {next(iter(files))} as the control.",
        f'The scorer is "{made["scorer"]}", because {made["scorer_reason"]}.',
        *(f"Warning: {warning}" for warning in made["warnings"]),
        *(f"NO-GO: {problem}" for problem in made["problems"]),
        f"See the price: equipoise preflight {folder}",
        *[f"Then decide: equipoise run {folder}"] * made["go"],
    )


@command("preflight")
@folder_argument
@click.option("--flow", is_flag=True, help="Run the checks as a local Prefect flow.")
@click.option("--reuse", is_flag=True, help="Price only the requests that earlier runs have not answered.")
def preflight(folder: str, flow: bool, reuse: bool) -> Shown:
    """Check a study and show its price. Nothing is sent."""
    from equipoise.tasks.report.preflight import preflight_sections

    verdict = running.preflight(folder, flow=flow, reuse=reuse)
    return verdict, preflight_sections(cast(Verdict, verdict))


@command("pilot")
@folder_argument
@click.option(
    "--blocks",
    default=8,
    show_default=True,
    type=click.IntRange(1),
    help="The size of the pilot, for each seat. A block is one item and draw, in every arm.",
)
@click.option("--local", is_flag=True, help="Use a small local model in every seat, at no cost.")
@click.option("--model", help="The local model to use in every seat. By default SmolLM2-135M-Instruct.")
def pilot(folder: str, blocks: int, local: bool, model: str | None) -> Shown:
    """Try the study on a few items. A pilot is kept apart from the real runs."""
    from equipoise.cli.terminal import watching

    with watching() as control:
        return summarised(running.pilot(folder, blocks=blocks, local=model or local, control=control), folder)


@command("critique")
@folder_argument
@click.option("--seat", "seats", multiple=True, help="A seat to ask. By default, those under [critic].")
@click.option(
    "--answer", "answers", multiple=True, nargs=2, metavar="FINDING TEXT", help="Record what you did about a finding."
)
@click.option("--list", "listing", is_flag=True, help="Show the findings so far, and send nothing.")
def critique(folder: str, seats: tuple[str, ...], answers: tuple[tuple[str, str], ...], listing: bool) -> Shown:
    """Ask models to find faults in the design, before you freeze it."""
    from equipoise.tasks.report.frozen import critique_sections

    review = running.critique(folder, seats=seats, answers=dict(answers) if answers or listing else None)
    return review, critique_sections(review)


@command("freeze")
@folder_argument
@_new
@_reason
@_abandon
def freeze(folder: str, new: bool, reason: str, abandon: bool) -> Shown:
    """Lock the design now, so that you can publish its hash first. Nothing is sent."""
    lock = running.freeze(folder, new=new, reason=reason, abandon=abandon)
    kept = "It has this design and is unfinished, so no new run was frozen. To leave it, add --abandon."
    return lock, text_sections(
        f"Run {lock['run']} was frozen at {lock['frozen_at']}: {Path(folder) / lock['lock']}",
        f"Design: {lock['digests']['design']}",
        *[kept] * lock["continued"],
    )


@command("run")
@folder_argument
@_new
@_reason
@_abandon
@click.option("--reuse", is_flag=True, help="Start a new run, and reuse the stored reply to each unchanged request.")
@click.option("--baseline", metavar="DIR", help="Like --reuse, but also reuse replies from this other study folder.")
@click.option("--summary", metavar="FILE", help="Write the result as short Markdown, for a pull request.")
@click.option("--approve", is_flag=True, help="Approve the price, if the study has approval = true.")
@click.option("--detach", is_flag=True, help="Submit the batches and exit. Run again later to collect the replies.")
@gate_option
def run(folder: str, approve: bool, **options: Any) -> Shown:
    """Run a study and write its verified report. If the run stopped, resume it."""
    from equipoise.cli.terminal import watching

    with watching(approve=approve) as control:
        result = running.run(folder, control=control, **options)
    if result.get("unchanged"):
        return result, text_sections(("Pass: " if options["gate"] else "") + result["headline"])
    return summarised(result, folder)


@command("status", code=lambda result: ExitCode.DONE)
@folder_argument
@run_option
def status(folder: str, run: str | None) -> Shown:
    """Show a run's progress and failed calls, or its results."""
    return summarised(running.status(folder, run=run), folder)


@command("schema")
@click.argument("adapter", default="prompt")
def schema(adapter: str) -> Shown:
    """Print the study file's JSON Schema, for an editor."""
    from equipoise.design.loading import study_schema

    study_file_schema = study_schema(adapter.replace("-", "_"))
    return study_file_schema, text_sections(json.dumps(study_file_schema, indent=1))
