"""The command that prepares a chess study's positions."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import click

from equipoise.cli.output import Shown, command, folder_argument, text_sections
from equipoise.errors import counted

_Step = TypeVar("_Step")


def _track(steps: Sequence[_Step]) -> Iterable[_Step]:
    """Return the steps, with a progress bar if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(steps, "Scoring", console=console, transient=True, disable=not console.is_terminal)


@command("positions")
@click.argument("file")
@folder_argument
@click.option("--count", type=click.IntRange(1), help="How many to sample. By default 16 from PGN, and else all.")
@click.option("--seed", default=0, show_default=True, help="The seed of the sample.")
@click.option(
    "--min-ply",
    default=12,
    show_default=True,
    type=click.IntRange(0),
    help="Half-moves to skip at the start of each game.",
)
@click.option(
    "--depth", default=10, show_default=True, type=click.IntRange(1, 99), help="Depth of the search after each move."
)
@click.option("--engine", metavar="PATH", help="A UCI engine. By default, Stockfish.")
@click.option("--replace", is_flag=True, help="Overwrite an existing positions.json.")
def positions(file: str, folder: str, **options: Any) -> Shown:
    """Sample chess positions, and score their moves.

    FILE is PGN, EPD or FEN. The table goes to DIR/positions.json.
    """
    from equipoise.adapters.chess.build import build_positions
    from equipoise.design.study import abridge

    built = build_positions(file, folder, track=_track, **options)
    return built, text_sections(
        *abridge([f"Not read: {file}, {fault}." for fault in built["unread"]]),
        f"{built['table']}: {counted(built['positions'], 'position')} from {counted(built['games'], 'game')}, "
        f"with {built['moves']:,} moves scored by {built['engine']['name']} at depth {built['engine']['depth']}.",
        f"Positions left out: {built['finished']:,} finished, {built['repeated']:,} repeated.",
    )
