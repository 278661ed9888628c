"""The entry point of the `equipoise` command. It handles signals before it loads anything slow."""

import gc
import os
import signal
import sys


def main() -> None:
    """Set up the process's streams and signals, and run the command line."""
    gc.set_threshold(150_000, 50)  # Imports and plans make many objects and few cycles.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, the command goes on.
        signal.signal(signal.SIGHUP, _stop_on_hang_up)
    sys.unraisablehook = _repeat_lost_ctrl_c
    try:
        from equipoise.cli.main import equipoise

        equipoise()
    except (Exception, KeyboardInterrupt) as error:
        if not _is_from_ctrl_c(error):
            raise
        from equipoise.errors import ExitCode

        print("Stopped on request.", file=sys.stderr)
        sys.exit(ExitCode.STOPPED)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Exit handlers would print a traceback for it.
        gc.freeze()  # Spares the exit a walk over everything.


def _is_from_ctrl_c(error: BaseException | None) -> bool:
    """Tell whether Ctrl-C caused an error. A library that is interrupted as it loads may raise an error of its own."""
    while error:
        if "KeyboardInterrupt" in repr(error):  # Pydantic keeps only the name of the error that it replaces.
            return True
        error = error.__cause__ or error.__context__
    return False


def _repeat_lost_ctrl_c(lost: "sys.UnraisableHookArgs") -> None:
    """Signal Ctrl-C again if it came during a finaliser, where Python would print it and go on."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        import threading

        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def _stop_on_hang_up(*_: object) -> None:
    """Treat a closed terminal as one polite kill, which lets the calls in flight land."""
    signal.signal(signal.SIGHUP, lambda *_: None)  # The shell and the kernel each send one.
    for stream in (1, 2):
        try:
            os.write(stream, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    signal.raise_signal(signal.SIGTERM)
