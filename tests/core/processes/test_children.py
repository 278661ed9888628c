"""No process that Equipoise has started outlives it, even after `kill -9`."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support import until

# It starts one process in its own group, and one that leaves as a daemon does. Then it holds the interpreter's lock.
USERS_CODE = """
import re, subprocess
def work():
    subprocess.Popen(["sleep", "300"])
    subprocess.run(["sh", "-c", "sleep 301 &"], start_new_session=True)
    re.match("(a+)+$", "a" * 80 + "b")
def load():
    return work
"""
PARENTS = {
    "function": "from equipoise.processes.user_code import Child; import mine; Child('work', mine.load, 300)()",
    "server": """
import pathlib, sys, time
from equipoise.processes.children import child
with child([sys.executable, "-c", "import mine; mine.work()"], log=pathlib.Path("log"), ready=lambda: True):
    time.sleep(300)
""",
}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the keeper adopt a daemon")
@pytest.mark.parametrize("kind", PARENTS)
def test_kill_9_ends_every_descendant(tmp_path, kind):
    def family_at_work():
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(parent.pid).children(recursive=True)
            return family if sum(member.name() == "sleep" for member in family) == 2 else None

    (tmp_path / "mine.py").write_text(USERS_CODE)
    with subprocess.Popen([sys.executable, "-c", PARENTS[kind]], cwd=tmp_path) as parent:
        try:
            family = until(family_at_work, 60)
        finally:
            parent.kill()
    try:
        until(lambda: not any(map(is_alive, family)), 10)
    finally:
        for member in filter(is_alive, family):
            member.kill()
