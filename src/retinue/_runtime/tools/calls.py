"""Bringing a step's tool calls to their results.

A call goes: validate or mend, `before_tool`, guard, approval, execute, `after_tool`, guard, record.
"""

import asyncio
import math
from copy import copy
from typing import Any

from ..._definitions.offered import RECALL, BuiltIn
from ..._definitions.tools import Tool
from ..._journal import doubts
from ..._journal.state import Call
from ..._journal.values import as_text, jsonable
from ..._messages import ToolResult, encodable
from ...events import ToolChecked, ToolFinished, ToolStarted
from ..checks.guards import guards_of
from ..checks.vetting import ToolFault, as_meant, before_tool, guard_call, keywords_for, tool_for
from ..children import subagents
from ..children.asking import is_at_a_question
from ..work.control import Suspended, together
from ..work.state import Draft
from ..work.work import CallingWork
from . import waits
from .background import detach
from .execution import acts_itself, execute
from .outcomes import finish, record_result, recover
from .repeats import denied_under_another_name, repeated_doubt

SKIPPED = "Skipped: the limit was reached, and no more tools can be called."
MAY_HAVE_RUN = "An earlier call with these arguments may have taken effect."


async def settle_calls(work: CallingWork) -> None:
    calls = [call for call in work.task.calls.values() if call.result is None]
    effects, limit = work.run.effects, work.bounds.parallel_tools
    if len(calls) == 1:
        return await effects.settle(work, calls[0])
    gate = asyncio.Semaphore(len(calls) if limit == math.inf else math.ceil(limit))

    async def in_turn(call: Call) -> None:
        async with gate, subagents.turn_of(work, call):
            await effects.settle(work, call)

    await together([in_turn(call) for call in calls])


async def settle(work: CallingWork, call: Call) -> None:
    if not call.started and (work.task.finalizing or call.ordinal > work.bounds.tool_calls):
        result = ToolResult(call_id=call.id, name=call.name, text=SKIPPED, is_error=True)
        return work.record(ToolFinished(result=result, skipped=True))
    while call.result is None:
        repeats_unasked = call.started and _is_idempotent_effect(work.tools.get(call.name))
        try:
            await _take_further(work, call)
        except ToolFault as fault:
            fault.unknown |= repeats_unasked  # Its failure tells nothing of the cut attempt.
            await recover(work, call, fault)


def _is_idempotent_effect(tool: Tool | None) -> bool:
    return tool is not None and tool.idempotent and acts_itself(tool)


async def _take_further(work: CallingWork, call: Call) -> None:
    """Do what is next for the call, by what the journal says of it."""
    if call.blocked:
        raise ToolFault("blocked", call.blocked)
    if _is_orphaned(work, call):
        return await _review_orphan(work, call)
    tool = tool_for(work, call)
    if call.waiting:
        return await _take_answer(work, tool, call)
    if call.started and not tool._reenters and not is_at_a_question(tool, call):
        if await _would_only_wait_again(work, call):
            raise Suspended
        return waits.begin(work, tool, call, "unknown_outcome")
    if work.must_stop():
        raise Suspended
    keywords, meant = await as_meant(work, tool, call)
    is_hooked = work.hooks and work.hooks_for("before_tool")
    if not call.checked and (meant is not call or is_hooked or guards_of(work, "tool_call")):
        draft = copy(meant)
        if supplied := work.supplied.pop(call.id, None) or await before_tool(work, draft):
            return await finish(work, call, supplied.value)
        await guard_call(work, draft)
        return work.record(ToolChecked(call_id=call.id, arguments=draft.arguments))
    if tool.background and await detach(work, tool, call):
        return None
    if note := _to_review(work, tool, call):
        return waits.begin(work, tool, call, "unknown_outcome", note)
    if not call.approved and (call.revoked or (tool.approval and not call.started)):
        if call.revoked or await _needs_approval(work, tool, call, keywords):
            note = MAY_HAVE_RUN if await repeated_doubt(work, tool, call) else ""
            preview = await _preview(work, tool, call, keywords)
            return waits.begin(work, tool, call, "approval", note, preview)
    if tool.function is None and not isinstance(tool, BuiltIn):
        return waits.begin(work, tool, call, "client_tool")
    await _run(work, tool, call, keywords)


async def _would_only_wait_again(work: CallingWork, call: Call) -> bool:
    """A person is asked to let a plain tool go on only once a child of it can."""
    below = [wait.pending for child in call.children for wait in child.waits()]
    if not below or work.run.approve:
        return False
    return all([await work.journal.over_at(pending) is None for pending in below])


def _is_orphaned(work: CallingWork, call: Call) -> bool:
    """Whether it may have acted, and a deploy has since renamed or removed its tool."""
    is_unknown = (call.started or call.doubtful) and not call.children
    return is_unknown and call.name not in work.tools and call.name != RECALL.name


async def _review_orphan(work: CallingWork, call: Call) -> None:
    """Left to the model, it could be repeated under the new name, with a new key."""
    if call.waiting and call.waiting.pending.kind == "unknown_outcome":
        return await _take_answer(work, None, call)
    note = "Its tool no longer exists, and it may have taken effect."
    work.warn(f'"{call.name}" waits for a person. {note}')
    waits.record_wait(work, call, "unknown_outcome", call.arguments, None, note=note)


def _to_review(work: CallingWork, tool: Tool, call: Call) -> str:
    """Why a person must look before this call runs, after an outcome that is not known."""
    if tool.once and (doubt := doubts.unreviewed(work.journal.state, tool.name)):
        if doubt.arguments == call.arguments:
            return MAY_HAVE_RUN
        return f"An earlier call, with {as_text(doubt.arguments)[:500]}, may have taken effect."
    if tool.once and not call.approved and (doubt := denied_under_another_name(work, call)):
        return f'An earlier call of "{doubt.tool}" with these arguments may have taken effect.'
    # One approval allows one execution.
    return MAY_HAVE_RUN if call.doubtful and call.approved and not tool._reenters else ""


async def _needs_approval(
    work: CallingWork, tool: Tool, call: Call, keywords: dict[str, Any]
) -> bool:
    """The rule sees validated arguments, so that "9000" cannot slip past a rule about numbers."""
    if not callable(tool.approval):
        return True
    what = f'the approval rule for "{tool.name}"'
    return bool(
        await work.consult(what, tool.approval, work.hook_context(call), jsonable(keywords))
    )


async def _preview(
    work: CallingWork, tool: Tool, call: Call, keywords: dict[str, Any]
) -> str | None:
    if tool.preview is None:
        return None
    what = f'the preview of "{tool.name}"'
    return encodable(
        str(await work.consult(what, tool.preview, work.hook_context(call), jsonable(keywords)))
    )


async def _run(work: CallingWork, tool: Tool, call: Call, keywords: dict[str, Any]) -> None:
    may_repeat = work.journal.state.doubts and not call.started
    repeated = await repeated_doubt(work, tool, call) if may_repeat else None
    key = repeated.key if repeated else ""
    if call.children and work.run.state.forked_at and call.attempt == 1:
        if tool._context_parameter and not tool._reenters:
            work.warn(f'this fork begins inside tool "{tool.name}", whose own lines so run again.')
    # Committed before the tool runs: after a crash, a start with no finish is how we know that
    # the effect may have happened.
    work.record(
        ToolStarted(call_id=call.id, tool=call.name, arguments=call.arguments, idempotency_key=key)
    )
    await work.journal.commit()
    task = asyncio.current_task()
    cancels = task.cancelling() if task else 0
    shape = work.state_shape if tool._context_parameter else None
    draft = Draft(work, shape, call, tool._reenters or bool(call.children)) if shape else None
    try:
        value = await execute(work, tool, call, keywords, cancels, draft)
        await finish(work, call, value, draft=draft)
    finally:
        if task and task.cancelling() > cancels:
            raise asyncio.CancelledError  # The tool swallowed the cancellation.


async def _take_answer(work: CallingWork, tool: Tool | None, call: Call) -> None:
    assert call.waiting
    if (kind := call.waiting.pending.kind) == "timer":
        return await waits.sleep_out(work, call, since=call.waiting.at)
    mail = await waits.answer_to(work, call)
    if mail.action == "expire":
        raise ToolFault("timeout", f'Nobody answered for "{call.name}" before its deadline.')
    if mail.action == "deny":
        said = call.unanswered().text if kind == "unknown_outcome" else "A person denied this call."
        text, unknown = f"{said} {mail.text}".strip(), kind == "unknown_outcome" and call.started
        return record_result(work, call, text, is_error=True, unknown=unknown)
    if mail.action == "provide":
        return await finish(work, call, waits.provided(mail))
    draft = copy(call)
    if tool and mail.arguments is not None and mail.arguments != call.arguments:
        draft.arguments = mail.arguments
        await keywords_for(work, tool, draft)
        await guard_call(work, draft)
    waits.acknowledge(work, call, approved=draft.arguments)
