"""Contrasts of medians and 95th percentiles."""

import numpy as np
import pytest
from scipy.stats import quantile_test

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.tasks.stats.quantiles import Quantile, QuantileGap
from tests.provider import Say, error
from tests.support import edit, run_plain, write_study

CONTRAST = '[[contrasts]]\nname = "{}"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "output_tokens"\n{}\n'


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_the_bounds_on_one_quantile_are_scipy_s(share):
    values = np.sort(np.random.default_rng(1).lognormal(size=150))
    found = Quantile(values, share, len(values))
    expected = quantile_test(values, p=share).confidence_interval(0.95)
    assert (found.lower_bound(0.025), -found.mirrored.lower_bound(0.025)) == (expected.low, expected.high)


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_the_interval_covers_when_draws_are_copies_and_agrees_with_p(share):
    random, misses = np.random.default_rng(2), 0
    for _ in range(200):
        sides = (np.sort(np.repeat(random.lognormal(size=100), 5)) for _ in range(2))
        gap = QuantileGap(*(Quantile(values, share, 100) for values in sides))
        low, high = gap.interval(0.9)
        misses += not low <= 0 <= high
        assert gap.p_beyond(low - 1e-9, 1) <= 0.05 < gap.p_beyond(low + 1e-9, 1)
    assert misses <= 20


def tailed_study(folder, provider, items=150):
    """The hint leaves the median alone, and makes a fifth of the replies long. One of its calls is lost."""
    contrasts = {
        "median": 'statistic = "median"',
        "tail": "",
        "usual": 'statistic = "median"\nclaim = "equivalent"\nmargin = 3\nfamily = "usual"',
        "slow": 'statistic = "p95"\nclaim = "no-worse"\nmargin = 3\nfamily = "slow"',
    }

    def answer(call):
        number, is_hinted = int(call.text.split()[1].split("?")[0]), "HINT" in call.text
        if is_hinted and number == 1:
            return error(400)
        return Say("yes", usage=(10, 19 if is_hinted and number % 5 == 0 else 4 + number % 3))

    provider.answer = answer
    more = "".join(CONTRAST.format(*contrast) for contrast in contrasts.items())
    more += CONTRAST.format("mean", 'statistic = "mean"')
    more += '[measures.output_tokens]\nstatistic = "p95"\n[measures.latency_s]\nstatistic = "median"\n'
    return write_study(folder, provider.url, items, more=more)


def test_a_long_tail_shows_in_p95_alone_and_verifies(tmp_path, provider):
    result = run_plain(tailed_study(tmp_path, provider))
    _, median, tail, usual, slow, mean = result["contrasts"]
    tails = {arm["arm"]: arm["quantile"]["value"] for arm in result["arms"] if arm["measure"] == "output_tokens"}
    assert tails == {"plain": 6, "hinted": 19} and "statistic" not in mean
    assert (
        "| p95 output_tokens | hinted | 19.000 | 19.000 to 19.000 (order statistics) |"
        in (tmp_path / result["report"]).with_suffix(".md").read_text()
    )
    assert (result["verification"]["mismatches"], result["verification"]["unchecked"]) == ([], [])
    assert (median["estimate"], median["significant"], tail["estimate"], tail["significant"]) == (0, False, 13, True)
    assert (usual["decision"], slow["decision"]) == ("pass", "fail") and "on p95 output_tokens" in slow["sentence"]
    with pytest.raises(InputError, match="simulated for means"):
        equipoise.power(tmp_path, contrast="tail")


def test_the_verifier_catches_bounds_that_take_too_much_risk(tmp_path, provider, monkeypatch):
    honest = Quantile.lower_bound
    monkeypatch.setattr(Quantile, "lower_bound", lambda self, risk: honest(self, 20 * risk))
    assert "contrasts[2].p" in " ".join(run_plain(tailed_study(tmp_path, provider))["verification"]["mismatches"])


def test_too_few_items_for_a_p95_are_no_go_and_looks_are_refused(tmp_path, provider):
    with pytest.raises(CheckFailed, match=r"slow: with 40 clusters.*never reach"):
        run_plain(tailed_study(tmp_path, provider, items=40))
    edit(tmp_path, "[rules]", "[stopping]\n[rules]")
    with pytest.raises(InputError, match=r"statistic: .* \[stopping\]"):
        equipoise.load_study(tmp_path)
