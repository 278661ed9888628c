"""The commands that end a run's batches early, or settle one."""

import click

from equipoise.cli.output import Shown, command, folder_argument, text_sections
from equipoise.flows.api import batches


@command("cancel", code=lambda result: 4 if result["open_batches"] else 0)
@folder_argument
def cancel(folder: str) -> Shown:
    """Cancel the open batches, and keep what has finished."""
    from equipoise.cli.running import summarised
    from equipoise.cli.terminal import watching

    with watching() as control:
        return summarised(batches.cancel(folder, control=control), folder)


@command("settle")
@click.argument("folder", metavar="DIR")
@click.argument("batch")
@click.option("--id", metavar="ID", help="The provider has it, under this id.")
@click.option("--never-created", is_flag=True, help="The provider does not have it, so create it.")
@click.option("--lost", is_flag=True, help="Its results are gone. Its calls are dead, and count as spent.")
def settle(folder: str, batch: str, id: str | None, never_created: bool, lost: bool) -> Shown:
    """Say what became of a batch that `run` cannot find.

    BATCH is the name that `run` gave when it stopped.
    """
    settled = batches.settle(folder, batch, id=id, never_created=never_created, lost=lost)
    return settled, text_sections(f"Noted, for its {settled['calls']:,} calls. Go on with: equipoise run {folder}")
