import pytest


@pytest.fixture
def no_report(monkeypatch):
    """Drawing its plots would take most of the time."""
    monkeypatch.setattr("equipoise.flows.protocol.write_run_report", lambda *given: None)
