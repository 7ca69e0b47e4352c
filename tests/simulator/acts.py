"""Tools with effects."""

import asyncio
from dataclasses import replace

from retinue import Retry, ToolContext, ToolFailed, tool
from tests.simulator import diary
from tests.simulator.loop import block
from tests.simulator.program import Job

TIMEOUT = 1.0
DEADLINE = 5.0  # for an answer that comes late
AMOUNT = 1


@tool
def _template(ctx: ToolContext, ticket: str, amount: int = AMOUNT) -> str:
    """Do a job."""


def tool_of(function, **settings):
    """Reading a signature costs more than a whole step, so all tools share one."""
    return replace(_template, function=function, **settings)


def act_tool(world, act, name, judge):
    def steps(ctx, ticket, amount):
        """Yields how long to wait, so that one body serves async and sync tools."""
        job = Job(act.name, ticket)
        history = world.histories[job]
        was_in_doubt = (name, amount) in history.keys and not history.has_answered
        allowed = world.enter(act, job, name, amount, ctx.idempotency_key)
        diary.write(world, ctx, job)
        outcome = "".join(act.attempts[history.entries - 1 :][:1])
        if outcome:
            world.excuse(job)
        yield world.delay(act.name)
        if outcome == "refuses":
            if not was_in_doubt:
                history.keys.pop((name, amount), None)
            world.unsettled_like(name, job).discard(job)
            history.may_be_retried = True
            raise ToolFailed("the bank said no.")
        world.take_effect(job, allowed)
        is_guarded = act.once or (act.approval and outcome == "hangs")
        history.may_be_retried = bool(outcome) and not is_guarded
        yield 2 * TIMEOUT if outcome == "hangs" else world.delay(act.name)
        history.has_answered |= outcome != "hangs"
        if outcome == "breaks":
            raise OSError("the answer was garbled.")
        if not outcome:
            world.unsettled_like(name, job).discard(job)

    async def on_loop(ctx: ToolContext, ticket, amount=AMOUNT):
        for seconds in steps(ctx, ticket, amount):
            await asyncio.sleep(seconds)
        return act.answer(ticket)

    def in_thread(ctx: ToolContext, ticket, amount=AMOUNT):
        for seconds in steps(ctx, ticket, amount):
            block(seconds)
        return act.answer(ticket)

    async def retry(failure):
        if failure.kind not in ("exception", "timeout"):
            return None
        if act.once:
            is_known = isinstance(failure.error, ToolFailed)
        else:
            is_known = failure.kind == "exception" or not act.approval
        world.histories[Job(act.name, failure.arguments["ticket"])].permits += is_known
        return Retry(after=act.retry_after) if act.retry_after else Retry()

    async def rule(ctx, arguments):
        await judge(act, ctx, arguments["ticket"])
        return True

    return tool_of(
        in_thread if act.sync else on_loop,
        name=name,
        approval=rule if act.approval and act.judged else bool(act.approval),
        approval_seconds=DEADLINE if act.approval == "late" else None,
        idempotent=act.idempotent,
        once=act.once,
        background=act.background,
        timeout=TIMEOUT if "hangs" in act.attempts else None,
        on_error={"retry": retry, "raise": "raise", "": None}[act.on_error],
    )


def client_tool(client, name):
    return tool_of(None, name=name, timeout=DEADLINE if client.late else None)
