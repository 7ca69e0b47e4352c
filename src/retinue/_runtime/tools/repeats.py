"""Telling whether a call repeats an earlier one."""

from contextlib import suppress
from typing import Any

from ..._definitions.tools import Tool
from ..._journal.state import Call
from ..._journal.values import jsonable
from ...events import Doubt
from ..checks.vetting import ToolFault, keywords_for
from ..work.work import AgentWork, CallingWork


async def repeats(
    work: CallingWork, tool: Tool, call: Call, name: str, arguments: dict[str, Any]
) -> bool:
    """Validated arguments are compared too, so that a default or a "5" makes no other call."""
    if name != call.name or arguments == call.arguments:
        return name == call.name
    with suppress(ToolFault):
        ours, theirs = [
            jsonable(await keywords_for(work, tool, Call("", name, each)))
            for each in (call.arguments, arguments)
        ]
        return bool(ours == theirs)
    return False


async def repeated_doubt(work: CallingWork, tool: Tool, call: Call) -> Doubt | None:
    """The call with an unknown outcome that this one repeats."""
    for doubt in list(work.journal.state.doubts):
        if await repeats(work, tool, call, doubt.tool, doubt.arguments):
            return doubt
    return None


def denied_under_another_name(work: CallingWork, call: Call) -> Doubt | None:
    """What a person would not have repeated, and a model may now ask of a renamed tool."""
    asker = work.caller
    if work.nesting or not isinstance(asker, AgentWork):
        return None
    for doubt in work.journal.state.doubts:
        if doubt.denied and doubt.tool not in asker.tools and doubt.arguments == call.arguments:
            return doubt
    return None
