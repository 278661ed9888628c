"""Reports are served read-only, and nothing else of a study's folder is."""

from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection

import httpx
import pytest

from equipoise.deployments.serve import _serve_reports
from equipoise.design.loading import load_study
from equipoise.flows.report_server import address_of, serving_pages, stored_pages
from tests.support import write_study


@pytest.fixture
def folder(tmp_path):
    for name in ("1/report.html", "1/lock.json", "history.html", "ledger.sqlite", "2/lock.json"):
        (tmp_path / "runs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "runs" / name).write_text(name)
    (tmp_path / "runs/2/report.html").symlink_to(tmp_path / "study.toml")
    return write_study(tmp_path)


def ask(port, path, method="GET", **headers):
    """With no client that would tidy the path first."""
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request(method, path, headers=headers)
        return (response := connection.getresponse()).status, response.read().decode()
    finally:
        connection.close()


def test_only_reports_and_the_history_are_served(folder):
    with serving_pages(partial(stored_pages, {"trial": folder})) as port:
        assert ask(port, "/trial/runs/1/report.html?x") == (200, "1/report.html")
        assert ask(port, "/trial/runs/history.html") == (200, "history.html")
        assert ask(port, "/")[1].count("<li>") == 2
        for path in ("study.toml", "runs/ledger.sqlite", "runs/1/lock.json", "runs/1/../../items.csv", "runs/"):
            assert ask(port, f"/trial/{path}")[0] == 404
        assert ask(port, "/trial/runs/2/report.html")[0] == 404  # A link to another file.
        assert ask(port, "/trial/runs/1/report.html", "PUT")[0] == 501
        assert ask(port, "/trial/runs/1/report.html", Host="elsewhere.example")[0] == 403


def test_a_run_s_link_leads_to_its_report_behind_the_ui_s_password(folder):
    assert address_of(folder, "runs/1/report.html") is None
    with ExitStack() as stack, httpx.Client(trust_env=False) as web:
        _serve_reports([load_study(folder)], "127.0.0.1", 65_500, "lab:sécret", stack)
        link = address_of(folder, "runs/1/report.html")
        assert [web.get(link, auth=given).status_code for given in (None, ("lab", "wrong"))] == [401, 401]
        assert web.get(link, auth=("lab", "sécret")).text == "1/report.html"
