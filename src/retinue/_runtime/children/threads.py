"""Working a definition through on a thread. The root and every kind of child go through here."""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any

from msgspec.structs import replace

from ..._definitions.definition import Definition
from ..._definitions.pipeline import Pipeline
from ..._definitions.stages import names_in
from ..._errors import GuardrailBlocked, InvalidInput, MaxTurnsExceeded, ReplayDiverged, RunTimeout
from ..._journal.inbox import Mail
from ..._journal.places import MAIN, is_within
from ..._messages import Message
from ..._threads import sparing_the_caller
from ...events import Input, ThreadStarted
from ..checks.guards import input_guards
from ..work import outcomes, takeover
from ..work.control import Halt, Suspended
from ..work.results import error_of
from ..work.work import AnyWork, Work
from .endings import note_effects


async def work_on(work: AnyWork, input: Input | None, **start: Any) -> None:
    """Begin on the input, unless the journal shows that begun, and go on to the outcome.

    `start` is what `begin` takes.
    """
    try:
        await in_time(work, _work_on(work, input, start))
    except Halt as halt:
        owner = halt.owner
        if isinstance(owner, Work) and owner.run is work.run and owner.id == work.id:
            raise halt.error from None
        raise
    if work.task.outcome and work.task.outcome.error:
        raise error_of(work.task.outcome.error)


async def _work_on(work: AnyWork, input: Input | None, start: dict[str, Any]) -> None:
    watch(work)
    if not work.has_begun:
        assert input is not None
        await begin(work, input, **start)
    elif work.task.outcome and work.task.outcome.error:
        return None
    else:
        refuse_another_target(work, work.task.start)
    if work.id != MAIN or not takeover.is_taken_over(work.journal):
        try:
            return await work.run.runner.work_through(work)
        except Suspended:
            if work.id != MAIN or not takeover.is_taken_over(work.journal):
                raise
    note_effects(work.journal)  # Before a message closes the step.
    for mail, message in await _passed_mail(work, list(work.journal.mail.values())):
        takeover.add(work.journal, mail, message)
    takeover.stand_aside(work.journal)


async def _passed_mail(work: AnyWork, inbox: list[Mail]) -> list[tuple[Mail, Message]]:
    """The messages among the mail, as the guards leave them. Those that they block are dropped."""
    passed = []
    for mail in inbox:
        if outcomes.is_spent(work.journal, mail):
            continue
        message = mail.message
        try:
            if message and message.role == "user" and not mail.outcome:
                message = (await passed_input(work, Input(message=message))).message
        except GuardrailBlocked as error:
            work.warn(f"a message sent to this run was dropped: {error.message}")
            work.journal.consume(mail)
        else:
            passed += [(mail, message)] if message else []
    return passed


def refuse_another_target(work: AnyWork, start: ThreadStarted) -> None:
    """What was recorded or approved for one target must never pass for another's."""
    if (start.kind, start.target) != (work.kind, work.definition.name):
        raise Halt(
            ReplayDiverged(
                f'thread {start.thread} began with {start.kind} "{start.target}", but today\'s '
                f"code has {work} there. Nothing was run. Put it back, and resume run "
                f"{work.journal.run_id}."
            )
        )


def refuse_lost_answerer(work: AnyWork) -> None:
    """Open calls belong to the agent that made them, and no namesake of their tool will do."""
    if work.task.open_calls:
        raise Halt(
            ReplayDiverged(
                f'"{work.thread.answerer}" has calls open in thread {work.id}, but {work} no '
                f"longer hands off to it. Nothing was run. Put it back, and resume run "
                f"{work.journal.run_id}."
            )
        )


def in_time(work: AnyWork, job: Coroutine[Any, Any, None]) -> Coroutine[Any, Any, None]:
    """The job, held to the work's `seconds`."""
    return job if work.run.effects.seconds(work) == math.inf else _timed(work, job)


async def _timed(work: AnyWork, job: Coroutine[Any, Any, None]) -> None:
    seconds = float(work.bounds.seconds)
    if work.id == MAIN and not work.run.payer:
        seconds -= work.run.state.seconds + work.journal.now() - work.run.state.since
    try:
        async with asyncio.timeout(seconds) as timer:
            work.pace.deadline = timer.when() or math.inf
            with sparing_the_caller():
                await job
    except TimeoutError:
        if not timer.expired():
            raise
        raise RunTimeout(
            f"{work} reached its limit of {work.bounds.seconds} seconds. "
            f"{work.how_to_raise('seconds')}"
        ) from None


async def begin(
    work: AnyWork,
    input: Input,
    *,
    guarded: bool = False,
    lasting: bool = False,
    background: bool = False,
    key: str | None = None,
    digest: str = "",
) -> None:
    """Record the start of a task. An input that is `guarded` has passed its guards already."""
    definition, parent, threads = work.definition, work.parent, work.journal.state.threads
    if isinstance(definition, Pipeline):
        _refuse_node_keys(definition, input)
    if not guarded:
        input = await passed_input(work, input)
    taken: list[Mail] = []
    if work.id == MAIN and work.journal.mail:
        input, taken = await _with_earlier_mail(work, input)
    if lasting and parent:  # A thread lasts only as long as the threads above it.
        above = (thread for thread in threads.values() if is_within(work.id, thread.id))
        lasting = all(thread.lasting or thread.id in (MAIN, work.id) for thread in above)
    thread = threads.get(work.id)
    event = ThreadStarted(
        target=definition.name,
        kind=work.kind,
        version=definition.version if isinstance(definition, Definition) else None,
        input=input,
        position=thread.count + len(thread.closing()) if thread else 0,
        parent=parent.id if parent and parent.run is work.run else None,
        cause=work.place.cause,
        lasting=lasting,
        background=background,
        key=key,
        digest=digest,
    )
    work.record(event)
    for mail in taken:
        outcomes.record(work.journal, mail, continues_chain=bool(work.run.state.start.chain))
        work.journal.consume(mail)


async def _with_earlier_mail(work: AnyWork, input: Input) -> tuple[Input, list[Mail]]:
    """What earlier runs never took keeps its place. A run that answers an outcome has only that."""
    journal = work.journal
    left = [mail for mail in journal.mail.values() if mail.run != journal.run_id or mail.outcome]
    earlier = await _passed_mail(work, left)
    said = [message for _, message in earlier]
    if said and work.run.state.start.chain and said[-1].role == "user":
        input = replace(input, message=said.pop())
    return replace(input, history=(*said, *input.history)), [mail for mail, _ in earlier]


def _refuse_node_keys(pipeline: Pipeline, input: Input) -> None:
    """Input under a node's name could pass for the output of a node that never ran."""
    given = {key.partition(".")[0] for key in input.values}
    for name in names_in(pipeline.nodes) if given else ():
        if name in given:
            raise InvalidInput(
                f'the input has the key "{name}", which is a node of pipeline '
                f'"{pipeline.name}". Rename one, or put the input below a key of its own.'
            )


async def passed_input(work: AnyWork, input: Input) -> Input:
    """The input as the guards of its first readers leave it."""
    if input.message is None:
        return input
    definition, thread = work.definition, work.journal.state.threads.get(work.id)
    answerer = answerer_of(work) if thread and thread.target == definition.name else None
    guards = input_guards(work.run.registry, definition, answerer)
    return await work.run.effects.passed_input(work, input, guards) if guards else input


def answerer_of(work: AnyWork) -> Definition | None:
    """The definition that handoffs have left the thread with, if it can still be reached."""
    definition, name = work.definition, work.journal.state.threads[work.id].answerer
    if not isinstance(definition, Definition):
        return None
    if name == definition.name:
        return definition
    successors = work.run.registry.reachable(definition, children=False)
    return next((each for each in successors if each.name == name), None)


def is_final(work: AnyWork) -> bool:
    """Whether the thread has ended in a way that no subagent's result reopens."""
    outcome = work.task.outcome
    return bool(outcome and (outcome.error or outcome.stop_reason.endswith("_binding")))


def watch(work: AnyWork) -> None:
    """An `on_event` hook sees its own thread and those below, each event once."""
    observers = work.journal.observers
    for hook in work.run.effects.observers(work, "on_event") if work.hooks else ():
        if not any(seen == hook and is_within(work.id, id) for id, seen in observers):
            observers.append((work.id, hook))


def check_depth(work: AnyWork) -> None:
    """A call past the limit is a tool error. Trying again in a later step ends the run."""
    if work.depth < work.max_depth:
        return
    error = MaxTurnsExceeded(
        f"{work} cannot start a child: nesting has reached the depth limit of {work.max_depth}. "
        "Answer without one, or raise Limits(depth=...)."
    )
    steps = work.task.steps if work.id in work.journal.state.threads else 0
    if work.pace.too_deep_at not in (None, steps):
        raise Halt(error)
    work.pace.too_deep_at = steps
    raise error
