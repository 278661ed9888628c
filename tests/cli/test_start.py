"""Ctrl-C while the command loads."""

import pytest

from tests.support import COMMAND, start, write_study

INTERRUPTED = """
import signal, sys
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
        len("the signal is handled here")
class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            try:
                Finalised() if {how!r} == "in a finaliser" else signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                if {how!r} == "named":
                    named = RuntimeError(f"Error calling function: {{error!r}}")
                else:
                    raise ImportError(name) if {how!r} == "disguised" else error
            if {how!r} == "named":
                raise named
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
import equipoise.cli.__main__
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [("click", "plainly"), ("click", "in a finaliser"), ("equipoise.design.study", "disguised"), ("click", "named")],
)
def test_ctrl_c_during_start_up_stops_with_no_traceback(tmp_path, module, how):
    program = [*COMMAND[:2], "-c", INTERRUPTED.format(module=module, how=how)]
    with start("preflight", write_study(tmp_path), program=program) as process:
        said = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in said, "Stopped on request." in said) == (4, False, True)
