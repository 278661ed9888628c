"""A user's application or table as a seat: its keys in the study file, and the files that are frozen with it."""

import ast
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from equipoise.errors import InputError
from equipoise.io.materials import Materials
from equipoise.io.validation import Strict, is_unset

_KEYS = {
    "python": {"function", "files", "uses", "max_cost_usd"},
    "command": {"command", "files", "uses", "max_cost_usd"},
    "http": {"url", "text_path", "cost_path", "files", "max_cost_usd"},
    "file": {"path", "readers"},
}
_TABLE_ENDINGS = ("", ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_NEEDED = {
    "python": ("function", '"app.py:answer"'),
    "command": ("command", '["node", "agent.js"]'),
    "http": ("url", '"http://127.0.0.1:8000/ask"'),
    "file": ("path", '"replies.csv"'),
}
_OF_MODELS = {"price", "prices", "prompt_tokens", "tokens_per_minute", "base_url", "base_url_env"}
_OF_MODELS |= {"server", "loras", "batch"}


class ApplicationKeys(Strict):
    """The keys of a seat that is an application or a table of replies."""

    function: str | None = Field(default=None, exclude_if=is_unset)
    """For `python`: "file.py:name". It takes messages and params, and gives text, or text, cost_usd and fields."""
    command: list[str] = Field(default=[], exclude_if=operator.not_)
    """For `command`: a program and its arguments. It reads messages and params as JSON, and prints its reply."""
    url: str | None = Field(default=None, exclude_if=is_unset)
    """For `http`: where the messages and params are posted."""
    text_path: str | None = Field(default=None, exclude_if=is_unset)
    """For `http`: the dotted path of the text in the reply. By default "text"."""
    cost_path: str | None = Field(default=None, exclude_if=is_unset)
    """For `http`: the dotted path of the call's cost in USD. By default "cost_usd"."""
    max_cost_usd: Annotated[float, Field(ge=0, le=100_000)] | None = Field(default=None, exclude_if=is_unset)
    """The most that one call to an application can cost. The ceiling reserves this much for each call."""
    files: list[str] = Field(default=[], exclude_if=operator.not_)
    """Patterns of further files to freeze with an application, such as "docs/*.txt"."""
    uses: list[str] = Field(default=[], exclude_if=operator.not_)
    """The seats whose models the program calls. Its calls go through a proxy, which meters and stores them."""
    path: Annotated[str, Field(min_length=1)] | None = Field(default=None, exclude_if=is_unset)
    """For `file`: the table of replies, or a folder with a table for each reader."""
    readers: Annotated[int, Field(ge=1, le=10_000, strict=True)] | None = Field(default=None, exclude_if=is_unset)
    """For `file`: how many people share the sheet. By default, the fewest that keep each to one arm of a cluster."""

    @field_validator("path")
    @classmethod
    def _a_table(cls, path: str | None) -> str | None:
        """Refuse a path that is neither a table file nor a folder."""
        place = PurePosixPath(path or "")
        if path and (place.suffix.lower() not in _TABLE_ENDINGS or place.name in ("", "..") or "://" in path):
            raise ValueError("give a file that ends in .xlsx, .csv, .tsv, .json, .jsonl or .parquet, or a folder")
        return path

    @model_validator(mode="before")
    @classmethod
    def _of_its_api(cls, table: Any) -> Any:
        """Refuse a key that belongs to another `api`, and name the seat's model by default."""
        if not isinstance(table, dict):
            return table
        api = str(table.get("api"))
        given = {key for key, value in table.items() if value not in (None, [], False)}
        for key in sorted(given & ApplicationKeys.model_fields.keys() - _KEYS.get(api, set())):
            apis = " or ".join(f'"{name}"' for name, keys in _KEYS.items() if key in keys)
            raise ValueError(f'"{key}" needs api = {apis}')
        if api not in _KEYS:
            return table
        for key in sorted(given & _OF_MODELS):
            kind = "a table" if api == "file" else "an application"
            raise ValueError(f'"{key}" is for a model, and this seat is {kind}. Take it out')
        needed, example = _NEEDED[api]
        if needed not in given:
            raise ValueError(f'api = "{api}" needs the key "{needed}", such as {needed} = {example}')
        return {
            "model": " ".join(map(str, table[needed])) if isinstance(table[needed], list) else table[needed],
            **table,
        }


def freeze_files(name: str, seat: ApplicationKeys, materials: Materials) -> set[str]:
    """Read an application's code and files into the materials, without running it, and return their names."""
    if seat.function and not seat.function.rpartition(":")[0].endswith(".py"):
        raise InputError(f'seats.{name}.function: "{seat.function}" does not name code. Write it as "app.py:answer".')
    return freeze_program(f"seats.{name}", seat.function, seat.command, seat.files, materials)


def freeze_program(
    place: str, reference: str | None, command: Sequence[str], patterns: Sequence[str], materials: Materials
) -> set[str]:
    """Freeze the file of a `reference`, the study's files that a `command` names, what they import, and `patterns`."""
    names = {word for word in command if not Path(word).is_absolute() and len(word) < 200 and materials.has(word)}
    names |= {reference.rpartition(":")[0]} if reference else set()
    for entry in [name for name in names if name.endswith(".py")]:
        waiting = [entry]
        while waiting:
            for file in _imported(waiting.pop(), PurePosixPath(entry).parent, materials):
                if file not in names and materials.glob(file):
                    names.add(file)
                    waiting.append(file)
    for pattern in patterns:
        matches = materials.glob(pattern)
        if not matches:
            raise InputError(f'{place}.files: nothing matches "{pattern}". Paths start at the study\'s folder.')
        names.update(matches)
    for file in names:
        materials.content(file)
    return names


def _imported(file: str, beside_entry: PurePosixPath, materials: Materials) -> Iterator[str]:
    """Yield where a file's imports would be, if they are the user's own modules. Imports in functions count too."""
    try:
        tree = ast.parse(materials.text(file))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file}: this is not valid Python ({error}). Fix it there.") from None
    for node in ast.walk(tree):
        roots = [PurePosixPath(), beside_entry]
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            roots = list(PurePosixPath(file).parents)[node.level - 1 : node.level] if node.level else roots
        else:
            continue
        for path in roots:
            for parts in ([part for part in module.split(".") if part.isidentifier()] for module in modules):
                for end in range(1, len(parts) + 1):
                    yield f"{path.joinpath(*parts[:end])}.py"
                    yield f"{path.joinpath(*parts[:end])}/__init__.py"
