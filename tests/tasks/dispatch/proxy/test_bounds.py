"""What a program's request reserves under the ceiling."""

import io
import json
import random
from base64 import b64encode

import pytest
from PIL import Image

from equipoise.spec.seats import Seat
from equipoise.tasks.dispatch.proxy.requests import Refusal, inner_request
from equipoise.tasks.wire import FORMATS


def as_base64(image):
    image.save(file := io.BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()


SCREENSHOT = as_base64(Image.new("RGB", (1280, 800)))
PHOTOGRAPH = as_base64(Image.frombytes("L", (1280, 800), random.Random(1).randbytes(1280 * 800)))
PDF = b64encode(b"%PDF-1.7 of any number of pages").decode()


def shown(part, key="messages"):
    return {key: [{"role": "user", "content": [part]}]}


def block(kind, media_type, data):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def address(data):
    return f"data:image/png;base64,{data}"


def bound_of(api, asked, model="m"):
    seat = Seat(api=api, model=model, base_url="http://127.0.0.1:9")
    return inner_request(json.dumps({"model": model, **asked}).encode(), FORMATS[api], {"one": seat}, None).prompt_bound


@pytest.mark.parametrize("picture", [SCREENSHOT, PHOTOGRAPH], ids=["few bytes", "many bytes"])
@pytest.mark.parametrize(
    ("api", "showing"),
    [
        ("openai-chat", lambda data: shown({"type": "image_url", "image_url": {"url": address(data)}})),
        ("openai-responses", lambda data: shown({"type": "input_image", "image_url": address(data)}, "input")),
        ("openai-responses", lambda data: {"input": [{"output": {"image_url": address(data)}}]}),
        ("anthropic", lambda data: shown(block("image", "image/png", data))),
        ("anthropic", lambda data: shown({"type": "tool_result", "content": [block("image", "image/png", data)]})),
    ],
)
@pytest.mark.parametrize(("model", "tokens"), [("gpt-4o-mini", 2833 + 6 * 5667), ("m", 2460)])
def test_a_picture_is_reserved_for_by_its_pixels_and_not_by_its_bytes(api, showing, picture, model, tokens):
    assert tokens < bound_of(api, showing(picture), model) < tokens + 1000


@pytest.mark.parametrize(
    ("api", "asked"),
    [
        ("openai-chat", shown({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}})),
        ("openai-responses", shown({"type": "input_file", "file_data": PDF}, "input")),
        ("anthropic", shown(block("document", "application/pdf", PDF))),
        ("openai-chat", shown({"type": "image_url", "image_url": {"url": "data:image/png;base64,é"}})),
    ],
)
def test_a_file_whose_cost_its_size_does_not_show_is_refused(api, asked):
    with pytest.raises(Refusal, match=r"cannot bound the cost of an attached file .* Send its text"):
        bound_of(api, asked)


def test_a_picture_that_is_only_referred_to_is_refused():
    with pytest.raises(Refusal, match='a file that is given by "url"'):
        bound_of("openai-chat", shown({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}))
