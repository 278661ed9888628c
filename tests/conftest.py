"""Tests get homes of their own, and real servers on the loopback address."""

import gc
import os
import shutil
import socket
import tempfile
import uuid
from pathlib import Path

# Before Prefect is imported: it reads its settings once.
_HOME = Path(tempfile.mkdtemp(prefix="equipoise-tests-"))
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "EQUIPOISE_"))]:
    del os.environ[_name]
os.environ |= {"PREFECT_HOME": str(_HOME / "prefect"), "EQUIPOISE_HOME": str(_HOME / "equipoise")}
os.environ |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("startup"))
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin, and the test workers already fill the cores.

import pytest  # noqa: E402
import sqlalchemy  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

from equipoise.flows.runtime.server import lasting_server  # noqa: E402
from tests import servers  # noqa: E402
from tests.provider import Provider  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


SLOWEST_FIRST = ("test_ui.py", "test_features_together.py", "test_faults.py", "test_installed.py", "test_items.py")


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FIRST)


def pytest_collection_finish():
    """Collect garbage as seldom as the command does. The libraries and the tests themselves are never garbage."""
    gc.freeze()
    gc.set_threshold(50_000, 50)


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def loopback_alone(monkeypatch):
    """No test in this process can reach a provider. Only the hub of models is let through."""
    resolve = socket.getaddrinfo

    def guarded(host, *rest, **options):
        name = host.decode() if isinstance(host, bytes) else host or "localhost"
        if name not in ("localhost", "127.0.0.1", "::1") and not name.endswith(("huggingface.co", ".hf.co")):
            raise OSError(f"tests stay on the loopback address, and {name} is not on it")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def provider():
    simulated = Provider()
    yield simulated
    simulated.close()


@pytest.fixture(scope="session")
def prefect_api():
    """A real Prefect server, which runs in and out of this process find by themselves. Gives a client of its API."""
    servers.skip_migrations(_HOME / "prefect")
    with lasting_server() as server, servers.api_client(server.api, server.password) as client:
        yield client


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres_server() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    name = f"test_{uuid.uuid4().hex}"
    engine = sqlalchemy.create_engine(f"{postgres_server}/postgres", isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return f"{postgres_server}/{name}"


@pytest.fixture
def chromium():
    """Per test, since Playwright keeps an event loop running in its thread."""
    with servers.chromium() as browser:
        yield browser
