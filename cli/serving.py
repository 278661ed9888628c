"""The commands that serve: studies in the Prefect UI, and a study's reports."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from equipoise.cli.output import Shown, command, folder_argument
from equipoise.errors import InputError
from equipoise.flows.api import running

READY = Path("studies")


@command("serve")
@click.argument("folders", metavar="[DIR]...", nargs=-1)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but the loopback address needs PREFECT_SERVER_API_AUTH_STRING.",
)
@click.option("--port", default=4200, show_default=True, type=click.IntRange(1, 65535), help="The port of the UI.")
@click.option("--yes", is_flag=True, help=f"With no DIR, create the ready studies in ./{READY} without asking.")
def serve(folders: tuple[str, ...], host: str, port: int, yes: bool) -> Shown:
    """Run and schedule studies from the Prefect UI, until Ctrl-C."""
    from equipoise.flows.runtime.server import silence_telemetry

    chosen = list(folders) or _ready_studies(yes)
    silence_telemetry()
    from equipoise.deployments.serve import Served, serve

    served: dict[str, object] = {}

    def announce(ready: Served) -> None:
        served.update(url=ready.url, studies=ready.studies)
        # Output that is not a terminal may be a log, which must hold no way in.
        link = (ready.sign_in_link if sys.stdout.isatty() else None) or ready.url
        lines = [f"Serving {', '.join(ready.studies)}.", f"Open {link}"]
        if ready.password_file:
            lines.append(f"If the page asks for a password, it is in {ready.password_file}")
        print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve(chosen, host=host, port=port, on_ready=announce)
    return served, []


@command("view")
@folder_argument
@click.option(
    "--port", default=0, type=click.IntRange(0, 65535), help="The port to listen on. By default, any free one."
)
def view(folder: str, port: int) -> Shown:
    """Serve the study's reports to your browser, with every item, until Ctrl-C."""
    from equipoise.flows.view import viewing

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with viewing(folder, port) as link, suppress(KeyboardInterrupt):
        print(f"Open {link}\nCtrl-C stops it.", flush=True)
        while True:  # Polars has an untimed wait begin again after Ctrl-C, and a sleep is always broken.
            time.sleep(60)
    return {"url": link}, []


def _ready_studies(yes: bool) -> list[str]:
    """Return the folders of the ready studies, and lay them out first if the user agrees."""
    if folders := sorted(str(file.parent) for file in READY.glob("*/study.toml")):
        return folders
    if not (yes or (sys.stdin.isatty() and click.confirm(f"Lay out the ready studies in ./{READY}?", default=True))):
        raise InputError(
            f"Give a study's folder, or lay out the ready studies in ./{READY} with: equipoise serve --yes"
        )
    return [running.init(template, READY / template)["folder"] for template in running.TEMPLATES]
