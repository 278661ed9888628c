"""The commands that end a run's batches early, or settle one."""

import click

from equipoise.cli.output import Shown, command, folder_argument, text_sections
from equipoise.errors import ExitCode
from equipoise.flows.api import batches


@command("cancel", code=lambda result: ExitCode.STOPPED if result["open_batches"] else ExitCode.DONE)
@folder_argument
def cancel(folder: str) -> Shown:
    """Cancel the open batches, and keep the replies that have arrived."""
    from equipoise.cli.running import summarised
    from equipoise.cli.terminal import watching

    with watching() as control:
        return summarised(batches.cancel(folder, control=control), folder)


@command("settle")
@click.argument("folder", metavar="DIR")
@click.argument("batch")
@click.option("--id", metavar="ID", help="The provider has the batch, under this id.")
@click.option("--never-created", is_flag=True, help="The provider does not have the batch, so the next run creates it.")
@click.option("--lost", is_flag=True, help="The batch's results are lost. Its calls count as dead, and as paid for.")
def settle(folder: str, batch: str, id: str | None, never_created: bool, lost: bool) -> Shown:
    """Say what happened to a batch that `run` cannot find.

    Look the batch up in your provider's console first. BATCH is the name that `run` printed when it stopped.
    """
    settled = batches.settle(folder, batch, id=id, never_created=never_created, lost=lost)
    return settled, text_sections(f"Noted, for its {settled['calls']:,} calls. Go on with: equipoise run {folder}")
