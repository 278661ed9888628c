"""Advice in the UI names the UI's controls."""

from equipoise.errors import CheckFailed, DesignChanged, Stopped
from equipoise.flows.runtime.advice import controls_for


def test_a_stopped_run_is_pointed_to_retry_and_a_changed_design_to_a_new_run():
    assert "press Retry" in controls_for(Stopped("At the ceiling."))
    assert '"New run"' in controls_for(DesignChanged("The design has changed."))


def test_an_ending_that_no_control_mends_gets_no_advice():
    assert controls_for(CheckFailed("Preflight says NO-GO.")) == ""
    assert controls_for({"status": "finished"}) == ""
