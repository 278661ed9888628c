"""Requests wait between preflight and the ledger in a spool."""

import pytest

from equipoise.tasks.render import spool, units
from tests.support import run_plain, write_study


@pytest.mark.parametrize("in_memory_bytes", [10**6, 100])
def test_a_run_builds_each_request_once_whether_or_not_they_fit_in_memory(
    tmp_path, provider, monkeypatch, in_memory_bytes
):
    built, build_body = [], units.build_body
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", in_memory_bytes)
    monkeypatch.setattr("equipoise.tasks.preflight.slips.RENDERED_AGAIN", 0)
    monkeypatch.setattr("equipoise.tasks.preflight.slips.SEARCHED_ITEMS", 0)
    monkeypatch.setattr(units, "build_body", lambda *given: built.append(build_body(*given)) or built[-1])
    assert run_plain(write_study(tmp_path, provider.url))["verification"]["verified"]
    assert len(built) == len(set(built)) == len(provider.calls) == 20
