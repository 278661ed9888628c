"""The readers in a run. All replies are simulated."""

import json

import pytest

import equipoise
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.replies import RawReply, parse
from tests.support import edit, exported, run_plain, shared, write_study


@pytest.fixture
def wordy(tmp_path, provider):
    """Both arms are right. One marks its answer, and the other leaves it to be found."""
    provider.answer = lambda call: "She had 15. She ate 3. She has 12." if "HINT" in call.text else "Answer: 12"
    edit(folder := write_study(tmp_path / "study", provider.url), 'kind = "exact"', 'kind = "number"')
    edit(folder / "items.csv", ",yes", ",12")
    return folder


def test_arms_that_differ_in_guesses_are_flagged(wordy):
    results = run_plain(wordy)
    assert [(one["arm"], one["readings"], one["guessed"]) for one in results["guesses"]] == [
        ("hinted", 10, 10),
        ("plain", 10, 0),
    ]
    assert any("100% in hinted, against 0% in plain" in flag for flag in results["flags"])
    assert {(unit["arm"], json.loads(unit["fields"])["marked"]) for unit in exported(wordy)} == {
        ("hinted", False),
        ("plain", True),
    }
    assert "10 (100%)" in (wordy / results["report"]).read_text()
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])


def test_arms_that_guess_alike_are_not_flagged(wordy, provider):
    provider.answer = lambda call: "She had 15. She ate 3. She has 12."
    assert not any("guessed" in flag for flag in run_plain(wordy)["flags"])


def text_of(api, body):
    return parse(FORMATS[api], RawReply(200, {}, json.dumps(body).encode())).reply.text


def test_reasoning_in_a_providers_content_is_left_out():
    cases = [json.loads(line) for line in shared("cases/provider-replies.jsonl").read_text().splitlines()]
    bodies = [case["body"] for case in cases if case["case"] == "reasoning in the content"]
    assert {text_of("openai-chat", body) for body in bodies} == {"yes"}


def test_commentary_is_no_part_of_a_reply():
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in (("commentary", "Maybe no. "), ("final_answer", "yes"))
    ]
    assert text_of("openai-responses", {"output": output}) == "yes"
    assert text_of("openai-responses", {"output": output[:1]}) == ""


def test_the_readers_are_public():
    assert equipoise.read_number("There are 4 shops that sold over 50.") == equipoise.Answer(4, True)
    assert equipoise.read_grade("No.").value == 0
