"""Real programs for the tests, the benchmarks and the screenshots. Each ends with its block."""

import getpass
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import httpx
import psutil
from filelock import FileLock

from equipoise.io.files import write_whole
from equipoise.processes.children import answers, child, free_port
from tests.support import ROOT, lacking, program, start

PREFECT = [sys.executable, "-P", "-m", "prefect"]


def api_client(url, password):
    """A client of a Prefect server that sends its password and CSRF token, and tries nothing twice."""
    client = httpx.Client(base_url=url, timeout=60, auth=tuple(password.split(":", 1)), trust_env=False)
    token = client.get("/csrf-token", params={"client": (name := uuid4().hex)}).raise_for_status().json()["token"]
    client.headers.update({"Prefect-Csrf-Client": name, "Prefect-Csrf-Token": token})
    client.password = password
    return closing(client)


def settings_for(api):
    """The environment in which Prefect's own commands use a server."""
    return {"PREFECT_API_URL": str(api.base_url), "PREFECT_API_AUTH_STRING": api.password}


@contextmanager
def using(api):
    """Within this, Prefect's own client uses a server."""
    from prefect import settings  # Late, since Prefect reads its settings once.

    with settings.temporary_settings({getattr(settings, name): value for name, value in settings_for(api).items()}):
        yield


def skip_migrations(home):
    """Give a home of Prefect's an empty database. Making one takes a server ten seconds, so a copy is kept."""
    kept = ROOT / ".tools" / f"prefect-{version('prefect')}.db"
    kept.parent.mkdir(exist_ok=True)
    with FileLock(kept.with_suffix(".lock")), tempfile.TemporaryDirectory() as scratch:
        if not kept.exists():
            env = os.environ | {"PREFECT_HOME": scratch}
            subprocess.run([*PREFECT, "server", "database", "upgrade", "-y"], env=env, check=True, capture_output=True)
            with closing(sqlite3.connect(Path(scratch) / "prefect.db")) as made:
                made.execute("VACUUM INTO ?", [str(Path(scratch) / "whole.db")])
            write_whole(kept, (Path(scratch) / "whole.db").read_bytes())
    if not (home / "prefect.db").exists():
        write_whole(home / "prefect.db", kept.read_bytes())


def kill_with_children(process):
    """As when its machine dies. A worker's flow runs are in sessions of their own, so no one signal reaches them."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                member.kill()


@contextmanager
def worker(folder, api, pool, ledger):
    folder.mkdir()
    env = os.environ | settings_for(api) | {"EQUIPOISE_LEDGER_URL": ledger, "EQUIPOISE_HOME": str(folder)}
    env |= {"PREFECT_WORKER_QUERY_SECONDS": "1", "WORKER_KEY": folder.name}
    words = ["worker", "start", "--pool", pool, "--type", "process", "--limit", "1"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*PREFECT, *words], cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        kill_with_children(process)
        process.wait()


@contextmanager
def postgres_server():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    programs = Path(found[-1] or lacking("PostgreSQL is not installed")).parent
    folder, port = Path(tempfile.mkdtemp(prefix="equipoise-postgres-")), free_port()
    as_user = []
    if getpass.getuser() == "root":  # PostgreSQL refuses to run as root.
        shutil.chown(folder, "nobody")
        as_user = ["setpriv", "--reuid=nobody", "--clear-groups", "--regid=65534"]
    data = str(folder / "data")
    subprocess.run(
        [*as_user, programs / "initdb", "-D", data, "-U", "tests", "-A", "trust", "-N"],
        check=True,
        capture_output=True,
        cwd=folder,
    )
    serve = [*as_user, str(programs / "postgres"), "-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", str(folder)]
    ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
    with child(serve, log=folder / "log", ready=lambda: subprocess.run(ready).returncode == 0):
        yield f"postgresql://tests@127.0.0.1:{port}"
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    # Pages may reach the loopback address and nothing else.
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    path = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        # Chromium would otherwise spend much CPU on emulating a GPU.
        browser = playwright.chromium.launch(executable_path=path, args=[*quiet, "--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def serving(home, *folders):
    """`equipoise serve` in a terminal, with homes of its own. It must stop cleanly, unless the block has ended it."""
    port, log = free_port(), home / "serve.log"
    env = os.environ | {name: str(home / name) for name in ("PREFECT_HOME", "EQUIPOISE_HOME")}
    env |= {
        f"PREFECT_SERVER_{wait}_SECONDS": "5"
        for wait in ("SERVICES_SCHEDULER_LOOP", "DEPLOYMENTS_CONCURRENCY_SLOT_WAIT")
    }
    skip_migrations(home / "PREFECT_HOME")
    ours, theirs = pty.openpty()
    options = {"stdout": theirs, "env": env, "start_new_session": True}
    with (
        log.open("a") as errors,
        os.fdopen(ours) as terminal,
        start("serve", *folders, "--port", port, stderr=errors, **options) as process,
    ):
        os.close(theirs)
        try:
            link = next(line.split()[1] for line in terminal if line.startswith("Open "))
            password = (home / "EQUIPOISE_HOME/server-password").read_text()
            with api_client(f"http://127.0.0.1:{port}/api", password) as api:
                yield SimpleNamespace(api=api, link=link, process=process, terminal=terminal, log=log, env=env)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(90) == 0, log.read_text()
                assert not answers(f"http://127.0.0.1:{port}/api/health")
        finally:
            kill_with_children(process)
