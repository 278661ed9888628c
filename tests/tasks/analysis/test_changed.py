"""`analyze` uses a change, or refuses it by name. Replies are simulated."""

import pytest

import equipoise
from equipoise.errors import CheckFailed
from equipoise.rulebooks import RULEBOOKS
from tests.provider import Say, error
from tests.support import edit, run_plain, write_study

JUDGE = 'kind = "judge"\nseat = "judge"\nprompt = "Grade: {{ reply }}"\n[seats.judge]\nmodel = "m"\nbase_url = "URL"'


@pytest.fixture
def judged(tmp_path, provider):
    folder = write_study(tmp_path, provider.url)
    edit(folder, 'kind = "exact"\ntarget = "answer"', JUDGE.replace("URL", provider.url))
    rows = "".join(f"q{n},Question {n}?,t{n // 2}\n" for n in range(10))
    (folder / "items.csv").write_text(f"id,question,topic\n{rows}")
    provider.answer = lambda call: str(int("HINT" not in call.text)) if "Grade" in call.text else call.text
    assert run_plain(folder)["contrasts"][0]["p"] == 2 / 2**10
    return folder


def test_a_change_to_the_requests_is_refused_by_name(judged):
    for old, new, name in [
        ("Grade:", "Mark:", "score.prompt"),
        (" HINT", " CLUE", "arms.hinted.hint"),
        ("seed = 7", "seed = 7\ndraws = 2", "draws"),
    ]:
        edit(judged, old, new)
        with pytest.raises(CheckFailed, match=f"(?s)other requests.*{name}: was"):
            equipoise.analyze(judged)
        edit(judged, new, old)


def test_new_clusters_and_fewer_items_are_used(judged):
    edit(judged, 'path = "items.csv"', 'path = "items.csv"\ncluster = "topic"\nlimit = 8')
    [contrast] = equipoise.analyze(judged)["contrasts"]
    assert (contrast["items"], contrast["clusters"], contrast["p"]) == (8, 4, 2 / 2**4)


def test_an_old_run_s_replies_are_classed_anew(tmp_path, provider, monkeypatch):
    odd = {"Question 8? HINT": Say("yes", finish="network_error")}
    odd["Question 9? HINT"] = error(500, "error parsing tool call: raw='{'")
    provider.answer = lambda call: odd.get(call.text, "yes")
    with monkeypatch.context() as release:
        release.delitem(RULEBOOKS, 2)
        assert run_plain(write_study(tmp_path, provider.url))["units"]["scored"] == 19
    now = {one["figure"]: one["now"] for one in equipoise.analyze(tmp_path)["differences"]}
    assert (now["units.scored"], now["units.failed"]) == (18, 1)
