"""What must hold once every run has ended. `world.py` checks the rest, as it happens."""

from collections import Counter
from decimal import Decimal

from retinue import App, ReplayDiverged
from tests.simulator import background, diary, triggers
from tests.simulator.program import Bot, Job

# What a run may fail with, if it has a cause.
FAILURES = ("PROVIDER_ERROR", "TOOL_FAILED", "BUDGET_EXCEEDED", "RUN_TIMEOUT")


async def check(simulation):
    world = simulation.world
    app = App([simulation.releases[0].root], store=simulation.store)
    results = [await app.get(run) for run in simulation.runs]
    for result in results:
        _check_ending(simulation, result)
        _check_messages(simulation, result)
        _check_notices(simulation, result)
    if world.outlasting:
        results = [run for run in await app.runs(limit=1000) if run.agent not in triggers.TARGETS]
    for conversation in simulation.conversations:
        await _check_conversation(simulation, app, conversation)
    if world.case.triggers:
        await triggers.check(world, app)
    _check_caps(world)
    await _check_ledger(world, app, results)
    if not world.totals["deploy"]:
        for result in results:
            await _check_replay(world, app, result)
    await _check_deleting(simulation, app)


async def _check_conversation(simulation, app, conversation):
    world = simulation.world
    if world.outlasting or conversation in simulation.said:
        messages = await app.messages(conversation)
        background.check(world, conversation, messages)
        if text := simulation.said.get(conversation):
            times = sum(message.text == text for message in messages)
            world.require(times == 1, "a message arrives once", f"{text} is there {times} times")
    if any(world.conversation_of(job.run) == conversation for job in world.diarists):
        latest = await app.get(background.latest_runs(world)[conversation])
        diary.check(world, conversation, latest.state)


def _check_ending(simulation, result):
    world, run = simulation.world, result.run_id
    job = Job(world.case.root.name, run)
    world.totals[f"{result.status} runs"] += 1
    if result.stop_reason == "taken_over":
        is_asked_for = result.conversation in simulation.taken_over
        world.require(is_asked_for, "every run ends", f"{run} stood aside for nobody")
    elif result.status == "completed":
        world.receives(job, result.output)
        for child in world.reports_due:
            is_lost = child.run == run and not world.is_excused(job)
            is_lost &= not (child.name in world.outlasting and background.has_failed(world))
            world.require(not is_lost, "every result reaches its call", f"{child} never reported")
    elif result.status == "failed":
        world.hears_of_failure(job, str(result.error))
        is_expected = result.error.code in FAILURES
        is_expected |= "before its input passed" in result.error.message  # so it was never stored
        is_expected |= result.error.code == "REPLAY_DIVERGED" and run in simulation.superseded
        world.require(is_expected, "nothing fails without a cause", str(result.error))
    else:
        is_asked_for = result.status == "cancelled" and run in simulation.cancelled
        world.require(is_asked_for, "every run ends", f"{run} is {result.status}")


def _check_messages(simulation, result):
    if sent := [text for run, text in simulation.sent if run == result.run_id]:
        seen = Counter(message.text for message in result.messages)
        least = result.status == "completed" and result.stop_reason != "taken_over"
        simulation.world.require(
            all(least <= seen[text] <= 1 for text in sent),
            "a message arrives once",
            f"{result.run_id} was sent {sent}, and has {list(seen.elements())}",
        )


def _check_notices(simulation, result):
    told = [(each.kind, each.status) for each in simulation.notices if each.run_id == result.run_id]
    is_told = ("ended", result.status) in told or not simulation.case.has_worker
    simulation.world.require(is_told, "a notice arrives", f"{result.run_id} had only {told}")


def _check_caps(world):
    """A job that is asked again has its cap again, and so has a renamed target of a handoff."""
    bots = (node for node in world.nodes.values() if isinstance(node, Bot))
    successors = {bot.handoff.name for bot in bots if bot.handoff}
    for job in world.jobs_begun:
        if job.name in successors and ("rename", job.name) in world.deployed:
            continue
        if (usd := getattr(world.nodes[job.name], "usd", None)) and not world.is_repeated(job):
            billed = sum(bill.usd for bill in world.bills if world.is_within(bill.job, job))
            is_within_cap = billed <= Decimal(str(usd))
            world.require(
                is_within_cap, "the bill is within each cap", f"{job}: ${billed} of ${usd}"
            )


async def _check_ledger(world, app, results):
    billed = sum(bill.usd for bill in world.bills)
    is_known = not world.work_was_lost and not world.counts["unanswered model calls"]
    is_known &= not world.totals["clock_jump"]
    if is_known:
        told = sum(result.usd for result in results)
        world.require(told == billed, "the cost is the bill", f"told ${told}, billed ${billed}")
    if world.case.budget:
        granted = Decimal(str(world.case.budget))
        debit = granted - await app.budgets.balance("budget")
        amounts = f"granted ${granted}, billed ${billed}, debited ${debit}"
        world.require(billed <= granted, "the bill is within each cap", amounts)
        world.require(debit >= billed, "the debit is at least the bill", amounts)
        world.require(debit == billed or not is_known, "the cost is the bill", amounts)
    held = world.query("SELECT amount FROM holds") + world.query("SELECT held FROM accounts")
    world.require(not any(Decimal(usd) for [usd] in held), "nothing stays reserved", str(held))


async def _check_replay(world, app, recorded):
    before = len(world.bills), sum(history.entries for history in world.histories.values())
    events = [event.type async for event in app.events(recorded.run_id, follow=False)]
    if "thread_started" not in events:
        return None  # It ended before its input was recorded.
    try:
        replayed = await app.replay(recorded.run_id)
    except ReplayDiverged as error:
        return world.require(False, "replay agrees", str(error))
    after = len(world.bills), sum(history.entries for history in world.histories.values())
    was = recorded.status, recorded.text, recorded.state, before
    now = replayed.status, replayed.text, replayed.state, after
    world.require(was == now, "replay agrees", f"{was} replays as {now}")


async def _check_deleting(simulation, app):
    async def costs():
        return sum(row.usd or 0 for row in await app.costs())

    before = await costs()
    for conversation in simulation.conversations:
        await app.delete(conversation=conversation)
    after = await costs()
    simulation.world.require(after == before, "spend outlives a conversation", f"{before}, {after}")
