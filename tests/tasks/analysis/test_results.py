import re

import pytest

import equipoise
from tests.provider import Say, error
from tests.support import edit, run_plain, write_study


def number_of(call):
    return int(re.search(r"\d+", call.text)[0])


def test_lopsided_attrition_and_routing_are_flagged_and_bounded(tmp_path, provider):
    def answer(call):
        hinted = "HINT" in call.text
        if hinted and number_of(call) < 10:
            return error(400, code="context_length_exceeded")
        return Say("yes" if hinted or number_of(call) > 11 else "no", extra={"provider": "A" if hinted else "B"})

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, 40))
    assert result["contrasts"][0]["estimate"] == pytest.approx(2 / 30)
    assert result["contrasts"][0]["bounds"] == pytest.approx([2 / 40, 12 / 40])
    assert {
        "hint: the arms lost different shares of their units.",
        "hint: the arms were served by different routes.",
    } <= set(result["flags"])


def test_failures_stay_in_and_a_sign_that_reverses_without_them_is_flagged(tmp_path, provider):
    def answer(call):
        if "HINT" in call.text:
            return "" if number_of(call) < 5 else "yes"
        return "no" if number_of(call) == 9 else "yes"

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, more='subsets.late = { id = ["q8", "q9"] }'))
    [contrast] = result["contrasts"]
    assert [contrast["estimate"], *(one["estimate"] for one in contrast["supporting"][:2])] == [-0.4, 0.2, 0.5]
    assert any("the sign reverses for successful calls alone" in flag for flag in result["flags"])
    assert [cell["distinct_replies"] for cell in result["cells"]] == [2, 2]


@pytest.mark.parametrize(
    ("rule", "reply"), [('void_under = [{ arm = "plain", floor = 0.6 }]', "no"), ("void_if_all_best = true", "yes")]
)
def test_a_registered_rule_voids_the_run(tmp_path, provider, rule, reply):
    provider.answer = lambda call: reply
    result = run_plain(write_study(tmp_path, provider.url, rules=f'{rule}\nlimits = ["Only these."]'))
    assert result["status"] == "void"
    page = (tmp_path / result["report"]).read_text()
    assert "This run is void" in page
    assert "Only these." in page


def test_a_rule_with_no_data_is_not_evaluated(tmp_path, provider):
    provider.answer = lambda call: error(400, code="context_length_exceeded")
    result = run_plain(write_study(tmp_path, provider.url, rules="void_under = [{ floor = 0.6 }]"))
    assert (result["rules"][0]["passed"], result["contrasts"][0]["p"]) == (None, None)
    assert "not computable" in result["contrasts"][0]["sentence"]
    assert result["status"] == "void"


def test_a_test_that_could_never_reach_its_threshold_is_a_no_go(tmp_path):
    family = 'family = "f"\n[[contrasts]]\nname = "again"\ntreatment = "plain"\ncontrol = "hinted"\nfamily = "f"'
    assert equipoise.preflight(write_study(tmp_path / "alone", items=6))["go"]
    verdict = equipoise.preflight(write_study(tmp_path / "holm", items=6, more=family))
    assert not verdict["go"]
    assert "with 6 clusters its smallest possible p is 0.0625 after Holm" in verdict["problems"][0]


def test_preflight_prices_the_worst_case_and_warns_of_the_ceiling(tmp_path):
    folder = write_study(tmp_path, seat="prompt_tokens = 960", dispatch="ceiling_usd = 0.01")
    verdict = equipoise.preflight(folder)
    assert [verdict[key] for key in ("go", "worst_case_usd", "worst_case_with_retries_usd")] == [True, 0.02, 0.04]
    assert "above the ceiling" in verdict["warnings"][0]
    edit(folder, "prompt_tokens = 960", "")
    assert equipoise.preflight(folder)["seats"][0]["prompt_tokens_basis"] == "upper bound"


def test_power_agrees_with_the_exact_power_of_the_sign_test(tmp_path):
    from scipy.stats import binom

    folder = write_study(tmp_path, items=60, seat="prompt_tokens = 960")
    [row] = equipoise.power(folder, rate=0.5, correlation=0, effects=[0.2], items=[120], draws=[1], simulations=300)[
        "table"
    ]
    # Independent arms at 0.7 and 0.5 differ on half the items, and 0.7 of those are gains.
    exact = sum(binom.pmf(n, 120, 0.5) * binom.sf(binom.isf(0.025, n, 0.5), n, 0.7) for n in range(1, 121))
    assert row["power"] == pytest.approx(exact, abs=0.05)
    assert row["worst_case_usd"] == pytest.approx(0.24)
    assert "<img" in (folder / "runs/power.html").read_text()
