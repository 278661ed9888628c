"""Text that the study file takes from another file, as `{ file = "prompts/system.j2" }`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from equipoise.errors import InputError
from equipoise.io.git import material_name
from equipoise.io.materials import Materials
from equipoise.io.validation import Strict


class FileName(Strict):
    """A template given as `{ file = "..." }`."""

    file: str
    """A path from the study's folder."""


class FileText(str):
    """A file's text, less the line feed that editors put at its end."""

    file: str
    revision: str | None
    """The revision in git that the text is from. None for the file on disk."""

    @classmethod
    def read(cls, materials: Materials, file: str, revision: str | None = None) -> Self:
        text = cls(materials.text(material_name(file, revision)).removesuffix("\n"))
        text.file, text.revision = file, revision
        return text


def named_file(value: Any) -> str | None:
    """Return the path in `{ file = "..." }`, or None for any other value."""
    is_file = isinstance(value, dict) and value.keys() == {"file"} and isinstance(value["file"], str)
    return value["file"] if is_file else None


def _as_include(value: Any) -> Any:
    """Turn `{ file = "..." }` into a template that includes the file."""
    file = named_file(value)
    if file is not None:
        return f"{{% include {json.dumps(file, ensure_ascii=False)} %}}"
    if isinstance(value, dict):
        raise ValueError('give a template in quotes, or its path as { file = "..." }')
    return value


TemplateText = Annotated[str, BeforeValidator(_as_include, json_schema_input_type=str | FileName)]
"""A template. One from a file stands as an include of it, so that the file is frozen like any other material."""


def values_from_files(values: Mapping[str, Any], materials: Materials, place: str) -> dict[str, FileText]:
    """Return the text of each of an arm's values that names a file."""
    texts = {}
    for key, value in values.items():
        try:
            if named := _file_and_revision(value):
                texts[key] = FileText.read(materials, *named)
        except InputError as error:
            raise InputError(f"{place}.{key}: {error}") from None
    return texts


def _file_and_revision(value: Any) -> tuple[str, str | None] | None:
    """Return what `{ file = "..." }` or `{ file = "...", git = "..." }` names, or None for any other value."""
    file = named_file(value)
    if file is not None:
        return file, None
    if not (isinstance(value, dict) and "file" in value and value.keys() & {"git", "ref", "rev", "branch"}):
        return None
    file, revision = value["file"], value.get("git")
    is_text = all(isinstance(part, str) and part and part.isprintable() for part in (file, revision))
    if len(value) > 2 or not is_text or ":" in str(revision):
        raise InputError('a file from git takes a path and a revision: { file = "prompt.txt", git = "origin/main" }.')
    return file, revision
