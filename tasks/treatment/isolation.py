"""Runs code that can only be set through its environment, in a child process for each arm."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from equipoise.io.materials import Materials
from equipoise.processes.user_code import Child


class Returned(NamedTuple):
    """What a user's function returned in its child process."""

    value: Any
    env: Mapping[str, str | None]
    """The arm's variables as the child had them during the call, for `Record.applied`."""


class Isolated:
    """A user's function in a process of its own. Arguments and values are JSON, and calls take turns."""

    def __init__(self, materials: Materials, reference: str, env: Mapping[str, str | None], timeout_s: float) -> None:
        self.env = env
        """The arm's definition, for `Stage.settings`. None is a variable that must be unset."""
        file = reference.rpartition(":")[0]
        source = {file: materials.content(file)} if file.endswith(".py") else {}
        self._child = Child(reference, partial(_load, materials.folder, source, reference, list(env)), timeout_s, env)
        # The parent never imports the code, so the child says which of the study's files to freeze.
        for name in self._child(None):
            materials.content(name)

    def __call__(self, *arguments: Any) -> Returned:
        return Returned(*json.loads(self._child(json.dumps(arguments))))


def _load(folder: Path, source: Mapping[str, bytes], reference: str, watched: Sequence[str]) -> Callable[..., Any]:
    """In the child: load the user's function, and return the wrapper that calls it with JSON."""
    materials = Materials(folder, source)
    function = materials.code(reference)

    def call(arguments: str | None) -> Any:
        if arguments is None:
            return list(materials.files)
        before = {name: os.environ.get(name) for name in watched}
        value = function(*json.loads(arguments))
        # A variable that changed during the call had no one value, so it is left out of the record.
        env = {name: held for name, held in before.items() if os.environ.get(name) == held}
        return json.dumps([value, env], allow_nan=False)

    return call


def isolate(
    materials: Materials, reference: str, environments: Mapping[str, Mapping[str, str]], *, timeout_s: float = 120
) -> dict[str, Isolated]:
    """Return, for each arm, the function that "file.py:name" names, in a child process with that arm's variables.

    A variable that only other arms set is unset, so that the user's shell cannot treat the control.
    """
    names = sorted({name for env in environments.values() for name in env})
    return {
        arm: Isolated(materials, reference, {name: env.get(name) for name in names}, timeout_s)
        for arm, env in environments.items()
    }
