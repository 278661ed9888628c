"""The first screen's everyday words, against planted results."""

import re

import pytest

import equipoise
from equipoise.results.finding import finding
from equipoise.results.scales import Scale
from equipoise.results.wording import number
from equipoise.tasks.report.means import means_section
from tests.provider import error
from tests.support import edit, run_plain, write_study


def right_below(provider, **counts):
    """An arm is right on the items whose number is below its count. Each is known by its hint."""

    def answer(call):
        number, hint = re.fullmatch(r"Question (\d+)\? ?(.*)", call.text).groups()
        return "yes" if int(number) < counts[hint or "plain"] else "no"

    provider.answer = answer


def test_a_finding_gives_both_means_and_gives_way_to_an_erratum(tmp_path, provider):
    right_below(provider, plain=38, HINT=17)
    results = run_plain(folder := write_study(tmp_path / "s", provider.url, items=48))
    low, high = (round(-100 * end) for end in results["contrasts"][0]["interval"])
    assert finding(results) == (
        "Against plain, hinted cut accuracy from 79% to 35%: "
        f"a change of −44 points (95% interval −{low} to −{high}, Tango's method)."
    )
    why = {"fault": "The key was wrong.", "effect": "None."}
    equipoise.erratum(folder, statements={"cut accuracy": "changed accuracy"}, **why)
    assert "~~cut accuracy~~" in (folder / "runs/1/report.md").read_text()
    equipoise.erratum(folder, figures={"contrasts[0].treatment_mean": 0.5}, **why)
    page = (folder / "runs/1/report.md").read_text()
    assert "from 79% to 35%" not in page and r"| hinted | 35% \[see erratum 2\] |" in page


def test_of_many_arms_the_best_stands_first_and_the_rest_are_brief(tmp_path, provider):
    right_below(provider, plain=20, HINT=5, a=21, b=20, c=32, d=34, e=39)
    folder = write_study(tmp_path / "s", provider.url, items=40, more='family = "all"')
    for arm in "abcde":
        edit(folder, "[score]", f'[arms.{arm}]\nhint = " {arm}"\n[score]')
        with (folder / "study.toml").open("a") as file:
            file.write(f'[[contrasts]]\nname = "{arm}"\ntreatment = "{arm}"\ncontrol = "plain"\nfamily = "all"\n')
    results = run_plain(folder)
    best, *rest = finding(results).split("\n")
    assert best.startswith("Against plain, e raised accuracy from 50% to 98%")
    assert rest == [
        "A gain was shown too for d and c.",
        "A loss was shown for hint.",
        "The test showed nothing for a and b.",
    ]
    assert [row["arm"] for row in means_section(results).table][:3] == ["e", "d", "c"]


@pytest.mark.parametrize(
    ("value", "near", "said"),
    [(0.792, 0.4, "79%"), (0.792, 0.01, "79.2%"), (0.996, 0.4, "99.6%"), (1, 0.4, "100%"), (0.0004, 0, "0.040%")],
)
def test_a_rate_is_never_rounded_into_something_else(value, near, said):
    assert Scale("accuracy", 100, "{}%", is_rate=True).value(value, near) == said


def test_equal_means_are_said_alike():
    scale = Scale("accuracy", 100, "{}%", is_rate=True)
    assert scale.value(0.375) == scale.value(0.37499999999999994)


def test_a_finding_on_fewer_items_than_the_chart_has_says_so(tmp_path, provider):
    def answer(call):
        number = int(re.search(r"\d+", call.text)[0]) if not call.probe else 9
        return error(500) if "HINT" in call.text and number < 2 else "yes" if number < 5 else "no"

    provider.answer = answer
    results = run_plain(write_study(tmp_path / "s", provider.url, items=10))
    assert finding(results).split("\n")[-1].startswith("On the 8 items that the test compared, against plain, hinted")
    assert [row["accuracy"] for row in means_section(results).table] == ["50%", "38%"]


def test_a_study_of_one_item_takes_its_calls_for_the_sample(tmp_path, provider):
    provider.answer = lambda call: "yes" if call.nth <= 15 else "no"
    folder = write_study(tmp_path / "s", provider.url, items=1, more='test = "stratified_permutation"')
    edit(folder, "seed = 7", "seed = 7\ndraws = 20")
    results = run_plain(folder)
    assert results["verification"]["verified"]
    # Clopper and Pearson's interval for 15 of 20.
    assert [(one["interval"], one["items"]) for one in results["arms"][:2]] == 2 * [
        (pytest.approx([0.50895, 0.91343], abs=1e-5), 1)
    ]


@pytest.mark.parametrize(("usd", "shown"), [(0.0005, "0.0005"), (0.000052, "5.2e-05"), (-0.00031, "−0.00031")])
def test_a_small_amount_keeps_its_digits(usd, shown):
    assert number(usd) == shown


def test_the_only_claim_is_the_answer_beside_other_contrasts_and_a_wide_latency_is_explained(tmp_path, provider):
    speed = '[[contrasts]]\nname = "speed"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "latency_s"'
    write_study(tmp_path, provider.url, more=f'claim = "no-worse"\nmargin = 0.1\n{speed}')
    provider.answer = lambda call: "yes"
    run_plain(tmp_path)
    report = (tmp_path / "runs/1/report.md").read_text().replace("\\", "")
    assert report.split("\n\n")[1].startswith("Inconclusive: it is neither shown nor ruled out that hinted is no worse")
    assert "latency_s and output_tokens can be very wide" in report and "too narrow with few items" not in report
