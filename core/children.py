"""Servers that Equipoise starts, and that end when it does, even by `kill -9`.

Run as a script, this file is the keeper: it starts a command, and ends it when its own standard input closes.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path


class ChildFailed(Exception):
    """The server did not come up. The message is the end of its log."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def answers(url: str) -> bool:
    """Whether a server of ours is up. No proxy is asked."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, build_opener

    try:
        with build_opener(ProxyHandler({})).open(url, timeout=2):
            return True
    except (OSError, HTTPException):
        return False


@contextmanager
def child(
    command: Sequence[str],
    *,
    log: Path,
    ready: Callable[[], bool],
    env: Mapping[str, str | None] | None = None,
    timeout_s: float = 300,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Keep a command running for the length of the block, which starts once `ready` says so. Gives its keeper.

    `env` is laid over this process's environment, and None there takes a variable out.
    """
    with log.open("wb") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None},
            start_new_session=True,  # Ctrl-C must not reach it while calls are still landing.
        )
    try:
        deadline = time.monotonic() + timeout_s
        while not ready():
            if keeper.poll() is not None or time.monotonic() > deadline:
                raise ChildFailed("\n".join(log.read_text(errors="replace").splitlines()[-5:]))
            time.sleep(0.1)
        yield keeper
    finally:
        keeper.communicate()


def _keep(command: Sequence[str]) -> int:
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_with_parent() -> None:
        os.read(0, 1)
        process.terminate()
        time.sleep(10)
        process.kill()

    threading.Thread(target=end_with_parent, daemon=True).start()
    return process.wait()


if __name__ == "__main__":
    sys.exit(_keep(sys.argv[1:]))
