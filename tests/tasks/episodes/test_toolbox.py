"""The processes in which an agent's tools run."""

from contextlib import closing

from equipoise.io.files import sha256
from equipoise.tasks.episodes.toolbox import ForkedToolboxes, ToolSource
from equipoise.units.messages import ToolCall
from tests.support import until

TOOLS = b"""
import os

class Family:
    def parent(self) -> int:
        return os.getppid()

    def orphan(self) -> None:
        os.kill(os.getppid(), 9)
"""


def test_the_process_that_forks_for_tools_is_started_again_when_it_has_died(tmp_path):
    (tmp_path / "family.py").write_bytes(TOOLS)
    source = ToolSource("family.py:Family", ())
    with closing(ForkedToolboxes(tmp_path, {"family.py": sha256(TOOLS)}, 30, lambda unit: (source, {}))) as toolboxes:
        with closing(toolboxes.open(None)) as tools:
            first = tools.use(ToolCall("parent", {}))
            tools.use(ToolCall("orphan", {}))
        until(lambda: all(parent.has_ended for parent, _ in toolboxes._parents.values()))
        with closing(toolboxes.open(None)) as tools:
            second = tools.use(ToolCall("parent", {}))
    assert not (first.is_error or second.is_error) and first.text != second.text
