"""The fold: events in, state out. It is pure, and a live run's state is made by it too.

The rules that it keeps:

1. A step opens with a reply and closes with a decision: it finished, the thread was handed off,
   the answer was sent back, or the thread ended. A resumed run finds its place by what is open.
2. A step's results enter the history together, in call order, once the last is in. A thread
   that starts anew first answers what was left open. So every call has exactly one result.
3. A call that started and has no result may have taken effect. Only an answer clears `started`.
   The conversation keeps it as a doubt until a call with its key succeeds.
4. A message keeps its position for ever. Compaction only moves marks that say what is shown.
5. A thread that has ended waits for nothing. A late message, or a retry, opens it again.
   A person's reply does not.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from .. import events as e
from .._messages import Attachment, Message, Text, ToolCall, ToolResult
from . import background, doubts
from .places import MAIN, SOLE_CALL, call_of, is_discovery, is_errand
from .state import Call, Conversation, Run, Spend, Task, Thread
from .values import as_text

_Case = TypeVar("_Case", bound=Callable[..., None])
_run_cases: dict[type, Callable[[Conversation, Run, Any], None]] = {}
_task_cases: dict[type, Callable[[Conversation, Thread, Task, Any], None]] = {}


def fold(events: Iterable[e.Event], state: Conversation | None = None) -> Conversation:
    state = state or Conversation()
    for event in events:
        apply(state, event)
    return state


def apply(state: Conversation, event: e.Event) -> None:
    kind = type(event)
    if task_case := _task_cases.get(kind):
        thread = state.threads[event.thread]
        task_case(state, thread, thread.task, event)  # type: ignore[arg-type]
    elif type(event) is e.ThreadStarted:
        _thread_started(state, event)
    elif type(event) is e.RunStarted:
        _run_started(state, event)
    # A thread's events can be folded alone, for its messages: there is then no run.
    if state.run and (run_case := _run_cases.get(kind)):
        run_case(state, state.run, event)
    state.seq, state.at = event.seq, event.at


def _case(cases: dict[type, Any]) -> Callable[[_Case], _Case]:
    def register(case: _Case) -> _Case:
        cases[case.__annotations__["event"]] = case
        return case

    return register


_of_run, _of_task = _case(_run_cases), _case(_task_cases)


# Runs


def _run_started(state: Conversation, event: e.RunStarted) -> None:
    state.threads = {id: t for id, t in state.threads.items() if t.lasting or id == MAIN}
    state.is_partial |= event.seq > state.seq + 1
    for name, fields in event.state.items():
        _set_state(state, name, fields)
    state.run = Run(
        event, overrides=event.overrides, live_overrides=event.live_overrides, since=event.at
    )
    state.run.chain_depth = event.chain.depth if event.chain else 0


@_of_run
def _run_resumed(state: Conversation, run: Run, event: e.RunResumed) -> None:
    run.seconds += state.at - run.since
    run.status, run.error, run.since = "running", None, event.at
    run.overrides, run.live_overrides = event.overrides, event.live_overrides
    for _, task in state.tasks():
        task.holding = False


@_of_run
def _run_forked(state: Conversation, run: Run, event: e.RunForked) -> None:
    run.seconds += state.at - run.since
    run.status, run.error, run.since = "running", None, event.at
    run.inherited, run.reserved, run.forked_at = len(run.spends), {}, event.at
    for _, task in state.tasks():
        for call in task.calls.values():
            asked = call.waiting is not None and call.waiting.pending.kind == "approval"
            call.revoked, call.approved, call.waiting = call.approved or asked, False, None
            if any(child.outcome is None for child in call.children):
                call.started = False  # Nothing cut it: a person chose to go on from within it.


@_of_run
def _run_paused(state: Conversation, run: Run, event: e.RunPaused) -> None:
    run.status = "paused"


@_of_run
def _run_ended(state: Conversation, run: Run, event: e.RunEnded) -> None:
    run.status, run.error = event.status, event.error
    for _, task in state.tasks():  # A takeover completes a run whose children have not ended.
        if event.status != "completed" or task.outcome is None:
            doubts.add_open_calls(state, task)


@_of_run
def _warned(state: Conversation, run: Run, event: e.Warned) -> None:
    run.warnings.append(event.text)


@_of_run
def _taken_over(state: Conversation, run: Run, event: e.TakenOver) -> None:
    state.threads.setdefault(MAIN, Thread(MAIN)).taken_over_by = event.by


@_of_run
def _handed_back(state: Conversation, run: Run, event: e.HandedBack) -> None:
    state.threads.setdefault(MAIN, Thread(MAIN)).taken_over_by = None


@_of_run
def _home_read(state: Conversation, run: Run, event: e.HomeRead) -> None:
    background.read_home(state, event)


@_of_run
def _background_ended(state: Conversation, run: Run, event: e.BackgroundEnded) -> None:
    background.close(state, event)
    run.chain_depth = max(run.chain_depth, event.depth)


@_of_run
def _reserved(state: Conversation, run: Run, event: e.Reserved) -> None:
    run.reserved[event.seq] = event


def _charged(state: Conversation, run: Run, event: e.Charged | e.ModelFailed) -> None:
    if event.charge is not None:
        thread = state.threads.get(event.thread)
        brief = thread and thread.task and thread.task.brief
        run.reserved.pop(event.charge.reservation, None)
        run.spends.append(Spend(event.thread, brief.agent if brief else "", event.charge, event.at))


_run_cases[e.Charged] = _run_cases[e.ModelFailed] = _charged


@_of_run
def _step_counted(state: Conversation, run: Run, event: e.ModelReplied) -> None:
    run.steps += 1
    _charged(state, run, event)  # type: ignore[arg-type]


@_of_run
def _call_counted(state: Conversation, run: Run, event: e.ToolFinished) -> None:
    run.tool_calls += not event.skipped
    if event.call_run:
        run.has_detached = True


# Threads


def _thread_started(state: Conversation, event: e.ThreadStarted) -> None:
    thread = state.threads.setdefault(event.thread, Thread(event.thread))
    thread.messages += thread.closing()
    if event.input.replaces:
        thread.floor = thread.start = thread.masked = thread.summarized = event.position
        thread.messages, thread.summary, thread.preface = [], None, None
    if not thread.messages:
        thread.offset = event.position
    if thread.target != event.target:
        thread.target = thread.answerer = event.target
        thread.handed_through = ()
    thread.lasting = event.lasting
    thread.task = task = Task(event)
    if thread.answerer != event.target:
        _note_handoff(state, thread, task)
    for message in event.input.history:
        _add(state, thread, message)
    if event.input.message is not None:
        task.pinned = thread.count
        _add(state, thread, event.input.message)
    for files in event.input.files.values():
        state.files.update((file.path, file) for file in files)
    if event.kind in ("tool", "wait"):
        task.calls = {SOLE_CALL: Call(SOLE_CALL, event.target, event.input.values)}
        task.open_calls = 1
    if (parent := state.threads.get(event.parent or "")) and parent.task:
        _adopt(state, parent.task, task)


def _adopt(state: Conversation, parent: Task, child: Task) -> None:
    start = child.start
    parent.children.append(child)
    if is_discovery(start.cause):
        return
    if parent.start.kind == "pipeline":
        parent.nodes[start.cause] = child
    elif not start.background and (call := parent.calls.get(call_of(start.cause))):
        call.children.append(child)
    if start.kind == "tool" and is_errand(start.cause):
        # A nested call counts against the limit of whoever made the outermost one.
        while parent.start.kind == "tool" and is_errand(parent.start.cause):
            parent = state.threads[parent.start.parent or ""].task  # type: ignore[assignment]
        parent.tool_calls += 1
        child.calls[SOLE_CALL].ordinal = parent.tool_calls


def _add(state: Conversation, thread: Thread, message: Message) -> None:
    thread.messages.append(message)
    for part in message.parts:
        if type(part) is Attachment:
            state.files[part.file.path] = part.file
        elif type(part) is ToolResult and part.files:
            state.files.update((file.path, file) for file in part.files)


@_of_task
def _thread_ended(state: Conversation, thread: Thread, task: Task, event: e.ThreadEnded) -> None:
    if task.open_calls:
        doubts.add_open_calls(state, task)
        for call in task.calls.values():
            call.waiting = None
    _close_step(state, thread, task, event)
    task.outcome, task.files = event, event.files
    if event.text is not None:
        task.text = event.text
    elif task.start.kind == "tool" and event.stop_reason == "answer":
        task.text = result.text if (result := task.calls[SOLE_CALL].result) else ""


@_of_task
def _thread_resumed(
    state: Conversation, thread: Thread, task: Task, event: e.ThreadResumed
) -> None:
    task.dropped = 0
    if task.outcome and not task.outcome.error and task.outcome.stop_reason != "cancelled":
        return
    # It has the limits of a fresh thread, and keeps its history.
    task.outcome, task.finalizing = None, False
    task.steps = task.tool_calls = task.rejections = 0
    call = task.calls.get(SOLE_CALL)
    if call and call.result and call.result.is_error and not call.denied:
        call.result, task.open_calls = None, 1
        _next_attempt(call)


@_of_task
def _dropped(state: Conversation, thread: Thread, task: Task, event: e.ChildDropped) -> None:
    for child in reversed(task.children):
        if child.start.cause == event.cause:
            child.dropped = event.seq
            return


@_of_task
def _agent_briefed(state: Conversation, thread: Thread, task: Task, event: e.AgentBriefed) -> None:
    if before := thread.briefs.get(event.agent):
        event = replace(
            event,
            instructions=before.instructions if event.instructions is None else event.instructions,
            tools=before.tools if event.tools is None else event.tools,
        )
    task.brief = thread.briefs[event.agent] = event
    if event.agent not in task.briefed:
        task.briefed += (event.agent,)
    if event.window != thread.window and thread.summary is None and thread.preface is None:
        # Another window may show what the last one dropped.
        thread.start = thread.masked = thread.floor
    thread.window = event.window


@_of_task
def _message_added(state: Conversation, thread: Thread, task: Task, event: e.MessageAdded) -> None:
    _close_step(state, thread, task, event)
    _add(state, thread, event.message)
    if event.reason != "say":
        task.outcome = None
    task.rejections += event.reason == "invalid_output"
    task.finalizing |= event.reason == "finalize"
    task.forced |= event.reason == "send"
    if (child := state.threads.get(event.child or "")) and child.task:
        child.task.delivered = True


@_of_task
def _handed_off(state: Conversation, thread: Thread, task: Task, event: e.HandedOff) -> None:
    _close_step(state, thread, task, event)
    way = (*thread.handed_through, thread.answerer)
    if event.target in way:  # It is handed back.
        way = way[: way.index(event.target)]
    thread.handed_through = way
    thread.answerer, task.brief = event.target, None
    _note_handoff(state, thread, task)
    if event.history is not None:
        thread.preface, thread.summary, thread.noted_plan = event.history, None, ()
        thread.kept = {}
        thread.start = thread.masked = thread.summarized = thread.count
        spans = [item for item in event.history if not isinstance(item, Message)]
        if not any(task.pinned in range(*span) for span in spans):
            task.pinned = None


def _note_handoff(state: Conversation, thread: Thread, task: Task) -> None:
    """The first of those who passed the thread on is its target, to whom nobody handed it."""
    for agent in (*thread.handed_through[1:], thread.answerer):
        task.handed_to.setdefault(agent, len(state.run.spends) if state.run else 0)


@_of_task
def _compacted(state: Conversation, thread: Thread, task: Task, event: e.HistoryCompacted) -> None:
    if event.start > thread.start:
        thread.preface = None
    if event.summary is not None:
        thread.summary, thread.summarized, thread.preface = event.summary, event.masked, None
    thread.start, thread.masked, thread.noted_plan = event.start, event.masked, thread.plan
    task.tokens, task.result_tokens = event.tokens, event.result_tokens


@_of_task
def _plan_updated(state: Conversation, thread: Thread, task: Task, event: e.PlanUpdated) -> None:
    thread.plan = event.plan


@_of_task
def _state_changed(state: Conversation, thread: Thread, task: Task, event: e.StateChanged) -> None:
    if event.call_id:
        task.calls[event.call_id].change = event
    else:
        _set_state(state, event.name, event.fields)


def _set_state(state: Conversation, name: str, fields: dict[str, Any]) -> None:
    state.states = state.states | {name: state.states.get(name, {}) | fields}


@_of_task
def _turn_finished(state: Conversation, thread: Thread, task: Task, event: e.TurnFinished) -> None:
    thread.turns += 1
    task.turns += (event.side,)
    if event.message is not None:
        _add(state, thread, event.message)
        task.text = event.message.text


@_of_task
def _branch_taken(state: Conversation, thread: Thread, task: Task, event: e.BranchTaken) -> None:
    task.branches[event.place] = event.case


# Steps


@_of_task
def _step_steered(state: Conversation, thread: Thread, task: Task, event: e.StepSteered) -> None:
    task.steering, task.holding = event, event.pause


@_of_task
def _requested(state: Conversation, thread: Thread, task: Task, event: e.ModelRequested) -> None:
    thread.setup, thread.estimate = event.setup or thread.setup, event.estimate


@_of_task
def _replied(state: Conversation, thread: Thread, task: Task, event: e.ModelReplied) -> None:
    message = event.message
    task.steps += 1
    task.reply, task.calls, task.text, task.forced = event, {}, "", False
    if thread.estimate and event.charge.usage.input_tokens:
        thread.token_ratio = event.charge.usage.input_tokens / thread.estimate
    worth_keeping = False
    for part in message.parts:
        if type(part) is ToolCall:
            task.tool_calls += part.id != event.answer
            task.calls[part.id] = Call(
                part.id, part.name, part.arguments, part.malformed, task.tool_calls
            )
        elif type(part) is Text:
            task.text += part.text
        elif type(part) is Attachment:
            task.files += (part.file,)
            worth_keeping = True
    if worth_keeping or task.calls or task.text.strip():
        _add(state, thread, message)
    task.open_calls = len(task.calls)
    whole = event.finish in ("stop", "tool_calls")
    for call in task.calls.values():
        if not whole or call.id == event.answer:
            text = "Received." if whole else f"Not run: the reply was cut off ({event.finish})."
            result = ToolResult(call_id=call.id, name=call.name, text=text, is_error=not whole)
            _answer(state, thread, task, result)


def _close_step(state: Conversation, thread: Thread, task: Task, event: e.Event) -> None:
    if task.reply is not None:
        if task.open_calls:  # As when a takeover adds a message.
            doubts.add_open_calls(state, task)
        thread.messages += thread.closing()
        task.reply, task.steering, task.calls, task.open_calls = None, None, {}, 0


_task_cases[e.StepFinished] = _close_step


# Tool calls


@_of_task
def _tool_checked(state: Conversation, thread: Thread, task: Task, event: e.ToolChecked) -> None:
    call = task.calls[event.call_id]
    call.arguments, call.checked, call.blocked = event.arguments, True, event.blocked


@_of_task
def _tool_waiting(state: Conversation, thread: Thread, task: Task, event: e.ToolWaiting) -> None:
    call = task.calls[event.pending.call_id]
    call.waiting = event
    if event.pending.kind in ("approval", "client_tool", "unknown_outcome"):
        call.arguments, call.checked = event.pending.arguments, True


@_of_task
def _tool_answered(state: Conversation, thread: Thread, task: Task, event: e.ToolAnswered) -> None:
    call = task.calls[event.call_id]
    kind = call.waiting.pending.kind if call.waiting else None
    if kind == "unknown_outcome" and event.action in ("approve", "provide"):
        if call.started:  # Only a success ends the doubt, so its key outlasts a failed repeat.
            doubts.add(state, task, call)
        doubts.review(state, call.name)
    # Any other answer leads to a result, and the call waits until that is in.
    if event.action == "approve":
        call.approved, call.started, call.doubtful, call.waiting = True, False, False, None
        if event.arguments is not None:
            call.arguments, call.edited = event.arguments, True
    elif event.action == "drop" or kind == "timer":
        call.waiting = None
    call.denied = event.action == "deny"


@_of_task
def _tool_started(state: Conversation, thread: Thread, task: Task, event: e.ToolStarted) -> None:
    call = task.calls[event.call_id]
    call.arguments, call.checked, call.started = event.arguments, True, True
    call.key = event.idempotency_key or call.key
    if call.first_states is None:
        call.first_states = state.states
    was_noted = task.acted and any(each is call for each in reversed(task.acted))
    if task.start.parent and not was_noted:
        task.acted.append(call)


@_of_task
def _tool_noted(state: Conversation, thread: Thread, task: Task, event: e.ToolNoted) -> None:
    task.calls[event.call_id].notes[event.key] = event.value


@_of_task
def _tool_retried(state: Conversation, thread: Thread, task: Task, event: e.ToolRetried) -> None:
    call = task.calls[event.call_id]
    if event.unknown:
        doubts.add(state, task, call)
    call.approved = call.approved and call.arguments == event.arguments
    call.arguments, call.malformed = event.arguments, None
    call.doubtful |= event.unknown
    _next_attempt(call)
    if not event.keeps_children:
        call.filed_under, call.first_filed = call.attempt, len(call.children)
        call.notes, call.first_states = {}, None


def _next_attempt(call: Call) -> None:
    call.checked, call.started, call.blocked, call.waiting = False, False, None, None
    call.attempt, call.key = call.attempt + 1, ""


@_of_task
def _tool_finished(state: Conversation, thread: Thread, task: Task, event: e.ToolFinished) -> None:
    call = task.calls[event.result.call_id]
    call.is_json = event.is_json
    if event.call_run:
        state.background[event.call_run] = call.as_tool_call()
    elif event.unknown:
        call.doubtful = True
        doubts.add(state, task, call)
    elif state.doubts and not event.result.is_error:
        call.doubtful = False
        doubts.settle(state, task, call)
    task.tool_calls -= event.skipped
    if (change := call.change) and change.seq == event.seq - 1:  # A fork can part the two.
        _set_state(state, change.name, change.fields)
        task.changes += (change,) if change.after else ()
    if event.result.files:
        task.files += event.result.files
        state.files.update((file.path, file) for file in event.result.files)
    if event.keep:
        _keep(state, thread, call, event.result.text)
    _answer(state, thread, task, event.result)


def _keep(state: Conversation, thread: Thread, call: Call, text: str) -> None:
    """A nested call's result is kept for whoever made the outermost one."""
    while thread.task and (start := thread.task.start).kind == "tool" and is_errand(start.cause):
        if start.parent not in state.threads:  # This thread is being folded alone.
            return
        thread = state.threads[start.parent or ""]
    name = f"{call.name}({as_text(call.arguments)})"
    thread.kept.pop(name, None)
    thread.kept[name] = thread.count, text


def _answer(state: Conversation, thread: Thread, task: Task, result: ToolResult) -> None:
    call = task.calls[result.call_id]
    call.result, call.waiting = result, None
    task.open_calls -= 1
    if not task.open_calls and task.reply is not None:
        results = tuple([call.result for call in task.calls.values() if call.result])
        thread.messages.append(Message("tool", results))
