"""A scope owns all that one entry into a tool's function starts. Its rules:

1. A wait never passes through the function: the awaiting call just does not return. Once
   something waits and nothing is still at work, the function is left, by cancelling it.
2. After that, its `ctx` does nothing.
3. An await that the function cancels stops that child. This is recorded, and at the next entry
   that call neither returns nor counts as a wait.
4. If the function ends while children work, they start nothing new, and their running tools finish.
5. Results come back one at a time, in the order in which they were recorded, so that a race has
   the same winner at every entry.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from ..._contracts.context import ToolContext
from ..._contracts.result import Result
from ..._definitions.tools import Tool
from ..._errors import Conflict, InvalidDefinition
from ..._ids import check_names
from ..._journal.state import Call
from ..._journal.values import storable
from ..._messages import encodable
from ...events import ToolNoted, ToolProgress
from ..work.control import Halt, Outcome, Suspended, cancel_all, captured, let_others_react, outlast
from ..work.state import Draft
from ..work.work import CallingWork
from . import errands
from .claims import Claims
from .endings import give_up
from .errands import Errand
from .function_tasks import FunctionTasks, is_in_thread
from .open_errands import Open, OpenErrands

GRACE_SECONDS = 5  # for a task that is busy when the function is to be left
POLL_SECONDS = 0.2  # between looks at what waits, while something else works


class Scope:
    def __init__(self, work: CallingWork, call: Call, tool: Tool, draft: Draft | None) -> None:
        self.work, self.call, self.tool, self.draft = work, call, tool, draft
        self.loop = asyncio.get_running_loop()
        self.claims = Claims(work, call)
        self.tasks = FunctionTasks(self._stir)
        room = work.caller.bounds.parallel_tools if tool.paced else math.inf
        self.open = OpenErrands(work, self.claims, room, self._errand_moved_on)
        self.failures: dict[str, BaseException] = {}  # what the function was given, by cause
        self.answers: set[asyncio.Future[None]] = set()
        self._stirred: asyncio.Future[None] | None = None

    @property
    def is_left(self) -> bool:
        return self.open.is_closed

    # The backend of the function's `ctx`

    @property
    def store(self) -> str | None:
        return self.work.store

    def progress(self, call_id: str, text: str) -> None:
        event = ToolProgress(call_id=call_id, text=encodable(str(text)))
        self._on_loop(partial(self.work.journal.emit, self.work.id, event))

    def warn(self, text: str) -> None:
        self._on_loop(partial(self.work.warn, text))

    def _on_loop(self, report: Callable[[], None]) -> None:
        if asyncio._get_running_loop() is not self.loop:
            with suppress(RuntimeError):  # A sync tool's thread can outlive the loop.
                self.loop.call_soon_threadsafe(self._on_loop, report)
        elif not self.is_left:
            report()

    async def run_child(
        self, ctx: ToolContext, target: object, input: object, key: str | None = None
    ) -> Result[Any]:
        result: Result[Any] = await self._serving(
            self._ask, partial(errands.child, self.work, target, input, key)
        )
        return result

    async def perform(self, method: str, *arguments: Any) -> Any:
        if not self.tool._reenters:
            raise InvalidDefinition(
                f'tool "{self.tool.name}" uses ctx.{method}, so it may be entered again from its '
                "first line. Mark it resumable=True, and let it act only through ctx."
            )
        if method == "note":
            return await self._serving(self._note, *arguments)
        return await self._serving(
            self._ask, partial(errands.DURABLE[method], self.work, *arguments)
        )

    async def _serving(self, job: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Do a job on the run's loop, unless the function has been left."""
        if self.is_left:
            await asyncio.sleep(0)  # A function that ignores this must not hold the loop.
            raise Conflict(f'tool "{self.tool.name}" has been left, so its ctx does nothing more.')
        if (loop := asyncio.get_running_loop()) is not self.loop:
            self.tasks.other_loops.add(loop)
            on_loop = asyncio.run_coroutine_threadsafe(self._serving(job, *arguments), self.loop)
            return await asyncio.wrap_future(on_loop)
        return await job(*arguments)

    async def _note(self, key: str, value: Any) -> Any:
        check_names(key="" if key is None else key)
        if key not in self.call.notes:
            stored = storable(f'the note "{key}"', value)
            self.work.record(ToolNoted(call_id=self.call.id, key=key, value=stored))
        await self.work.journal.commit()
        return deepcopy(self.call.notes[key])

    async def _ask(self, make: Callable[[], Errand]) -> Any:
        errand, answer, caller = make(), self.loop.create_future(), asyncio.current_task(self.loop)
        assert caller
        try:
            opened = Open(errand, *self.claims.claim(errand), answer)
        except Halt as halt:
            self.open.halt = self.open.halt or halt
            self._stir()
            return await self._never(answer)
        if opened.task and opened.task.dropped:
            give_up(self.work, [opened.task])
            return await self._never(answer)
        is_alone = not self.answers and len(self.tasks.live) <= 1  # It races with nothing.
        if opened.has_ended:
            assert opened.task
            opened.outcome = partial(errand.outcome, opened.place, opened.task)
            if is_alone:
                return self._read(opened)
            self.open.finish(opened)
            self._stir()
        else:
            opened.unrecorded = self.draft.unrecorded() if self.draft else None
            if is_alone and not opened.task and not self.open.working and not self.open.halt:
                self.open.start(opened)
            else:
                self.open.asked.append(opened)
                self._stir()
        self.answers.add(answer)
        self.tasks.enter_call(caller)
        try:
            await answer
        except asyncio.CancelledError:
            if not self.is_left:
                self.open.drop(opened)
            raise
        finally:
            self.answers.discard(answer)
            self.tasks.asking.discard(caller)
        return self._read(opened)

    async def _never(self, answer: asyncio.Future[None]) -> None:
        self.answers.add(answer)
        try:
            await answer
        finally:
            self.answers.discard(answer)

    def _read(self, opened: Open) -> Any:
        assert opened.outcome
        if self.draft and opened.task:
            self.draft.take_in(opened.task)
        try:
            return opened.outcome()
        except Exception as error:
            self.failures[opened.place.cause] = error
            raise

    # One entry into the function

    async def enter(self, function: Callable[[], Awaitable[Any]]) -> Any:
        """What the function returns or raises. Raises `Suspended` where it is left to wait."""
        body = self.tasks.start(captured(function))
        try:
            await self._serve(body)
        except (asyncio.CancelledError, Halt) as interruption:
            was_asking = bool(self.answers)
            await self._cut(body)
            if isinstance(interruption, Halt) or body.cancelled() or was_asking:
                raise
            return body.result()()  # It ignored the cancellation, or failed as it ended.
        if body.done() and not self.open.halt:
            return await self._end(body)
        try:
            await self._leave(body)
        except asyncio.CancelledError:
            await self._cut(body)
            raise
        raise self.open.halt or Suspended

    async def _serve(self, body: asyncio.Task[Any]) -> None:
        """Start errands and answer them, until the function ends or can only wait."""
        next_poll, grace_ends = self.loop.time() + POLL_SECONDS, math.inf
        has_reacted = False  # whether a sync tool's loop has had its turn since the last answer
        while True:
            if self.open.finished and self.tasks.other_loops:
                await self.tasks.let_other_loops_react()
            if len(self.answers) > 1 or (self.answers and len(self.tasks.live) > 1):
                await let_others_react()
            if body.done() or self.open.halt:
                return None
            now = self.loop.time()
            if self.open.finished:
                self.open.answer_earliest()
                has_reacted = False
                await asyncio.sleep(0)
            elif self.open.asked:
                await self.open.line_up()
            elif self.open.can_start:
                self.open.start_next()
            elif self.open.parked and now >= next_poll:
                await self.open.wake_due()
                next_poll = self.loop.time() + POLL_SECONDS
            elif self.open.working or not self.open.parked:
                grace_ends = math.inf
                await self._rest(POLL_SECONDS if self.open.parked else None)
            elif self.tasks.other_loops and not has_reacted:
                await self.tasks.let_other_loops_react()
                await let_others_react()
                has_reacted = True
            elif not self.tasks.busy():
                return None
            elif now >= (grace_ends := min(grace_ends, now + GRACE_SECONDS)):
                return self.work.warn(
                    f'tool "{self.tool.name}" had to wait, and one of its tasks was still busy '
                    f"after {GRACE_SECONDS} s. Do such work through ctx.call, or end it first."
                )
            else:
                await self._rest(POLL_SECONDS / 10)

    async def _rest(self, seconds: float | None) -> None:
        self._stirred = self.loop.create_future()
        timer = self.loop.call_later(seconds, self._stir) if seconds else None
        try:
            await self._stirred
        finally:
            if timer:
                timer.cancel()

    def _errand_moved_on(self) -> None:
        """A result that has no rival is given at once. The rest is for `_serve` to put in order."""
        open, tasks = self.open, self.tasks
        is_alone = len(self.answers) == len(tasks.live) == 1 and not tasks.other_loops
        if is_alone and len(open.finished) == 1 and not open.halt and not self.is_left:
            if open.finished[0][2].answer in self.answers:
                return open.answer_earliest()
        self._stir()

    def _stir(self) -> None:
        if self._stirred and not self._stirred.done():
            self._stirred.set_result(None)

    # The ways out

    def _cancel_answers(self) -> None:
        for answer in list(self.answers):
            answer.cancel()

    async def _end(self, body: asyncio.Task[Outcome]) -> Any:
        """Rule 4. A `TaskGroup` cancels its other awaits as it fails, which cuts no tool short."""
        self.open.close()
        self._cancel_answers()
        error = None if body.cancelled() else body.result().error
        has_failed = isinstance(error, Exception) and not isinstance(error, TimeoutError)
        try:
            await self.open.let_finish(spare_dropped=has_failed)
        except asyncio.CancelledError:  # What the function gave still counts.
            await cancel_all(list(self.open.working.values()))
        return body.result()()

    async def _leave(self, body: asyncio.Task[Any]) -> None:
        """Rule 1. A thread cannot be cancelled, so it learns of this from its `wait`."""
        self.open.close()
        await self.open.let_finish(spare_dropped=False)
        inside = [body, *self.tasks.asking]
        if not is_in_thread(body):
            body.cancel()
        self._cancel_answers()
        _, stubborn = await asyncio.wait(inside, timeout=GRACE_SECONDS)
        if stubborn:
            self.work.warn(f'tool "{self.tool.name}" was left, and may still be running.')
        if not self.open.halt and not self.work.must_stop():
            self._withdraw_unclaimed_waits()

    def _withdraw_unclaimed_waits(self) -> None:
        """Nothing awaits these, so nobody should answer. Each waits anew if it is asked for."""
        journal = self.work.journal
        for wait in (wait for task in self.claims.unclaimed() for wait in task.waits()):
            if wait.pending.id not in journal.mail:
                journal.withdraw(wait)

    async def _cut(self, body: asyncio.Task[Any]) -> None:
        """The call itself was cancelled, or timed out."""
        self.open.close()
        body.cancel()
        self._cancel_answers()
        try:
            await cancel_all(list(self.open.working.values()))
        finally:
            await outlast([body])

    def blamed_for(self, error: BaseException | None) -> list[str]:
        """The causes of the children whose failures led to an error that the function raised."""
        chain = [error] if error else []
        for each in chain:
            below = (each.__cause__, each.__context__, *getattr(each, "exceptions", ()))
            chain += (e for e in below if e and not any(e is seen for seen in chain))
        return [cause for cause, given in self.failures.items() if any(given is e for e in chain)]
