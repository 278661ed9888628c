"""The commands that lead up to a run, and make it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from equipoise.cli.output import Shown, command, folder_argument, gate_option, gated, run_option, said
from equipoise.flows.api import running

if TYPE_CHECKING:
    from equipoise.adapter import Section

_new = click.option("--new", is_flag=True, help="Start a new run: a replication, or with --reason an amended design.")
_reason = click.option("--reason", default="", help="Why the design has changed. The report prints it.")


def summarised(summary: Mapping[str, Any], folder: str) -> Shown:
    def sections() -> Iterator["Section"]:
        from equipoise.tasks.report.sections import summary_sections

        yield from summary_sections(summary, Path(folder.removesuffix("study.toml")))

    return summary, sections()


@command("init")
@click.argument("template")
@folder_argument
def init(template: str, folder: str) -> Shown:
    """Lay out a ready study.

    TEMPLATE is prompt, judged, application, text-arms, chess, rerolls, lora-gate or pipeline. rerolls-local and
    pipeline-local are small forms that need no key.
    """
    made = running.init(template, folder)
    return made, said(f"Laid out {template} in {folder}. Edit its study.toml, then: equipoise preflight {folder}")


@command("preflight")
@folder_argument
@click.option("--flow", is_flag=True, help="Do it as a local Prefect flow.")
@click.option("--reuse", is_flag=True, help="Price only what earlier runs have no reply to.")
def preflight(folder: str, flow: bool, reuse: bool) -> Shown:
    """Check and price a study. Nothing is sent."""
    from equipoise.tasks.report.preflight import preflight_sections

    verdict = running.preflight(folder, flow=flow, reuse=reuse)
    return verdict, preflight_sections(verdict)


@command("pilot")
@folder_argument
@click.option(
    "--blocks",
    default=8,
    show_default=True,
    type=click.IntRange(1),
    help="About how many blocks on each seat.",
)
@click.option("--local", is_flag=True, help="Put a small local model in each seat, at no cost.")
@click.option("--model", help="The local model for every seat, local ones too. By default SmolLM2-135M-Instruct.")
def pilot(folder: str, blocks: int, local: bool, model: str | None) -> Shown:
    """Try a few blocks, apart from the registered runs."""
    from equipoise.cli.terminal import watching

    with watching() as control:
        return summarised(running.pilot(folder, blocks=blocks, local=model or local, control=control), folder)


@command("critique")
@folder_argument
@click.option("--seat", "seats", multiple=True, help="A seat to ask. By default, those under [critic].")
@click.option(
    "--answer", "answers", multiple=True, nargs=2, metavar="FINDING TEXT", help="Record what a finding changed."
)
@click.option("--list", "listing", is_flag=True, help="Show the findings so far, and send nothing.")
def critique(folder: str, seats: tuple[str, ...], answers: tuple[tuple[str, str], ...], listing: bool) -> Shown:
    """Have models criticise the design, before the freeze."""
    from equipoise.tasks.report.sections import critique_sections

    found = running.critique(folder, seats=seats, answers=dict(answers) if answers or listing else None)
    return found, critique_sections(found)


@command("freeze")
@folder_argument
@_new
@_reason
def freeze(folder: str, new: bool, reason: str) -> Shown:
    """Lock the design. Nothing is sent."""
    lock = running.freeze(folder, new=new, reason=reason)
    return lock, said(
        f"Run {lock['run']} was frozen at {lock['frozen_at']}: {Path(folder) / lock['lock']}",
        f"Design: {lock['digests']['design']}",
    )


@command("run")
@folder_argument
@_new
@_reason
@click.option("--reuse", is_flag=True, help="With --new: take from earlier runs each reply whose request is unchanged.")
@click.option("--approve", is_flag=True, help="Approve the price, for a study that asks for that.")
@click.option("--detach", is_flag=True, help="Create the batches that are due, and exit. The next run collects them.")
@gate_option
def run(folder: str, new: bool, reason: str, reuse: bool, approve: bool, detach: bool, gate: bool) -> Shown:
    """Take a study to its verified report, or resume it."""
    from equipoise.cli.terminal import watching

    if gate:
        running.require_claims(folder)
    with watching(approve=approve) as control:
        summary = running.run(folder, new=new, reason=reason, reuse=reuse, detach=detach, control=control)
        return summarised(summary | (gated(summary) if gate else {}), folder)


@command("status", code=lambda result: 0)
@folder_argument
@run_option
def status(folder: str, run: str | None) -> Shown:
    """Show how far a run is, and its dead calls."""
    return summarised(running.status(folder, run=run), folder)


@command("schema")
@click.argument("adapter", default="prompt")
def schema(adapter: str) -> Shown:
    """Print the study file's JSON Schema, for an editor."""
    from equipoise.study import study_schema

    found = study_schema(adapter.replace("-", "_"))
    return found, said(json.dumps(found, indent=1))
