"""Proxies, certificates, redirects and read-only folders. Every server is on the loopback address, and simulated."""

import asyncio
import json
import os
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import equipoise
from equipoise.errors import InputError
from equipoise.flows.runs import stored_run
from equipoise.io import network
from equipoise.ledger import events
from equipoise.spec.seats import Seat
from equipoise.tasks.dispatch.sources.transport import Transport
from equipoise.tasks.wire.client import Client
from equipoise.tasks.wire.requests import addressed
from tests.provider import Raw
from tests.support import COMMAND, program, run_plain, write_study

pytestmark = pytest.mark.slow

BEHIND_PROXY = "http://model.invalid/v1"


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_")]:
        monkeypatch.delenv(name)
    network._trusted.cache_clear()
    yield
    network._trusted.cache_clear()


@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", ""), ("ALL_PROXY", "http://")])
def test_calls_go_through_the_proxy(tmp_path, provider, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, scheme + provider.url.split("/")[2])
    assert run_plain(write_study(tmp_path, BEHIND_PROXY))["retried"] == 0
    assert [call.headers["host"] for call in provider.calls] == ["model.invalid"] * 20
    assert network.proxy_for(provider.url) is None
    monkeypatch.setenv("NO_PROXY", ".invalid")
    assert network.proxy_for(BEHIND_PROXY) is None


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ALL_PROXY", "socks5://me:hunter2@127.0.0.1:9"),
        ("HTTPS_PROXY", "me:hunter2@127.0.0.1:port"),
        ("SSL_CERT_FILE", "/nowhere/authority.pem"),
        ("SSL_CERT_FILE", __file__),
        ("SSL_CERT_DIR", "/nowhere"),
    ],
)
def test_a_setting_that_cannot_work_is_named_before_the_freeze(tmp_path, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable) as refusal:
        run_plain(write_study(tmp_path, "https://model.invalid/v1"))
    assert "hunter2" not in str(refusal.value) and not (tmp_path / "runs").exists()


def self_signed(path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + signed.sign(key, hashes.SHA256()).public_bytes(pem))
    return path


@pytest.mark.parametrize("trusted_by", ["the system", "SSL_CERT_FILE", None])
def test_a_certificate_is_trusted_or_named(tmp_path, monkeypatch, trusted_by):
    pem, context = self_signed(tmp_path / "server.pem"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    if trusted_by == "the system":
        monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda self: self.load_verify_locations(pem))
    elif trusted_by:
        monkeypatch.setenv(trusted_by, str(pem))

    async def call():
        runner = web.ServerRunner(web.Server(lambda request: asyncio.sleep(0, web.Response())))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        seat = Seat(model="m", base_url=f"https://localhost:{runner.addresses[0][1]}/v1")
        try:
            async with Transport() as transport:
                return await Client(seat, transport).exchange(addressed(seat, b"{}"))
        finally:
            await runner.cleanup()

    reply = asyncio.run(call())
    assert reply.status == 200 if trusted_by else "certificate is not trusted: self" in reply.fault[1]


def test_a_redirect_is_named_and_not_followed(tmp_path, provider):
    provider.answer = lambda call: Raw(308, headers={"location": f"{provider.url}/moved?key=hunter2"})
    result = run_plain(write_study(tmp_path, provider.url))
    assert (result["status"], result["units"]["pending"], result["spend_usd"]) == ("stopped", 20, 0)
    assert f"redirects to {provider.url}/moved)" in result["reasons"][0]
    assert {call.path for call in provider.calls} == {"/v1/chat/completions"}


READER = """
import equipoise, json, sys
folder, output = sys.argv[1:]
equipoise.export(folder, output=output)
try:
    equipoise.erratum(folder, fault="None.", effect="None.", figures={"retried": 2})
except equipoise.EquipoiseError as error:
    refusal = str(error)
status = equipoise.status(folder)
print(json.dumps([equipoise.verify(folder)["verified"], status["status"], len(status["errata"]), refusal]))
"""


@pytest.mark.parametrize("in_use", [False, True])
def test_a_read_only_folder_is_verified_and_exported(tmp_path, provider, in_use):
    run_plain(folder := write_study(tmp_path / "a study #1?", provider.url))
    # Root ignores permissions, unless it gives up that power.
    modest = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.getuid() == 0)

    def read():
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        try:
            words = [*modest, *COMMAND[:2], "-c", READER, folder, tmp_path / "units.csv"]
            return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
        finally:
            subprocess.run(["chmod", "-R", "u+w", folder], check=True)

    if in_use:
        with stored_run(folder) as (run, _):
            equipoise.erratum(folder, fault="It is in SQLite's log alone.", effect="None.", figures={"retried": 1})
            assert run.events(events.Erratum) and (folder / "runs/ledger.sqlite-wal").stat().st_size
            *found, refusal = read()
    else:
        *found, refusal = read()
    assert found == [True, "complete", in_use] and "write to" in refusal
    assert len((tmp_path / "units.csv").read_text().splitlines()) == 21
