"""A thread that is one call: a node, a handler, a nested call, or a run whose target is a tool.

It goes the way of any call, so it is never silently repeated either.
"""

from ..._definitions.pipeline import Pipeline
from ..._definitions.tools import Tool
from ..._errors import ToolFailed
from ..._journal.places import MAIN, SOLE_CALL
from ...events import ThreadEnded
from ..work.work import ToolWork, Work
from .calls import settle_calls


async def make_call(work: Work[Tool]) -> None:
    call, cause = work.task.calls[SOLE_CALL], None
    try:
        if call.result is None:
            await settle_calls(ToolWork(work))
    except ToolFailed as error:
        if call.result is None:
            raise
        cause = error.__cause__
    assert call.result
    if call.result.is_error:
        raise ToolFailed(_where(work) + call.result.text) from cause
    value = {"output": "value", "value": work.task.value_of(call)} if call.is_json else {}
    text = None if work.nesting else call.result.text
    work.record(ThreadEnded(stop_reason="answer", text=text, files=call.result.files, **value))


def _where(work: Work[Tool]) -> str:
    start = work.task.start
    if work.parent is None or work.id == MAIN:
        return ""
    if start.key is not None:
        return f'in call "{start.key}": '
    place = f'node "{start.cause}"' if isinstance(work.parent.definition, Pipeline) else start.cause
    return f"in {place} of {work.parent}: "
