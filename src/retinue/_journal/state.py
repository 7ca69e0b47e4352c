"""The state of a conversation. Only the fold changes it.

A long function has a thread, a task and a call for each errand. So that the garbage collector can
pass them over, none refers to its parent, and what is seldom filled is a tuple.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field, json

from .._contracts.result import Status
from .._messages import File, Message, ToolCall, ToolResult
from ..events import (
    AgentBriefed,
    Charge,
    Doubt,
    Fault,
    HomeRead,
    ModelReplied,
    Pending,
    PlanItem,
    RequestSetup,
    Reserved,
    RunStarted,
    Span,
    StateChanged,
    StepSteered,
    ThreadEnded,
    ThreadStarted,
    ToolWaiting,
)
from .places import MAIN as MAIN
from .values import as_text

States = dict[str, dict[str, Any]]  # Fields by the name of their class. Replaced, never changed.
EFFECTS = ""  # The key, which no tool can use, of the note of what a cut call's children had done.


class Call(Struct, gc=False):
    """One tool call on its way to a result."""

    id: str
    name: str
    arguments: dict[str, Any]
    malformed: str | None = None
    ordinal: int = 0
    attempt: int = 1
    filed_under: int = 1  # the attempt that its children's places name, which a retry may keep
    first_filed: int = 0  # how many of its children belong to attempts before that one
    key: str = ""  # the idempotency key of the doubtful call that it repeats
    checked: bool = False
    blocked: str | None = None
    approved: bool = False
    revoked: bool = False  # it needed approval before a fork, and needs it again
    edited: bool = False
    denied: bool = False
    started: bool = False
    doubtful: bool = False  # an attempt is over, and whether it took effect is not known
    waiting: ToolWaiting | None = None
    result: ToolResult | None = None
    is_json: bool = False
    children: list["Task"] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    first_states: States | None = None  # as its function was first entered
    change: StateChanged | None = None  # which counts once the result is in

    def as_tool_call(self) -> ToolCall:
        return ToolCall(id=self.id, name=self.name, arguments=self.arguments)

    def nested(self) -> Iterator["Call"]:
        """The calls that its function made, and that theirs made."""
        for child in self.children:
            for call in child.calls.values() if child.start.kind == "tool" else ():
                yield call
                yield from call.nested()

    def note_of_edits(self) -> str:
        """The line that tells a model what a person changed in it, or in a nested call."""
        named = [("", self), *((f" of {each.name}", each) for each in self.nested())]
        notes = [
            f"[A person changed the arguments{whose} to {as_text(call.arguments)}.]"
            for whose, call in named
            if call.edited
        ]
        return f"{' '.join(notes)}\n" if notes else ""

    def unanswered(self) -> ToolResult:
        text = (
            "Interrupted: the tool had started, and whether it took effect is not known."
            if self.started or self.doubtful
            else "Interrupted: the tool was not run."
        )
        text += self.notes.get(EFFECTS, "")
        return ToolResult(call_id=self.id, name=self.name, text=text, is_error=True)


class Task(Struct, gc=False):
    """A thread's work on one input."""

    start: ThreadStarted
    pinned: int | None = None  # the position of the input, which no window drops
    brief: AgentBriefed | None = None
    briefed: tuple[str, ...] = ()
    steering: StepSteered | None = None
    holding: bool = False  # an on_step hook asked for a pause
    reply: ModelReplied | None = None  # that of the step under way
    calls: dict[str, Call] = field(default_factory=dict)
    open_calls: int = 0
    steps: int = 0
    tool_calls: int = 0
    rejections: int = 0
    finalizing: bool = False
    forced: bool = False
    tokens: int | None = None
    result_tokens: int | None = None
    text: str = ""
    files: tuple[File, ...] = ()
    turns: tuple[str, ...] = ()
    branches: dict[str, str | None] = field(default_factory=dict)
    nodes: dict[str, "Task"] = field(default_factory=dict)
    children: list["Task"] = field(default_factory=list)
    acted: list[Call] = field(default_factory=list)  # a child's calls that were started
    changes: tuple[StateChanged, ...] = ()  # for a function that awaits it
    handed_to: dict[str, int] = field(default_factory=dict)  # with the run's count of spends then
    outcome: ThreadEnded | None = None
    delivered: bool = False
    dropped: int = 0  # the `seq` at which the function that awaited it stopped doing so

    def family(self) -> Iterator["Task"]:
        """This task and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.family()

    def has_busy_instances(self) -> bool:
        """Whether a non-blocking subagent below has yet to report."""
        below = (task for child in self.children for task in child.family())
        return any(task.start.background and not task.delivered for task in below)

    def value_of(self, call: Call) -> Any:
        """What a tool returned, without the line that tells a model of an edit."""
        assert call.result
        text = call.result.text
        text = text.partition("\n")[2] if self.reply and call.note_of_edits() else text
        return json.decode(text) if call.is_json else text

    def waits(self) -> list[ToolWaiting]:
        calls = (call for task in self.family() for call in task.calls.values())
        return [call.waiting for call in calls if call.waiting]

    @property
    def value(self) -> Any:
        """The output as JSON."""
        if self.outcome is None or self.outcome.output == "none":
            return None
        return self.text if self.outcome.output == "text" else self.outcome.value


class Thread(Struct, gc=False):
    """One history. `messages` begins at position `offset`: earlier ones may not be loaded."""

    id: str
    messages: list[Message] = field(default_factory=list)
    offset: int = 0
    floor: int = 0  # The messages before it were replaced, and are never loaded.
    target: str = ""
    answerer: str = ""  # the target, until a handoff changes it
    handed_through: tuple[str, ...] = ()  # those who passed it on towards the answerer
    lasting: bool = False
    task: Task | None = None
    briefs: dict[str, AgentBriefed] = field(default_factory=dict)
    setup: RequestSetup | None = None
    plan: tuple[PlanItem, ...] = ()
    turns: int = 0
    taken_over_by: str | None = None  # who answers in the agent's place
    # What the model sees:
    window: str = ""
    start: int = 0
    masked: int = 0
    summary: str | None = None
    summarized: int = 0
    kept: dict[str, tuple[int, str]] = field(default_factory=dict)  # position and text, by call
    noted_plan: tuple[PlanItem, ...] = ()
    preface: tuple[Span | Message, ...] | None = None
    estimate: int = 0
    token_ratio: float = 1.0

    @property
    def count(self) -> int:
        return self.offset + len(self.messages)

    def between(self, first: int, end: int) -> list[Message]:
        return self.messages[max(first - self.offset, 0) : max(end - self.offset, 0)]

    def resolve(self, view: tuple[Span | Message, ...]) -> list[Message]:
        groups = ([item] if isinstance(item, Message) else self.between(*item) for item in view)
        return [message for group in groups for message in group]

    def closing(self) -> list[Message]:
        """What the history needs to be valid, if it stopped in the middle of a step."""
        if self.task is None or not self.task.open_calls or self.task.reply is None:
            return []
        results = (call.result or call.unanswered() for call in self.task.calls.values())
        return [Message("tool", tuple(results))]

    def history(self) -> list[Message]:
        return self.messages + self.closing()


class Spend(Struct, frozen=True, gc=False):
    thread: str
    agent: str
    charge: Charge
    at: float


class Run(Struct):
    start: RunStarted
    status: Status = "running"
    error: Fault | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    live_overrides: tuple[str, ...] = ()
    spends: list[Spend] = field(default_factory=list)
    forked_at: float | None = None
    inherited: int = 0  # how many of the spends a fork copied
    reserved: dict[int, Reserved] = field(default_factory=dict)
    steps: int = 0
    tool_calls: int = 0
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0  # before the latest start or resume
    since: float = 0.0
    chain_depth: int = 0  # how many background calls in a row led to what it answers
    has_detached: bool = False  # It has started a background call.


class Conversation(Struct):
    """A conversation has one run under way at most: `run` is the latest."""

    seq: int = 0
    at: float = 0.0
    run: Run | None = None
    threads: dict[str, Thread] = field(default_factory=dict)
    files: dict[str, File] = field(default_factory=dict)
    doubts: list[Doubt] = field(default_factory=list)
    states: States = field(default_factory=dict)
    background: dict[str, ToolCall] = field(default_factory=dict)  # open calls, by their runs
    home: HomeRead | None = None  # in a background call's own conversation
    is_partial: bool = False  # The fold began at a later run, and knows nothing of earlier ones.

    def tasks(self) -> list[tuple[Thread, Task]]:
        """The work of the latest run, thread by thread."""
        run_id = self.run and self.run.start.run
        return [(t, t.task) for t in self.threads.values() if t.task and t.task.start.run == run_id]

    def waits(self) -> list[ToolWaiting]:
        calls = (call for _, task in self.tasks() for call in task.calls.values())
        return sorted((call.waiting for call in calls if call.waiting), key=lambda wait: wait.seq)

    def pending(self) -> list[Pending]:
        return [wait.pending for wait in self.waits()]
