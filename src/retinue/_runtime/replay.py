"""Replay: today's code runs against the recorded replies and results, thread by thread."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any

from msgspec.structs import replace

from .._contracts.model import OnDelta, Reply, Request
from .._definitions.offered import BuiltIn
from .._definitions.settings import Guardrail
from .._definitions.state import StateShape
from .._errors import GuardrailBlocked, ReplayDiverged, RetinueError
from .._journal.fold import apply
from .._journal.places import MAIN, SOLE_CALL, call_of, is_errand
from .._journal.requests import requests_in
from .._journal.state import Call, Conversation
from .._journal.values import as_text
from .._messages import Attachment, Capabilities, ToolCall, ToolResult
from .._models.options import without_secrets
from ..events import (
    AgentBriefed,
    BackgroundEnded,
    Event,
    HistoryCompacted,
    HomeRead,
    Input,
    MessageAdded,
    ModelReplied,
    ModelRequested,
    Reserved,
    StateChanged,
    ThreadEnded,
    ThreadResumed,
    ThreadStarted,
    ToolAnswered,
    ToolFinished,
    ToolRetried,
    ToolStarted,
)
from .children.threads import is_final
from .model.ladder import record_request
from .model.shaping import shape
from .tools import actions
from .work.control import Halt, Suspended
from .work.results import error_of
from .work.work import AgentWork, AnyWork, CallingWork, Waiter, Work

# These have no effect outside the journal, so they run again.
REPLAYED_ACTIONS = ("plan", "child", "delegate", "subagent")
MAX_DIFF_LINES = 60
# Hooks may run in threads. Work that stands still through all of these has diverged.
CATCH_UP_PAUSES = (*[0] * 10, 0.001, 0.01, 0.05, 0.2)


@dataclass
class RecordedModel:
    name: str
    capabilities: Capabilities

    async def generate(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        raise ReplayDiverged("a replay calls no model.")


@dataclass
class Script:
    """One task as it was recorded. A reply has its request's `seq`; anything else, its position."""

    start: ThreadStarted
    events: deque[tuple[Event, int]] = field(default_factory=deque)
    asked: int = 0
    outcome: ThreadEnded | None = None

    def next_end(self) -> ThreadEnded | None:
        coming = self.events[0][0] if self.events else None
        return coming if isinstance(coming, ThreadEnded) else self.outcome


class Recording:
    """`Effects` that were recorded. No tool runs again, so its errands are copied as they were."""

    def __init__(self, events: list[Event], run_id: str) -> None:
        self.requests = {e.seq: (s, r) for e, s, r in requests_in(events) if e.run == run_id}
        self.scripts: dict[tuple[str, str], Script] = {}  # by thread and cause
        self.memories: dict[tuple[str, str], str] = {}
        self.calls: dict[tuple[str, str], deque[Event]] = defaultdict(deque)
        self.state = Conversation()
        self._errands: dict[str, tuple[str, str] | None] = {}  # the call that a thread serves
        self._retried: deque[Event] = deque()  # the events of the call that was last retried
        self._defaults: dict[str, dict[str, Any]] = {}  # by the state's name
        self._set_at: dict[tuple[str, str], int] = {}  # the `seq` of each field's replayed value
        self._failing: list[int] = []  # the `seq` of each that waits. The earliest gives up first.
        for event in events:
            if event.run == run_id:
                self._file(event)
            apply(self.state, event)

    def _file(self, event: Event) -> None:
        thread = self.state.threads.get(event.thread)
        if isinstance(event, ThreadStarted):
            own = (event.parent or "", call_of(event.cause)) if is_errand(event.cause) else None
            self._errands[event.thread] = self._errands.get(event.parent or "") or own
        if served := self._errands.get(event.thread):
            self.calls[served] += [] if isinstance(event, Reserved) else [event]
        elif isinstance(event, ThreadStarted):
            self.scripts[event.thread, event.cause] = Script(event)
        elif isinstance(event, HomeRead):
            self.calls[MAIN, SOLE_CALL].append(event)
        elif thread and thread.task:
            if script := self.scripts.get((thread.id, thread.task.start.cause)):
                self._note(script, event, thread.count)

    def _note(self, script: Script, event: Event, position: int) -> None:
        if isinstance(event, ModelRequested):
            script.asked = event.seq
        elif isinstance(event, ModelReplied):
            script.events.append((event, script.asked))
        elif isinstance(event, HistoryCompacted) or _comes_between_steps(event):
            script.events.append((event, position))
        elif isinstance(event, ThreadEnded):
            script.outcome = event
        elif isinstance(event, ThreadResumed) and event.thread == MAIN:
            self.calls[MAIN, SOLE_CALL].pop()  # The run was resumed past its function's error.
        elif isinstance(event, ThreadResumed):
            script.events += [(script.outcome, position)] if script.outcome else []
            script.outcome = None
            self._retried.append(event)
        elif isinstance(event, AgentBriefed):
            self.memories[event.thread, event.agent] = event.memory
        elif isinstance(event, ToolStarted | ToolRetried) or (
            isinstance(event, ToolAnswered) and event.arguments is not None
        ):
            self.calls[event.thread, event.call_id].append(event)
            self._retried = self.calls[event.thread, event.call_id]
        elif isinstance(event, ToolFinished):
            self.calls[event.thread, event.result.call_id].append(event)
        elif isinstance(event, StateChanged) and event.call_id:
            self.calls[event.thread, event.call_id].append(event)
        elif isinstance(event, StateChanged):
            self._defaults.setdefault(event.name, event.fields)

    def _script(self, work: AnyWork) -> Script:
        return self.scripts.get((work.id, work.task.start.cause)) or Script(work.task.start)

    def observers(self, work: AnyWork, moment: str) -> Sequence[Callable[..., Any]]:
        return ()

    def guards(self, work: AnyWork) -> Sequence[Guardrail]:
        return ()

    def seconds(self, work: AnyWork) -> float:
        """Work runs out of time where the recording says so, however long the replay takes."""
        return math.inf

    def is_held(self, work: AgentWork) -> bool:
        return False

    async def passed_input(self, work: AnyWork, input: Input, guards: Sequence[Guardrail]) -> Input:
        """Guards are not run again, so what they passed is taken from the recording."""
        if script := self.scripts.get(work.place):
            return script.start.input
        if self.state.run and self.state.run.status not in ("completed", "failed"):
            raise Suspended
        raise GuardrailBlocked(f"no input of {work} passed its guards in the recorded run.")

    async def memory(self, work: AgentWork) -> str:
        return self.memories.get((work.id, work.agent.name), "")

    def defaults(self, shape: StateShape) -> dict[str, Any]:
        return shape.defaults() | self._defaults.get(shape.name, {})

    async def take_messages(self, work: AgentWork) -> None:
        script, jobs = self._script(work).events, work.run.instances.get(work.id, {})
        while script and _comes_between_steps(event := script[0][0]):
            if script[0][1] != work.thread.count:
                return
            script.popleft()
            if job := jobs.pop(getattr(event, "child", None) or "", None):
                await job
            work.record(self._copy(event))
        if work.task.outcome and jobs:
            await asyncio.gather(*jobs.values(), return_exceptions=True)
            if not is_final(work):
                raise await self._ran_out(work, "a subagent's result")

    async def reply(self, work: AgentWork) -> None:
        script = self._script(work).events
        while script and isinstance(script[0][0], HistoryCompacted):
            work.record(copy(script.popleft()[0]))
        if not script or not isinstance(script[0][0], ModelReplied):
            raise await self._ran_out(work, f"a reply for step {work.task.steps + 1}")
        event, seq = script.popleft()
        setup, recorded = self.requests[seq]
        shaped = await shape(work, RecordedModel(setup.model, setup.capabilities), fit=False)
        if difference := _difference(replace(recorded, options=setup.options), shaped.request):
            where = f"step {work.task.steps + 1} of {work} (thread {work.id}, event {seq})"
            raise Halt(ReplayDiverged(f"the request at {where} differs:\n{difference}"))
        shaped.request.options = recorded.options  # with what a cap changed
        record_request(work, shaped)
        work.record(copy(event))

    async def settle(self, work: CallingWork, call: Call) -> None:
        recorded, tool = self.calls[work.id, call.id], work.tools.get(call.name)
        own = deque(event for event in recorded if event.thread == work.id)
        starts = [event for event in own if isinstance(event, ToolStarted)]
        if tool and work.task.reply is None and len(starts) == 1:
            if starts[0].arguments != call.arguments and not work.hooks and not tool.approval:
                was, now = as_text(starts[0].arguments), as_text(call.arguments)
                raise Halt(ReplayDiverged(f"the arguments of {work} differ:\n-{was}\n+{now}"))
        while recorded and call.result is None:
            if _is_failure(recorded[0]) and recorded[0].thread == work.id:
                await self._catch_up(work, recorded[0].seq)
            if (event := recorded.popleft()).thread != work.id:
                self._copy_below(work, event)
                continue
            own.popleft()
            work.record(self._copy(event))
            # A start that another follows was cut off by a pause or a crash.
            is_last_start = type(event) is ToolStarted and not (own and type(own[0]) is ToolStarted)
            if is_last_start and isinstance(tool, BuiltIn) and tool.action in REPLAYED_ACTIONS:
                with suppress(Exception):  # The recorded result says what the model was told.
                    keywords = tool._arguments.validate(call.arguments)
                    await actions.ACTIONS[tool.action](work, call, tool.target, **keywords)
        if call.result is None:
            raise await self._ran_out(work, f'a result of "{call.name}"')

    async def wait_out(self, work: Work[Waiter]) -> None:
        script = self._script(work)
        was, now = (start.input.values["arguments"] for start in (script.start, work.task.start))
        if was != now:
            difference = f"-{as_text(was)}\n+{as_text(now)}"
            raise Halt(ReplayDiverged(f"thread {work.id} waits for something else:\n{difference}"))
        if script.outcome is None or script.outcome.stop_reason == "cancelled":
            raise await self._ran_out(work, "its wait to end")
        work.record(copy(script.outcome))

    def _copy_below(self, work: AnyWork, event: Event) -> None:
        """Copy an event of an errand, or one with which a retry took a child up again."""
        thread = work.journal.state.threads.get(event.thread)
        if isinstance(event, ThreadResumed):
            if thread is None or thread.task is None:
                return
            script = self.scripts.get((thread.id, thread.task.start.cause))
            if script and script.events and isinstance(script.events[0][0], ThreadEnded):
                script.events.popleft()
        work.journal.record(event.thread, self._copy(event))

    def _copy(self, event: Event) -> Event:
        """Parallel calls end in another order here, and a field's last value must still win."""
        if not isinstance(event, StateChanged):
            return copy(event)
        set_at, name = self._set_at, event.name
        fields = {k: v for k, v in event.fields.items() if set_at.get((name, k), 0) < event.seq}
        set_at.update(((name, key), event.seq) for key in fields)
        return replace(event, fields=fields)

    async def _ran_out(self, work: AnyWork, what: str) -> BaseException:
        """The recording may stop here because the run, or this thread, did."""
        outcome = next(filter(None, map(self._end_ahead, work.lineage())), None)
        assert self.state.run
        if outcome and outcome.error:
            await self._catch_up(work, outcome.seq)
            return error_of(outcome.error)
        if self.state.run.status != "completed":
            return Suspended()
        if outcome and outcome.stop_reason == "cancelled":
            await self._catch_up(work, outcome.seq)
            return RetinueError(f"{work} was stopped here in the recorded run.")
        return Halt(ReplayDiverged(f"{work} needs {what}, which the recorded run never had."))

    def _end_ahead(self, work: AnyWork) -> ThreadEnded | None:
        """Work that has yet to begin, or has answered and waits for subagents, ends from above."""
        end = self._script(work).next_end() if work.has_begun else None
        if end and work.task.outcome and not end.error and end.stop_reason != "cancelled":
            return None
        return end

    async def _catch_up(self, work: AnyWork, seq: int) -> None:
        """A failure stops the work beside it, which must first get as far as it had by then."""
        self._failing.append(seq)
        try:
            for pause in CATCH_UP_PAUSES:
                while self._is_behind(seq):
                    before = work.journal.state.seq
                    is_earliest = seq == min(self._failing)
                    await asyncio.sleep(pause if is_earliest else max(pause, 0.001))
                    if is_earliest and work.journal.state.seq == before:
                        break
        finally:
            self._failing.remove(seq)

    def _is_behind(self, seq: int) -> bool:
        heads = (script.events[0] for script in self.scripts.values() if script.events)
        begun = [asked if isinstance(event, ModelReplied) else event.seq for event, asked in heads]
        begun += (events[0].seq for events in self.calls.values() if events)
        return min(begun, default=seq) < seq

    def unused(self) -> str | None:
        """A thread with recorded replies that today's code did not ask for."""
        for (id, _), script in self.scripts.items():
            # A child that was cut off may get less far.
            cut_off = script.outcome and script.outcome.stop_reason == "cancelled"
            if not cut_off and any(isinstance(event, ModelReplied) for event, _ in script.events):
                return id
        return None


def _is_failure(event: Event) -> bool:
    return isinstance(event, ToolFinished) and event.result.is_error


def _comes_between_steps(event: Event) -> bool:
    if isinstance(event, MessageAdded):
        return event.reason in ("send", "say", "child")
    return isinstance(event, BackgroundEnded | StateChanged) and bool(event.call_run)


def _difference(recorded: Request, now: Request) -> str:
    now = replace(now, options=without_secrets(now.options))
    parts = ("instructions", "messages", "tools", "output", "options", "modalities")
    if all(getattr(recorded, part) == getattr(now, part) for part in parts):
        return ""
    lines = list(unified_diff(_lines(recorded), _lines(now), "recorded", "now", lineterm="", n=2))
    return "\n".join(line[:300] for line in lines[:MAX_DIFF_LINES])


def _lines(request: Request) -> list[str]:
    lines = [f"instructions: {line}" for line in request.instructions.split("\n")]
    lines += [f"tool: {as_text(spec)}" for spec in request.tools]
    lines += [f"option {key}: {as_text(value)}" for key, value in sorted(request.options.items())]
    lines += [f"output: {as_text(request.output)}", f"modalities: {list(request.modalities)}"]
    for message in request.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                text = f"{part.name}({as_text(part.arguments)})"
            elif isinstance(part, Attachment):
                text = part.file.path
            else:
                files = part.files if isinstance(part, ToolResult) else ()
                text = "\n".join([part.text, *(file.path for file in files)])
            lines += [f"{message.role}: {line}" for line in text.split("\n")]
    return lines
