"""The supporting analyses. The replies are simulated."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.tasks.analysis.significance import base
from equipoise.tasks.stats.supporting import estimate, within_items
from equipoise.tasks.verify.statistics import Call, least_squares
from tests.provider import Say, error
from tests.support import run_plain, write_study
from tests.tasks.analysis.runs import changing, number_of
from tests.tasks.dispatch.test_limits import second_seat

UNITS = st.tuples(
    st.sampled_from("pqrs"), st.sampled_from("xy"), st.sampled_from("abc"), st.sampled_from([None, 0, 0.3, 1])
)


@settings(max_examples=60, deadline=None)
@given(st.lists(UNITS, max_size=30))
def test_the_estimate_within_items_is_a_regression_s_and_the_verifier_s(units):
    schema = {"item": pl.String, "seat": pl.String, "arm": pl.String, "score": pl.Float64}
    found = within_items(pl.DataFrame(units, schema, orient="row"), ["a", "b"], "c")
    calls = [Call(item, item, arm, "", seat, score) for item, seat, arm, score in units]
    again = least_squares.within_items(calls, ["a", "b"], "c", None)
    assert (found.estimate, found.items, found.units) == pytest.approx(tuple(again.values()), abs=1e-9)

    known = [one for one in units if one[3] is not None]
    columns = [*"abc", *sorted({one[:2] for one in known})]
    design = np.array([[name in (one[2], one[:2]) for name in columns] for one in known], float).reshape(
        -1, len(columns)
    )
    wanted = np.pad([0.5, 0.5, -1], (0, len(columns) - 3))
    if known and np.linalg.matrix_rank(np.vstack([design, wanted])) == np.linalg.matrix_rank(design):
        fitted = np.linalg.lstsq(design, [one[3] for one in known])[0]
        assert found.estimate == pytest.approx(wanted @ fitted, abs=1e-9)
    else:
        assert found.estimate is None


@pytest.mark.parametrize(("registered", "flagged"), [("", True), ("material_reversal = 0.1", False)])
def test_a_reversal_is_flagged_only_past_the_registered_threshold(tmp_path, provider, registered, flagged):
    gaining, losing = changing(gains=range(8)), changing(losses=[9])
    provider.answer = lambda call: (losing if call.body["model"] == "other" else gaining)(call)
    result = run_plain(write_study(tmp_path, provider.url, more=f"{registered}\n{second_seat(provider)}"))
    assert ("hint: the sign reverses for seat other (−0.100, from 20 units)." in result["flags"]) == flagged
    assert any("sign reverses" in flag for flag in result["flags"]) == flagged


def test_an_estimate_of_about_zero_has_no_sign_to_reverse(tmp_path, provider):
    gaining, losing = changing(gains=range(3)), changing(losses=[8, 9])
    provider.answer = lambda call: (losing if call.body["model"] == "other" else gaining)(call)
    result = run_plain(write_study(tmp_path, provider.url, more=second_seat(provider)))
    assert result["contrasts"][0]["estimate"] == 0.05
    assert not any("sign reverses" in flag for flag in result["flags"])


def test_an_estimate_outside_its_bounds_is_flagged(tmp_path, provider):
    def answer(call):
        if number_of(call) < 2:
            return changing(gains=range(2))(call)
        return "no" if "HINT" in call.text else error(400, code="context_length_exceeded")

    provider.answer = answer
    flags = " ".join(run_plain(write_study(tmp_path, provider.url))["flags"])
    assert "complete pairs, +1.000, lies outside the bounds over all units, −0.600 to +0.200" in flags


def test_the_verifier_catches_a_split_that_takes_complete_pairs(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(base, "within_items", estimate)
    more = '[[contrasts]]\nname = "both"\ntreatment = ["hinted", "loud"]\ncontrol = "plain"\n'
    more += '[arms.loud]\nhint = " HINT!"'

    def answer(call):  # Each item has one arm on the route B.
        arm = ("HINT" in call.text) + ("HINT!" in call.text)
        return Say("yes", extra={"provider": "B" if arm == number_of(call) % 3 else "A"})

    provider.answer = answer
    mismatches = run_plain(write_study(tmp_path, provider.url, 9, more=more))["verification"]["mismatches"]
    assert "contrasts[1].supporting[0].units" in " ".join(mismatches)
