"""Workers in this process, each with an App and connections of its own."""

import asyncio
from contextlib import AsyncExitStack, suppress
from decimal import Decimal

import pytest
from procrastinate.exceptions import ConnectorException
from procrastinate.manager import JobManager

from retinue import Agent, App, Credits, Limits, Price, RetinueError, tool
from retinue._worker import Worker
from tests.support.postgres import query
from tests.support.processes import until
from tests.support.provider import Call, Say

refund = tool(lambda: "refunded", name="refund", approval=True)


@pytest.fixture
def agent(provider):
    model = provider.model(price=Price(input=0, output=1000))
    return Agent(name="a", model=model, tools=[refund], options={"max_tokens": 300})


@pytest.fixture
async def app(agent, postgres):
    async with App([agent], store=postgres, queue=True) as app:
        yield app


@pytest.fixture
async def hire(agent, postgres, provider):
    stop = asyncio.Event()

    def hire(definition=agent, **settings):
        worker = Worker(App([definition], store=postgres, **settings))
        stack.push_async_callback(
            asyncio.wait_for, asyncio.create_task(worker.work(stop, grace=0)), 90
        )

    async with AsyncExitStack() as stack:
        yield hire
        stop.set()
    assert provider.rejected == []


def jobs(postgres):
    return query(postgres, "SELECT count(*) FROM retinue.procrastinate_jobs")[0][0]


async def test_a_run_waits_for_a_worker_that_knows_its_agent(app, hire, agent, provider, postgres):
    provider.respond = lambda request: request.last
    run_id = await app.start("a", "mine")
    hire(other := agent.replace(name="other"))
    assert (await app.result(await app.start(other, "theirs"))).text == "theirs"
    assert (await app.get(run_id)).status == "queued"
    hire()
    assert (await app.result(run_id)).text == "mine"
    await until(lambda: jobs(postgres) == 0)


async def test_a_start_that_is_refused_leaves_no_job(app, postgres):
    await app.start("a", "Go", run_id="one", conversation="chat")
    await app.start("a", "Go", run_id="one", conversation="chat")
    with pytest.raises(RetinueError, match="CONFLICT"):
        await app.start("a", "Go", conversation="chat", when_busy="reject")
    assert jobs(postgres) == 1


async def test_a_conversations_runs_keep_their_order_on_several_workers(app, hire, provider):
    provider.respond = lambda request: "ok"
    ids = [await app.start("a", str(n), conversation="chat") for n in range(12)]
    await app.cancel(ids[3])
    hire(), hire()
    messages = (await app.result(ids[-1])).messages
    assert [m.text for m in messages if m.role == "user"] == [str(n) for n in range(12) if n != 3]


async def test_a_worker_runs_no_more_at_once_than_it_may(app, hire, provider, postgres):
    async def respond(request):
        await until(lambda: len(provider.requests) >= 3)
        return "ok"

    provider.respond = respond
    ids = [await app.start("a", "Go") for _ in range(12)]
    hire(concurrency=3)
    await asyncio.gather(*map(app.result, ids))
    assert provider.most_at_once == 3


@pytest.mark.parametrize("begin", ["start", "run"])
async def test_an_answer_from_anywhere_wakes_a_worker(app, hire, provider, postgres, begin):
    provider.script(Call("refund"), "Done.", "Next.")
    hire()
    await getattr(app, begin)("a", "Go", run_id="one", conversation="chat")
    [pending] = (await app.result("one")).pending
    behind = await app.start("a", "Next", conversation="chat")
    async with App(store=postgres) as bare:
        await bare.approve("one", pending.id)
        assert [event async for event in bare.events("one")][-1].type == "run_ended"
    assert (await app.resume("one")).text == "Done."
    assert (await app.result(behind)).text == "Next."


async def test_a_deadline_fires_with_nobody_asking(app, hire, provider):
    provider.script(Call("refund"), "Too late.")
    hire()
    run_id = await app.start("a", "Go", limits=Limits(approval_seconds=0.3))
    await until(lambda: len(provider.requests) == 2)
    assert (await app.result(run_id)).text == "Too late."
    assert "refunded" not in provider.requests[1].results


async def test_a_paused_run_stays_paused_until_it_is_answered(app, hire, provider, postgres):
    provider.script(Call("refund"))
    hire()
    run_id = await app.start("a", "Go", conversation="chat")
    await app.result(run_id)
    await app.start("a", "Next", conversation="chat")
    await until(lambda: jobs(postgres) == 0)
    assert "run_resumed" not in [event.type async for event in app.events(run_id)]


async def test_cancel_reaches_the_worker_and_keeps_the_streamed_text(app, hire, provider):
    provider.script(Say("One two three", stall=2))
    hire()
    run_id, text = await app.start("a", "Go"), ""
    async for event in app.events(run_id):
        if event.type == "text_delta" and (text := text + event.text).split() == ["One", "two"]:
            await app.cancel(run_id)
    result = await app.get(run_id)
    assert (result.status, result.messages[-1].text) == ("cancelled", text)


@pytest.mark.parametrize("kind", ["budgets", "credits"])
async def test_workers_together_never_pass_an_account(app, hire, provider, kind):
    provider.respond = lambda request: Say("ok", usage=(1, 300))
    await getattr(app, kind).grant("ann", "1.6")
    place = {"budget" if kind == "budgets" else "owner": "ann"}
    ids = [await app.start("a", "Go", **place) for _ in range(12)]
    for _ in range(2):
        hire(
            concurrency=4, credits=Credits(rates={"test": (0, 1000)}) if "owner" in place else None
        )
    outcomes = await asyncio.gather(*map(app.result, ids), return_exceptions=True)
    codes = [outcome.code for outcome in outcomes if isinstance(outcome, RetinueError)]
    assert codes == ["BUDGET_EXCEEDED" if kind == "budgets" else "OUT_OF_CREDITS"] * 7
    assert len(provider.billed) == 5
    assert await getattr(app, kind).balance("ann") == Decimal("0.1")


async def test_a_run_that_a_worker_cannot_set_up_fails_and_can_be_resumed(app, hire, provider):
    provider.script(Call("refund"), "Done.")
    paused = await app.run("a", "Go")
    hire(deps=lambda context: 1 / 0)
    await app.approve(paused.run_id, paused.pending[0].id)
    for run_id in (paused.run_id, await app.start("a", "Go")):
        with pytest.raises(RetinueError, match=r"HOOK_FAILED.*ZeroDivisionError"):
            await app.result(run_id)
    assert (await app.resume(paused.run_id)).text == "Done."


async def test_a_sudden_backlog_is_not_read_anew_for_each_run(app, agent, provider, postgres):
    provider.respond = lambda request: Say("Never finished", stall=1)
    backlog = 200
    await asyncio.gather(*(app.start("a", "Go") for _ in range(backlog)))
    await app.close()
    worker, stop = Worker(App([agent], store=postgres), concurrency=30), asyncio.Event()
    working = asyncio.create_task(worker.work(stop, grace=0))
    await until(lambda: len(provider.requests) >= 30)
    stop.set()
    await working
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    await until(lambda: len(query(postgres, others)) == 1)  # Each reports its counts as it ends.
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = %s"
    assert backlog < query(postgres, read, "procrastinate_jobs")[0][0] < backlog * 25


@pytest.mark.parametrize("fate", ["DELETE FROM {}", "UPDATE {} SET status = 'doing'"])
async def test_a_queued_run_whose_job_was_lost_still_runs(app, hire, provider, postgres, fate):
    provider.script("Done.")
    run_id = await app.start("a", "Go")
    query(postgres, f"SET search_path = retinue; {fate.format('procrastinate_jobs')}")
    hire()
    assert (await app.result(run_id)).text == "Done."
    await until(lambda: jobs(postgres) == 0)


async def test_a_worker_takes_runs_after_an_outage_in_which_a_query_loses_its_cancellation(
    app, hire, provider, postgres_server, monkeypatch
):
    asked, cancelled = asyncio.Event(), asyncio.Event()
    get_stalled_jobs = JobManager.get_stalled_jobs

    async def fail_when_cancelled(*args, **options):
        monkeypatch.setattr(JobManager, "get_stalled_jobs", get_stalled_jobs)
        asked.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        cancelled.set()
        raise ConnectorException

    monkeypatch.setattr(JobManager, "get_stalled_jobs", fail_when_cancelled)
    provider.script("Done.")
    hire()
    await asked.wait()
    await asyncio.to_thread(postgres_server.stop, crash=True)
    await cancelled.wait()
    await asyncio.to_thread(postgres_server.start)
    run_id = await app.start("a", "Go")
    await until(lambda: provider.requests)
    assert (await app.result(run_id)).text == "Done."
