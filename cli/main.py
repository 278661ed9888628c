"""The `equipoise` command. Each step is imported when it is asked for, so that `--help` is quick."""

import click

from equipoise import __version__
from equipoise.cli import audit, batches, chess, review, running, serving
from equipoise.cli.output import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="equipoise")
def equipoise() -> None:
    """Test whether a change to a prompt, a model or an application made a difference.

    Start with `equipoise init prompt my-study`, then `equipoise run my-study`.

    \b
    Exit codes:
      0  done, whatever the study found
      2  bad input
      3  a check failed
      4  stopped early, and `run` resumes it
      5  finished, but void or unreliable
      6  inconclusive, under --gate
    """


for module in (running, batches, review, serving, audit, chess):
    for value in vars(module).values():
        if isinstance(value, click.Command):
            equipoise.add_command(value)
