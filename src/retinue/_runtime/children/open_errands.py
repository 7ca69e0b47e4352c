"""The errands that one entry into a function has asked for, on their way to an answer.

Each is in one place: `asked`, `in_line`, `working`, `parked` while it waits, or `finished`.
"""

import asyncio
import heapq
import math
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec import Struct, field

from ..._definitions.tools import Tool
from ..._journal.places import Place
from ..._journal.state import Task
from ...events import ChildDropped, ToolWaiting
from ..work.control import Halt, Outcome, Suspended, captured
from ..work.state import Unrecorded
from ..work.work import AnyWork, CallingWork, Waiter
from . import errands
from .claims import Claims
from .endings import give_up
from .errands import Errand

DROP_SECONDS = 0.05  # in which a cancelled await may turn out to be part of the function's failure


class Open(Struct, eq=False):
    errand: Errand
    place: Place
    task: Task | None
    answer: asyncio.Future[None]
    child: AnyWork | None = None
    outcome: Outcome | Callable[[], Any] | None = None  # gives the value, or raises
    unrecorded: Unrecorded | None = None  # the function's change to the state, as it asked
    is_due: bool = False
    is_dropped: bool = False
    tried: set[str] = field(default_factory=set)  # the waits that it was already woken for

    @property
    def has_ended(self) -> bool:
        """A lasting thread's result is read in its turn, and an agent may have subagents left."""
        task = self.task
        if task is None or task.outcome is None or self.errand.lasting_thread:
            return False
        return bool(task.outcome.error) or not task.has_busy_instances()


class OpenErrands:
    """At most `room` work at once. `on_change` is called when one has moved on."""

    def __init__(
        self, work: CallingWork, claims: Claims, room: float, on_change: Callable[[], None]
    ) -> None:
        self.work, self.claims, self.room, self.on_change = work, claims, room, on_change
        self.asked: list[Open] = []
        self.in_line: deque[Open] = deque()
        self.working: dict[Open, asyncio.Task[None]] = {}
        self.parked: dict[Open, list[ToolWaiting]] = {}
        self.finished: list[tuple[int, int, Open]] = []  # a heap, by the `seq` of its end
        self.halt: Halt | None = None
        self.is_closed = False
        self._overdue: Open | None = None  # the wait that is being ended
        # A child is none of the function's tasks, whoever starts it.
        self._context = copy_context()

    async def line_up(self) -> None:
        """Waits that are over go first, in the order in which they came to be."""
        asked, self.asked = self.asked, []
        times = [await self._due(each, each.task.waits() if each.task else []) for each in asked]
        self.in_line += (asked[n] for n in sorted(range(len(asked)), key=times.__getitem__))

    async def wake_due(self) -> None:
        times = {each: await self._due(each, waits) for each, waits in list(self.parked.items())}
        for each in sorted(times, key=times.__getitem__):
            if each.is_due and self.parked.pop(each, None) is not None:
                self.in_line.append(each)

    async def _due(self, opened: Open, waits: list[ToolWaiting]) -> float:
        first = math.inf
        for pending in (wait.pending for wait in waits if wait.pending.id not in opened.tried):
            if (at := await self.work.journal.over_at(pending)) is not None:
                opened.tried.add(pending.id)
                first = min(first, at)
        opened.is_due = first < math.inf
        return first

    @property
    def can_start(self) -> bool:
        has_room = len(self.working) < self.room and self._overdue not in self.working
        return bool(self.in_line) and has_room

    def start_next(self) -> None:
        """One whose wait is over goes alone, so that it ends before a rival that was due later."""
        while self.can_start:
            opened = self.in_line.popleft()
            if not opened.answer.done():
                self.start(opened)
                if opened.is_due:
                    self._overdue = opened if isinstance(opened.errand.target, Waiter) else None
                    return

    def start(self, opened: Open) -> None:
        opened.child = child = opened.errand.work_at(opened.place)
        child.pace.unrecorded = opened.unrecorded
        loop, context = opened.answer.get_loop(), self._context.copy()
        self.working[opened] = loop.create_task(self._work(opened, child), context=context)

    async def _work(self, opened: Open, child: AnyWork) -> None:
        try:
            opened.outcome = await captured(partial(self._carry_out, opened, child), (Exception,))
        except Suspended:
            if not opened.is_dropped:
                self.parked[opened] = child.task.waits() if child.has_begun else []
        except Halt as halt:
            self.halt = self.halt or halt
        finally:
            del self.working[opened]
            opened.task = opened.task or (child.task if child.has_begun else None)
            if opened.is_dropped:
                self._record_drop(opened)
            elif opened.outcome:
                self.finish(opened)
                if isinstance(target := opened.errand.target, Tool) and target.idempotent:
                    child.journal.share_next_commit()
            self.on_change()

    async def _carry_out(self, opened: Open, child: AnyWork) -> Any:
        if not opened.errand.lasting_thread:
            return await opened.errand.carry_out(child)
        async with self.work.run.lock(child.id):
            if opened.task and not child.has_begun:
                return await errands.superseded_result(child, opened.task)
            thread = self.work.journal.state.threads.get(child.id)
            rivals = [each.task for each in self.parked] + self.claims.unclaimed()
            if thread and not child.has_begun and thread.task and not thread.task.outcome:
                if any(task is thread.task for task in rivals):
                    raise Suspended  # Another errand has the thread, and waits in it.
            return await opened.errand.carry_out(child)

    def finish(self, opened: Open) -> None:
        ended = opened.task and opened.task.outcome
        seq = ended.seq if ended else self.work.journal.state.seq
        heapq.heappush(self.finished, (seq, id(opened), opened))
        if opened.errand.lasting_thread:
            behind = [each for each, waits in self.parked.items() if not waits]
            self.in_line += (each for each in behind if self.parked.pop(each) is not None)

    def answer_earliest(self) -> None:
        opened = heapq.heappop(self.finished)[2]
        if not opened.answer.done():
            opened.answer.set_result(None)

    def drop(self, opened: Open) -> None:
        """The function has cancelled its await."""
        opened.is_dropped = True
        self.parked.pop(opened, None)
        if opened.child and (job := self.working.get(opened)):
            opened.child.pace.stopping = True
            opened.task = opened.child.task if opened.child.has_begun else None
            job.get_loop().call_later(DROP_SECONDS, lambda: self.is_closed or job.cancel())
        self._record_drop(opened)
        self.on_change()

    def _record_drop(self, opened: Open) -> None:
        if opened.task and not opened.task.dropped:
            self.work.record(ChildDropped(cause=opened.place.cause))
        if opened.task and opened not in self.working:
            give_up(self.work, [opened.task])

    def close(self) -> None:
        """No child starts anything new from here on."""
        self.is_closed = True
        for opened in self.working:
            assert opened.child
            opened.child.pace.stopping = True

    async def let_finish(self, *, spare_dropped: bool) -> None:
        for opened, job in self.working.items():
            is_waiter = isinstance(opened.errand.target, Waiter)
            if is_waiter or (opened.is_dropped and not spare_dropped):
                job.cancel()
        if self.working:
            await asyncio.wait(list(self.working.values()))
