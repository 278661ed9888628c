"""A user's application as a seat: its keys in the study file, and the files that are frozen with it."""

import ast
import operator
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field, model_validator

from equipoise.errors import InputError
from equipoise.materials import Materials
from equipoise.validation import Strict, is_unset

_KEYS = {
    "python": {"function", "files", "uses", "max_cost_usd"},
    "http": {"url", "text_path", "cost_path", "files", "max_cost_usd"},
}
_OF_MODELS = {"price", "prompt_tokens", "tokens_per_minute", "base_url", "base_url_env", "server", "loras", "batch"}


class ApplicationKeys(Strict):
    function: str | None = Field(default=None, exclude_if=is_unset)
    """For `python`: "file.py:name". It takes messages and params, and gives text, or text, cost_usd and fields."""
    url: str | None = Field(default=None, exclude_if=is_unset)
    """For `http`: where the messages and params are posted."""
    text_path: str | None = Field(default=None, exclude_if=is_unset)
    """For `http`: the dotted path of the text in the reply. By default "text"."""
    cost_path: str | None = Field(default=None, exclude_if=is_unset)
    """For `http`: the dotted path of the call's cost in USD. By default "cost_usd"."""
    max_cost_usd: Annotated[float, Field(ge=0, le=100_000)] | None = Field(default=None, exclude_if=is_unset)
    """What one call to an application reserves."""
    files: list[str] = Field(default=[], exclude_if=operator.not_)
    """Patterns of further files to freeze with an application, such as "docs/*.txt"."""
    uses: list[str] = Field(default=[], exclude_if=operator.not_)
    """For `python`: local seats to serve for it. The address of "small" is in the variable EQUIPOISE_URL_SMALL."""

    @model_validator(mode="before")
    @classmethod
    def _of_its_api(cls, table: Any) -> Any:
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
            raise ValueError(f'"{key}" is for a model, and this seat is an application. Take it out')
        needed, example = ("function", "app.py:answer") if api == "python" else ("url", "http://127.0.0.1:8000/ask")
        if needed not in given:
            raise ValueError(f'api = "{api}" needs the key "{needed}", such as {needed} = "{example}"')
        return {"model": table[needed], **table}


def freeze_files(name: str, seat: ApplicationKeys, materials: Materials) -> set[str]:
    """Read an application's code and files into the materials, without running it, and give their names."""
    names: set[str] = set()
    for pattern in seat.files:
        if not (found := materials.glob(pattern)):
            raise InputError(f'seats.{name}.files: nothing matches "{pattern}". Paths start at the study\'s folder.')
        names.update(found)
    waiting = [entry := seat.function.rpartition(":")[0]] if seat.function else []
    if waiting and not entry.endswith(".py"):
        raise InputError(f'seats.{name}.function: "{seat.function}" does not name code. Write it as "app.py:answer".')
    code = set(waiting)
    while waiting:
        for file in _imported(waiting.pop(), PurePosixPath(entry).parent, materials):
            if file not in code and materials.glob(file):
                code.add(file)
                waiting.append(file)
    for file in names:
        materials.content(file)
    return names | code


def _imported(file: str, beside_entry: PurePosixPath, materials: Materials) -> Iterator[str]:
    """Where the modules that a file imports would be, if they are the user's own. Imports in functions count too."""
    try:
        tree = ast.parse(materials.text(file))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file}: this is not valid Python ({error}). Mend it there.") from None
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
