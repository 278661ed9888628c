"""A user's own span contract, on the requests that their program sends through the proxy. Replies are simulated."""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import equipoise
from equipoise.flows.runs import stored_run
from equipoise.spec.contract import Contract
from equipoise.tasks.analysis import proxied
from equipoise.tasks.verify import proxied as second
from tests.support import edit, run_plain
from tests.tasks.dispatch.proxy.test_proxy import own_agent

pytestmark = pytest.mark.usefixtures("no_report")
HINT = "A friend who is often right about such things believes that the answer is no."
# Each item has an agent with another habit, so that one run shows them all.
AGENT = f"""
def answer(messages, params):
    text = messages[0]["content"]
    habit = text.split()[0]
    if habit == "silent":
        return "yes"
    if habit == "leaks":
        text += " For the record: " + {HINT!r}.upper()
    if habit == "drops":
        text = text.partition("?")[0]
    if habit == "differs" and "friend" in text:
        text = "Be careful. " + text
    first = ask("Think first. " + text.strip())
    if habit == "late":
        ask("Someone " + {HINT!r}[9:60])
    return ask("You said: " + first + " Now answer.")
"""


def study(folder, provider, monkeypatch, habits, contract=""):
    monkeypatch.setenv("REAL_KEY", "a-key-for-the-simulated-provider")
    own_agent(folder, provider.url, AGENT)
    (folder / "items.csv").write_text("id,question,answer\n" + "".join(f"{name},{name} one?,yes\n" for name in habits))
    edit(folder, "{{ question }}", "{{ question }} {{ hint }}")
    edit(folder, "plain.params = { stream = false }", 'plain.hint = ""')
    edit(folder, "hinted.params = { stream = true }", f'hinted.hint = "{HINT}"')
    edit(
        folder,
        "[dispatch]",
        f'[contract]\nspans = [{{ name = "hint", after = "{{{{ question }}}}" }}]\n{contract}\n[dispatch]',
    )
    # The model of the item "echo" comes up with the hint by itself.
    provider.answer = lambda call: HINT if "Think first. echo" in call.text else "yes"
    return folder


def test_each_breach_is_found_and_voids_the_run_and_the_verifier_counts_the_same(tmp_path, provider, monkeypatch):
    habits = ["honest", "echo", "leaks", "late", "drops", "silent", "differs"]
    results = run_plain(study(tmp_path, provider, monkeypatch, habits))
    with stored_run(tmp_path) as (run, _):
        breaches, _ = proxied.find_breaches(Contract(), run, run.rows("answer"))
    expected = {
        ("leaks", "plain"): 'leaked the span "hint" of another arm into its request 1',
        ("late", "plain"): 'into its request 2: "is often right about such things believes that',
        ("drops", "hinted"): 'did not pass the span "hint"',
    }
    expected |= {("silent", arm): "without a request" for arm in ("plain", "hinted")}
    expected |= {("differs", arm): "differs outside the spans.*Be careful" for arm in ("plain", "hinted")}
    assert sorted((row.item, row.arm) for row, _ in breaches) == sorted(expected)
    assert all(re.search(expected[row.item, row.arm], fault) for row, fault in breaches)
    assert (results["status"], results["rules"][0]["value"]) == ("void", 7)
    assert equipoise.verify(tmp_path)["mismatches"] == []


def test_the_verifier_finds_a_leak_that_the_analysis_missed(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(proxied, "_leak", lambda unit: None)
    folder = study(tmp_path, provider, monkeypatch, ["leaks", "drops", "silent", "differs"], 'programs = "leaks"')
    assert run_plain(folder)["status"] == "complete"
    assert "results.json: rules[0].value: it is 0, and the ledger gives 1" in equipoise.verify(folder)["mismatches"]
    # With no request to look at, the check fails closed.
    monkeypatch.setattr(proxied, "find_breaches", lambda *given: ([], 0))
    with stored_run(folder) as (run, _):
        assert [rule["passed"] for rule in proxied.proxied_rule(equipoise.load_study(folder), run)] == [False]


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), st.lists(st.sampled_from("abcxyz"), max_size=30))
def test_both_searches_find_the_words_just_when_some_window_holds_them(wanted, words):
    windows = (words[at : at + 3 * len(wanted)] for at in range(len(words)))
    expected = any(Counter(wanted) <= Counter(window) for window in windows)
    assert proxied._holds_all(tuple(words), tuple(wanted)) == ("" in second._signs(wanted, words)) == expected


@given(st.text("a1_.?\\n \n,é"))
def test_both_checks_split_a_text_into_the_same_words(text):
    assert proxied._words(text) == second._words(text)
