"""The script inside the sandbox. It reads its order from standard input, and reports on the pipe that it is given."""

import json
import os
import resource
import signal
import sys
from types import ModuleType


def run_sources(setup: str, code: str, tests: str) -> None:
    """Run the sources in one module. Only the tests run as `__main__`, so a reply's own demonstration is skipped."""
    module = sys.modules["solution"] = ModuleType("solution")
    # An indented reply is the body of the function that the setup begins.
    for source in [f"{setup}\n{code}"] if code[:1].isspace() else [setup, code]:
        exec(compile(source, "solution.py", "exec"), vars(module))
    module.__name__, sys.modules["__main__"] = "__main__", module
    try:
        exec(compile(tests, "tests.py", "exec"), vars(module))
    except SystemExit as stop:
        last = stop.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        if stop.code or not last or last.tb_frame.f_globals["__name__"] != "unittest.main":
            raise


def main() -> None:
    """Set the resource limits, run the code and its tests, and report how they ended."""
    order, report, write, leave = json.load(sys.stdin), int(sys.argv.pop()), os.write, os._exit
    sys.path += order["packages"]
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    for name, most in order["limits"].items():
        # A second's grace lets the signal that names the cause come before the one that only kills.
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most + (name == "CPU")))
    write(report, b"started\n")
    try:
        run_sources(*order["sources"])
        said = order["proof"]
    except BaseException as error:
        said = f"{type(error).__name__}: {error}"[:300].removesuffix(": ")
    write(report, said.encode(errors="replace"))
    leave(0)


if __name__ == "__main__":
    main()
