"""A large run is verified in a second process, which can confirm it and nothing else."""

import pytest

import equipoise
from equipoise.flows import parallel_verifier, protocol
from tests.releases import alter_ledger
from tests.support import run_plain, write_study


@pytest.fixture
def verified_here(monkeypatch):
    """Makes every run a large one. Gives the runs that the first process went on to verify itself."""
    runs, verify = [], parallel_verifier.verify_stored
    monkeypatch.setattr(parallel_verifier, "UNITS_FOR_A_SECOND_PROCESS", range(10**6))
    monkeypatch.setattr(
        parallel_verifier, "verify_stored", lambda run, *rest, **named: runs.append(run) or verify(run, *rest, **named)
    )
    return runs


def test_the_second_process_makes_every_check(tmp_path, provider, verified_here):
    verification = run_plain(write_study(tmp_path, provider.url))["verification"]
    assert (verification["verified"], verified_here) == (True, [])
    assert verification.items() <= equipoise.verify(tmp_path).items()


def test_it_does_not_confirm_an_altered_bill(tmp_path, provider, verified_here, monkeypatch):
    alteration = "UPDATE replies SET charged = 0 WHERE rowid = 1"
    monkeypatch.setattr(protocol, "restate_outcomes", lambda study, run: alter_ledger(tmp_path, alteration))
    verification = run_plain(write_study(tmp_path, provider.url))["verification"]
    assert (verification["verified"], len(verified_here)) == (False, 1)


def test_a_run_is_still_verified_if_that_process_cannot_start(tmp_path, provider, verified_here, monkeypatch):
    monkeypatch.setattr(parallel_verifier, "_load", int)
    assert run_plain(write_study(tmp_path, provider.url))["verification"]["verified"]
    assert len(verified_here) == 1
