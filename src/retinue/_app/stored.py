"""A journal that is kept in a store. Events share commits, and are published once they are safe."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import TypeVar

from .._contracts.callbacks import State
from .._errors import RetinueError, StoreError
from .._journal.fold import apply
from .._journal.inbox import Mail, Signal
from .._journal.state import MAIN, Thread
from .._journal.values import describe
from .._runtime.work.control import Halt
from .._runtime.work.journal import Journal
from .._stores import (
    background,
    facts,
    inbox,
    leases,
    ledger,
    reading,
    signals,
    writing,
)
from .._stores.database import Database, Locked
from .._stores.leases import Lease
from .._stores.runs import RunRow
from ..events import (
    Event,
    HomeRead,
    Input,
    RunEnded,
    RunStarted,
    ToolFinished,
    ToolRetried,
    ToolStarted,
)
from . import closings
from .closings import Change, Queuing
from .commits import Commits
from .purses import Purses
from .slots import Slot

T = TypeVar("T")
Sent = list[tuple[Event, State | None]]  # with the state that observers are shown


class StoredJournal(Journal):
    durable = True

    def __init__(self, db: Database, lease: Lease, slot: Slot, purses: Purses) -> None:
        super().__init__(lease.row.id, lease.state)
        self.lease, self.conversation = lease, lease.row.conversation
        self.is_wanted: Callable[[], bool] = lambda: False
        self.db = db.patient(lambda: self.is_wanted())
        self.now, self.file = self.db.now, db.file
        self.loop = asyncio.get_running_loop()
        self.on_cancel: Callable[[], None] = lambda: None
        self.on_queued: Callable[[RunRow], None] = lambda row: None
        self._queued: dict[Queuing, list[RunRow]] = {}  # by the changes of the commit under way
        self.mail_seen = 0
        self.left_work = False  # Its closing made this run or the next one due.
        self._slot, self._purses = slot, purses
        self._acting: set[tuple[str, str]] = set()  # calls whose start is stored, and no outcome
        self.closed = False
        self._loaded = lease.state.seq
        self.knows_all_files = not self._loaded and not lease.row.home
        self._unsent: Sent = []
        self._changes: list[Change] = []
        self._commits = Commits(self._flush)
        self._has_news = False
        self._consumed: set[str] = set()
        self._failure: RetinueError | None = None
        self._idlers: list[asyncio.Timeout] = []

    def _keep(self, event: Event) -> None:
        self._unsent.append((event, self._as_observed(event) if self.observers else None))
        self._commits.want()

    def flush_soon(self) -> None:
        """Every commit also fetches new mail, so an empty one serves to look for it."""
        self._commits.want()

    async def commit(self) -> None:
        if self._failure is None:
            await self._commits.wait()
        if self._failure:
            raise Halt(self._failure)
        await super().commit()

    def share_next_commit(self) -> None:
        self._commits.share_next()

    def _flush(self) -> None:
        sent, changes, self._unsent, self._changes = self._unsent, self._changes, [], []
        if self._failure or self.closed:
            return self._commits.finish()
        try:
            batch = self._batch([event for event, _ in sent], changes)
        except Exception as error:
            self._fail(error)
            return self._commits.finish()
        self._write(batch, sent)

    def _write(self, batch: writing.Batch, sent: Sent) -> None:
        fence, given = writing.fence_of(self.lease, batch), (self.lease, batch, self.mail_seen)
        write = self.db.write_small if batch.is_small else self.db.write_fenced
        if (written := write(fence, writing.append, *given)).done():
            return self._written(batch, sent, written)
        written.add_done_callback(partial(self._written, batch, sent))

    def _written(
        self, batch: writing.Batch, sent: Sent, written: asyncio.Future[writing.News | None]
    ) -> None:
        error = written.exception()
        if isinstance(error, Locked) and self._acting and self.is_wanted():
            # Giving up on a lock would turn the results of tools into unknown outcomes.
            self.loop.call_later(self.db.poll_seconds, self._write, batch, sent)
            return
        if error:
            self._fail(error)
        else:
            self._track_calls(sent)
            for event, state in sent:
                self._publish(event, state)
            self._receive(written.result())
            self._pass_on_queued()
        self._commits.finish()

    def _track_calls(self, sent: Sent) -> None:
        for event, _ in sent:
            if type(event) is ToolStarted:
                self._acting.add((event.thread, event.call_id))
            elif type(event) is ToolFinished:
                self._acting.discard((event.thread, event.result.call_id))
            elif type(event) is ToolRetried:
                self._acting.discard((event.thread, event.call_id))

    def _batch(self, events: list[Event], changes: list[Change]) -> writing.Batch:
        return writing.Batch.of(self.conversation, self.lease.row.n, events, changes)

    def _fail(self, error: BaseException) -> RetinueError:
        if not isinstance(error, RetinueError):
            cause = error
            error = StoreError(f"run {self.run_id} cannot be stored: {describe(cause)}")
            error.__cause__ = cause
        if self._failure is None:
            self._failure = error
            for idler in self._idlers:
                idler.reschedule(self.loop.time())
        return self._failure

    async def _using(self, operation: Awaitable[T]) -> T:
        """A failure of the store is no failure of a tool: it stops the run where it is."""
        try:
            return await operation
        except RetinueError as error:
            raise Halt(self._fail(error)) from None

    async def close(self, event: Event) -> bool:
        await self.commit()
        if self._has_news:
            self._has_news = False
            return False
        self._stamp(MAIN, event)
        status = event.status if isinstance(event, RunEnded) else "paused"
        row, done = self.lease.row, closings.spent_mail(self.mail, status)
        if isinstance(event, RunEnded):
            changes = closings.with_an_end(row, self.state, self.mail, event, self._queuing)
        else:
            changes = closings.with_a_pause(row, self.state, self.mail, event.seq)
        if done:
            changes.append(partial(inbox.consume, conversation=self.conversation, keys=done))
        batch = self._batch([event], changes)
        self.closed = True
        closing = closings.closing_of(self.state, self.mail, status, event.seq)
        given = self.lease, batch, self.mail_seen, closing
        if closing.signals:  # Their names are locked before the fence.
            written = self.db.write(writing.close, *given)
        else:
            fence = writing.fence_of(self.lease, batch)
            written = self.db.write_fenced(fence, writing.close, *given)
        if isinstance(outcome := await self._using(written), writing.News):
            self.closed = False
            self._receive(outcome)
            self._has_news = False
            return False
        self.left_work = outcome
        self._pass_on_queued()
        self.mail = {key: mail for key, mail in self.mail.items() if key not in done}
        apply(self.state, event)
        self._publish(event, self._as_observed(event))
        await super().commit()
        return True

    async def abandon(self) -> None:
        with suppress(Halt):
            await self.commit()
        self.closed = True
        with suppress(RetinueError):  # The lease then runs out by itself.
            await self.db.write(leases.release, self.conversation, self.lease.epoch)

    # History

    def read(self, through: int) -> list[Event]:
        return self.db.read_now(reading.history, self.conversation, through)

    async def load(self, thread: Thread, position: int) -> None:
        if position >= thread.offset:
            return
        place = self.conversation, thread.id, max(position, 0), self._loaded
        earlier = await self._using(self.db.read(reading.earlier, *place))
        found = earlier.threads[thread.id]
        if found.offset < thread.offset:
            thread.messages[:0] = found.history()[: thread.offset - found.offset]
            thread.offset = found.offset
        self.state.files = earlier.files | self.state.files

    async def load_files(self) -> None:
        if not self.knows_all_files:
            found = await self._using(self.db.read(background.known_files, self.lease.row))
            self.state.files = {file.path: file for file in found} | self.state.files
            self.knows_all_files = True

    # The inbox

    def _receive(self, news: writing.News | None) -> None:
        if news is None:
            return
        self.mail_seen = news.posted
        for mail in news.mail:
            if mail.key not in self._consumed and mail.key not in self.mail:
                self.mail[mail.key], self._has_news = mail, True
                if mail.action == "cancel":
                    self.on_cancel()

    async def post(self, mail: Mail) -> Mail:
        self.alongside(partial(inbox.put, conversation=self.conversation, mail=mail))
        await self.commit()
        return self.mail[mail.key]

    def consume(self, mail: Mail) -> None:
        super().consume(mail)
        self._consumed.add(mail.key)
        self.alongside(partial(inbox.consume, conversation=self.conversation, keys=[mail.key]))
        if mail.outcome:
            self.alongside(lambda sql: background.withdraw_answer(sql, self.conversation, mail.run))

    # Changes beyond the journal

    def alongside(self, change: Change) -> None:
        """Make a change in the same transaction as the events recorded with no await between.

        It may queue a run, post mail to another conversation or write a notice. It can be called
        more than once, of which one call counts. If it raises, the run stops as it was last stored.
        """
        self._changes.append(change)
        self.flush_soon()

    # Background calls

    def start_call(self, opening: RunStarted, input: Input) -> None:
        starter = self.lease.row
        self.alongside(self._queuing(lambda sql: background.start(sql, starter, opening, input)))

    async def read_home(self) -> HomeRead | None:
        return await self._using(self.db.read(background.read_home, self.lease.row))

    def _queuing(self, change: Queuing) -> Change:
        """The runs that the change queues are passed on once it is safe."""
        return lambda sql: self._queued.update({change: change(sql)})

    def _pass_on_queued(self) -> None:
        while self._queued:
            for row in self._queued.pop(next(iter(self._queued))):
                self.on_queued(row)

    # Waiting

    async def signal(self, name: str) -> Signal | None:
        owner = self.lease.row.owner
        return await self._using(self.db.read(signals.find, name, owner))

    @asynccontextmanager
    async def idle(self) -> AsyncIterator[None]:
        """A failure of the store ends the wait, which may be for money that a lost write freed."""
        if self._failure:
            raise Halt(self._failure)
        try:
            async with asyncio.timeout(None) as idler:
                self._idlers.append(idler)
                async with self._slot.lent():
                    yield
        except TimeoutError:
            if self._failure is None:
                raise
            raise Halt(self._failure) from None
        finally:
            self._idlers.remove(idler)

    # The ledger

    async def balances(self, accounts: list[str]) -> dict[str, Decimal]:
        await self.commit()
        return await self._using(self.db.read(ledger.balances, accounts))

    async def hold(self, key: str, amounts: Mapping[str, Decimal]) -> str | None:
        short: list[str | None] = []
        self.alongside(
            lambda sql: short.append(ledger.hold(sql, self.conversation, self.run_id, key, amounts))
        )
        try:
            await self.commit()
        except asyncio.CancelledError:
            self.settle(key, {}, known=True)
            raise
        return short[-1]

    def line(self, account: str) -> asyncio.Lock:
        # A run that shares its caller's slot must not stand behind one that waits for that slot.
        return self._purses.line((account, self._slot.places))

    async def room(self, account: str, amount: Decimal) -> None:
        await self._purses.room(account, amount)

    def settle(self, key: str, amounts: Mapping[str, Decimal], *, known: bool) -> None:
        kind = "call" if known else "estimate"
        self.alongside(lambda sql: ledger.settle(sql, self.conversation, key, amounts, kind))
        self._commits.after_next(self._purses.look_now)

    def open_cap(self, account: str, cap: Decimal, left: Decimal) -> None:
        self.alongside(lambda sql: ledger.open_cap(sql, account, cap, left))

    # Memory

    async def facts(self, scope: str) -> list[tuple[str, str]]:
        return await self._using(self.db.read(facts.newest_first, scope))

    async def set_fact(self, scope: str, key: str, value: str | None) -> None:
        self.alongside(lambda sql: facts.put(sql, scope, key, value))
        await self.commit()
