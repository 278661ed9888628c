"""`analyze` uses a change, or refuses it by name. Replies are simulated."""

import pytest

import equipoise
from equipoise.errors import CheckFailed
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
