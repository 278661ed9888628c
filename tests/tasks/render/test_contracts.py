import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from equipoise.spec.contract import Contract
from equipoise.spec.seats import Seat, wire_formats
from equipoise.tasks.render.contracts import ContractChecker, word_diff
from equipoise.tasks.render.differences import changed_words
from equipoise.tasks.wire.requests import addressed, build_body
from equipoise.units.messages import Message, Prompt, Tool

OWN_KEYS = {
    "file": {"path": "replies.csv"},
    "python": {"function": "app.py:answer"},
    "http": {"url": "http://127.0.0.1:9/ask"},
    "command": {"command": ["node", "agent.js"]},
}
HINT = {"name": "hint", "after": "<", "before": ">"}
TOOL = Tool("pick", "Pick one.", {"type": "object", "properties": {"why": {}, "what": {}}})


def request(text="Say <a> now.", system="Be brief.", tool=TOOL, api="openai-chat", seat=(), **params):
    seat = Seat(**{"api": api, "model": "simulated", **OWN_KEYS.get(api, {}), **dict(seat)})
    prompt = text if isinstance(text, Prompt) else Prompt(Prompt.of(text, system).messages, [tool], tool.name)
    return addressed(seat, build_body(seat, prompt, {"temperature": 1, **params}))


def check(one, other, fields=(), **contract):
    return ContractChecker(Contract(**{"spans": [HINT], **contract})).check({"A": one, "B": other}, dict(fields))


def faults(*block, **contract):
    return " | ".join(check(*block, **contract)[0])


@pytest.mark.parametrize("api", list(wire_formats()))
def test_a_difference_within_a_span_passes_and_is_counted_in_bytes(api):
    assert check(request(api=api), request("Say <né\n> now.", api=api)) == ([], {"hint": 4})


@pytest.mark.parametrize("api", list(wire_formats()))
def test_a_change_to_any_one_byte_outside_the_span_is_caught(api):
    sent = request(api=api)
    passed = []
    for at in range(len(sent.body)):
        body = sent.body[:at] + (b"8" if sent.body[at] == ord("7") else b"7") + sent.body[at + 1 :]
        try:
            json.loads(body)
        except ValueError:
            continue
        passed += [] if faults(sent, sent._replace(body=body)) else [at]
    assert passed == [sent.body.index(b"<a>") + 1]


@pytest.mark.parametrize(
    ("other", "place"),
    [
        (request("Say <longer> now. "), 'messages[1], character 13: "Say <a> now." against "Say <longer> now. "'),
        (request("Say <b> nów."), "messages[1], character 10"),
        (request(system="Be brief!"), "messages[0], character 9"),
        (request(system=None), "at messages"),
        (request(tool=replace(TOOL, description="Pick one")), "tools[0].function.description, character 9"),
        (request(tool=replace(TOOL, parameters={"type": "object", "properties": {"what": {}, "why": {}}})), "order"),
        (request(temperature=0), "temperature: 1 against 0"),
        (request(temperature=True), "temperature: 1 against true"),
        (request(seed=1), "seed: nothing against 1"),
        (request(seat={"model": "simulates"}), "model, character 9"),
        (request(seat={"base_url": "http://127.0.0.1/v1", "server": "openai"}), "the URL"),
        (request()._replace(headers={**request().headers, "x-arm": "b"}), "x-arm"),
    ],
)
def test_a_stray_difference_shows_its_place(other, place):
    assert "the arms A and B differ outside the registered spans" in faults(request(), other)
    assert place in faults(request(), other)


def test_another_route_is_a_difference_unless_seats_may_differ():
    block = [request(api="openrouter", seat={"route": [name]}) for name in ("one", "two")]
    assert "provider.order[0]" in faults(*block)
    assert not faults(*block, seat=True)


def test_seats_of_different_formats_must_still_share_their_text():
    assert not faults(request(), request(api="anthropic"), seat=True)
    assert "character 9" in faults(request(), request(api="anthropic", system="Be brief!"), seat=True)
    swapped = Prompt([Message("system", "Be brief."), Message("assistant", "Say <a> now.")])
    assert "the role" in faults(request(), request(swapped, api="anthropic"), seat=True)


@pytest.mark.parametrize("api", list(wire_formats()))
def test_a_registered_parameter_may_differ_under_its_name_on_the_wire(api):
    for name, value in {"max_tokens": 5, "reasoning_tokens": 9, "reasoning_effort": "low", "stop": ["x"]}.items():
        assert not faults(request(api=api), request(api=api, **{name: value}), params=[name])


def test_a_registered_parameter_does_not_free_its_neighbours():
    block = [request(api="openrouter", reasoning={"exclude": hidden}) for hidden in (True, False)]
    assert "reasoning.exclude" in faults(*block, params=["reasoning_effort"])


@pytest.mark.parametrize("api", list(wire_formats()))
def test_a_system_message_that_is_a_span_may_be_absent(api):
    spans = [{"role": "system"}]
    assert check(request(api=api), request(api=api, system=None), spans=spans) == ([], {"treatment": 9})
    assert "character 6" in faults(request(api=api), request("Say <b> now.", None, api=api), spans=spans)


@pytest.mark.parametrize(("text", "times"), [("Say a now.", 0), ("Say <a> <b> now.", 2)])
def test_a_span_must_be_found_once(text, times):
    assert f'in the arm B, the span "hint" is found {times} times' in faults(request(), request(text))


def test_a_border_is_filled_from_the_item():
    spans = [{"after": "{{ question }}"}]
    assert check(request("Why?"), request("Why? Hint."), {"question": "Why?"}, spans=spans) == ([], {"treatment": 6})


def test_the_text_between_the_groups_of_a_pattern_is_outside_the_span():
    spans = [{"pattern": r"<((\w)\w).(\w)>"}]
    assert check(request("<ab-c>"), request("<xy-z>"), spans=spans) == ([], {"treatment": 3})
    assert "character 4" in faults(request("<ab-c>"), request("<xy+z>"), spans=spans)


def test_equal_bytes_are_bytes_and_not_characters():
    assert not faults(request(), request("Say <b> now."), equal_bytes=True)
    assert "equally long" in faults(request(), request("Say <é> now."), equal_bytes=True)


def test_a_banned_word_is_found_whole_in_any_case_and_in_tools():
    banned = ["frame", "tale within", " "]
    assert not faults(request(), request("Say <framework> now."), banned=banned)
    assert 'character 6, holds the banned word "Frame"' in faults(request(), request("Say <Frame> now."), banned=banned)
    assert "banned" in faults(request(), request("Say <tale\n within> now."), banned=banned)
    tooled = request(tool=replace(TOOL, description="Pick a frame."))
    assert "tools[0].function.description" in faults(tooled, tooled, banned=banned)


def test_the_word_diff_marks_only_what_changed():
    pieces = word_diff(request("word " * 200 + "He left. Then"), request("word " * 200 + "She left.\n\nThen"))
    changes = [piece for piece in pieces if piece[0] != "same"]
    assert changes == [("removed", "He"), ("added", "She"), ("removed", " "), ("added", "\n\n")]
    assert len(pieces[0][1]) < 200


@given(st.text("ab \n"), st.text("ab \n"))
def test_a_word_diff_gives_back_both_texts(one, other):
    pieces = changed_words(one, other, context=10_000)
    assert ["".join(text for kind, text in pieces if kind != side) for side in ("added", "removed")] == [one, other]
