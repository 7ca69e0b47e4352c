"""When a stored journal commits. What is recorded in one turn of the event loop shares a commit."""

import asyncio
from collections.abc import Callable, Sequence

from .._runtime.work.control import is_being_cancelled

SHARING_TURNS = 8  # of the event loop: enough for a function to get from one call to its next


class Commits:
    """One is under way at a time. `make` begins it, and `finish` is to be called at its end."""

    def __init__(self, make: Callable[[], None]) -> None:
        self._make, self._loop = make, asyncio.get_running_loop()
        # asyncio has no public way to ask what else is about to run. Other loops take every turn.
        self._ready: Sequence[asyncio.Handle] = getattr(self._loop, "_ready", ())
        self._is_wanted = False
        self._turn: asyncio.Handle | None = None  # in which the next one begins
        self._turns_to_wait = 0
        self._waiting: list[asyncio.Future[None]] = []  # for the next one
        self._under_way: list[asyncio.Future[None]] | None = None  # for the one being made

    def want(self) -> None:
        if not self._is_wanted and self._under_way is None:
            self._turn = self._loop.call_soon(self._begin)
        self._is_wanted = True

    def share_next(self) -> None:
        """Put the next one off for a few turns, or until somebody waits for it."""
        self._turns_to_wait = SHARING_TURNS

    def after_next(self, callback: Callable[[], None]) -> None:
        self._waiting.append(made := self._loop.create_future())
        made.add_done_callback(lambda _: callback())

    async def wait(self) -> None:
        """Return once all that was wanted is made."""
        waiters = self._waiting if self._is_wanted else self._under_way
        if waiters is None:
            return
        waiters.append(made := self._loop.create_future())
        if len(self._ready) == 1 and self._ready[0] is self._turn:
            # Nothing else could join it. The cancelled turn stays in the loop's line, so the next
            # wait gives way, and a run cannot keep the loop to itself.
            self._ready[0].cancel()
            self._begin()
            if made.done() and self._has_woken_anyone():
                await asyncio.sleep(0)
        await made

    def _has_woken_anyone(self) -> bool:
        """A commit brings news, such as a cancellation, which must come before the next effect."""
        return len(self._ready) > 1 or is_being_cancelled(self._loop)

    def _begin(self) -> None:
        if self._turns_to_wait and not self._waiting:
            self._turns_to_wait -= 1
            self._turn = self._loop.call_soon(self._begin)
            return
        self._under_way, self._waiting = self._waiting, []
        self._is_wanted, self._turn, self._turns_to_wait = False, None, 0
        self._make()

    def finish(self) -> None:
        waiters, self._under_way = self._under_way or [], None
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        if self._is_wanted:
            self._turn = self._loop.call_soon(self._begin)
