"""Runs users' code in child processes, where a hang or a crash costs one call and no more.

Run as a module, this file is the child.
"""

import copyreg
import gc
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection, Pipe
from queue import Empty, LifoQueue, SimpleQueue
from time import monotonic
from types import MappingProxyType
from typing import Any

from equipoise.errors import EquipoiseError, InputError, describe
from equipoise.processes.children import end_kept, start_kept

LOADING_S = 600
SAME_ORDER = {"PYTHONHASHSEED": "0"}
"""For code that a resume runs again. Its sets then keep their order, so that it repeats its requests."""
Load = Callable[[], Callable[..., Any]]
"""Called once in the child, to give the function. It must be picklable."""

copyreg.pickle(MappingProxyType, lambda mapping: (dict, (dict(mapping),)))  # type: ignore[arg-type, return-value]


class ChildError(Exception):
    """The user's code raised, hung, or ended its process."""

    def __init__(self, what: str, began: float) -> None:
        super().__init__(what)
        self.seconds = monotonic() - began


class Child:
    """One function in a process of its own, which is started again after a hang or a crash. Calls take turns."""

    def __init__(self, name: str, load: Load, timeout_s: float, env: Mapping[str, str | None] | None = None) -> None:
        self.timeout_s = timeout_s
        self._name, self._load, self._env, self._turn = name, load, env or {}, threading.Lock()
        self._loaded, self._request_ids = False, count(1)
        self._start()

    def __call__(self, *arguments: Any) -> Any:
        """Call the function. Raise `InputError` if it cannot be loaded, and `ChildError` if this call fails."""
        with self._turn:
            if self.has_ended:
                self.end()
                self._start()
            if not self._loaded:
                try:
                    self._ask((sys.path,), LOADING_S)
                    self._ask((self._load,), LOADING_S)
                except ChildError as error:
                    self.end()
                    raise InputError(str(error)) from None
                self._loaded = True
            return self._ask(arguments, self.timeout_s)

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def end(self) -> None:
        self._end()

    def _start(self) -> None:
        self._line, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-u", "-m", "equipoise.processes.user_code", str(theirs.fileno())]
            # What the code prints goes to standard error, where it cannot spoil our own JSON.
            self._process = start_kept(command, env=self._env, grace_s=0, output=2, pass_fds=[theirs.fileno()])
        self._loaded, self._end = False, weakref.finalize(self, end_kept, self._process)

    def _ask(self, arguments: tuple[Any, ...], timeout_s: float) -> Any:
        began, request_id, answered_id = monotonic(), next(self._request_ids), None
        try:
            self._line.send((request_id, arguments))
            while answered_id != request_id:  # A reply to any other request must never pass for this one's.
                if not self._line.poll(max(began + timeout_s - monotonic(), 0)):
                    self.end()
                    raise ChildError(f"{self._name} gave no answer in {timeout_s:g} s", began)
                answered_id, value, fault = self._line.recv()
        except (OSError, EOFError):
            self.end()
            raise ChildError(f"{self._name} ended its process", began) from None
        if fault:
            raise ChildError(fault if not self._loaded else f"{self._name} raised {fault}", began)
        return value


class Pool:
    """Up to `most` children that do the same work. A call waits `patience_s` for a free one before another starts."""

    def __init__(self, start: Callable[[], Child], most: int, patience_s: float = 0) -> None:
        self._start, self._patience_s = start, patience_s
        self._threads = ThreadPoolExecutor(most)
        self._closed = False
        self._children = [start()]
        self._free: LifoQueue[Child] = LifoQueue()
        self._free.put(self._children[0])

    def submit(self, *arguments: Any) -> "Future[Any]":
        return self._threads.submit(self._call, arguments)

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.end()

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        """Run one call in a free child, and start another child if none comes free in time."""
        try:
            child = self._free.get(timeout=self._patience_s)
        except Empty:
            self._children.append(child := self._start())
        try:
            return None if self._closed else child(*arguments)
        finally:
            self._free.put(child)


def _exit_status(error: BaseException) -> int:
    """Return the status with which Python would exit on this exception."""
    code = error.code if isinstance(error, SystemExit) else 1
    return code if isinstance(code, int) else int(code is not None)


def _serve(line: Connection) -> None:
    """In the child: load the function, and then answer the parent's calls until it hangs up."""
    asked: SimpleQueue[tuple[int, tuple[Any, ...]]] = SimpleQueue()
    own_pid = os.getpid()

    def listen() -> None:
        try:
            while True:
                asked.put(line.recv())
        finally:
            os.killpg(0, signal.SIGKILL)  # The parent has gone, and the keeper may have been killed with it.

    def answer(work: Callable[..., Any], *, send_value: bool = True) -> Any:
        request_id, arguments = asked.get()
        value = None
        try:
            value = work(*arguments)
            end_if_forked(0)
            line.send((request_id, value if send_value else None, None))
        except (Exception, SystemExit) as error:
            end_if_forked(_exit_status(error))
            line.send((request_id, None, str(error) if isinstance(error, EquipoiseError) else describe(error)))
        return value

    def end_if_forked(status: int) -> None:
        """End a copy of this process that the user's code forked and let return, so that only the original answers."""
        if os.getpid() != own_pid:
            os._exit(status)

    os.set_inheritable(line.fileno(), False)
    os.register_at_fork(after_in_child=line.close)  # A copy that held the line open would hide a crash.
    threading.Thread(target=listen, daemon=True).start()
    answer(lambda paths: sys.path.extend(path for path in paths if path not in sys.path))
    function = answer(lambda load: load(), send_value=False)
    gc.freeze()
    gc.enable()
    while True:
        answer(function)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # A service's stop signals every process, and the call must end.
    gc.disable()  # Until the code has loaded: imports make little garbage, and looking for it slows them.
    with suppress(ConnectionError):  # The parent was killed during a call.
        _serve(Connection(int(sys.argv[1])))
