"""Pictures in requests. A stored request holds a reference to each, which its bytes replace as it is sent."""

import math
import re
from base64 import b64encode
from collections.abc import Callable

from equipoise.io.pictures import Picture
from equipoise.results.records import Json
from equipoise.units.messages import Message

# No text can pass for a reference, since a quote inside a JSON string is escaped.
_REFERENCE = re.compile(
    rb'\{"\$image":"([0-9a-f]{64})","type":"(image/\w+)","size":\[(\d{1,9}),(\d{1,9}),(\d{1,10})\],"as":"(url|base64)"\}'
)
_MODEL = re.compile(rb'"model":"([^"]*)"')
LEAST_TOKENS = 1500
"""Enough for the models that charge by the tile or by the picture, however small it is."""
PATCH_PIXELS, MOST_TOKENS_A_PATCH = 32, 2.46


def reference(picture: Picture, form: str) -> Json:
    """Return what stands for a picture in a stored request. `form` is "url" for a data address, or "base64"."""
    size = [picture.width, picture.height, picture.size]
    return {"$image": picture.digest, "type": picture.media_type, "size": size, "as": form}


def content_of(message: Message, image_part: Callable[[Picture], Json], text_type: str = "text") -> str | list[Json]:
    """Return a message's content: its text alone, or its pictures followed by any text."""
    if not message.images:
        return message.content
    text = [{"type": text_type, "text": message.content}] if message.content.strip() else []
    return [*map(image_part, message.images), *text]


def pictures_in(body: bytes) -> list[Picture]:
    """Return the pictures to which a stored request refers, in order."""
    return [
        Picture(digest.decode(), media_type.decode(), int(width), int(height), int(size))
        for digest, media_type, width, height, size, _ in _REFERENCE.findall(body)
    ]


def with_pictures(body: bytes, content_of_digest: Callable[[str], bytes | None]) -> bytes:
    """Return a stored request as it is sent. A reference to anything that the run did not freeze stays as it is."""

    def spelled(match: re.Match[bytes]) -> bytes:
        content = content_of_digest(match[1].decode())
        prefix = b"data:%b;base64," % match[2] if match[6] == b"url" else b""
        return match[0] if content is None else b'"%b%b"' % (prefix, b64encode(content))

    return _REFERENCE.sub(spelled, body)


def sent_bytes(body: bytes) -> int:
    """Return the most bytes that a stored request has once its pictures are in it."""
    return len(body) + sum(4 * math.ceil(picture.size / 3) for picture in pictures_in(body))


def picture_tokens(picture: Picture, model: str) -> int:
    """Return the most prompt tokens that a picture can cost, by the dearest of the vendors' published rules."""
    if "4o-mini" in model:  # It alone charges some thirty times as many tokens, at a lower price each.
        scale = min(1, 2048 / max(picture.width, picture.height), 768 / min(picture.width, picture.height))
        return 2833 + 5667 * math.ceil(picture.width * scale / 512) * math.ceil(picture.height * scale / 512)
    patches = math.ceil(picture.width / PATCH_PIXELS) * math.ceil(picture.height / PATCH_PIXELS)
    return max(LEAST_TOKENS, math.ceil(patches * MOST_TOKENS_A_PATCH))


def tokens_of_pictures(body: bytes) -> int:
    """Return the most prompt tokens that a stored request's pictures can cost."""
    pictures = pictures_in(body)
    model = _MODEL.search(body) if pictures else None
    return sum(picture_tokens(picture, model[1].decode() if model else "") for picture in pictures)
