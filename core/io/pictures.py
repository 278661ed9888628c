"""Pictures as bytes: those inside a table's cells, and what their headers say."""

import io
from base64 import b64encode
from typing import Any, NamedTuple, Self

from equipoise.errors import InputError
from equipoise.io.files import sha256

MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "MPO": "image/jpeg", "WEBP": "image/webp", "GIF": "image/gif"}
PREVIEW_BYTES, PREVIEW_PIXELS = 60_000, 640


class Picture(NamedTuple):
    """A picture that a message shows. Its bytes are stored once, under the digest."""

    digest: str
    media_type: str
    width: int
    height: int
    size: int


class EmbeddedFile(str):
    """A cell that holds a file's bytes. Its text is a name made from their digest."""

    content: bytes

    @classmethod
    def of(cls, content: bytes) -> Self:
        """Return the cell that holds these bytes."""
        cell = cls(f"embedded://{sha256(content)}")
        cell.content = content
        return cell


def with_embedded_files(value: Any) -> Any:
    """Return a value in which each file, as bytes or as Hugging Face's `{bytes, path}`, is a cell of text."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        value = value["bytes"] or value["path"]
    if isinstance(value, dict):
        return {key: with_embedded_files(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_embedded_files(inner) for inner in value]
    return EmbeddedFile.of(value) if isinstance(value, bytes) else value


def read_picture(content: bytes, name: str) -> Picture:
    """Return what a picture's header says. Raise `InputError` unless it is in a format that every API takes."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "WEBP", "GIF"]) as image:
            picture = Picture(sha256(content), MEDIA_TYPES[str(image.format)], *image.size, len(content))
            image.verify()
    except Exception:  # Pillow's errors have no common class.
        raise InputError(f"{name}: this is not a whole PNG, JPEG, WebP or GIF. Save it as one of those.") from None
    return picture


def preview_address(content: bytes, media_type: str) -> str:
    """Return a picture as a data address for a page. A large one is shrunk, so that the page can hold many."""
    from PIL import Image, ImageOps

    if len(content) > PREVIEW_BYTES:
        try:
            image, shrunk = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA"), io.BytesIO()
            image.thumbnail((PREVIEW_PIXELS, PREVIEW_PIXELS))
            image.save(shrunk, "WEBP", method=0)
            content, media_type = shrunk.getvalue(), "image/webp"
        except (OSError, ValueError):
            pass  # A browser may still show what Pillow cannot decode.
    return f"data:{media_type};base64,{b64encode(content).decode()}"
