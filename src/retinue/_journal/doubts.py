"""Unknown outcomes: calls that are over, and may or may not have taken effect."""

from hashlib import blake2b

from msgspec.structs import replace

from ..events import Doubt
from .state import Call, Conversation, Task


def own_key(run: str, thread: str, call_id: str, attempt: int) -> str:
    """The idempotency key of an attempt that repeats no doubtful one."""
    return blake2b(f"{run}/{thread}/{call_id}/{attempt}".encode(), digest_size=16).hexdigest()


def key_of(task: Task, call: Call) -> str:
    return call.key or own_key(task.start.run, task.start.thread, call.id, call.attempt)


def unreviewed(state: Conversation, tool: str) -> Doubt | None:
    return next((d for d in state.doubts if d.tool == tool and not d.reviewed), None)


def add(state: Conversation, task: Task, call: Call) -> None:
    settle(state, task, call)
    key = key_of(task, call)
    state.doubts.append(
        Doubt(tool=call.name, arguments=call.arguments, key=key, denied=call.denied)
    )


def add_open_calls(state: Conversation, task: Task) -> None:
    for call in task.calls.values():
        if call.started and call.result is None:
            add(state, task, call)


def settle(state: Conversation, task: Task, call: Call) -> None:
    """A call has taken effect, so any earlier one with its key no longer matters."""
    key = key_of(task, call)
    state.doubts = [doubt for doubt in state.doubts if doubt.key != key]


def review(state: Conversation, tool: str) -> None:
    state.doubts = [replace(d, reviewed=True) if d.tool == tool else d for d in state.doubts]
