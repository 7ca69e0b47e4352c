"""SQLite, in a file or in memory. One thread writes, and waiting writes share one synced commit."""

import asyncio
import os
import queue
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from copy import copy
from typing import Any

from msgspec import Struct

from .._errors import StoreError
from .._forks import renew_in_forks
from . import leases, schema, switches
from .database import Database, Fence, Locked, Sql, T

APPLICATION_ID = 0x5245544E  # "RETN"
BUSY_SECONDS = 5.0
CHECKPOINT_SECONDS = 30
IDLE_SECONDS = 1.0
LONG_LOCK_SECONDS = 1.0
GRACE_SECONDS = 5.0  # how long writers have to renew their leases after a long lock
MAX_BATCH = 256
QUICK_SECONDS = 0.001  # After a slower commit, the next is left to the thread.
TYPES = {"id": "INTEGER PRIMARY KEY AUTOINCREMENT", "bytes": "BLOB"}
FIXES = {
    "SQLITE_BUSY": "Another program holds it locked. Close that program, and try again.",
    "SQLITE_FULL": "Free some disk space, and resume.",
    "SQLITE_IOERR": "Check the disk and its free space, and resume.",
    "SQLITE_READONLY": "Make the file and its folder writable.",
    "SQLITE_CANTOPEN": "Check the path and its permissions.",
    "SQLITE_NOTADB": "It is no retinue store. Choose another path.",
    "SQLITE_CORRUPT": "Restore a backup.",
}


class _Connection(Sql):
    def __init__(self, path: str) -> None:
        self.raw = sqlite3.connect(
            path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, self.raw.close).atexit = False
        self._waits = True  # for another connection's lock

    def run(self, query: str, *arguments: Any) -> list[Any]:
        return self.raw.execute(query, arguments).fetchall()

    def many(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        self.raw.executemany(query, rows)

    def wait_for_locks(self, waits: bool) -> None:
        if waits != self._waits:
            self.raw.execute(f"PRAGMA busy_timeout = {int(BUSY_SECONDS * 1000) if waits else 0}")
            self._waits = waits

    def transaction(self, kind: str) -> AbstractContextManager[object]:
        """Begin one, for a `with` that commits it or rolls it back."""
        self.raw.execute(f"BEGIN {kind}")
        return self.raw


class _Write(Struct):
    future: asyncio.Future[Any]
    operation: Callable[..., Any]
    arguments: tuple[Any, ...]


class Sqlite(Database):
    def __init__(self, place: str) -> None:
        super().__init__()
        self.in_memory = place == ":memory:"
        self.path = place if self.in_memory else os.path.abspath(os.path.expanduser(place))
        self.file = None if self.in_memory else self.path
        self._open: set[_Connection] = set()
        self._idle: list[_Connection] = []
        self._locked_out_at: float | None = None
        self._last_conversation: int | None = None
        self._is_quick = False
        self.begin_anew()
        with _forking:
            _stores.add(self)
            renew_in_forks(self)

    def begin_anew(self) -> None:
        """The writes that wait at a fork are the parent's to make."""
        self._writes: queue.SimpleQueue[_Write] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None
        self._unwritten = 0
        self._lock = threading.Lock()
        # A database in memory has a single connection, so its users take turns.
        self._turn: Any = threading.Lock() if self.in_memory else nullcontext()

    def write(self, operation: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._hand_over(_Write(future, operation, arguments))
        return future

    def write_small(
        self, fence: Fence, operation: Callable[..., T], *arguments: Any
    ) -> asyncio.Future[T]:
        """A run that writes alone to a quick disk commits here, unless the store is locked.

        It has nobody to share a commit with, and waking the thread costs more than the commit.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        write = _Write(future, operation, arguments)
        is_alone = self._last_conversation == fence.conversation and not self._unwritten
        self._last_conversation = fence.conversation
        if is_alone and self._is_quick and self._idle and not self.in_memory:
            [(value, error)] = self._commit([write], waits=False)
            if not isinstance(error, Locked):
                _deliver([(future, value, error)])
                return future
        self._hand_over(write)
        return future

    def _hand_over(self, write: _Write) -> None:
        with self._lock:
            self._writes.put(write)
            self._unwritten += 1
            if self._writer is None or not self._writer.is_alive():
                self._writer = threading.Thread(target=self._serve, daemon=True, name="retinue")
                self._writer.start()

    def read_now(self, operation: Callable[..., T], *arguments: Any) -> T:
        def read(sql: _Connection) -> T:
            with sql.transaction("DEFERRED"):
                return operation(sql, *arguments)

        return self._with_connection(read)

    async def close(self) -> None:
        if self._writer is not None:
            with suppress(StoreError):
                await self.write(lambda sql: None)
        if self._idle and not self.in_memory:
            await asyncio.to_thread(self._close_idle)

    async def scrub(self) -> None:
        await asyncio.to_thread(self._with_connection, self._rewrite_file)

    def _rewrite_file(self, sql: _Connection) -> None:
        sql.run("VACUUM")
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        # While another connection checkpoints, SQLite refuses at once and does not wait.
        while sql.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                raise Locked(f"{self.path}: its log cannot be emptied. {FIXES['SQLITE_BUSY']}")
            time.sleep(self.poll_seconds)

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:  # The last one folds the log into the file.
                self._close(self._idle.pop())

    def _close(self, sql: _Connection) -> None:
        sql.raw.close()
        self._open.discard(sql)

    def hold_for_fork(self, held: ExitStack) -> None:
        """A child would believe that it had this process's file locks, and lose its writes."""
        held.enter_context(self._turn)
        held.enter_context(self._lock)  # No new connection opens.
        deadline = time.monotonic() + BUSY_SECONDS
        while not self.in_memory and self._open and time.monotonic() < deadline:
            self._close_idle()
            time.sleep(0.001)

    def _serve(self) -> None:
        while True:
            try:
                batch = [self._writes.get(timeout=IDLE_SECONDS)]
            except queue.Empty:
                with self._lock:
                    if self._writes.empty():
                        self._writer = None
                        return
                continue
            while len(batch) < MAX_BATCH and not self._writes.empty():
                batch.append(self._writes.get())
            by_loop: dict[asyncio.AbstractEventLoop, list[Any]] = {}
            for write, outcome in zip(batch, self._commit(batch), strict=True):
                by_loop.setdefault(write.future.get_loop(), []).append((write.future, *outcome))
            with self._lock:
                self._unwritten -= len(batch)
            for loop, outcomes in by_loop.items():
                with suppress(RuntimeError):  # The loop has closed, and nobody waits.
                    loop.call_soon_threadsafe(_deliver, outcomes)

    def _commit(
        self, batch: list[_Write], *, waits: bool = True
    ) -> list[tuple[Any, Exception | None]]:
        asked, began = self._locked_out_at or self.now(), time.perf_counter()
        try:
            return self._with_connection(self._write_all, batch, asked, waits=waits)
        except Exception as error:
            self._locked_out_at = asked if isinstance(error, Locked) else None
            # Each run attaches its own result to the error.
            return [(None, copy(error) if len(batch) > 1 else error) for _ in batch]
        finally:
            self._is_quick = time.perf_counter() - began < QUICK_SECONDS

    def _write_all(
        self, sql: _Connection, batch: list[_Write], asked: float
    ) -> list[tuple[Any, Exception | None]]:
        with sql.transaction("IMMEDIATE"):
            self._locked_out_at = None
            if sql.now() > asked + LONG_LOCK_SECONDS:
                leases.excuse(sql, asked, GRACE_SECONDS)
            if len(batch) == 1:
                return [(batch[0].operation(sql, *batch[0].arguments), None)]
            return [_apart(sql, write) for write in batch]

    def _with_connection(self, use: Callable[..., T], *arguments: Any, waits: bool = True) -> T:
        with self._turn:
            try:
                try:
                    sql = self._idle.pop()
                except IndexError:
                    sql = self._connect()
                try:
                    sql.wait_for_locks(waits)
                    return use(sql, *arguments)
                finally:
                    self._idle.append(sql)
            except sqlite3.Error as error:
                name = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
                kind = Locked if name == "SQLITE_BUSY" else StoreError
                raise kind(f"{self.path}: {error}. {FIXES.get(name, '')}".strip()) from error
            except OSError as error:
                fix = FIXES["SQLITE_CANTOPEN"]
                raise StoreError(f"{self.path}: {error.strerror}. {fix}") from error

    def _connect(self) -> _Connection:
        if not self.in_memory and not os.path.exists(self.path):
            _make_folder(os.path.dirname(self.path))
            # Closing any handle of a file drops the process's locks on it, so only a new one.
            with self._lock, suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        with self._lock:
            self._open.add(sql := _Connection(self.path))
        try:
            self._prepare(sql)
        except BaseException:
            self._close(sql)
            raise
        return sql

    def _prepare(self, sql: _Connection) -> None:
        with sql.transaction("DEFERRED"):
            [[mark]] = sql.run("PRAGMA application_id")
            if mark != APPLICATION_ID and (mark or sql.run("SELECT 1 FROM sqlite_master")):
                raise StoreError(f"{self.path} is another program's database. Choose another path.")
            outdated = not mark or schema.missing(sql) or switches.off_among(sql, self.switches)
        sql.run("PRAGMA synchronous = FULL")
        sql.run("PRAGMA secure_delete = ON")
        if outdated:
            if not mark and not self.in_memory:
                os.chmod(self.path, 0o600)
            sql.run("PRAGMA page_size = 2048")  # Rows are small, and each commit writes few.
            _use_wal(sql)
            with sql.transaction("IMMEDIATE"):
                sql.run(f"PRAGMA application_id = {APPLICATION_ID}")
                schema.migrate(sql, TYPES)
                switches.turn_on(sql, self.switches)


_stores: weakref.WeakSet[Sqlite] = weakref.WeakSet()
_forking = threading.Lock()
_held = ExitStack()


def _before_fork() -> None:
    _forking.acquire()
    for store in _stores:
        store.hold_for_fork(_held)


def _after_fork() -> None:
    _held.close()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


def _use_wal(sql: Sql) -> None:
    """SQLite does not wait for this lock, and processes that start together all want it."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            sql.run("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _apart(sql: Sql, write: _Write) -> tuple[Any, Exception | None]:
    """A refused operation leaves the others of its commit alone. A database error fails all."""
    sql.run("SAVEPOINT one")
    outcome: tuple[Any, Exception | None]
    try:
        outcome = write.operation(sql, *write.arguments), None
    except sqlite3.Error:
        raise
    except Exception as error:
        sql.run("ROLLBACK TO one")
        outcome = None, error
    sql.run("RELEASE one")
    return outcome


def _deliver(outcomes: list[tuple[asyncio.Future[Any], Any, Exception | None]]) -> None:
    for future, value, error in outcomes:
        if future.done():
            continue
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)


def _make_folder(folder: str) -> None:
    """Runs hold what users said, so retinue's own folder keeps itself out of a repository."""
    is_new = not os.path.isdir(folder)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if is_new and os.path.basename(folder) == ".retinue":
        handle = os.open(os.path.join(folder, ".gitignore"), os.O_CREAT | os.O_WRONLY, 0o600)
        with open(handle, "w") as ignored:
            ignored.write("*\n")
