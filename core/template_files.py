"""Text that the study file takes from another file, as `{ file = "prompts/system.j2" }`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from equipoise.errors import InputError
from equipoise.materials import Materials
from equipoise.validation import Strict


class FileName(Strict):
    file: str
    """A path from the study's folder."""


class FileText(str):
    """A file's text, less the line feed that editors put at its end."""

    file: str

    @classmethod
    def read(cls, materials: Materials, file: str) -> Self:
        text = cls(materials.text(file).removesuffix("\n"))
        text.file = file
        return text


def named_file(value: Any) -> str | None:
    is_file = isinstance(value, dict) and value.keys() == {"file"} and isinstance(value["file"], str)
    return value["file"] if is_file else None


def _as_include(value: Any) -> Any:
    if (file := named_file(value)) is not None:
        return f"{{% include {json.dumps(file, ensure_ascii=False)} %}}"
    if isinstance(value, dict):
        raise ValueError('give a template in quotes, or its path as { file = "..." }')
    return value


TemplateText = Annotated[str, BeforeValidator(_as_include, json_schema_input_type=str | FileName)]
"""A template. One from a file stands as an include of it, so that the file is frozen like any other material."""


def values_from_files(values: Mapping[str, Any], materials: Materials, place: str) -> dict[str, FileText]:
    """The text of each of an arm's values that names a file."""
    texts = {}
    for key, value in values.items():
        if (file := named_file(value)) is not None:
            try:
                texts[key] = FileText.read(materials, file)
            except InputError as error:
                raise InputError(f"{place}.{key}: {error}") from None
    return texts
