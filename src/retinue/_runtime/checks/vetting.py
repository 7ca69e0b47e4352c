"""What happens to a call before it may run: validation, `before_tool` and the guards."""

from contextlib import suppress
from copy import copy, deepcopy
from typing import Any

from msgspec.structs import replace

from ..._contracts.callbacks import FailureKind, Replace, Retry
from ..._definitions.mending import mend
from ..._definitions.offered import RECALL
from ..._definitions.tools import Tool
from ..._errors import GuardrailBlocked, HookFailed, suggest
from ..._journal.state import Call
from ..._journal.values import as_text, jsonable
from ..._messages import File, Message, Part, ToolCall, file_at, known_files
from ..._prompt.validity import without_state
from ...events import Event, ToolChecked
from ..work.work import AnyWork, CallingWork
from .guards import guarded, guards_of


class ToolFault(Exception):
    """A tool error, in words for the model. If it is `unknown`, the tool may have acted."""

    def __init__(
        self,
        kind: FailureKind,
        text: str,
        error: BaseException | None = None,
        *,
        unknown: bool = False,
    ) -> None:
        super().__init__(text)
        self.kind, self.error, self.unknown = kind, error, unknown
        self.blamed: list[str] = []  # the causes of the children whose failures led to it


def tool_for(work: CallingWork, call: Call) -> Tool:
    tools, active = work.tools, work.active_tools
    if call.name in active:
        return tools[call.name]
    if call.name == RECALL.name:
        return RECALL
    if call.started:
        text = f"{call.unanswered().text} The tool no longer exists."
        raise ToolFault("unknown_tool", text, unknown=True)
    what = "is not available in this step" if call.name in tools else "does not exist"
    raise ToolFault("unknown_tool", f'Tool "{call.name}" {what}. {suggest(call.name, active)}')


async def keywords_for(work: CallingWork, tool: Tool, call: Call) -> dict[str, Any]:
    if call.malformed is not None:
        raise ToolFault(
            "invalid_arguments",
            f'The arguments for "{call.name}" are not a valid JSON object: {call.malformed[:200]}',
        )
    if not work.journal.knows_all_files:
        await load_named_files(work, as_text(call.arguments))
    token = known_files.set(work.journal.state.files)
    try:
        work.rules.check_call(work, call)
        return tool._arguments.validate(call.arguments)
    except Exception as error:
        text = f'Invalid arguments for "{call.name}": {error}'
        raise ToolFault("invalid_arguments", text, error) from None
    finally:
        known_files.reset(token)


async def as_meant(work: CallingWork, tool: Tool, call: Call) -> tuple[dict[str, Any], Call]:
    """The keywords, and the call: a copy with mended arguments if only those are valid."""
    try:
        return await keywords_for(work, tool, call), call
    except ToolFault:
        meant = copy(call)
        meant.arguments = mend(tool._arguments.schema, call.arguments)
        if call.checked or call.started or meant.arguments == call.arguments:
            raise
    return await keywords_for(work, tool, meant), meant


async def load_named_files(work: AnyWork, text: str) -> None:
    files = work.journal.state.files
    if "files/" in text and text.count("files/") > sum(text.count(path) for path in files):
        await work.journal.load_files()


def attached(work: CallingWork, paths: Any) -> tuple[File, ...]:
    token = known_files.set(work.journal.state.files)
    try:
        return tuple(map(file_at, [paths] if isinstance(paths, str) and paths else paths or ()))
    finally:
        known_files.reset(token)


async def before_tool(work: CallingWork, call: Call) -> Replace | None:
    """Let hooks change the call's arguments, or supply its result."""
    for hook in work.hooks_for("before_tool"):
        shown = deepcopy(call.as_tool_call())
        verdict = await work.consult("before_tool", hook, shown, work.hook_context(call))
        if isinstance(verdict, Replace):
            return verdict
        verdict = verdict.arguments if isinstance(verdict, Retry | ToolCall) else verdict
        if not isinstance(verdict, dict | None):
            raise HookFailed(
                f"before_tool of {work} must return None, arguments or Replace(result)."
            )
        call.arguments = jsonable(shown.arguments if verdict is None else verdict)
    return None


async def guard_call(work: CallingWork, call: Call) -> bool:
    """Let guards change the call's arguments, and say whether they did."""
    shown = deepcopy(call.as_tool_call())
    try:
        passed = await guarded(work, guards_of(work, "tool_call"), shown, call)
    except GuardrailBlocked as error:
        raise ToolFault("blocked", error.message, error) from None
    before, call.arguments = call.arguments, jsonable(passed.arguments)
    return bool(call.arguments != before)


async def screen(
    work: CallingWork, message: Message, answer: str | None, finish: str
) -> tuple[Message, list[Event]]:
    """Vet a reply's calls before it is recorded, so that blocked arguments never are.

    Returns the message to record, and the decisions that follow it.
    """
    parts: list[Part] = list(message.parts)
    decisions: list[Event] = []
    for n, part in enumerate(parts):
        if isinstance(part, ToolCall) and part.id != answer:
            parts[n], decision = await screen_call(work, part)
            decisions += [decision] if decision and finish in ("stop", "tool_calls") else []
    return (message if tuple(parts) == message.parts else without_state(message, parts)), decisions


async def screen_call(work: CallingWork, part: ToolCall) -> tuple[ToolCall, Event | None]:
    draft, valid, supplied = Call(part.id, part.name, part.arguments, part.malformed), False, None
    with suppress(ToolFault):  # It fails again when its turn comes, and is then handled.
        _, draft = await as_meant(work, tool_for(work, draft), draft)
        valid, supplied = True, await before_tool(work, draft)
    try:
        if await guard_call(work, draft):
            part = replace(part, arguments=draft.arguments)
    except ToolFault as fault:
        return replace(part, arguments={}, malformed=None), ToolChecked(
            call_id=part.id, arguments={}, blocked=str(fault)
        )
    if part.malformed is not None:
        return replace(part, malformed="(withheld)"), None
    if supplied:
        work.supplied[part.id] = supplied
        return part, None
    return part, ToolChecked(call_id=part.id, arguments=draft.arguments) if valid else None
