"""Reading a conversation's events, and no more of them than is needed."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from .._contracts.records import Feedback
from .._errors import NotFound, StoreError
from .._journal.codec import Checkpoint, Decoder
from .._journal.fold import fold
from .._journal.inbox import Mail
from .._journal.state import MAIN, Conversation
from ..events import Event
from . import feedback, files, inbox, runs
from .database import Sql
from .runs import RunRow

END = 2**62

_SELECT = """
    SELECT e.seq, r.id, e.thread, e.type, e.data FROM events e JOIN runs r ON r.n = e.run
    WHERE e.conversation = ? AND e.seq > ? AND e.seq <= ?"""


def events(sql: Sql, conversation: int, after: int = 0, through: int = END) -> list[Event]:
    rows = sql.run(f"{_SELECT} ORDER BY e.seq", conversation, after, through)
    if rows and rows[-1][0] != after + len(rows):
        raise gap()
    return _decoded(sql, rows)


def gap() -> StoreError:
    """Going on would be unsafe: what is missing may be the start of a tool."""
    return StoreError("events are missing from a conversation. Restore a backup, or delete it.")


def history(sql: Sql, conversation: int, through: int) -> list[Event]:
    """For a result, which reads its history only when it is asked for."""
    if not (found := events(sql, conversation, 0, through)) and through:
        raise NotFound("this run's conversation has been deleted, and its history with it.")
    return found


def _decoded(sql: Sql, rows: Iterable[Any]) -> list[Event]:
    decoder = Decoder()
    found = [decoder.row(*row) for row in rows]
    files.fill(sql, decoder)
    return found


def page(sql: Sql, run_id: str, after: int, size: int) -> tuple[RunRow, list[Event]]:
    """A run, and some of its events."""
    row = runs.find(sql, run_id)
    after = max(after, row.first_seq - 1)
    if not row.first_seq or after >= row.last_seq:
        return row, []
    if not (found := events(sql, row.conversation, after, min(after + size, row.last_seq))):
        raise gap()
    return row, found


def replying(sql: Sql, row: RunRow, seq: int) -> set[str]:
    """The run's threads whose model had been asked, and had not answered, as of an event."""
    latest = sql.run(
        "SELECT thread, type FROM events WHERE conversation = ? AND seq >= ? AND seq <= ?"
        " AND type IN ('model_requested', 'model_replied', 'model_failed') ORDER BY seq",
        *(row.conversation, row.first_seq or END, seq),
    )
    return {thread for thread, type in dict(latest).items() if type == "model_requested"}


def has_its_input(sql: Sql, row: RunRow) -> bool:
    """A run records its input some time after its start."""
    query = """
        SELECT 1 FROM events WHERE conversation = ? AND thread = ? AND seq > ?
        AND position IS NOT NULL LIMIT 1"""
    return bool(row.first_seq and sql.run(query, row.conversation, MAIN, row.first_seq))


def latest_state(sql: Sql, conversation: int) -> Conversation:
    """The checkpoint and what follows it. Earlier messages are left in the store."""
    state = Conversation()
    for [data] in sql.run("SELECT data FROM checkpoints WHERE conversation = ?", conversation):
        with suppress(StoreError):  # One that cannot be read is made again from the events.
            state = (decoder := Decoder()).decode(data, Checkpoint).state()
            files.fill(sql, decoder)
    return fold(events(sql, conversation, state.seq), state)


def earlier(sql: Sql, conversation: int, thread: str, position: int, through: int) -> Conversation:
    """One thread alone, from the last time that it started at or before a message's position."""
    [[seq]] = sql.run(
        "SELECT seq FROM events WHERE conversation = ? AND thread = ? AND position IS NOT NULL"
        " AND position <= ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
        *(conversation, thread, position, through),
    )
    query = f"{_SELECT} AND e.thread = ? ORDER BY e.seq"
    return fold(_decoded(sql, sql.run(query, conversation, seq - 1, through, thread)))


class Stored(NamedTuple):
    row: RunRow
    events: list[Event]
    mail: list[Mail]
    state: Conversation
    feedback: Feedback | None = None


def run(sql: Sql, run_id: str, whole: bool = False) -> Stored:
    """A run folded alone, or with the `whole` conversation before it."""
    row = runs.find(sql, run_id)
    return _stored(sql, row, whole)._replace(feedback=feedback.of_run(sql, row.n))


def _stored(sql: Sql, row: RunRow, whole: bool) -> Stored:
    if not row.first_seq:
        submission = runs.submission_of(sql, row)
        assert submission
        state = fold([submission.opening])
        assert state.run
        state.run.status = row.status
        return Stored(row, [], [], state)
    found = events(sql, row.conversation, 0 if whole else row.first_seq - 1, row.last_seq)
    if not found or found[-1].seq != row.last_seq:
        raise gap()
    mail = [] if row.status == "completed" else inbox.unread(sql, row.conversation)
    return Stored(row, found, [each for each in mail if each.run == row.id], fold(found))
