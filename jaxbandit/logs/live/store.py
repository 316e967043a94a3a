"""A versioned SQLite file, whose transactions are on disk before they return."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from jaxbandit.core.settings import RunError, SettingError, check_version
from jaxbandit.logs.live.schema import ADDED_BY_FORMAT, VERSION

PATIENCE = 30.0  # seconds to wait for another writer
_APPLICATION = int.from_bytes(b"jxbd")
_PAGE = 4096
_NAP = 0.002
_OPEN: weakref.WeakSet["Store"] = weakref.WeakSet()
_NO_OPENING, _FORKING = threading.Lock(), ExitStack()


class Store:
    """Threads and processes may share the file. They write in turn."""

    def __init__(self, path: str | os.PathLike, *, create: bool) -> None:
        self.path = Path(path).absolute()  # or ":memory:" and "" would be lost on closing
        if not create and not self.path.exists():
            raise SettingError(f"there is no store at {path}. To make one, name its arms.")
        self._refuse_a_torn_page()
        self.lock, self._closed = threading.RLock(), False
        self._connections, self._connected = 0, False
        self._turnstile: sqlite3.Connection | None = None
        with _NO_OPENING:
            _OPEN.add(self)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """All of it happens, or none. Reading sees one moment, and holds up no writer."""
        with self.lock, self._plain_errors():
            self.check_open()
            if not self._connected:
                self._connect("rw")
            with self._turn() if write else nullcontext(), self.sql:
                self._in_turn("BEGIN IMMEDIATE" if write else "BEGIN")
                yield

    def check_open(self) -> None:
        if self._closed:
            raise RunError(f"{self.path} has been closed")

    def one(self, query: str, *values: object) -> tuple | None:
        return self.sql.execute(query, values).fetchone()

    @property
    def is_blank(self) -> bool:
        return self.one("SELECT 1 FROM sqlite_master") is None

    @property
    def version(self) -> int:
        return self._pragma("user_version")

    def lay_out(self, *, to_read_only: bool = False) -> None:
        """Add the tables that this file's format lacks: for good, or for this connection alone."""
        for version in range(self.version + 1, VERSION + 1):
            for statement in ADDED_BY_FORMAT[version].split(";"):  # executescript would commit
                self.sql.execute(statement.replace("TABLE", "TEMP TABLE", to_read_only))
        if not to_read_only:
            self.sql.execute(f"PRAGMA application_id = {_APPLICATION}")
            self.sql.execute(f"PRAGMA user_version = {VERSION}")

    def revision(self) -> tuple[int, int]:
        """It changes when another connection has written."""
        return self._connections, self._pragma("data_version")

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._disconnect()

    def _connect(self, mode: str) -> None:
        self.sql = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            timeout=PATIENCE,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self._connections, self._connected = self._connections + 1, True
        self.sql.execute("PRAGMA trusted_schema = OFF")
        self.sql.execute("PRAGMA synchronous = FULL")
        self.sql.execute("PRAGMA fullfsync = ON")  # on macOS, fsync stops at the drive's cache

    def _disconnect(self) -> None:
        if self._connected:
            self._connected = False
            self.sql.close()
            if self._turnstile:
                self._turnstile.close()
                self._turnstile = None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Before 3.51.3, SQLite can corrupt a file that is checkpointed while another commits.

        So writers also hold the lock of an empty database, until after their checkpoints.
        """
        if self._turnstile is None:
            path = f"{self.path.resolve()}-lock"
            self._turnstile = sqlite3.connect(path, timeout=0, check_same_thread=False)
            _patiently(self._turnstile, "PRAGMA journal_mode = MEMORY")
        _patiently(self._turnstile, "BEGIN IMMEDIATE")
        try:
            yield
        finally:
            self._turnstile.rollback()

    def _prepare(self, create: bool) -> None:
        with self.lock, self._plain_errors():
            self._connect("rwc" if create else "rw")
            with self.transaction(write=False):
                if self.is_blank and not create:
                    raise SettingError(f"{self.path} is empty. To make a store, name its arms.")
                if not self.is_blank and self._pragma("application_id") != _APPLICATION:
                    raise SettingError(f"{self.path} is a database, but no jaxbandit store")
                check_version(self.path, self.version, VERSION)
            self.sql.execute(f"PRAGMA page_size = {_PAGE}")
            self._in_turn("PRAGMA journal_mode = WAL")

    def _in_turn(self, statement: str) -> None:
        self.sql.execute("PRAGMA busy_timeout = 0")
        try:
            _patiently(self.sql, statement)
        finally:
            self.sql.execute(f"PRAGMA busy_timeout = {int(1000 * PATIENCE)}")

    def _pragma(self, name: str) -> int:
        return self.sql.execute(f"PRAGMA {name}").fetchone()[0]

    def _refuse_a_torn_page(self) -> None:
        """SQLite notices missing pages, but reads the lost end of the last one as zeros."""
        torn = self.path.is_file() and self.path.stat().st_size % _PAGE
        journal = Path(f"{self.path.resolve()}-wal")
        if torn and not journal.exists():
            raise self._damaged("it ends in the middle of a page")

    def _damaged(self, cause: object) -> SettingError:
        return SettingError(f"{self.path} is damaged, or is no jaxbandit store: {cause}")

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = _code(error)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged(error) from None
            if code == sqlite3.SQLITE_CANTOPEN:
                raise SettingError(f"cannot open {self.path}: check its folder") from None
            cause = {
                sqlite3.SQLITE_BUSY: f"another writer has held it for {PATIENCE:g} seconds",
                sqlite3.SQLITE_IOERR: f"{error}; the disk may be full",
            }.get(code, str(error))
            raise RunError(f"this call was not recorded in {self.path}: {cause}") from error


def _patiently(sql: sqlite3.Connection, statement: str) -> None:
    """SQLite's own wait backs off to 100 ms, so a busy writer could starve this one."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            sql.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(_NAP)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _before_a_fork() -> None:
    """A child that inherits a connection loses its locks on the file, even on new connections."""
    _FORKING.enter_context(_NO_OPENING)
    for store in list(_OPEN):
        _FORKING.enter_context(store.lock)
        store._disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_a_fork, after_in_parent=_FORKING.close, after_in_child=_FORKING.close
    )
