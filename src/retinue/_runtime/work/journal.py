"""The writer's side of a conversation. This one lives in memory; an App's is kept in a store."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from decimal import Decimal
from typing import Any

from ... import _clock
from ..._contracts.callbacks import State
from ..._errors import Conflict
from ..._journal.fold import apply
from ..._journal.inbox import Mail, Signal
from ..._journal.places import MAIN, is_within
from ..._journal.snapshot import Snapshot
from ..._journal.state import Conversation, Thread
from ..._journal.totals import usage_of
from ...events import Event, HomeRead, Input, Pending, RunStarted, ToolAnswered, ToolWaiting
from .observers import Observer, Showings


class Journal:
    durable = False
    knows_all_files = True
    file: str | None = None  # that of its store, where that is one

    def __init__(self, run_id: str, state: Conversation | None = None) -> None:
        self.run_id = run_id
        self.now: Callable[[], float] = _clock.now
        self.state = state or Conversation()
        self.events: list[Event] = []
        self.closed = False
        self.mail: dict[str, Mail] = {}  # read from the inbox, and not yet acted on
        self.listeners: list[Callable[[Event], None]] = []
        self.observers: list[tuple[str, Observer]] = []  # by thread
        self._showings: Showings | None = None
        self._facts: dict[tuple[str, str], str] = {}

    def record(self, thread: str, event: Event) -> None:
        """Add an event and fold it. Events recorded with no await between them land together."""
        if self.closed:
            raise Conflict(
                f"run {self.run_id} has stopped, so its {event.type} cannot be recorded."
            )
        self._stamp(thread, event)
        apply(self.state, event)
        self._keep(event)

    def emit(self, thread: str, event: Event) -> None:
        """Pass a live event to whoever listens."""
        event.run, event.thread, event.at = self.run_id, thread, self.state.at
        for listener in self.listeners:
            listener(event)

    async def commit(self) -> None:
        """Return once all that was recorded is safe, and has been observed."""
        if self._showings:
            await self._showings.finish()

    def share_next_commit(self) -> None:
        """What was just recorded could be made again, so it may wait a moment for what follows."""

    async def close(self, event: Event) -> bool:
        """Record the pause or the end, unless mail has come in: then return False."""
        self.record(MAIN, event)
        self.closed = True
        await self.commit()
        return True

    async def abandon(self) -> None:
        """Stop writing, and leave the run for someone to resume."""
        self.closed = True

    def idle(self) -> AbstractAsyncContextManager[Any]:
        """Around a wait in which the run does nothing, so that another may have its slot."""
        return nullcontext()

    def _stamp(self, thread: str, event: Event) -> None:
        event.seq = self.state.seq + 1
        event.at = self.now() * 1000 // 1 / 1000
        event.run = self.run_id
        event.thread = thread

    def _keep(self, event: Event) -> None:
        self.events.append(event)
        if self.listeners or self.observers:
            self._publish(event, self._as_observed(event))

    def _as_observed(self, event: Event) -> State | None:
        if not self.observers or self.state.run is None:
            return None
        thread = self.state.threads.get(event.thread)
        return State(
            plan=list(thread.plan) if thread else [],
            usage=usage_of(self.state.run),
            snapshot=lambda: Snapshot(self.read(event.seq)).encode(),
        )

    def _publish(self, event: Event, state: State | None) -> None:
        for listener in self.listeners:
            listener(event)
        for thread, observer in self.observers:
            if state is not None and is_within(event.thread, thread):
                self._showings = self._showings or Showings()
                self._showings.show(observer, event, state)

    # History that a store may not have loaded

    def read(self, through: int) -> list[Event]:
        """Every event up to a `seq`. This may block."""
        return self.events[:through]

    async def load(self, thread: Thread, position: int) -> None:
        """Make sure that the thread holds its messages from this position on."""

    async def load_files(self) -> None:
        """Make sure that the state knows every file of the conversation."""

    # The inbox

    async def post(self, mail: Mail) -> Mail:
        """Give an answer, and return the one that came first."""
        return self.mail.setdefault(mail.key, mail)

    def consume(self, mail: Mail) -> None:
        """Take mail out of the inbox, together with the events that it led to."""
        self.mail.pop(mail.key, None)

    def withdraw(self, wait: ToolWaiting) -> None:
        """End a wait with no answer. Its call waits anew if it is reached again."""
        call_id, pending_id = wait.pending.call_id, wait.pending.id
        self.record(
            wait.thread, ToolAnswered(call_id=call_id, pending_id=pending_id, action="drop")
        )

    async def signal(self, name: str) -> Signal | None:
        """The signal with this name, once it is set. Only a store has any."""
        return None

    async def over_at(self, pending: Pending) -> float | None:
        """When a wait came to be over, if it is. An answer has no time, and counts as first."""
        if pending.id in self.mail:
            return 0.0
        signal = await self.signal(pending.arguments["name"]) if pending.kind == "signal" else None
        times = [signal.at] if signal else []
        if pending.deadline is not None and pending.deadline <= self.now():
            times.append(pending.deadline)
        return min(times, default=None)

    # The ledger, which only a store has

    async def balances(self, accounts: list[str]) -> dict[str, Decimal]:
        raise NotImplementedError

    async def hold(self, key: str, amounts: Mapping[str, Decimal]) -> str | None:
        """Set all the amounts aside, or none: then name an account that lacks the room."""
        raise NotImplementedError

    def line(self, account: str) -> asyncio.Lock:
        """The line of this process's calls that wait for room in the account."""
        raise NotImplementedError

    async def room(self, account: str, amount: Decimal) -> None:
        """Wait until reservations no longer keep the amount out."""
        raise NotImplementedError

    def settle(self, key: str, amounts: Mapping[str, Decimal], *, known: bool) -> None:
        raise NotImplementedError

    def open_cap(self, account: str, cap: Decimal, left: Decimal) -> None:
        raise NotImplementedError

    # Background calls, which only a store has

    def start_call(self, opening: RunStarted, input: Input) -> None:
        raise NotImplementedError

    async def read_home(self) -> HomeRead | None:
        return None

    # Memory

    async def facts(self, scope: str) -> list[tuple[str, str]]:
        """Keys and values, newest first."""
        return [(key, value) for (of, key), value in reversed(self._facts.items()) if of == scope]

    async def set_fact(self, scope: str, key: str, value: str | None) -> None:
        self._facts.pop((scope, key), None)
        if value is not None:
            self._facts[scope, key] = value
