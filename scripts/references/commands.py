"""Writes the page of commands, from what `--help` prints."""

from collections.abc import Iterator

import click

from equipoise.cli.main import equipoise
from scripts.references.docstrings import require
from scripts.references.markdown import link, table


def page() -> Iterator[str]:
    """Yield the page's paragraphs."""
    yield "# Commands and options"
    yield (
        "This page holds what `equipoise COMMAND --help` prints. `DIR` is a study's folder, and by default the current "
        "one. [The commands](../guide/commands.md) says which one to use when."
    )
    commands = equipoise.commands
    yield table(
        ["Command", "What it does"], [(link(name), commands[name].get_short_help_str(200)) for name in commands]
    )
    for name, command in commands.items():
        yield f"## `{name}`"
        yield f"```text\n{help_of(command)}\n```"


def help_of(command: click.Command) -> str:
    """Return a command's help, at a width that does not depend on the terminal."""
    require(command.help, f"equipoise {command.name}")
    for option in command.params:
        if isinstance(option, click.Option):
            require(option.help, f"equipoise {command.name} {option.opts[0]}")
    return command.get_help(click.Context(command, info_name=f"equipoise {command.name}", terminal_width=88))
