"""A run that is alone commits to SQLite at once, without a turn of the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from retinue import Agent, App, Limits, ToolContext, tool
from retinue._app import posting
from retinue._stores import writing
from retinue.testing import Call, ScriptedModel


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("retinue._stores.sqlite.QUICK_SECONDS", 60)
    return tmp_path / "runs.db"


def caller_of(kind, act, before=lambda n: None, times=20):
    """An agent or a function that calls `act` with one number after another."""

    def reply(request):
        n = sum(message.role == "tool" for message in request.messages)
        before(n)
        return Call(act.name, n=n) if n < times else "Done."

    @tool(name="a", resumable=True)
    async def function(ctx: ToolContext) -> str:
        for n in range(times):
            before(n)
            await ctx.call(str(n), act, n=n)
        return "Done."

    model = ScriptedModel([reply] * (times + 1))
    agent = Agent(name="a", model=model, tools=[act], limits=Limits(steps=times + 1))
    return (agent, "Go") if kind == "agent" else (function, {})


@pytest.mark.parametrize("kind", ["agent", "function"])
async def test_the_loop_has_a_turn_between_any_two_calls(path, kind):
    order = []

    @tool(idempotent=True)
    async def act(n: int) -> None:
        order.append("call")
        asyncio.get_running_loop().call_later(0, order.append, "timer")

    target, input = caller_of(kind, act)
    async with App([target], store=path) as app:
        await app.run(target, input)
    assert order == ["call", "timer"] * 20


@pytest.mark.parametrize("kind", ["agent", "function"])
async def test_a_cancellation_that_a_commit_finds_comes_before_the_call(path, monkeypatch, kind):
    monkeypatch.setattr(posting, "CANCEL_SECONDS", 0)
    made = []

    @tool(idempotent=True)
    async def act(n: int) -> None:
        made.append(n)

    async def cancel():
        async with App(store=path) as other:
            await other.cancel("one")

    def before(n):
        if n == 10:
            with ThreadPoolExecutor() as elsewhere:
                elsewhere.submit(asyncio.run, cancel()).result()

    target, input = caller_of(kind, act, before)
    async with App([target], store=path) as app:
        assert (await app.run(target, input, run_id="one")).status == "cancelled"
    assert made == list(range(10))


async def test_calls_side_by_side_share_the_commit_of_their_starts(path, monkeypatch):
    starts, append = [], writing.append

    def counting(sql, lease, batch, seen):
        starts.append(sum(row[4] == "tool_started" for row in batch.rows))
        return append(sql, lease, batch, seen)

    async def act() -> None: ...

    monkeypatch.setattr(writing, "append", counting)
    model = ScriptedModel([Call("act"), Call("act"), [Call("act")] * 5, "Done."])
    async with App([Agent(name="a", model=model, tools=[act])], store=path) as app:
        await app.run("a", "Go")
    assert [count for count in starts if count] == [1, 1, 5]
