"""Opening a ledger, and what processes that share one need: locks, accounts and a clock."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import sqlalchemy as sa
from filelock import FileLock, Timeout

from equipoise.errors import InputError, Stopped
from equipoise.io.files import LARGE_BYTES, sha256
from equipoise.ledger.schema import REVISION, accounts, blobs, metadata

URL_VARIABLE = "EQUIPOISE_LEDGER_URL"
PICO = 10**12
_ANY_QUERY = sa.text("SELECT 1")
_BLOB = sa.select(blobs.c.content).where(blobs.c.digest == sa.bindparam("digest"))


class LedgerFault(Stopped):
    """The ledger could not be read or written."""


def usd(pico: int | None) -> float | None:
    """Convert picodollars to dollars. An unknown amount stays None."""
    return None if pico is None else int(pico) / PICO


def locate(folder: Path, url: str | None) -> Path | str:
    """Return where a study's ledger is: its SQLite file, or else the URL that the study or the environment names."""
    file = folder / "runs" / "ledger.sqlite"
    return file if file.exists() else url or os.environ.get(URL_VARIABLE) or file


class Ledger:
    """The SQLite or PostgreSQL database that holds a study's runs."""

    def __init__(self, location: Path | str) -> None:
        self.path = location if isinstance(location, Path) else None
        self.engine = _sqlite(location) if isinstance(location, Path) else _postgresql(location)
        self.name = str(self.path or self.engine.url.set(query={}).render_as_string(hide_password=True))
        self._locker: sa.Connection | None = None
        self._locking = threading.Lock()
        self._mark = "?" if self.path else "%s"
        self._held: set[str] = set()
        self._scratch: TemporaryDirectory[str] | None = None
        try:
            if self.path and _is_read_only(self.path) and self._revision() != REVISION:
                self._use_a_copy()
            self._migrate()
        except LedgerFault as fault:
            raise InputError(*fault.problems) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._locker:
            self._locker.close()
        self.engine.dispose()
        if self._scratch:
            self._scratch.cleanup()

    @contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """Open one transaction, in which a database error becomes a LedgerFault."""
        with self._translated(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Turn a database error within the block into a LedgerFault that names the cure."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            if "full" in cause or "disk I/O" in cause or "No space" in cause:
                raise LedgerFault(
                    f"{self.name}: the disk is full ({cause}). Free some space, then run again."
                ) from None
            if "readonly" in cause:
                raise LedgerFault(
                    f"{self.name}: the ledger is read-only. Work on a copy that you can write to."
                ) from None
            raise LedgerFault(f"{self.name}: the ledger cannot be used ({cause}). Check it, then run again.") from None

    def rows(self, query: sa.Executable, **given: object) -> Iterator[Any]:
        """Yield the rows of a query, fetching a thousand at a time."""
        with self.begin() as connection:
            for batch in connection.execute(query, given, execution_options={"yield_per": 1000}).partitions():
                yield from batch

    def scalar(self, query: sa.Executable, **given: object) -> Any:
        """Return the first column of a query's first row, or None."""
        with self.begin() as connection:
            return connection.scalar(query, given)

    def insert(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]], end: str = "") -> None:
        """Add rows that hold all of a table's columns, in order. SQLAlchemy would do work on each row."""
        if rows:
            connection.exec_driver_sql(_insert(table, self._mark, end), rows)

    def store(self, contents: Mapping[str, bytes]) -> None:
        """Keep blobs, by their digests."""
        if not contents:
            return
        # Given a blob whole, SQLite makes two copies of it in memory.
        large = {digest for digest, content in contents.items() if self.path and len(content) > LARGE_BYTES}
        with self.begin() as connection:
            rest = sorted(blob for blob in contents.items() if blob[0] not in large)
            self.insert(connection, blobs, rest, "ON CONFLICT DO NOTHING")
            for digest in large:
                _store_in_place(connection, digest, contents[digest])

    def blob(self, digest: str) -> bytes:
        """Return the bytes that are stored under a digest."""
        content = self.scalar(_BLOB, digest=digest)
        if content is None:
            raise InputError(f"{self.name}: the stored file {digest[:12]} is missing. Restore the ledger from a copy.")
        return bytes(content)

    def add(self, connection: sa.Connection, account: str, amount: int) -> int:
        """Add to an account and give its total. The row stays locked until the transaction ends."""
        adding = "ON CONFLICT (name) DO UPDATE SET amount = accounts.amount + excluded.amount RETURNING amount"
        return int(connection.exec_driver_sql(_insert(accounts, self._mark, adding), (account, amount)).scalar_one())

    def book(self, account: str, seconds: float) -> float:
        """Book the next stretch of a shared timetable, and say how long it is until that starts."""
        with self.begin() as connection:
            free_at = self.add(connection, account, 0)
            # Workers' clocks may differ, so the database's is used.
            clock = (
                time.time() if self.path else connection.scalar(sa.text("SELECT extract(epoch FROM clock_timestamp())"))
            )
            now = int(clock * 10**6)
            self.add(connection, account, max(now - free_at, 0) + int(seconds * 1e6))
        return max(free_at - now, 0) / 1e6

    @contextmanager
    def hold(self, name: str, *, wait: bool = False) -> Iterator[bool]:
        """Take a lock that ends with its process, and say whether it was free."""
        while (release := self._take(name)) is None and wait:
            time.sleep(0.1)
        try:
            yield release is not None
        finally:
            if release:
                release()

    def hold_study(self, study: str) -> AbstractContextManager[bool]:
        """Take the lock for running or freezing a study. A SQLite ledger has one study, whatever its name."""
        return self.hold("study" if self.path else f"study {study}")

    def require_locks(self) -> None:
        """Raise LedgerFault if PostgreSQL has let go of this process's locks, since another may now do its work."""
        if self._held:
            self._ask_locker(_ANY_QUERY)

    def _ask_locker(self, query: sa.Executable) -> Any:
        """Ask on the PostgreSQL connection that holds the locks. A lost one is replaced only when it held none."""
        with self._locking, self._translated():
            if self._locker and self._locker.invalidated:
                if self._held:
                    raise LedgerFault(f"{self.name}: the connection to the ledger was lost. Check it, then run again.")
                self._locker.close()
                self._locker = None
            self._locker = self._locker or self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            return self._locker.scalar(query)

    def _take(self, name: str) -> Any:
        if self.path:
            lock = FileLock(self.path.with_name(".locks") / f"{sha256(name)[:16]}.lock", thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                return None
            except OSError as error:
                raise LedgerFault(f"{self.path.parent}: {error.strerror}. Make the folder writable.") from None
            return lock.release
        key = int(sha256(name)[:15], 16)

        def ask(function: Any) -> bool:
            return bool(self._ask_locker(sa.select(function(sa.cast(key, sa.BigInteger)))))

        def release() -> None:
            self._held.discard(name)
            with suppress(LedgerFault):  # A lost connection has already let go.
                ask(sa.func.pg_advisory_unlock)

        # PostgreSQL grants a session its own lock again.
        if name in self._held or not ask(sa.func.pg_try_advisory_lock):
            return None
        self._held.add(name)
        return release

    def _revision(self) -> str | None:
        """Return the ledger's Alembic revision, or None if it has no schema yet."""
        with self.begin() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]

    def _use_a_copy(self) -> None:
        """Open a migrated copy of a read-only ledger that an earlier release wrote. The copy is read-only too."""
        self._scratch = TemporaryDirectory(prefix="equipoise-")
        copy = Path(self._scratch.name) / "ledger.sqlite"
        with self.begin() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(copy),))
        self.engine.dispose()
        Ledger(copy).close()
        self.engine = _read_only_sqlite(copy)

    def _migrate(self) -> None:
        """Create the ledger's schema, or upgrade it to this release's."""
        if self._revision() == REVISION:
            return
        with self.hold("migrate", wait=True), self.begin() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would leave DDL outside a transaction.
            if self.path and not sa.inspect(connection).get_table_names():
                # A new file needs no Alembic, which is slow to load.
                metadata.create_all(connection, checkfirst=False)
                connection.exec_driver_sql(
                    "CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"
                )
                connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (REVISION,))
                return
            from alembic import command, config, util

            settings = config.Config(attributes={"connection": connection})
            scripts = str(Path(__file__).with_name("migrations"))
            settings.set_main_option("script_location", scripts.replace("%", "%%"))
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise InputError(f"{self.name}: a newer Equipoise wrote this ledger. Upgrade to open it.") from None


def _store_in_place(connection: sa.Connection, digest: str, content: bytes) -> None:
    blank = "INSERT INTO blobs (digest, content) VALUES (?, zeroblob(?)) ON CONFLICT DO NOTHING"
    if (made := connection.exec_driver_sql(blank, (digest, len(content)))).rowcount:
        driver: Any = connection.connection.driver_connection
        try:
            with driver.blobopen("blobs", "content", made.lastrowid) as blob:
                blob.write(content)
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError(None, None, error) from None


@cache
def _insert(table: sa.Table, mark: str, end: str) -> str:
    """Return the SQL that inserts a whole row. `mark` is the driver's placeholder."""
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    return f"INSERT INTO {table.name} ({names}) VALUES ({', '.join([mark] * len(table.columns))}) {end}"


def _read_only_sqlite(path: Path) -> sa.Engine:
    # SQLite would have to make files beside the ledger, unless they are there or it is told that nothing can change.
    unmerged = path.with_name(f"{path.name}-wal").exists()
    address = f"{path.absolute().as_uri()}?{'mode=ro' if unmerged else 'immutable=1'}"
    connect = partial(sqlite3.connect, address, uri=True, check_same_thread=False)
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool)


def _is_read_only(path: Path) -> bool:
    return path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def _sqlite(path: Path) -> sa.Engine:
    """Return an engine for a SQLite ledger, with durable commits unless the file is read-only."""
    if _is_read_only(path):
        return _read_only_sqlite(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path.parent}: {error.strerror}. Use a folder that you can write to.") from None
    # The path goes in as a field, since the text of a URL is percent-decoded.
    address = sa.URL.create("sqlite", database=str(path))
    # A write empties the other connections' caches, so the last one used is used again.
    engine = sa.create_engine(address, pool_use_lifo=True, connect_args={"timeout": 60})

    @sa.event.listens_for(engine, "connect")
    def make_durable(connection: Any, _: object) -> None:
        # Two first openings race on the change of journal, and SQLite does not wait for that one.
        for tries_left in reversed(range(100)):
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                break
            except connection.OperationalError as error:
                if not tries_left or "locked" not in str(error):
                    raise
                time.sleep(0.05)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA fullfsync=ON")
        connection.execute("PRAGMA wal_autocheckpoint=24000")  # Index pages change many times between checkpoints.

    return engine


def _postgresql(url: str) -> sa.Engine:
    """Return an engine for a PostgreSQL ledger, with synchronous commits and TCP keepalives."""
    if not url.startswith(("postgresql://", "postgresql+psycopg://", "postgres://")):
        raise InputError('The ledger\'s URL must look like "postgresql://user@host/database".')
    try:
        address = sa.make_url(url).set(drivername="postgresql+psycopg")
        engine = sa.create_engine(address, connect_args={"connect_timeout": 10})
    except ImportError:
        raise InputError('A PostgreSQL ledger needs the extra "postgres": pip install ".[postgres]"') from None
    except (ValueError, sa.exc.ArgumentError):
        raise InputError('The ledger\'s URL must look like "postgresql://user@host/database".') from None

    # PgBouncer disconnects a client that asks for these settings in its startup packet.
    @sa.event.listens_for(engine, "connect")
    def configure_session(connection: Any, _: object) -> None:
        connection.execute("SET synchronous_commit = on")
        # Keepalives free the locks of a worker whose machine has gone.
        connection.execute(
            "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
        )
        connection.commit()  # A rollback would undo them.

    return engine
