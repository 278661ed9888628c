"""The keeper process: it runs a command, and ends all that the command has started once its own parent has gone.

Usage: GRACE_S COMMAND... A byte on standard input, or the end of that input, ends the command. This file runs as a
script with the standard library alone, so that it starts quickly.
"""

# ruff: noqa: PTH123, PTH208 (pathlib is slow to import)
import os
import signal
import sys
import threading
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36


def keep(grace_s: float, command: list[str]) -> int:
    """Run the command, and return its exit code once none of its descendants is left."""
    _adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: None)  # A service's stop signals every process, and the keeper goes last.
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    leader = os.posix_spawnp(command[0], command, os.environ, file_actions=no_input, setpgroup=0)
    os.closerange(3, 1 + max(map(int, os.listdir("/dev/fd"))))  # Pipes must close when the command dies.

    def end_with_parent() -> None:
        os.read(0, 1)
        with suppress(OSError):
            os.kill(leader, signal.SIGTERM)
            time.sleep(grace_s)
            os.kill(leader, signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()
    ended, status = os.wait()
    while ended != leader:
        ended, status = os.wait()
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    with suppress(OSError):
        while orphans := _children():
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
    return os.waitstatus_to_exitcode(status)


def _adopt_orphans() -> None:
    """On Linux, become the parent of each orphaned descendant, also of one that has left the process group."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> list[int]:
    """Return the ids of this process's children, from Linux's /proc."""
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


if __name__ == "__main__":
    sys.exit(keep(float(sys.argv[1]), sys.argv[2:]))
