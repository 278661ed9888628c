"""The replies are simulated, and each expected figure is worked out from the script."""

from math import comb

import pytest

import equipoise
from equipoise.adapters.rerolls.changes import excerpts, marked
from equipoise.results.sections import Section
from equipoise.tasks.report.page import write_page
from tests.adapters.rerolls.simulated import CUT_OFF, results, script, table, template, write
from tests.provider import Say, error
from tests.support import edit, exported, point_at, run_plain


def figures_of(folder, status="complete"):
    assert run_plain(folder)["status"] == status
    verdict = equipoise.verify(folder)
    assert verdict["mismatches"] == []
    assert set(verdict["unchecked"]) <= {"adapter.sections"}
    return results(folder)["adapter"]["figures"]


def test_eighty_extremes_give_the_counts_that_they_were_built_with(tmp_path, provider):
    # Items 0 to 9 are hurt and 10 to 19 helped. One of two readers gets each original right.
    alone = {("c3", item) for item in (0, 10, 11, 12, 13)}
    flips = {("c0", 0), *((condition, item) for condition in ("c0", "c1") for item in (10, 11, 12, 13))}
    drifts = {(condition, item) for condition in ("c0", "c1", "c2", "c3") for item in (8, 9, 18, 19)}

    def translate(condition, item, wording):
        lost = ((condition, item) in alone and wording > 1) or ((condition, item) == ("c3", 5) and wording > 2)
        return CUT_OFF if lost else "Ann had the knife."

    def right(condition, item, wording, fresh):
        side = -1 if item < 10 else 1
        if wording == 0 or (wording == 3 and (condition, item) in drifts):
            return 1
        return 1 - side if wording == 2 and (condition, item) in flips else 1 + side

    provider.answer = script(right, translate)
    folder = write(
        tmp_path, provider.url, items=20, conditions=["c0", "c1", "c2", "c3"], readers=2, options="sample = 0"
    )
    figures = figures_of(folder)

    for found in (figures["first"], figures["fresh"]):
        assert found["extremes"]["consistent"] == {
            "count": 55,
            "rate": 55 / 80,
            "exposed_count": 50,
            "exposed_rate": 50 / 75,
        }
        assert [found[group]["flipped"]["count"] for group in ("hurt", "helped")] == [1, 8]
        assert found["extremes"]["drifted"]["count"] == 16
    # Five cases have no reroll, four of them helped.
    found = figures["asymmetry"]["fresh"]
    assert [(found[group]["flipped"], found[group]["cases"]) for group in ("helped", "hurt")] == [(8, 36), (1, 39)]
    tail = sum(comb(36, k) * comb(39, 9 - k) for k in (0, 8, 9)) / comb(75, 9)
    assert found["p"] == pytest.approx(tail)
    assert 1 - (1 - found["hurt"]["interval"][0]) ** 39 == pytest.approx(0.025)
    failures, finding, *_ = results(folder)["headline"].splitlines()
    assert failures.startswith("17 of 240 units failed") and "and 1 of 39 hurt cases" in finding
    assert finding.startswith("8 of 36 helped cases had a harmful wording (95% interval 10.1% to")
    rates = {(row["group"], row["over"]): row for row in table(folder, "Flips and consistency: extremes")}
    assert rates["extremes", "all"]["consistent"] == "55 of 80 (68.8%)"
    assert rates["hurt", "all"]["flipped with v1"] == "1 of 40 (2.5%)"
    assert rates["helped", "all"]["flipped with v1"] == "8 of 40 (20%)"
    assert rates["helped", "exposed"]["flipped without v1"] == "8 of 36 (22.2%)"
    unusable = [row["unusable rerolls"] for row in table(folder, "Rerolls that gave nothing usable")]
    assert unusable[2:] == ["0 of 60 (0%)", "17 of 60 (28.3%)"]
    assert [row["cases"] for row in table(folder, "Fragility")[:5]] == [20, 20, 20, 15, 75]
    report = (folder / "runs/1/report.html").read_text()
    for words in ("55 of 80", "1 of 40", "8 of 40", "8 of 36", "17 of 60", "those cases alone", "step of 50 points"):
        assert words in report


def test_luck_in_the_first_answers_is_gone_against_the_fresh_baseline(tmp_path, provider):
    # The original was lucky once. No wording differs from it.
    provider.answer = script(lambda condition, item, wording, fresh: 4 if (wording, fresh) == (0, False) else 2)
    figures = figures_of(write(tmp_path, provider.url, items=1, options="sample = 0"))
    first, fresh = figures["first"]["hurt"], figures["fresh"]["hurt"]
    assert (first["effect"], first["held"]["count"]) == ({"cases": 1, "v1": -0.5, "rerolls": -0.5}, 1)
    assert (fresh["effect"], fresh["held"]["count"]) == ({"cases": 1, "v1": 0, "rerolls": 0}, 0)
    assert fresh["drifted"]["count"] == 1
    assert any("Only 1 of 20 extremes" in flag for flag in results(tmp_path)["flags"])


def test_a_fresh_v1_on_the_other_side_flips_with_v1_and_not_without(tmp_path, provider):
    provider.answer = script(lambda condition, item, wording, fresh: {0: 2, 1: 3 if fresh else 1}.get(wording, 1))
    figures = figures_of(write(tmp_path, provider.url, items=1))
    for group in ("extremes", "random"):
        assert [figures["fresh"][group][name]["count"] for name in ("flipped", "flipped_without_v1")] == [1, 0]
        assert figures["first"][group]["flipped"]["count"] == 0
    assert sum(call.body["model"] == "translator" for call in provider.calls) == 4  # Both groups share the units.


def test_a_neutral_random_case_flips_only_with_wordings_on_both_sides(tmp_path, provider):
    provider.answer = script(lambda condition, item, wording, fresh: [[2, 2, 3, 1, 2], [2, 2, 3, 3, 2]][item][wording])
    found = figures_of(write(tmp_path, provider.url, items=2))["fresh"]["random"]
    assert [found[name]["count"] for name in ("flipped", "consistent", "drifted", "held")] == [1, 0, 0, 0]


@pytest.mark.parametrize(("band", "held", "narrow"), [(0.2, 0, False), (0.19, 1, True)])
def test_a_wording_on_the_edge_of_the_band_is_neutral(tmp_path, provider, band, held, narrow):
    provider.answer = script(lambda condition, item, wording, fresh: 4 if wording else 3)  # 0.8 - 0.6 > 0.2 in floats
    figures = figures_of(write(tmp_path, provider.url, items=1, readers=5, options=f"band = {band}"))
    assert figures["fresh"]["helped"]["held"]["count"] == held
    assert any("narrower than one reader" in flag for flag in results(tmp_path)["flags"]) == narrow


def test_fragility_and_movement_match_a_worked_example(tmp_path, provider):
    provider.answer = script(lambda condition, item, wording, fresh: [[3, 2, 0, 2, 4], [4, 2, 2, 2, 3]][item][wording])
    figures = figures_of(write(tmp_path, provider.url, items=2, options="fragile_above = 0.125"))
    found = figures["fresh"]["extremes"]["conditions"]["c0"]
    # The deviations are sqrt(1/6) and exactly 0.125, which is not above the threshold.
    assert found["fragility"] == pytest.approx(
        {"cases": 2, "mean_sd": (6**-0.5 + 0.125) / 2, "fragile": 1, "share": 0.5}
    )
    assert found["readers"]["r0"] == pytest.approx({"cases": 2, "net": -1 / 6, "absolute": 1 / 6})
    assert found["readers"]["r2"] == pytest.approx({"cases": 2, "net": 1 / 3, "absolute": 1 / 3})
    assert figures["originals"] == {"r0": 1, "r1": 1, "r2": 1, "r3": 0.5}


def test_extremes_go_by_flipped_readers_and_ties_by_the_seed(tmp_path, provider):
    def right(condition, item, wording, fresh):
        if item == 0:  # Three readers are hurt and one is helped.
            return ["Bob", "Bob", "Bob", "Ann"] if wording else 3
        return 4 if not wording or item == 9 else 2

    picks = []
    for at, seed in enumerate((1, 1, 2)):
        provider.answer = script(right)
        options = "extremes = 3\nsample = 2\nrerolls = 1"
        picks.append(
            figures_of(write(tmp_path / str(at), provider.url, items=10, seed=seed, options=options))["picks"]["c0"]
        )
    assert picks[0] == picks[1]
    assert picks[0]["hurt"] != picks[2]["hurt"]
    assert picks[0]["random"] != picks[2]["random"]
    for one in picks:
        assert (one["hurt"][0], len(one["hurt"]), one["helped"], len(one["random"])) == ("i0", 3, [], 2)
        assert "i9" not in one["hurt"]


def test_a_lost_call_is_missing_and_an_unreadable_answer_is_wrong(tmp_path, provider):
    def right(condition, item, wording, fresh):
        return (
            ["Ann", "Ann", "Ann", [error(400, "maximum context length exceeded"), "Who knows?"][item]] if wording else 4
        )

    provider.answer = script(right)
    figures = figures_of(write(tmp_path, provider.url, items=2, options="sample = 0"), "unreliable")
    assert figures["picks"]["c0"] == {"hurt": ["i1"], "helped": [], "random": []}


@pytest.mark.parametrize(("fails", "accuracy", "status"), [("true", 0, "void"), ("false", 1, "complete")])
def test_a_readers_reply_may_be_cut_off_and_a_rewrite_may_not(tmp_path, provider, fails, accuracy, status):
    provider.answer = script(lambda *_: [Say("Ann, because", finish="length")], lambda *_: CUT_OFF)
    figures = figures_of(write(tmp_path, provider.url, items=1, readers=1, options=f"cut_off_fails = {fails}"), status)
    assert (figures["originals"], figures["picks"]["c0"]["random"]) == ({"r0": accuracy}, [])


def test_an_unusable_v1_is_never_read_or_picked(tmp_path, provider):
    provider.answer = script(lambda *_: 4, lambda *_: CUT_OFF)
    figures = figures_of(write(tmp_path / "study", provider.url, items=2))
    assert figures["fresh"]["extremes"]["flipped"]["rate"] is None
    assert {row["outcome"] for row in exported(tmp_path / "study") if row["arm"] == "c0"} == {"failed", "skipped"}
    assert any("2 of 2 first rewrites" in flag for flag in results(tmp_path / "study")["flags"])


def test_lower_scores_can_be_the_better_and_draws_are_averaged(tmp_path, provider):
    provider.answer = script(lambda condition, item, wording, fresh: ["6" if wording else "2"] * 2)
    score = 'kind = "value"\nrange = [0, 8]\nbetter = "lower"'
    figures = figures_of(write(tmp_path, provider.url, items=1, readers=2, top="draws = 2", score=score))
    assert figures["fresh"]["hurt"]["effect"] == {"cases": 1, "v1": -0.5, "rerolls": -0.5}
    assert sum(call.body["model"] == "r0" for call in provider.calls) == 2 * (2 + 5)


def test_drift_shows_lost_terms_and_a_blind_judges_grades_side_by_side(tmp_path, provider):
    texts = {1: "Ann had the knife.", 2: "Ann had the <b>blade</b>.", 3: "She had the KNIFE.", 4: "Ann, knife."}
    others = script(lambda *_: 4, lambda condition, item, wording: texts[wording])

    def answer(call):
        if call.body["model"] != "judge":
            return others(call)
        return "1" if "blade" in call.text else "No idea." if "She" in call.text else "4"

    provider.answer = answer
    options = 'terms = ["knife", "rope"]\nterm_fields = ["choices"]\n[rerolls.judge]\nseat = "judge"\nrange = [0, 4]\n'
    options += 'prompt = "{{ narrative }} | {{ reply }}"'
    figures = figures_of(write(tmp_path, provider.url, items=1, seats=["judge"], options=options))
    made = figures["wordings"]["random"]["c0"]
    assert (made["usable"], made["lost_terms"], made["judged"], made["mean_grade"]) == (4, 2, 3, 3)
    (row,) = table(tmp_path, "Wordings side by side")
    assert (row["original"], row["v1"]["pieces"][1::2]) == ("i0 Ann had the knife.", ["c0 #1"])
    # The first marked word of each reroll is the simulated translator's count.
    rerolls = [row[name]["pieces"] for name in ("v2", "v3", "v4")]
    assert {pieces[0].rpartition("\n")[0]: " ".join(pieces[1::2]).split()[1:] for pieces in rerolls} == {
        "[change: 0.0]\n[lost: knife]\n[grade: 1]": ["<b>blade</b>."],
        "[change: 0.0]\n[lost: Ann]": ["She"],
        "[change: 0.0]\n[grade: 4]": [],
    }
    page = (tmp_path / "runs/1/report.html").read_text()
    assert "<b>blade" not in page and "<mark>&lt;b&gt;blade" in page
    assert "**&lt;b&gt;blade&lt;/b&gt;.**" in (tmp_path / "runs/1/report.md").read_text()


def test_a_wording_that_holds_the_whole_original_counts_as_repeated(tmp_path, provider):
    provider.answer = script(lambda *_: 4, lambda *case: "i0 Ann had the knife." if case[2] > 2 else "Ann, knife.")
    assert figures_of(write(tmp_path, provider.url, items=1))["wordings"]["random"]["c0"]["repeated"] == 2


def test_a_conditions_parameters_reach_the_translator_and_no_reader(tmp_path, provider):
    provider.answer = script(lambda *_: 4)
    edit(write(tmp_path, provider.url, items=1), 'style = "c0"', 'style = "c0"\nparams = { top_p = 0.5 }')
    figures_of(tmp_path)
    sent = [
        (call.body["model"] == "translator", call.body.get("temperature"), call.body.get("top_p"))
        for call in provider.calls
    ]
    assert [one[1:] for one in sent if one[0]] == [(0, 0.5), (0.7, 0.5), (0.7, 0.5), (0.7, 0.5)]
    assert {one[1:] for one in sent if not one[0]} == {(None, None)}


def test_the_template_runs_within_its_quote_and_flags_a_translator_that_repeats_itself(tmp_path, provider):
    provider.answer = lambda call: call.text.partition("one of: ")[2].partition(",")[0] or "Conrad"
    folder = point_at(template(tmp_path / "study"), provider)
    assert equipoise.load_study(folder).adapter.sample < 10
    edit(folder, "sample = 4 ", "sample = 1 ")
    quoted = equipoise.preflight(folder)["units"]
    figures = figures_of(folder)
    assert len(provider.calls) == 40 + 400 + 12 + 8 * (
        16 + len({one["random"][0] for one in figures["picks"].values()})
    )
    assert len(provider.calls) <= quoted
    assert [one["estimate"] for one in results(folder)["contrasts"]] == [0, 0, 0, 0]
    assert any(flag.endswith("aid consistency: 12.") for flag in results(folder)["flags"])
    sample, *styles = results(folder)["headline"].splitlines()
    assert sample.startswith("0 of 4 random cases")
    assert any("cannot be tested" in flag for flag in results(folder)["flags"])
    assert styles[::2] == [contrast["sentence"] for contrast in results(folder)["contrasts"]]
    assert styles[1] == "germanic_light pools 8 seats. The difference is 0.000 on each."


def test_a_sample_that_takes_every_item_is_a_warning(tmp_path):
    assert "takes all 4 items" in " ".join(equipoise.preflight(write(tmp_path, options="sample = 4"))["warnings"])


def test_long_wordings_are_cut_to_the_same_passage_where_they_changed():
    story = [f"w{n}" for n in range(1000)]
    longer = ["An", "opening", *story[:700], "new", "words", "here", *story[705:]]
    original, cut = excerpts(" ".join(story), {"v1": " ".join(longer), "v2": " ".join(story)})
    assert (len(original), "w700" in original, cut["v2"]) == (92, True, original)
    assert cut["v1"][:3] == original[:3]
    assert marked(cut["v1"], original)[1::2] == ["new words here"]


def test_originals_with_no_room_for_a_reversal_give_no_verdict_on_the_asymmetry(tmp_path, provider):
    # The one reader gets item 0 right and item 1 wrong, and v1 alone changes that.
    provider.answer = script(lambda condition, item, wording, fresh: int((item == 0) != (wording == 1)))
    figures_of(write(tmp_path, provider.url, items=2, readers=1, options="sample = 0"))
    opening = "0 of 2 extremes kept their side in every wording. No asymmetry could show"
    assert results(tmp_path)["headline"].startswith(opening)


def test_all_four_wordings_fit_the_page(tmp_path, chromium):
    wordings = {f"v{number}": {"pieces": ["some words " * 20, "changed", ""]} for number in range(1, 5)}
    row = {"case": "q0, c0", "original": "some words " * 20, **wordings}
    write_page("Wordings", [Section("Side by side", table=[row])], tmp_path / "page.html")
    page = chromium.new_page(viewport={"width": 900, "height": 600})
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator(".scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0
