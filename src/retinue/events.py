"""The journal's vocabulary, which is also the stored format.

Every event has a `type`, its `run` and `thread`, a time `at`, and a `seq` within its
conversation. Live events are only streamed: they are not stored, and their `seq` is 0.
"""

import re
from decimal import Decimal
from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from ._messages import Capabilities, File, Finish, Message, ToolResult, ToolSpec, Usage

# Messages of a thread by position, from the first up to but not including the second.
Span = tuple[int, int]


# Events and their values are never part of a cycle, so the garbage collector is spared them.
class _Value(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    pass


class PlanItem(_Value, frozen=True, kw_only=True):
    text: str
    status: Literal["pending", "in_progress", "done"]


class Pending(_Value, frozen=True, kw_only=True):
    """A call that waits for someone or something. `deadline` is in seconds since the epoch.

    `note` is what whoever answers must know first. `to` says who may answer a question.
    `preview` is the tool's own account of what it would do, such as a diff.
    """

    id: str
    kind: Literal["approval", "client_tool", "unknown_outcome", "timer", "signal", "question"]
    tool: str
    arguments: dict[str, Any]
    call_id: str
    deadline: float | None = None
    note: str = ""
    to: Literal["approver", "owner"] = "approver"
    preview: str | None = None


class Charge(_Value, frozen=True, kw_only=True):
    """What one model call cost. Without `usd` it is priced when read, if it can be.

    Where the provider's bill is not known, the usage and `usd` are `estimated`, and `held` is
    what counts against caps. `reservation` is the `seq` of the event that this settles.
    """

    model: str
    usage: Usage
    usd: Decimal | None = None
    held: Decimal | None = None
    reservation: int = 0
    estimated: bool = False


class Input(_Value, frozen=True, kw_only=True):
    """What a thread is asked: a message, or named values and files, after any seeded history.

    A history that `replaces` stands in for all of the thread's earlier messages.
    """

    message: Message | None = None
    values: dict[str, Any] = field(default_factory=dict)
    files: dict[str, tuple[File, ...]] = field(default_factory=dict)
    history: tuple[Message, ...] = ()
    replaces: bool = False


class Fault(_Value, frozen=True, kw_only=True):
    code: str
    message: str


class Doubt(_Value, frozen=True, kw_only=True):
    """A call whose outcome is unknown. It is `reviewed` once a person has let its tool go on."""

    tool: str
    arguments: dict[str, Any]
    key: str
    reviewed: bool = False
    denied: bool = False  # A person said that it must not run again.


class Home(_Value, frozen=True, kw_only=True):
    """Where a background call was made, and what it is."""

    conversation: str
    run: str
    call_id: str
    agent: str
    tool: str
    arguments: dict[str, Any]


class Chain(_Value, frozen=True, kw_only=True):
    """A run is `depth` background calls from the run `origin`, whose cap of `usd` it shares.

    It also shares the own caps of the agents that the conversation was `handed_to`.
    """

    origin: str
    depth: int = 0
    usd: Decimal | None = None
    handed_to: tuple[str, ...] = ()


def _snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name)[1:]


class Event(
    Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False, tag=_snake_case
):
    seq: int = 0
    at: float = 0.0
    run: str = ""
    thread: str = ""

    live: ClassVar[bool] = False
    ignorable: ClassVar[bool] = False  # A release that does not know the event may skip it.

    @property
    def type(self) -> str:
        return self.__struct_config__.tag  # type: ignore[return-value]


# Runs


class RunStarted(Event, kw_only=True):
    """`overrides` holds those that are data; `live_overrides` names those to be given again.

    `state` has the fields that the caller set, by the name of their class. A background call's run
    has a `home`. It, and a run that answers its outcome, have a `chain`.
    """

    target: str
    conversation: str
    context: Any = None
    owner: str | None = None
    channel: str | None = None
    budget: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    live_overrides: tuple[str, ...] = ()
    digest: str = ""
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    home: Home | None = None
    chain: Chain | None = None


class RunResumed(Event, kw_only=True):
    overrides: dict[str, Any] = field(default_factory=dict)
    live_overrides: tuple[str, ...] = ()


class RunForked(Event, kw_only=True):
    """Everything before this was copied from the run `source`."""

    source: str


class RunPaused(Event, kw_only=True):
    pending: tuple[Pending, ...] = ()


class RunEnded(Event, kw_only=True):
    status: Literal["completed", "failed", "cancelled"]
    error: Fault | None = None


class Warned(Event, kw_only=True):
    text: str


class TakenOver(Event, kw_only=True):
    """From here on a person answers in this conversation, and no agent is asked."""

    by: str


class HandedBack(Event, kw_only=True):
    """The agent answers again."""


class HomeRead(Event, kw_only=True):
    """What a background call finds in the conversation that started it, as it goes on."""

    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    doubts: list[Doubt] = field(default_factory=list)


class BackgroundEnded(Event, kw_only=True):
    """The last message told of the background call `call_run`. In a copy, the call is `lost`."""

    call_run: str
    status: Literal["completed", "failed", "cancelled", "lost"]
    depth: int = 0
    doubts_before: list[Doubt] = field(default_factory=list)
    doubts_after: list[Doubt] = field(default_factory=list)


# Threads


class ThreadStarted(Event, kw_only=True):
    """A definition begins work on an input. `position` is that of the first message it adds.

    A child names its `parent` thread and the `cause`: a call's id, a node's name or a turn.
    One that a tool's function asked for is found again by its `key`, or its input's `digest`.
    """

    target: str
    kind: Literal["agent", "dialogue", "pipeline", "tool", "wait"]
    input: Input
    position: int = 0
    version: str | None = None
    parent: str | None = None
    cause: str = ""
    lasting: bool = False
    background: bool = False
    key: str | None = None
    digest: str = ""


class ThreadEnded(Event, kw_only=True):
    """The outcome. `text` is left out where it is the last reply's, or a nested call's result."""

    stop_reason: str
    text: str | None = None
    output: Literal["text", "value", "none"] = "text"
    value: Any = None
    files: tuple[File, ...] = ()
    error: Fault | None = None


class ThreadResumed(Event, kw_only=True):
    """A retry takes up this thread where it failed, or was stopped."""


class ChildDropped(Event, kw_only=True):
    """A tool's function cancelled its await of the child that has this `cause`."""

    cause: str


class AgentBriefed(Event, kw_only=True):
    """An agent's instructions for this run. What is left out is as it was for that agent."""

    agent: str
    fingerprint: str
    version: str | None = None
    instructions: str | None = None
    tools: tuple[ToolSpec, ...] | None = None
    memory: str = ""
    window: str = ""


class MessageAdded(Event, kw_only=True):
    """A message between steps. `child` is the thread whose result it reports."""

    message: Message
    reason: Literal["send", "say", "child", "finalize", "invalid_output", "continue", "answer"]
    child: str | None = None


class HandedOff(Event, kw_only=True):
    """`history`, where a filter chose it, stands in for all that came before."""

    target: str
    history: tuple[Span | Message, ...] | None = None


class HistoryCompacted(Event, kw_only=True):
    """The model now sees messages from `start`, and markers for results before `masked`.

    `tokens` and `result_tokens` are tighter limits, learnt from a provider's overflow error.
    """

    start: int
    masked: int
    summary: str | None = None
    tokens: int | None = None
    result_tokens: int | None = None


class PlanUpdated(Event, kw_only=True):
    plan: tuple[PlanItem, ...]


class StateChanged(Event, kw_only=True):
    """New values for `fields` of the state whose class has this `name`.

    A call's change counts once its result follows. `before` and `after` are that change alone,
    where a function awaits the call and must be shown it. `call_run` names a background call.
    """

    name: str
    fields: dict[str, Any]
    call_id: str = ""
    call_run: str = ""
    before: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)


class TurnFinished(Event, kw_only=True):
    """`message` is what the side said, where the thread does not hold it already."""

    side: str
    label: str
    message: Message | None = None


class StatusReported(Event, kw_only=True):
    call_id: str
    text: str
    files: tuple[File, ...] = ()


class BranchTaken(Event, kw_only=True):
    """`place` is the condition's position in its pipeline; `case` is None for the default."""

    place: str
    key: str
    case: str | None = None


# Steps


class StepSteered(Event, kw_only=True):
    """What the `on_step` hooks chose for the coming step. `live_models` were objects, not names."""

    tools: tuple[str, ...] | None = None
    tool_choice: str | None = None
    instructions: str | None = None
    models: tuple[str, ...] | None = None
    live_models: bool = False
    pause: bool = False


class RequestSetup(_Value, frozen=True, kw_only=True):
    """The parts of a request that seldom change. `tools` are offered beside the agent's own."""

    model: str
    capabilities: Capabilities
    options: dict[str, Any] = field(default_factory=dict)
    modalities: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    output: ToolSpec | None = None
    note: str = ""


class ModelRequested(Event, kw_only=True):
    """The model sees the first `keep` messages of the thread's last request, then `view`.

    `setup` is left out where it is that of the last request. `capped` has the options that a cap
    on spending changed in it.
    """

    keep: int = 0
    view: tuple[Span | Message, ...] = ()
    setup: RequestSetup | None = None
    estimate: int = 0
    capped: dict[str, Any] | None = None


class ModelReplied(Event, kw_only=True):
    """`answer` is the id of a call to the output tool; `fault` says why an answer is withheld.

    `reply_id` and `served_by` are the provider's own names for the reply and for its model.
    """

    message: Message
    charge: Charge
    finish: Finish = "stop"
    answer: str | None = None
    fault: str | None = None
    vectors: list[list[float]] | None = None
    reply_id: str | None = None
    served_by: str | None = None


class ModelFailed(Event, kw_only=True):
    model: str
    error: str
    charge: Charge | None = None


class Reserved(Event, kw_only=True):
    """The worst case of a model call, set aside before it is made."""

    model: str
    usd: Decimal


class Charged(Event, kw_only=True):
    """The cost of a call whose words are not recorded: a guard's, a summary's, or a lost one."""

    charge: Charge


class StepFinished(Event, kw_only=True):
    """The step is over, and the thread goes on as it was."""


# Tool calls


class ToolChecked(Event, kw_only=True):
    """Hooks and guards have passed the call with these arguments, or a guard has `blocked` it."""

    call_id: str
    arguments: dict[str, Any]
    blocked: str | None = None


class ToolWaiting(Event, kw_only=True):
    """`parameters` lets any process validate an edit."""

    pending: Pending
    parameters: dict[str, Any] = field(default_factory=dict)


class ToolAnswered(Event, kw_only=True):
    call_id: str
    pending_id: str
    action: Literal["approve", "deny", "provide", "expire", "drop"]
    arguments: dict[str, Any] | None = None
    by: str | None = None


class ToolStarted(Event, kw_only=True):
    """`idempotency_key` is given where it is that of an earlier call, whose outcome is unknown."""

    call_id: str
    tool: str
    arguments: dict[str, Any]
    idempotency_key: str = ""


class ToolNoted(Event, kw_only=True):
    """A value that the call's function finds again when it is entered again."""

    call_id: str
    key: str
    value: Any


class ToolRetried(Event, kw_only=True):
    """The attempt that failed may have taken effect if its outcome is `unknown`."""

    call_id: str
    error: str
    arguments: dict[str, Any]
    unknown: bool = False
    keeps_children: bool = False


class ToolFinished(Event, kw_only=True):
    """`is_json` tells a JSON value from plain text. A `skipped` call was past the limit.

    A call that failed with an `unknown` outcome may have taken effect. A result to `keep` stays in
    its model's view. With `call_run`, the call goes on in the background as that run.
    """

    result: ToolResult
    is_json: bool = False
    skipped: bool = False
    unknown: bool = False
    keep: bool = False
    call_run: str = ""


# Live only


class TextDelta(Event, kw_only=True):
    live = True
    text: str


class ReasoningDelta(Event, kw_only=True):
    live = True
    text: str


class ArgumentsDelta(Event, kw_only=True):
    """The next piece of the JSON of a call's arguments. Nothing has checked them yet."""

    live = True
    call_id: str
    tool: str
    text: str


class OutputDelta(Event, kw_only=True, dict=True, gc=True):
    """The typed answer has grown by `text`, as the model wrote it."""

    live = True
    text: str
    _boxed: bool = False  # The model was asked for {"value": answer}.

    def _after(self, pieces: list[str]) -> "OutputDelta":
        """Share the list that ends in this piece, so that no event holds a copy of the answer."""
        self.__dict__["so_far"] = pieces, len(pieces)
        return self

    @property
    def partial(self) -> Any:
        """The answer so far, as plain JSON that is not yet validated. None before it begins."""
        from pydantic_core import from_json

        pieces, count = self.__dict__.get("so_far", ([self.text], 1))
        written = "".join(pieces[:count])
        start = re.search(r"[{\[]" if self._boxed else "{", written)
        try:
            json = written[start.start() :] if start else ""
            found = from_json(json, allow_partial="trailing-strings", allow_inf_nan=False)
        except ValueError:
            return None
        is_box = self._boxed and isinstance(found, dict) and found.keys() <= {"value"}
        return found.get("value") if is_box else found


class TextReset(Event, kw_only=True):
    """Drop every delta of this thread's current reply: its model failed."""

    live = True


class MessageSent(Event, kw_only=True):
    """A message waits to enter the history. Only `App.follow` gives this, while no run is live."""

    live = True
    message: Message


class ToolProgress(Event, kw_only=True):
    live = True
    call_id: str
    text: str
