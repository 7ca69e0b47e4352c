"""The writer's transactions. Each checks the lease's epoch, so a stale writer changes nothing."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from .._errors import Conflict
from .._journal.codec import Encoder
from .._journal.inbox import Mail
from .._messages import File
from ..events import Event, RunResumed, RunStarted, ThreadStarted
from . import files, inbox, ledger, signals
from .database import Fence, Sql
from .leases import Lease
from .runs import RunRow

SMALL_BYTES = 32_000


class Batch(Struct):
    """Encoded events, and the other changes that must land with them."""

    rows: list[tuple[Any, ...]]
    files: list[File]
    changes: list[Callable[[Sql], Any]]
    opens: bool
    is_small: bool

    @staticmethod
    def of(
        conversation: int, run: int, events: Iterable[Event], changes: list[Callable[[Sql], Any]]
    ) -> "Batch":
        encoder, rows, opens, size = Encoder(), [], False, 0
        for event in events:
            opens |= type(event) is RunStarted or type(event) is RunResumed
            position = _indexed_position(event) if type(event) is ThreadStarted else None
            size += len(fields := encoder.fields(event))
            rows.append((conversation, event.seq, run, event.thread, event.type, position, fields))
        is_small = size < SMALL_BYTES and not encoder.files
        return Batch(rows, list(encoder.files.values()), changes, opens, is_small)

    def insert(self, sql: Sql, conversation: int) -> None:
        sql.many("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", self.rows)
        files.keep(sql, conversation, self.files)
        for change in self.changes:
            change(sql)


def _indexed_position(start: ThreadStarted) -> int | None:
    """The index finds a thread's messages, and a nested call or wait has none."""
    is_nested = start.kind in ("tool", "wait") and start.parent is not None
    return None if is_nested and not start.position else start.position


class News(NamedTuple):
    """The count of mail ever posted, and what is unread. Mail for queued runs waits for them."""

    posted: int
    mail: list[Mail]

    @staticmethod
    def read(sql: Sql, lease: Lease, posted: int) -> "News":
        row, query = lease.row, "SELECT id FROM runs WHERE conversation = ? AND status = 'queued'"
        queued = {id for [id] in sql.run(query, row.conversation)}
        # A message that an earlier run never took is not lost: this run takes it.
        unread = (
            m for m in inbox.unread(sql, row.conversation) if m.run not in queued or m.outcome
        )
        return News(posted, [mail for mail in unread if mail.run == row.id or mail.message])


class Closing(NamedTuple):
    status: str
    due: float | None
    spend: bytes
    checkpoint: bytes | None
    keeps_submission: bool
    signals: list[str]  # the names that it waits for
    wakes_itself: bool  # It waits for a time or a signal, so no caller will come back for it.


def fence_of(lease: Lease, batch: Batch) -> Fence:
    return Fence(lease.row.conversation, lease.epoch, len(batch.rows))


def _pass_fence(sql: Sql, lease: Lease, batch: Batch) -> int:
    """Lock the conversation and count the events in, if the lease holds. Gives its mail count."""
    if sql.noted(fence := fence_of(lease, batch)):  # Its group has passed together.
        return inbox.count(sql, fence.conversation)
    # Two statements take SQLite less than one with RETURNING, and PostgreSQL one round trip too.
    query = f"SELECT mail FROM conversations WHERE id = ? AND epoch = ?{sql.for_update}"
    for [mail] in sql.run(query, fence.conversation, fence.epoch):
        query = "UPDATE conversations SET seq = seq + ? WHERE id = ?"
        sql.run(query, fence.added, fence.conversation)
        return int(mail)
    raise Conflict(f"another process has taken run {lease.row.id} over. This one wrote no more.")


def append(sql: Sql, lease: Lease, batch: Batch, seen: int) -> News | None:
    count = _pass_fence(sql, lease, batch)
    _add(sql, lease.row, batch)
    if batch.changes:  # The writer's own answers are mail too.
        count = inbox.count(sql, lease.row.conversation)
    return None if count == seen else News.read(sql, lease, count)


def _add(sql: Sql, row: RunRow, batch: Batch) -> None:
    batch.insert(sql, row.conversation)
    if row.takeovers and any(each[4] in ("model_replied", "tool_finished") for each in batch.rows):
        sql.run("UPDATE runs SET takeovers = 0 WHERE n = ?", row.n)
    if batch.opens:
        sql.run(
            "UPDATE runs SET status = 'running', due = ?,"
            " first_seq = CASE WHEN first_seq = 0 THEN ? ELSE first_seq END WHERE n = ?",
            *(sql.now(), batch.rows[0][1], row.n),
        )
    if batch.rows:
        sql.announce(row.id)


def close(sql: Sql, lease: Lease, batch: Batch, seen: int, closing: Closing) -> News | bool:
    """Add the pause or the end, and give the lease up. If mail has come, return that instead.

    Otherwise it returns whether the conversation has a run for someone to take up.
    """
    row, due = lease.row, closing.due
    for name in sorted(closing.signals):
        sql.lock(name)
    if (count := _pass_fence(sql, lease, batch)) != seen:
        sql.run("UPDATE conversations SET seq = seq - 1 WHERE id = ?", row.conversation)
        return News.read(sql, lease, count)
    _add(sql, row, batch)
    if signals.wait_for(sql, row, closing.signals):
        due = sql.now()
    cleared = "" if closing.keeps_submission else ", request = NULL"
    cleared += ", has_live_objects = 0" if closing.wakes_itself else ""
    sql.run(
        f"UPDATE runs SET status = ?, due = ?, spend = ?, updated = ?, takeovers = 0{cleared}"
        " WHERE n = ?",
        *(closing.status, due, closing.spend, sql.now(), row.n),
    )
    if closing.checkpoint:
        sql.run(
            "INSERT INTO checkpoints VALUES (?, ?)"
            " ON CONFLICT (conversation) DO UPDATE SET data = excluded.data",
            *(row.conversation, closing.checkpoint),
        )
    query = "UPDATE conversations SET holder = NULL, expires = ? WHERE id = ?"
    sql.run(query, sql.now(), row.conversation)
    [[has_holds, for_workers]] = sql.run(
        "SELECT EXISTS (SELECT 1 FROM holds WHERE conversation = ?),"
        " (SELECT max(for_workers) FROM runs WHERE conversation = ? AND status = 'queued')",
        *(row.conversation, row.conversation),
    )
    if has_holds:
        ledger.write_off(sql, row.conversation)
    if closing.status == "paused":
        for_workers = row.for_workers if due is not None and due <= sql.now() else None
    if for_workers:
        sql.enqueue(row.conversation_name)
    return for_workers is not None
