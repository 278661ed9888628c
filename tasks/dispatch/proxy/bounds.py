"""The most prompt tokens that a program's request can be billed for. The ceiling rests on this bound."""

from base64 import b64decode
from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.errors import InputError
from equipoise.io.pictures import read_picture
from equipoise.tasks.wire.format import ProxiedFormat
from equipoise.tasks.wire.images import picture_tokens
from equipoise.tasks.wire.prices import prompt_bound

# With these the provider adds input, or bills work, that the request's size does not show.
_UNBOUNDED_FIELDS = (
    "previous_response_id",
    "conversation",
    "prompt",
    "background",
    "web_search_options",
    "mcp_servers",
)
_OWN_TOOLS = ("function", "custom", "bash", "text_editor", "computer", "memory", "apply_patch", "local_shell")
_ADDRESS_KEYS = ("file_id", "file_url", "image_url", "url")
_SEND_IT = "Send the content itself in the request."
_SEND_PAGES = "Send its text, or its pages as PNG, JPEG, WebP or GIF pictures."


class Unbounded(Exception):
    """A part of a request can cost any amount."""

    def __init__(self, part: str, cure: str = _SEND_IT) -> None:
        super().__init__(f"Equipoise cannot bound the cost of {part}. {cure}")


def request_bound(asked: Mapping[str, Any], wire: ProxiedFormat, model: str, body: bytes) -> int:
    """Return the bound for a request, which is sent as `body`. Raise `Unbounded` if it has none."""
    for key in filter(asked.get, _UNBOUNDED_FIELDS):
        raise Unbounded(f'"{key}"')
    for tool in asked["tools"] if isinstance(asked.get("tools"), list) else ():
        kind = str(tool.get("type") or "custom") if isinstance(tool, dict) else "custom"
        if not kind.startswith(_OWN_TOOLS):
            raise Unbounded(f'the provider\'s own tool "{kind[:50]}"', "Use a tool that your program runs.")
    bound = prompt_bound(body, tools="tools" in asked)
    # A picture is billed by its pixels. A plain screenshot has few bytes for them, and a photograph very many.
    for encoded in _attachments(asked[wire.prompt_field]):
        try:
            bound += picture_tokens(read_picture(b64decode(encoded), "it"), model) - len(encoded)
        except (InputError, ValueError):
            raise Unbounded("an attached file that is not a picture", _SEND_PAGES) from None
    return bound


def _attachments(value: Any) -> Iterator[str]:
    """Yield the base64 text of each file in a prompt, and refuse one that it only refers to.

    A tool call's arguments are not searched, since the provider reads them as text.
    """
    if isinstance(value, list):
        for part in value:
            yield from _attachments(part)
    elif isinstance(value, dict):
        if value.get("type") == "item_reference":
            raise Unbounded("a reference to a stored item")
        if value.get("type") == "base64":
            yield str(value.get("data"))
        for key in (*_ADDRESS_KEYS, "file_data"):
            if isinstance(given := value.get(key), str):
                if key in _ADDRESS_KEYS and not given.startswith("data:"):
                    raise Unbounded(f'a file that is given by "{key}"')
                yield given.rpartition(",")[2]
        for key in ("content", "output", "source", "image_url", "file"):
            yield from _attachments(value.get(key))
