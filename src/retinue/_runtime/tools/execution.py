"""Running a tool's function once, and telling whether a failure leaves its outcome unknown."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any

from ..._contracts.context import ToolContext
from ..._definitions.asking import AskingTool
from ..._definitions.offered import BuiltIn
from ..._definitions.tools import Tool
from ..._errors import InvalidInput, ToolFailed
from ..._journal.state import Call
from ..._journal.values import describe, stored_context
from ..._threads import free_caller, in_thread, sparing_the_caller
from ..checks.vetting import ToolFault
from ..children.asking import AskingScope
from ..children.scope import Scope
from ..work.control import is_being_cancelled
from ..work.state import Draft
from ..work.work import CallingWork
from .actions import ACTIONS

MAY_HAVE = " It may still have taken effect."
# Libraries have classes of their own for a call that was cut off, so those are known by name.
CUT_OFF = ("Timeout", "ConnectionError", "Disconnected", "ProtocolError", "ReadError", "Incomplete")
NEVER_SENT = ("ConnectionRefused", "ConnectTimeout", "ConnectError", "ConnectorError", "gaierror")


async def execute(
    work: CallingWork,
    tool: Tool,
    call: Call,
    keywords: dict[str, Any],
    cancels: int,
    draft: Draft | None,
) -> Any:
    """`cancels` is how often the task had been cancelled before. Raises `ToolFault`."""
    function: Any = tool.function
    scope = timer = None
    if isinstance(tool, BuiltIn):
        function = partial(ACTIONS[tool.action], work, call, tool.target)
    elif tool._context_parameter:
        scope = (AskingScope if isinstance(tool, AskingTool) else Scope)(work, call, tool, draft)
        ctx = keywords[tool._context_parameter] = work.context_for(
            scope, call, draft and draft.first
        )
        if draft:
            draft.ctx = ctx
    start: Callable[[], Awaitable[Any]] = partial(function, **keywords)
    if not tool._is_async and not isinstance(tool, BuiltIn):
        start = partial(_in_thread, work, tool, start)
    if scope:
        start = partial(_minding_context, work, tool, ctx, partial(scope.enter, start))
    acts = acts_itself(tool)
    try:
        if tool.timeout in (None, math.inf):
            return await start()
        async with asyncio.timeout(tool.timeout) as timer:
            with sparing_the_caller():
                return await start()
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling() > cancels:
            raise
        fault = ToolFault("exception", f'Tool "{call.name}" was cancelled.', error, unknown=acts)
    except (Exception, SystemExit) as error:
        if timer and timer.expired():
            text = f'Tool "{call.name}" timed out after {tool.timeout} s.'
            fault = ToolFault(
                "timeout", text + MAY_HAVE * (not tool._reenters), error, unknown=acts
            )
        else:
            unsure = _was_cut_off(error) or (tool.once and not isinstance(error, ToolFailed))
            text = f'Tool "{call.name}" failed: {describe(error)}'
            warns = unsure and not tool._reenters and not isinstance(error, ToolFailed)
            fault = ToolFault("exception", text + MAY_HAVE * warns, error, unknown=acts and unsure)
    fault.blamed = scope.blamed_for(fault.error) if scope else []
    raise fault from None


def acts_itself(tool: Tool) -> bool:
    """The outcomes of a resumable or built-in tool are those of its children."""
    return not tool.resumable and not isinstance(tool, BuiltIn)


async def _minding_context(
    work: CallingWork, tool: Tool, ctx: ToolContext, function: Callable[[], Awaitable[Any]]
) -> Any:
    before = _as_stored(ctx.context)
    try:
        return await function()
    finally:
        if _as_stored(ctx.context) != before and not work.journal.closed:
            work.warn(
                f'ctx.context changed while tool "{tool.name}" ran. That is not recorded, and is '
                "lost at a pause or a crash. Use Agent(state=) and ctx.state."
            )


def _as_stored(context: Any) -> Any:
    with suppress(InvalidInput):
        return None if context is None else stored_context(context)


def _was_cut_off(error: BaseException) -> bool:
    """Whether a timeout or a lost connection is among the error's causes."""
    chain: list[BaseException] = [error]
    for each in chain:
        causes = (each.__cause__, *getattr(each, "exceptions", ()))
        chain += (cause for cause in causes if cause and cause not in chain)
    names = [" ".join(kind.__name__ for kind in type(each).__mro__) for each in chain]
    cut = any(word in name for name in names for word in CUT_OFF)
    return cut and not any(word in names[-1] for word in NEVER_SENT)


async def _in_thread(work: CallingWork, tool: Tool, function: Callable[[], Any]) -> Any:
    try:
        value = await in_thread(function, lent=free_caller())
    except asyncio.CancelledError:
        if is_being_cancelled() and not work.journal.closed:
            work.warn(f'tool "{tool.name}" is not async, so its thread may still be running.')
        raise
    return await value if isawaitable(value) else value
