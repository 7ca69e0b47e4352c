"""Errands: what a tool's function asks of its `ctx`. Each is a child, in a thread of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import blake2b
from itertools import pairwise
from typing import Any

from msgspec import json
from msgspec.structs import replace

from ..._definitions.definition import Definition
from ..._definitions.lengths import as_seconds
from ..._definitions.offered import BuiltIn, definition_tool
from ..._definitions.returns import Shape, shape_of
from ..._definitions.tools import Tool, as_tool
from ..._errors import InvalidInput, RetinueError, ToolFailed
from ..._ids import check_names
from ..._journal import places
from ..._journal.exact import exact
from ..._journal.fold import fold
from ..._journal.places import SOLE_CALL, Place
from ..._journal.state import Conversation, Task
from ..._journal.values import jsonable
from ..._messages import File, ToolCall, encodable
from ..._registry.inputs import as_input
from ..._registry.preflight import checked_tree
from ..._threads import in_thread
from ...events import Input, ThreadStarted
from ..checks.guards import guards_of
from ..checks.vetting import screen_call
from ..work.results import child_result, error_of
from ..work.work import AgentWork, AnyWork, Runnable, ToolWork, Waiter, Work
from . import threads
from .children import run_child
from .endings import with_effects

MAX_NESTING = 32

_encode_sorted = json.Encoder(enc_hook=lambda file: file.hash, order="sorted").encode


@dataclass(kw_only=True, eq=False)
class Errand:
    """`digest` stands for the input as it was given, since guards may rewrite that."""

    parent: AnyWork
    target: Runnable
    input: Input
    key: str | None
    digest: str
    lasting_thread: str | None = None

    def work_at(self, place: Place) -> AnyWork:
        return Work(self.parent.run, place, self.target, self.parent, part=True)

    async def carry_out(self, child: AnyWork) -> Any:
        await run_child(child, self.input, key=self.key, digest=self.digest)
        return self.outcome(child.place, child.task)

    def outcome(self, place: Place, task: Task) -> Any:
        """What the function gets from a child that has ended, the same at every entry."""
        raise NotImplementedError


def digest_of(value: object) -> str:
    return blake2b(_encode_sorted(value), digest_size=8).hexdigest()


class _Child(Errand):
    def work_at(self, place: Place) -> AnyWork:
        return Work(self.parent.run, place, self.target, self.parent)

    async def carry_out(self, child: AnyWork) -> Any:
        if not child.has_begun:
            threads.check_depth(self.parent)
        lasting = self.lasting_thread is not None
        try:
            await run_child(child, self.input, key=self.key, digest=self.digest, lasting=lasting)
        except RetinueError as error:
            if child.has_begun:
                error.message = with_effects(error.message, [child.task])
            raise
        return child_result(child)

    def outcome(self, place: Place, task: Task) -> Any:
        if task.outcome and (fault := task.outcome.error):
            raise error_of(replace(fault, message=with_effects(fault.message, [task])))
        return child_result(self.work_at(place))


def child(parent: AnyWork, target: object, input: object, key: str | None) -> Errand:
    registry = parent.run.registry
    lasting = next((s for s in parent.rules.subagents if target in (s.agent, s._name)), None)
    definition = registry.definition(lasting.agent if lasting else target)
    if not isinstance(definition, Definition):
        raise InvalidInput(f"ctx.run takes an agent, a dialogue or a pipeline, not {target!r}.")
    check_names(key=key)
    checked_tree(definition, registry)
    given = as_input(definition, input)
    errand = _Child(parent=parent, target=definition, input=given, key=key, digest=digest_of(given))
    if lasting and parent.parent:  # A handler's subagents keep their thread from turn to turn.
        errand.lasting_thread = places.instance_thread(parent.parent.id, lasting._name, "")
    return errand


async def superseded_result(child: AnyWork, task: Task) -> Any:
    """The result of a task whose lasting thread has since gone on to another."""
    journal = child.journal
    await journal.commit()
    events = await in_thread(partial(journal.read, journal.state.seq))
    starts = (e for e in events if isinstance(e, ThreadStarted) and e.thread == child.id)
    following = next(after for start, after in pairwise(starts) if start.seq == task.start.seq)
    earlier: Conversation = fold(events[: following.seq - 1])
    return child_result(child, earlier)


@dataclass(kw_only=True, eq=False)
class _Call(Errand):
    target: Tool

    async def carry_out(self, child: Work[Any]) -> Any:
        if not child.has_begun and guards_of(child, "tool_call"):
            # As with a model's calls, what a guard blocks or replaces is never recorded.
            asked = ToolCall(id=SOLE_CALL, name=self.target.name, arguments=self.input.values)
            passed, decision = await screen_call(ToolWork(child), asked)
            given = replace(self.input, values=passed.arguments)
            await threads.begin(child, given, key=self.key, digest=self.digest)
            if decision:
                child.record(decision)
        try:
            return await super().carry_out(child)
        except RetinueError as error:
            if child.has_begun and child.task.outcome:
                return self.outcome(child.place, child.task)
            raise error

    def outcome(self, place: Place, task: Task) -> Any:
        assert task.outcome
        if task.outcome.error:
            raise error_of(task.outcome.error)
        try:
            return self.target._returns.read(task.value, task.files)
        except ValueError as error:
            self.parent.warn(f'call "{self.key}" is given as plain JSON: {error}.')
            return jsonable(task.value)


def call(
    parent: AnyWork, key: str, given: object, values: Sequence[Any], arguments: dict[str, Any]
) -> Errand:
    _check_key(key)
    tool = _tool_named(parent, given) if isinstance(given, str) else as_tool(given)
    if isinstance(tool, BuiltIn) and tool.action != "child":
        raise InvalidInput(f'call "{key}": only a model can call "{tool.name}".')
    if parent.nesting >= MAX_NESTING:
        raise InvalidInput(f'call "{key}" is nested over {MAX_NESTING} deep. Use a loop instead.')
    if values:
        names = list(tool.parameters.get("properties", ()))[: len(values)]
        if len(values) > len(names) or not arguments.keys().isdisjoint(names):
            raise InvalidInput(f'call "{key}" has too many arguments for "{tool.name}". Name them.')
        arguments = dict(zip(names, values, strict=True)) | arguments
    files: list[File] = []
    try:
        stored = exact(arguments, files)
    except ValueError as error:
        raise InvalidInput(f'the arguments of call "{key}" cannot be stored: {error}.') from None
    input = Input(values=stored, files={"arguments": tuple(files)} if files else {})
    return _Call(parent=parent, target=tool, input=input, key=key, digest=digest_of(stored))


def _tool_named(parent: AnyWork, name: str) -> Tool:
    caller = parent.caller
    if isinstance(caller, AgentWork) and name in caller.tools:
        return caller.tools[name]
    found = parent.run.registry.tool(name)
    if isinstance(found, Definition):
        return definition_tool(found)
    if not isinstance(found, Tool):
        raise InvalidInput(f'"{name}" is not one known tool. Give ctx.call the tool itself.')
    return found


@dataclass(kw_only=True, eq=False)
class _Wait(Errand):
    read: Callable[[Any], Any]

    def outcome(self, place: Place, task: Task) -> Any:
        assert task.outcome
        if task.outcome.error:
            raise error_of(task.outcome.error)
        if task.outcome.stop_reason == "timeout":
            raise TimeoutError(task.text)
        return self.read(task.value)


def sleep(parent: AnyWork, key: str, length: object) -> Errand:
    _check_key(key)
    when: dict[str, Any]
    if isinstance(length, datetime):
        when = {"until": length.timestamp()}
    else:
        when = {"seconds": as_seconds(length, f'sleep "{key}"', endless=False)}
    input = Input(values={"arguments": {"key": key}, **when})
    waiter = Waiter("sleep")
    return _Wait(parent=parent, target=waiter, input=input, key=key, digest="", read=waiter.read)


def wait_for(parent: AnyWork, name: str, kind: object, timeout: object) -> Errand:
    check_names(**{"a signal's name": "" if name is None else name})
    shape = _shape(kind, f'wait_for "{name}"')

    def read(value: Any) -> Any:
        try:
            return shape.read(value)
        except ValueError as error:
            raise ToolFailed(f'the value of signal "{name}" does not fit: {error}.') from None

    input = Input(values={"arguments": {"name": name}, **_timeout(timeout, f'wait_for "{name}"')})
    waiter, digest = Waiter("wait_for"), digest_of(name)
    return _Wait(parent=parent, target=waiter, input=input, key=None, digest=digest, read=read)


def ask(parent: AnyWork, key: str, question: str, kind: object, timeout: object, to: str) -> Errand:
    _check_key(key)
    what = f'question "{key}"'
    if not isinstance(question, str) or to not in ("approver", "owner"):
        raise InvalidInput(f'{what} must be text, and to= must be "approver" or "owner".')
    shape = _shape(kind, what)
    arguments = {"question": encodable(question), "schema": shape.schema}
    input = Input(values={"arguments": arguments, "to": to, **_timeout(timeout, what)})
    waiter, digest = Waiter("ask", shape.read), digest_of(arguments)
    return _Wait(parent=parent, target=waiter, input=input, key=key, digest=digest, read=shape.read)


def _timeout(timeout: object, what: str) -> dict[str, float]:
    seconds = None if timeout is None else as_seconds(timeout, f"the timeout of {what}")
    return {} if seconds is None or seconds == float("inf") else {"seconds": seconds}


def _shape(kind: object, what: str) -> Shape:
    try:
        return shape_of(kind)
    except ValueError as error:
        raise InvalidInput(f"the type of {what} cannot be used: {error}.") from None


def _check_key(key: object) -> None:
    check_names(key="" if key is None else key)


DURABLE: dict[str, Callable[..., Errand]] = {
    "call": call,
    "sleep": sleep,
    "wait_for": wait_for,
    "ask": ask,
}
