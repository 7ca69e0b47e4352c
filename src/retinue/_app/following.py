"""Following a run: its stored events, then the live ones, with no gap and no repeat.

A reader who lacks a piece of a reply asks for a recap, in whichever process the run is.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from .._stores import reading, runs
from .._stores.database import Database
from .._stores.runs import RunRow
from ..events import (
    Event,
    ModelFailed,
    ModelReplied,
    RunEnded,
    RunPaused,
    TextReset,
    ToolProgress,
)
from .pieces import PIECES, RECAP, Piece, Shown, Unfinished

MAX_BACKLOG = 4096  # A reader who falls further behind catches up from the store.
PAGE = 500
MAX_POLL_SECONDS = 1.0
RELAY_SECONDS = 0.25  # how long news from another process may take
ENDS_OF_REPLIES = {ModelReplied, ModelFailed, TextReset}

# The `seq` of the last stored event; an event, unless it is to be read from the store; and for
# a piece, its reply and its place.
Item = tuple[int, Event | None, int, int]
_Relayed = tuple[int, Piece | TextReset | ToolProgress | None, int, int]


class Feed:
    """What one reader has yet to read. It is `stale` when the store may have more."""

    def __init__(self, *, wakes_only: bool) -> None:
        self.wakes_only = wakes_only
        self.loop = asyncio.get_running_loop()
        self.items: deque[Item] = deque(maxlen=MAX_BACKLOG)
        self.stale = False
        self._arrived: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._wait_ends = 0.0

    def push(self, item: Item | None = None) -> None:
        if item and self.wakes_only:
            return
        if asyncio._get_running_loop() is not self.loop:
            with suppress(RuntimeError):  # The reader's loop has closed.
                self.loop.call_soon_threadsafe(self.push, item)
            return
        if item:
            self.items.append(item)
        else:
            self.stale = True
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    async def wait(self, seconds: float) -> None:
        """A stream waits after each piece, so a timer that is early enough is left running."""
        if self.items or self.stale:
            return
        self._arrived, self._wait_ends = self.loop.create_future(), self.loop.time() + seconds
        if self._timer is None or self._timer.when() > self._wait_ends:
            self.stop_timer()
            self._timer = self.loop.call_at(self._wait_ends, self._on_timer, self._wait_ends)
        await self._arrived

    def _on_timer(self, set_for: float) -> None:
        self._timer = None
        if self._arrived is None or self._arrived.done():
            return
        if self._wait_ends > set_for:
            self._timer = self.loop.call_at(self._wait_ends, self._on_timer, self._wait_ends)
        else:
            self.push()

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Source:
    """A run that advances in this process, and the replies that it is in the middle of."""

    def __init__(self, feeds: "Feeds", run_id: str, seq: int) -> None:
        self.feeds, self.run_id, self.seq = feeds, run_id, seq
        self.loop = asyncio.get_running_loop()
        self.unfinished: dict[str, Unfinished] = {}

    def __call__(self, event: Event) -> None:
        if event.live and isinstance(event, PIECES):
            if (reply := self.unfinished.get(event.thread)) is None:
                reply = self.unfinished[event.thread] = Unfinished()
            strand = reply.strand_of(event)
            self._tell(event, reply.id, strand.size)
            return strand.add(event.text)
        if type(event) in ENDS_OF_REPLIES:
            self.unfinished.pop(event.thread, None)
        self.seq = event.seq or self.seq
        if self.feeds.may_be_heard(self.run_id):
            self._tell(event, 0, 0)

    def recap(self) -> None:
        for reply in self.unfinished.values():
            for strand in reply.strands.values():
                self._tell(strand.piece("".join(strand.texts)), reply.id, RECAP)

    def _tell(self, event: Event, reply: int, place: int) -> None:
        self.feeds.tell(self.run_id, (self.seq, event, reply, place))
        if relay := self.feeds.db.relay:
            relay.send("live", self.run_id, (self.seq, event if event.live else None, reply, place))


class Feeds:
    def __init__(self, db: Database, rests: Callable[[RunRow], bool]) -> None:
        self.db, self._rests = db, rests
        self.sources: dict[str, Source] = {}
        self._feeds: dict[str, list[Feed]] = {}
        if db.relay:
            db.relay.audience = self

    def may_be_heard(self, run_id: str) -> bool:
        return run_id in self._feeds or self.db.relay is not None

    def tell(self, run_id: str, item: Item | None) -> None:
        for feed in self._feeds.get(run_id, ()):
            feed.push(item)

    def wake(self, run_id: str) -> None:
        self.tell(run_id, None)

    @contextmanager
    def feed(self, run_id: str, *, wakes_only: bool = False) -> Iterator[Feed]:
        self._feeds[run_id] = [*self._feeds.get(run_id, ()), feed := Feed(wakes_only=wakes_only)]
        if self.db.relay:
            self.db.relay.tune()
        try:
            yield feed
        finally:
            feed.stop_timer()
            self._feeds[run_id] = [each for each in self._feeds[run_id] if each is not feed]
            if not self._feeds[run_id]:
                del self._feeds[run_id]

    async def follow(self, run_id: str, after: int, *, live: bool) -> AsyncIterator[Event]:
        db, shown, pause = self.db, Shown(), self.db.poll_seconds
        next_recap, held_back = 0.0, False
        with self.feed(run_id, wakes_only=not live) as feed:
            if live:
                row = await db.read(runs.find, run_id)
                if after:
                    shown.inherited = await db.read(reading.replying, row, after)
                db = db.patient()  # Only an outage that begins later is waited out.
                if not self._rests(row):
                    shown.has_gap = True
                    await self._tune_in(feed)
            feed.stale = True
            while True:
                if shown.has_gap and (now := time.monotonic()) >= next_recap:
                    shown.has_gap, next_recap = False, now + RELAY_SECONDS
                    self._ask_for_recap(run_id)
                seq, event, reply, place = feed.items[0] if feed.items else (0, None, 0, 0)
                events, over = [], False
                if event and event.live and seq <= after:
                    feed.items.popleft()
                    for piece in shown.live(seq, event, reply, place):
                        yield piece
                elif feed.items and (seq <= after or (not event and len(feed.items) > 1)):
                    feed.items.popleft()
                elif event and not event.live and seq == after + 1:
                    events, over = [event], isinstance(event, RunEnded | RunPaused)
                elif feed.items or feed.stale:
                    feed.stale = False
                    row, page = await db.read(reading.page, run_id, after, PAGE)
                    if live and not seq and not held_back and (wait := self._text_is_due(page)):
                        await feed.wait(wait)
                        feed.stale = held_back = True
                        continue
                    if not page and feed.items and feed.items[0][0] == seq:
                        feed.items.popleft()
                    # Read no further than the news, or its text would come too late.
                    events, held_back = [e for e in page if e.seq <= (seq or e.seq)], False
                    after = max(after, row.first_seq - 1, *(e.seq for e in events))
                    unread = bool(row.first_seq) and after < row.last_seq
                    feed.stale |= unread
                    over = not unread and (not live or self._rests(row))
                    pause = db.poll_seconds if page else min(pause * 1.2, MAX_POLL_SECONDS)
                else:
                    is_here = run_id in self.sources and not shown.has_gap
                    await feed.wait(MAX_POLL_SECONDS * 5 if is_here else pause)
                for event in events:
                    after = max(after, event.seq)
                    for each in shown.stored(event):
                        yield each
                if over:
                    return

    def _text_is_due(self, page: list[Event]) -> float:
        """For how long the text of a reply just stored elsewhere may still be on its way."""
        times = [event.at for event in page if isinstance(event, ModelReplied)]
        if not times or not self.db.relay or page[0].run in self.sources:
            return 0
        return min(max(times[-1] + RELAY_SECONDS - self.db.now(), 0), RELAY_SECONDS)

    async def _tune_in(self, feed: Feed) -> None:
        if self.db.relay:
            self.db.relay.tune(then=feed.push)
            await feed.wait(MAX_POLL_SECONDS)

    def _ask_for_recap(self, run_id: str) -> None:
        if source := self.sources.get(run_id):
            if source.loop is asyncio.get_running_loop():
                return source.recap()
            self.hear("joined", run_id, None)
        elif self.db.relay:
            self.db.relay.send("joined", run_id)

    # The relay calls these on its own thread.

    def followed(self) -> Collection[str] | None:
        if not self._feeds and not self.sources:
            return None
        return [
            id for id, feeds in self._feeds.copy().items() if not all(f.wakes_only for f in feeds)
        ]

    def hear(self, kind: str, run_id: str, content: Any) -> None:
        with suppress(RuntimeError):  # The run's loop has closed.
            if kind == "changed":
                self.db.on_news(run_id)
            elif kind == "live":
                self.tell(run_id, msgspec.convert(content, _Relayed))
            elif source := self.sources.get(run_id):
                source.loop.call_soon_threadsafe(source.recap)
