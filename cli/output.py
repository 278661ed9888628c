"""What every command shares: `--json`, exit codes, and errors with no traceback."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, redirect_stdout
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from equipoise.errors import EquipoiseError, ExitCode, InputError, Stopped, spelled_out

if TYPE_CHECKING:
    from equipoise.results.sections import Section

Shown = tuple[Mapping[str, Any], Iterable["Section"]]
"""A command's result, as JSON and as people read it."""

folder_argument = click.argument("folder", metavar="DIR", default=".")
run_option = click.option(
    "--run", metavar="N", help='A run\'s number, or a label such as "pilot-1". By default the latest.'
)
gate_option = click.option(
    "--gate",
    is_flag=True,
    help="Exit with 0 if every claim passes, 3 if one fails or a model has drifted, and 6 if that is not clear.",
)


class Commands(click.Group):
    """The group of commands, which lists them in order and gives a usage error as JSON under `--json`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                print(
                    json.dumps(
                        {
                            "error": error.format_message(),
                            "problems": [error.format_message()],
                            "exit_code": ExitCode.BAD_INPUT,
                        }
                    )
                )
            raise


def exit_code(result: Mapping[str, Any]) -> int:
    if False in (
        result.get("go"),
        result.get("verified"),
        result.get("passed"),
        result.get("verification", {}).get("verified"),
    ):
        return ExitCode.CHECK_FAILED
    if "gate" in result and result.get("drift", {}).get("alarm"):  # A fall can also make a run void.
        return ExitCode.CHECK_FAILED
    if result.get("status") == "stopped":
        return ExitCode.STOPPED
    if result.get("status") in ("void", "unreliable"):
        return ExitCode.VOID_OR_UNRELIABLE
    by_gate = {"fail": ExitCode.CHECK_FAILED, "inconclusive": ExitCode.INCONCLUSIVE}
    return by_gate.get(result.get("gate", ""), ExitCode.DONE)


def command(
    name: str, *, code: Callable[[Mapping[str, Any]], int] = exit_code
) -> Callable[[Callable[..., Shown]], click.Command]:
    """Make a function a command, with `--json`, errors without a traceback, and the exit code that `code` gives."""

    def make(step: Callable[..., Shown]) -> click.Command:
        @wraps(step)
        def invoke(as_json: bool, **options: Any) -> None:
            try:
                # Users' own code may print, and standard output must stay one JSON object.
                with redirect_stdout(sys.stderr) if as_json else nullcontext():
                    result, sections = step(**options)
                if as_json:
                    print(json.dumps(result), flush=True)
                    if result.get("status") == "stopped":
                        print("\n".join(result["reasons"]), file=sys.stderr)
                else:
                    from equipoise.cli.terminal import show

                    show(sections)
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return
            except (EquipoiseError, OSError, KeyboardInterrupt) as error:
                _fail(error, as_json)
            sys.exit(code(result))

        json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
        return json_flag(click.command(name)(invoke))

    return make


def _fail(error: BaseException, as_json: bool) -> None:
    """Print an error without a traceback, and exit with its code."""
    if isinstance(error, OSError):
        error = InputError(f"{error.filename or 'A file'}: {error.strerror or error}. Check the path, and the disk.")
    elif not isinstance(error, EquipoiseError):
        error = Stopped("Stopped on request.")
    text = "\n".join(map(spelled_out, str(error).split("\n")))
    print(text, file=sys.stderr)
    if as_json:
        print(json.dumps({"error": str(error), "problems": error.problems, "exit_code": error.exit_code}))
    sys.exit(error.exit_code)


def text_sections(*lines: str) -> list["Section"]:
    """Return lines of text as the one untitled section of a command's output."""
    from equipoise.results.sections import Section

    return [Section("", "\n".join(lines))]
