"""Who gets the password of a server of our own."""

import json
import time

import httpx
import pytest

from equipoise.flows.runtime import access, server
from tests.servers import skip_migrations


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("EQUIPOISE_HOME", str(tmp_path))


def test_a_password_is_kept_until_others_can_read_it():
    first = access.lasting_password()
    assert access.lasting_password() == first
    access.password_file().chmod(0o644)
    assert access.lasting_password() != first
    assert access.password_file().stat().st_mode & 0o777 == 0o600


def test_whatever_took_a_crashed_server_s_port_is_not_used(tmp_path, provider):
    provider.pages["/v1/health"] = True
    (tmp_path / "server.json").write_text(json.dumps({"api_url": provider.url}))
    assert server.known_server() is None
    with access.announced(provider.url):
        assert server.known_server().password == access.lasting_password()


def test_a_ticket_needs_the_password_and_ends_with_its_hour_or_its_server(monkeypatch):
    now, ticket = time.time(), access.sign_in_link("", "a:b").partition("#")[2]
    assert access.is_valid_ticket(ticket, "a:b", now)
    assert not access.is_valid_ticket(ticket, "a:c", now)
    assert not access.is_valid_ticket(ticket, "a:b", now + 5)
    monkeypatch.setattr(time, "time", lambda: now + 3605)
    assert not access.is_valid_ticket(ticket, "a:b", now)


def test_the_user_s_own_settings_stand(tmp_path, monkeypatch):
    skip_migrations(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.setenv("PREFECT_SERVER_CSRF_PROTECTION_ENABLED", "false")
    (tmp_path / "profiles.toml").write_text(
        'active = "mine"\n[profiles.mine]\nPREFECT_SERVER_API_AUTH_STRING = "me:mine"\n'
        'PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS = "https://lab.example"\n'
    )
    with server._started(wait=True) as started, httpx.Client(auth=("me", "mine"), timeout=60) as client:
        statuses = [
            client.post(f"{started.api}/flows/count", headers={"Origin": origin}).status_code
            for origin in ("https://lab.example", "https://other.example")
        ]
    assert statuses == [200, 403]
