"""How work stops short, and how concurrent work is gathered so that none is left running."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from inspect import isawaitable
from typing import Any, NamedTuple

from ..._errors import RetinueError

REACTION_TURNS = 12  # of the event loop: enough for a result to pass through nested awaits


# Neither is an Exception, so that a tool's own `except Exception` lets them pass.
class Suspended(BaseException):
    """This thread cannot advance for now. The state says where it will go on."""


class Halt(BaseException):
    """A failure that belongs to an ancestor, such as its budget. It is no tool error on the way."""

    def __init__(self, error: RetinueError, owner: object = None) -> None:
        self.error, self.owner = error, owner


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that may be sync or async."""
    outcome = function(*arguments)
    return await outcome if isawaitable(outcome) else outcome


class Outcome(NamedTuple):
    """What something returned or raised. Calling it returns or raises that."""

    value: Any
    error: BaseException | None = None

    def __call__(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


async def captured(
    start: Callable[[], Awaitable[Any]], kinds: tuple[type[BaseException], ...] = (BaseException,)
) -> Outcome:
    """For a task of its own, in which a `SystemExit` would stop the whole loop."""
    try:
        return Outcome(await start())
    except asyncio.CancelledError:
        raise
    except kinds as error:
        return Outcome(None, error)


async def let_others_react() -> None:
    """Yield until what was just woken has had its turn, and so has whatever that woke."""
    loop = asyncio.get_running_loop()
    for _ in range(REACTION_TURNS):
        if not getattr(loop, "_ready", True):
            return
        await asyncio.sleep(0)


async def together(
    jobs: list[Coroutine[Any, Any, Any]], on_error: Callable[[], None] | None = None
) -> None:
    """Run jobs at once. An error cancels the rest, unless `on_error` stops them more gently."""
    if len(jobs) == 1:
        await jobs[0]
        return
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        running = set(tasks)
        while running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
            if any(not t.cancelled() and isinstance(t.exception(), Exception) for t in done):
                if on_error is None:
                    break
                on_error()
    finally:
        await cancel_all(tasks)
    raise_gravest(tasks)


def is_being_cancelled(loop: asyncio.AbstractEventLoop | None = None) -> bool:
    """Whether the current task was told to stop, though something may have swallowed that."""
    task = asyncio.current_task(loop)
    return bool(task and task.cancelling())


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    running = [task for task in tasks if task.cancel()]
    await outlast(running)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # Seen, so that asyncio does not log it.


async def outlast(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Wait for the tasks to end. A cancellation meanwhile is raised only after that."""
    cancelled = None
    while not all(task.done() for task in tasks):
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


def raise_gravest(tasks: Collection[asyncio.Task[Any]]) -> None:
    errors = [task.exception() for task in tasks if task.done() and not task.cancelled()]
    for kind in (Halt, Exception, BaseException):
        for error in errors:
            if isinstance(error, kind):
                raise error
