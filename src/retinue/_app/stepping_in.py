"""A person takes a conversation over, speaks in it and hands it back, from any process."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from .._errors import Conflict, InvalidInput, RetinueError
from .._ids import check_names
from .._journal.public import PERSON
from .._messages import File, Message
from .._registry.inputs import as_message
from .._runtime.checks.guards import input_guards
from .._runtime.work import takeover
from .._runtime.work.control import Halt
from .._stores import notes, reading, runs
from .._stores.runs import RunRow
from ..events import RunEnded
from . import lists, posting
from .host import Host, ancestors
from .stored import StoredJournal


async def take_over(host: Host, name: str, owner: str | None, by: str) -> None:
    check_names(by=by or "")
    found = await host.db.read(lists.find, name, owner)
    if row := await host.db.write(notes.take_over, found.id, by):
        await _see_out(host, row)


async def hand_back(host: Host, name: str, owner: str | None) -> None:
    found = await host.db.read(lists.find, name, owner)
    while row := await host.db.write(notes.hand_back, found.id):
        if not await _see_out(host, row):
            raise Conflict(
                f"run {row.id} has yet to stop. Hand the conversation back after it. "
                "If its process has died, resume or cancel it first."
            )


async def say(
    host: Host,
    name: str,
    owner: str | None,
    text: str | File | Sequence[str | File],
    by: str,
    key: str | None,
) -> None:
    check_names(by=by or "", key=key)
    said = as_message(text)
    if not said.text.strip() and not said.files:
        raise InvalidInput("there is nothing to say. Give text or a file.")
    reply: Message = replace(said, role="assistant", model=f"{PERSON} {by}")
    found = await host.db.read(lists.find, name, owner)
    once = posting.mail_key("say", by, key, said)
    if row := await host.db.write(notes.say, found.id, reply, once):
        await _tell(host, row.id)


async def _tell(host: Host, run_id: str) -> None:
    """Where the caller is the run's own tool, the run knows of it before its next step."""
    host.on_news(run_id)
    if run_id not in ancestors.get() or not (journal := host.journals.get(run_id)):
        return

    async def fetch_mail() -> None:
        journal.flush_soon()
        with suppress(Halt):  # The run meets the store's failure at its own next commit.
            await journal.commit()

    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(fetch_mail(), journal.loop))


async def _see_out(host: Host, row: RunRow) -> bool:
    """Whether the run has ended. One with no writer is ended here, with no need of its code."""
    await _tell(host, row.id)
    if row.id in ancestors.get():
        return False

    def stand_aside(journal: StoredJournal) -> None:
        if takeover.is_taken_over(journal):
            _add_what_needs_no_guard(host, journal)
            takeover.stand_aside(journal)

    async def try_to_end() -> bool:
        if not await host.db.read(reading.has_its_input, row):  # Ending it would lose that.
            return False
        return await posting.end_unheld(host, row.id, RunEnded(status="completed"), stand_aside)

    deadline = time.monotonic() + posting.CANCEL_SECONDS
    while not await try_to_end():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(host.db.poll_seconds)
        row = await host.db.read(runs.find, row.id)
        if row.status in runs.ENDED:
            break
    return True


def _add_what_needs_no_guard(host: Host, journal: StoredJournal) -> None:
    """The rest waits for the next run, whose guards will read it."""
    target, is_guarded = host.known(journal.lease.row.target), True
    with suppress(RetinueError):
        if target:
            readers = host.registry.reachable(target, children=False)
            is_guarded = bool(input_guards(host.registry, *readers))
    for mail in list(journal.mail.values()) if journal.state.tasks() else ():
        if mail.message and mail.message.role == "user" and is_guarded:
            return
        if mail.message:
            takeover.add(journal, mail, mail.message)
