"""From what a tool returned or raised to what is recorded: a result, a retry or a pause."""

from copy import deepcopy
from functools import partial
from typing import Any

from ..._contracts.callbacks import Failure, Replace, Retry
from ..._definitions.lengths import as_seconds
from ..._definitions.tools import Tool
from ..._errors import GuardrailBlocked, HookFailed, ToolFailed
from ..._journal.exact import exact
from ..._journal.places import MAIN
from ..._journal.state import Call
from ..._journal.values import as_text, has_foreign_parts, jsonable, present
from ..._messages import File, ToolResult, encodable
from ..._threads import free_caller, in_thread, is_async
from ...events import ToolFinished, ToolRetried
from ..checks.guards import guarded, guards_of
from ..checks.vetting import ToolFault
from ..children.endings import give_up, take_up_again, with_effects
from ..work.state import Draft
from ..work.work import AgentWork, CallingWork
from . import waits

MAX_ATTEMPTS = 5


async def finish(
    work: CallingWork,
    call: Call,
    value: Any,
    *,
    hooks: bool = True,
    unknown: bool = False,
    draft: Draft | None = None,
) -> None:
    """Pass a value through `after_tool` and the guards, and record it."""
    try:
        for hook in work.hooks_for("after_tool") if hooks and work.hooks else ():
            shown, ctx = deepcopy(call.as_tool_call()), work.hook_context(call)
            verdict = await work.consult("after_tool", hook, shown, value, ctx)
            if verdict is not None:
                value = verdict.value if isinstance(verdict, Replace) else verdict
        if guards := guards_of(work, "tool_result"):
            value = await guarded(work, guards, value, call)
    except GuardrailBlocked as error:
        text = f"The tool ran, but {error.message}"
        raise ToolFault("blocked", text, error, unknown=call.started) from None
    except HookFailed:
        text = "The tool ran, but its result was lost."
        record_result(work, call, text, is_error=True, unknown=call.started)
        raise
    if work.caller is work and _may_be_lazy(work.tools.get(call.name), value):
        value = await in_thread(partial(present, value), lent=free_caller())
    record_result(work, call, value, unknown=unknown, draft=draft)


def _may_be_lazy(tool: Tool | None, value: Any) -> bool:
    """Reading what a sync tool returned, such as a generator or a QuerySet, runs sync code too."""
    if tool is None or tool.function is None or tool._is_async:
        return False
    return has_foreign_parts(value) and not is_async(tool.function)


def record_result(
    work: CallingWork,
    call: Call,
    value: Any,
    *,
    is_error: bool = False,
    unknown: bool = False,
    draft: Draft | None = None,
) -> None:
    if work.caller is work or work.id == MAIN or is_error:
        text, files, is_json = present(value)
    else:  # A function gets the value back, so a description will not do.
        found: list[File] = []
        try:
            plain = exact(value, found)
        except ValueError as error:
            text = f"It ran, but its result cannot be stored: {error}. Return plain data."
            return record_result(work, call, text, is_error=True, unknown=call.started)
        text, files, is_json = as_text(plain), tuple(found), not isinstance(plain, str)
    if call.waiting:
        waits.acknowledge(work, call)
    if call.children:
        give_up(work, call.children)
    try:
        if draft:
            draft.record()
    except ValueError as error:
        text = f"It ran, but its change to the state is not valid, and was dropped: {error}."
        return record_result(work, call, text, is_error=True, unknown=call.started)
    if (call.edited or call.children) and work.task.reply is not None:
        text = call.note_of_edits() + text
    result = ToolResult(call_id=call.id, name=call.name, text=text, files=files, is_error=is_error)
    keep = not is_error and call.name in work.tools and work.tools[call.name].keep
    work.record(ToolFinished(result=result, is_json=is_json, unknown=unknown, keep=keep))
    if not is_error:
        work.rules.after_call(work, call)


async def recover(work: CallingWork, call: Call, fault: ToolFault) -> None:
    tool, text = work.tools.get(call.name), encodable(str(fault))
    if tool and tool.once and fault.unknown and fault.kind != "blocked":
        # Only the error's type is shown, since no guard has seen its text.
        note = f"It ended with {type(fault.error).__name__}, and may have taken effect."
        return waits.begin(work, tool, call, "unknown_outcome", note)
    text = with_effects(text, call.children)
    verdict, cause = await _verdict(work, tool, call, fault, text)
    if isinstance(verdict, Replace) and fault.kind != "blocked":
        return await finish(work, call, verdict.value, hooks=False, unknown=fault.unknown)
    if isinstance(verdict, Replace):
        return record_result(work, call, verdict.value, unknown=fault.unknown)
    text = with_effects(verdict, call.children) if isinstance(verdict, str) else text
    if fault.kind != "blocked":
        try:  # An error's text can hold what a result could.
            text = str(await guarded(work, guards_of(work, "tool_result"), text, call))
        except GuardrailBlocked as error:
            text = f"The tool failed, and {error.message}"
    if isinstance(verdict, Retry) and call.attempt < MAX_ATTEMPTS:
        return _retry(work, call, fault, verdict, text)
    record_result(work, call, text, is_error=True, unknown=fault.unknown)
    if verdict is ToolFailed:
        raise ToolFailed(f"in {work}: {text}") from cause


async def _verdict(
    work: CallingWork, tool: Tool | None, call: Call, fault: ToolFault, text: str
) -> tuple[Any, BaseException | None]:
    """The tool's `on_error` goes first, then the agent's. `ToolFailed` stands for "raise"."""
    failure = Failure(
        kind=fault.kind,
        message=text,
        error=fault.error or fault,
        attempt=call.attempt,
        context=work.context,
        tool=call.name,
        arguments=deepcopy(call.arguments),
    )
    asker = work.caller if work.id == MAIN else work  # A background call is still its agent's.
    fallback = asker.agent.on_tool_error if isinstance(asker, AgentWork) else "raise"
    for mode in filter(None, (tool and tool.on_error, fallback)):
        if not callable(mode):
            return text if mode == "tell_model" else ToolFailed, fault.error
        try:
            if (verdict := await work.consult("the error callback", mode, failure)) is not None:
                return verdict, fault.error
        except HookFailed as error:
            return ToolFailed, error.__cause__
    return None, fault.error


def _retry(work: CallingWork, call: Call, fault: ToolFault, retry: Retry, text: str) -> None:
    arguments = call.arguments if retry.arguments is None else jsonable(retry.arguments)
    delay = as_seconds(retry.after or 0, "Retry(after=)", endless=False)
    keeps = bool(call.children) and arguments == call.arguments
    if call.waiting:
        waits.acknowledge(work, call)
    give_up(work, call.children)
    work.record(
        ToolRetried(
            call_id=call.id,
            error=text,
            arguments=arguments,
            unknown=fault.unknown,
            keeps_children=keeps,
        )
    )
    if keeps:
        take_up_again(work, call.children[call.first_filed :], fault.blamed)
    if delay:
        waits.record_wait(work, call, "timer", {}, work.journal.now() + delay)
