"""Pictures in prompts. All replies are simulated."""

import io
import json
import re
import sqlite3
from base64 import b64decode
from contextlib import closing

import polars as pl
import pytest
from PIL import Image
from playwright.sync_api import expect

import equipoise
from equipoise.errors import DesignChanged, InputError
from equipoise.io.files import sha256
from equipoise.io.pictures import Picture
from equipoise.tasks.wire.images import picture_tokens, reference
from tests.batch_provider import BatchProvider
from tests.provider import Say
from tests.support import edit, run_plain, shared, write_study

APIS = ["openai-chat", "openai-responses", "anthropic"]


def drawn(number, format="PNG"):
    Image.new("RGB", (40 + number, 30), (number * 20, 0, 0)).save(file := io.BytesIO(), format)
    return file.getvalue()


def picture_study(tmp_path, provider, **parts):
    folder = write_study(tmp_path / "study", provider.url, **parts)
    rows = "".join(f"q{n},Question {n}?,yes,{n}.png\n" for n in range(6))
    (folder / "items.csv").write_text(f"id,question,answer,picture\n{rows}")
    for n in range(6):
        (folder / f"{n}.png").write_bytes(drawn(n))
    edit(folder, "[prompt]", '[prompt]\nimages = ["{{ picture }}"]')
    return folder


def arrived(call):
    """The media type and the bytes of each picture in a call, read as each vendor documents them."""
    found = []
    for message in call.body.get("messages") or call.body["input"]:
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part["type"] == "image":
                found.append((part["source"]["media_type"], b64decode(part["source"]["data"], validate=True)))
            elif part["type"] in ("image_url", "input_image"):
                url = part["image_url"]["url"] if part["type"] == "image_url" else part["image_url"]
                media_type, data = re.fullmatch("data:(.+);base64,(.+)", url).groups()
                found.append((media_type, b64decode(data, validate=True)))
    return found


def shows_its_own(call):
    return arrived(call) == [("image/png", drawn(int(re.search(r"Question (\d)", call.text)[1])))]


@pytest.mark.parametrize("api", APIS)
def test_real_pictures_arrive_byte_for_byte_and_are_stored_once(tmp_path, provider, api):
    source, folder = shared("data/images"), write_study(tmp_path / "study", provider.url, api=api)
    edit(folder, "items.csv", str(source / "questions.jsonl"))
    edit(folder, 'user = "{{ question }}', 'images = ["{{ image }}"]\nuser = "{{ image }}\\n{{ question }}')
    assert run_plain(folder)["verification"]["verified"]
    assert len(provider.calls) == 40
    for call in provider.calls:
        assert arrived(call) == [("image/png", (source / call.text.split()[0]).read_bytes())]
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger:
        blobs = [content for (content,) in ledger.execute("SELECT content FROM blobs")]
    assert sum(content.startswith(b"\x89PNG") for content in blobs) == 20
    assert not any(b"iVBORw0KGgo" in content for content in blobs)


def test_an_arm_may_differ_by_its_picture_only_if_the_contract_says_so(tmp_path, provider, request):
    folder = picture_study(tmp_path, provider, more="[contract]\nparams = ['temperature']")
    edit(folder, '["{{ picture }}"]', '["{{ shown }}"]')
    edit(folder, 'hint = ""', 'hint = ""\nshown = ""')
    edit(folder, 'hint = " HINT"', 'hint = ""\nshown = "{{ picture }}"')
    assert "set images = true" in equipoise.preflight(folder)["problems"][0]
    edit(folder, "params = ['temperature']", "images = true")
    edit(folder, 'hint = ""\nshown = ""', 'hint = "!"\nshown = ""')
    assert "differ outside" in equipoise.preflight(folder)["problems"][0]
    edit(folder, 'hint = "!"', 'hint = ""')
    provider.answer = lambda call: "yes" if shows_its_own(call) else "no"
    assert run_plain(folder)["contrasts"][0]["estimate"] == 1
    page = request.getfixturevalue("chromium").new_page()
    page.goto((folder / "runs/1/report.html").as_uri())
    expect(page.locator(".unit img")).to_have_count(6)
    expect(page.locator(".unit img").last).to_have_js_property("naturalWidth", 45)


def test_a_changed_picture_is_a_changed_design_and_reuse_pays_for_it_alone(tmp_path, provider):
    folder = picture_study(tmp_path, provider)
    run_plain(folder)
    (folder / "2.png").write_bytes(drawn(2, "JPEG"))
    with pytest.raises(DesignChanged, match=r"2\.png"):
        run_plain(folder)
    assert run_plain(folder, new=True, reuse=True, reason="Another picture")["verification"]["verified"]
    assert [arrived(call) for call in provider.calls[12:]] == [[("image/jpeg", drawn(2, "JPEG"))]] * 2
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE blobs SET content = ? WHERE digest = ?", [drawn(1), sha256(drawn(0))])
    assert any("0.png" in mismatch for mismatch in equipoise.verify(folder)["mismatches"])


@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
def test_each_turn_of_a_batched_conversation_shows_the_picture(tmp_path, api):
    with closing(BatchProvider()) as provider:
        folder = picture_study(tmp_path, provider, api=api, seat="batch = true", dispatch="poll_s = 0.01")
        edit(folder, "[prompt]", '[prompt]\nfollow_ups = ["Sure?"]')
        assert run_plain(folder)["verification"]["verified"]
        calls = [call for batch in provider.batches for call in batch.calls.values()]
    assert len(calls) == 24 and all(map(shows_its_own, calls))


def test_an_agent_sees_the_picture_at_each_step_and_its_judge_gets_text(tmp_path, provider):
    judge = f'[seats.judge]\nbase_url = "{provider.url}"\nmodel = "judge"\nsimulated = true'
    folder = picture_study(tmp_path, provider, api="openai-responses", seat=judge, more='[agent]\ntools = "kit.py:Kit"')
    (folder / "kit.py").write_text(
        'class Kit:\n    def zoom(self) -> str:\n        """Zoom."""\n        return "red"\n'
    )
    edit(folder, '"exact"', '"judge"\nseat = "judge"\nprompt = "{{ reply }} {{ transcript }} Grade: N"')
    provider.answer = lambda call: (
        "Grade: 1" if "messages" in call.body else "yes" if call.body["input"][1:] else Say(tool=("zoom", {}))
    )
    assert run_plain(folder)["verification"]["verified"]
    steps = [call for call in provider.calls if "input" in call.body]
    assert len(steps) == 24 and all(map(shows_its_own, steps))
    assert [arrived(call) for call in provider.calls if call not in steps] == [[]] * 12


def test_a_parquet_file_gives_its_bytes_and_text_never_passes_for_a_picture(tmp_path, provider):
    folder = picture_study(tmp_path, provider)
    forged = json.dumps(reference(Picture(sha256(drawn(0)), "image/png", 1, 1, 1), "url"), separators=(",", ":"))
    rows = [
        {"question": f"Question {n} {forged}", "answer": "yes", "picture": [{"bytes": drawn(n), "path": "x.png"}]}
        for n in range(6)
    ]
    pl.DataFrame(rows).write_parquet(folder / "items.parquet")
    edit(folder, "items.csv", "items.parquet")
    assert run_plain(folder)["verification"]["verified"]
    assert len(provider.calls) == 12 and all(shows_its_own(call) and forged in call.text for call in provider.calls)


@pytest.mark.parametrize("more", ["", 'follow_ups = ["Sure?"]'])
def test_the_quote_reserves_each_picture(tmp_path, provider, more):
    folder = picture_study(tmp_path, provider)
    edit(folder, "[prompt]", f"[prompt]\n{more}")
    with_pictures = equipoise.preflight(folder)["worst_case_usd"]
    edit(folder, 'images = ["{{ picture }}"]', "")
    assert with_pictures - equipoise.preflight(folder)["worst_case_usd"] >= (24 if more else 12) * 1500 / 1e6


@pytest.mark.parametrize(
    ("model", "side", "billed"),
    [("gpt-4o", 1024, 765), ("gpt-4o-mini", 1024, 25_501), ("claude", 1960, 4903), ("gpt-4.1-nano", 1024, 2519)],
)
def test_the_reservation_covers_the_published_charge(model, side, billed):
    assert picture_tokens(Picture("", "image/png", side, side, 1), model) >= billed


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file"), (b"<svg/>", "not a whole PNG"), (drawn(3)[:-20], "not a whole PNG")],
)
def test_a_bad_picture_is_refused_by_its_item(tmp_path, provider, content, message):
    folder = picture_study(tmp_path, provider)
    (folder / "3.png").unlink()
    if content:
        (folder / "3.png").write_bytes(content)
    with pytest.raises(InputError, match=f'prompt.images: the item "q3": 3.png: .*{message}'):
        equipoise.load_study(folder)


def test_a_seat_that_would_lose_the_pictures_is_refused(tmp_path, provider):
    folder = picture_study(tmp_path, provider, seat='[seats.app]\napi = "python"\nfunction = "app.py:answer"')
    (folder / "app.py").write_text("def answer(messages, params): return 'yes'")
    with pytest.raises(InputError, match=r"seats\.app is an application"):
        equipoise.load_study(folder)
