"""Checks a table of settings, words pydantic's errors as ours, and keeps what is sound for later checks."""

import re
from collections.abc import Sequence
from copy import deepcopy
from difflib import get_close_matches
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from equipoise.errors import suggest
from equipoise.io.differences import place

Model = TypeVar("Model", bound=BaseModel)
Path = Sequence[str | int]
_PARAMETER = re.compile(
    r"temperature|(top|min)_[pk]|(max|min)_(\w+_)?tokens|seed|stop(_sequences)?|\w+_penalty|(top_)?logprobs|logit_bias"
    r"|reasoning(_\w+)?|thinking|effort|verbosity|service_tier|speed|response_format|store|provider|extra_body"
)


def _compiles(pattern: str) -> str:
    """Return the pattern, and raise ValueError unless it is a regular expression."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression ({error})") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


def is_unset(value: object) -> bool:
    """Return whether a key is unset, so that `exclude_if` keeps a later release's key out of an older design."""
    return value is None


class Strict(BaseModel):
    """A frozen table that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def salvage(
    model: type[Model], raw: Any, *, file: str, prefix: Path = (), beside: Sequence[str] = ()
) -> tuple[Model | None, list[str]]:
    """Return the model made from `raw` without its faulty keys, and the faults.

    A list is cut at its first faulty entry, so that the places of what remains keep their numbers. `beside` are
    the keys of the same table that another model reads, and are given only for a whole study file.
    """
    raw = deepcopy(raw)
    faults: dict[str, str] = {}
    for round_ in range(8):
        try:
            return model.model_validate(raw), list(faults.values())
        except ValidationError as invalid:
            errors = invalid.errors()
        paths = [_path_in(raw, error) for error in errors]
        for error, path in zip(errors, paths, strict=True):
            if round_ == 0:
                where, cause = place((*prefix, *path)), _cause(model, error, path, beside)
                faults.setdefault(where, f"{file}: {where + ': ' if where else ''}{cause}")
        doomed = [path[:-1] if error["type"] == "missing" else path for error, path in zip(errors, paths, strict=True)]
        if not all(doomed):
            break
        for path in doomed:
            _remove(raw, path)
    return None, list(faults.values())


def _path_in(raw: Any, error: ErrorDetails) -> list[str | int]:
    """Return the error's place in the file, without the steps that pydantic adds for unions."""
    path: list[str | int] = []
    for step in error["loc"]:
        if (isinstance(raw, dict) and step in raw) or (isinstance(raw, list) and step in range(len(raw))):
            raw = raw[step]  # type: ignore[index]
            path.append(step)
    return [*path, error["loc"][-1]] if error["type"] == "missing" else path


def _remove(raw: Any, path: Path) -> None:
    """Delete the value at a path. In a list, the entries after it go too."""
    try:
        for step in path[:-1]:
            raw = raw[step]
        del raw[slice(path[-1], None) if isinstance(raw, list) else path[-1]]
    except (KeyError, IndexError):
        pass  # Its parent went first.


def _cause(model: type[BaseModel], error: ErrorDetails, path: Path, beside: Sequence[str]) -> str:
    """Return a pydantic validation error in plain words, with its cure where one is known."""
    # The value itself is never repeated: it may be a key pasted in the wrong place.
    match error["type"]:
        case "extra_forbidden" if path[-1] in ("api_key", "key", "token"):
            return 'a key is never in the file. Put it in an environment variable, and name that in "api_key_env".'
        case "extra_forbidden" if _PARAMETER.fullmatch(str(path[-1])) and "params" in _keys_at(model, path[:-1]):
            return f'this is a parameter of the request, so it goes in "params": params = {{ {path[-1]} = ... }}'
        case "extra_forbidden" if beside and (home := _home_of(model, str(path[-1]), path[:-1])):
            return f"this key belongs {home}. Move it there."
        case "extra_forbidden":
            known = _keys_at(model, path[:-1]) if path[:-1] else [*beside, *_keys_at(model, ())]
            return f"unknown key. {suggest(str(path[-1]), known)}"
        case "missing":
            return "this key is required. Add it."
        case "literal_error":
            options = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"not a known value. {suggest(str(error['input']), options)}"
        case "list_type" if isinstance(error["input"], dict):
            return f"this must be a list. Head each of its tables with two pairs of brackets: [[{path[-1]}]]"
        case "model_type" | "dict_type":
            return "this must be a table."
        case "string_pattern_mismatch" if error["ctx"]["pattern"].startswith(r"^\w"):
            return "a name has up to 100 letters, digits, spaces and the marks . + = - _"
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "this should")
    return cause if cause.endswith((".", "?")) else f"{cause}."


def _home_of(model: type[BaseModel], key: str, table: Path) -> str | None:
    """Return the one other table that has this key. In TOML, a line added at the end falls into the last table."""
    if get_close_matches(key, _keys_at(model, table), cutoff=0.75):
        return None
    homes = [f"under [{name}]" for name in _keys_at(model, ()) if key in _keys_at(model, [name])]
    if key in _keys_at(model, ()) and not _keys_at(model, [key]) and not _keys_at(model, [key, 0]):
        homes.append("at the top of the file, above the first table")
    return homes[0] if len(homes) == 1 else None


def _keys_at(kind: Any, path: Path) -> list[str]:
    """Return the keys that a type allows in the table at a path."""
    origin = get_origin(kind)
    if origin in (Union, UnionType, Annotated):
        return [key for option in get_args(kind) for key in _keys_at(option, path)]
    if origin in (list, dict) and path:
        return _keys_at(get_args(kind)[-1], path[1:])
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return []
    kinds = getattr(kind, "kinds", {"": kind}).values()
    fields = {field.alias or name: field for kind in kinds for name, field in kind.model_fields.items()}
    if not path:
        return list(fields)
    return _keys_at(fields[str(path[0])].annotation, path[1:]) if path[0] in fields else []
