import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from retinue import (
    Agent,
    App,
    Block,
    Conflict,
    Dialogue,
    File,
    GuardrailBlocked,
    Human,
    Node,
    Pipeline,
    Replace,
    Side,
    Subagent,
    ToolContext,
    guardrail,
    tool,
)
from retinue._app import posting
from retinue.testing import Call, Clock, ScriptedModel
from tests.app.test_customers import refund, shop
from tests.support.crashes import crash_points
from tests.support.processes import until
from tests.support.provider import PROTOCOLS
from tests.support.provider import Call as provider_call

CHAT = {"conversation": "chat", "owner": "acme/ana"}


def spoken(messages):
    return [each.text for each in messages if each.role != "tool" and each.text]


async def test_a_person_takes_a_paused_run_over_without_its_code_and_hands_back(shared_store):
    agent = shop()
    async with App([agent], store=shared_store) as app, App(store=shared_store) as desk:
        await app.run("shop", "Hi", **CHAT)
        paused = await app.run("shop", "refund A", **CHAT)
        await app.send(paused.run_id, "Hello?")
        await desk.take_over("chat", by="sam")
        ended = await app.get(paused.run_id)
        assert (ended.status, ended.stop_reason, ended.pending) == ("completed", "taken_over", [])
        with pytest.raises(Conflict):
            await app.approve(paused.run_id, paused.pending[0].id)

        await desk.say("chat", "Sam here.", by="sam")
        asked = len(agent.model.requests)
        assert (await app.run("shop", "At last", **CHAT)).stop_reason == "taken_over"
        await desk.say("chat", "It is done.", by="sam")
        assert (await app.conversations())[0].taken_over_by == "sam"
        for _ in "12":
            await desk.hand_back("chat")
        assert len(agent.model.requests) == asked
        assert (await app.conversations())[0].taken_over_by is None

        said = ["Hi", "Re: Hi", "refund A", "Hello?", "Sam here.", "At last", "It is done.", "Bye"]
        last = await app.run("shop", "Bye", **CHAT)
        assert spoken(agent.model.requests[-1].messages) == said
        shown = await app.messages("chat", sees="replies")
        assert spoken(shown) == [*said, "Re: Bye"]
        assert {each.model for each in shown} == {"", "person"}
        for run in await app.runs():
            assert (await app.replay(run.run_id)).text == run.text
        snapshot = await app.snapshot(last.run_id)
    async with App([agent], store=":memory:") as other:
        await other.restore(snapshot)
        assert spoken(await other.messages("chat")) == [*said, "Re: Bye"]


async def test_a_running_tool_finishes_and_nothing_else_begins(store):
    began, gate = asyncio.Event(), asyncio.Event()

    async def ship() -> str:
        began.set()
        await gate.wait()
        return "Shipped."

    agent = shop(ship, reply=[Call("ship"), Call("refund", order="A")])
    async with App([agent], store=store) as app:
        first = await app.start("shop", "Go", **CHAT)
        second = await app.start("shop", "Hurry", **CHAT)
        await began.wait()
        taking = asyncio.create_task(app.take_over("chat", by="sam"))
        await until(lambda: app._host.journals[first].mail)
        gate.set()
        await taking
        for id in (first, second):
            assert (await app.result(id)).stop_reason == "taken_over"
        results = (await app.messages("chat"))[2].tool_results
        assert [each.text for each in results] == ["Shipped.", "Interrupted: the tool was not run."]
        assert (len(agent.model.requests), await app.pending()) == (1, [])


async def test_a_tool_calls_a_person_in_and_one_speaks_during_a_step(store):
    async def escalate(ctx: ToolContext) -> str:
        await app.take_over(ctx.conversation, by="queue")
        return "Called."

    async def look() -> str:
        await app.say("chat", "Sam here.", by="sam")
        return "Found."

    agent = Agent(
        name="a", model=ScriptedModel([Call("look"), Call("escalate")]), tools=[look, escalate]
    )
    async with App([agent], store=store) as app:
        result = await app.run("a", "Help", **CHAT)
        assert (result.stop_reason, result.messages[-1].text) == ("taken_over", "Called.")
        heard = agent.model.requests[1].messages
        assert [each.text for each in heard[2:]] == ["Found.", "Sam here.", "[Continue.]"]
        assert spoken(await app.messages("chat", sees="replies")) == ["Help", "Sam here."]


@tool(resumable=True)
async def nap(ctx: ToolContext) -> str:
    await asyncio.gather(ctx.sleep("nap", 60), ctx.wait_for("paid"), ctx.ask("why", "Why?"))
    raise AssertionError("Its waits were dropped.")


def helper():
    return Agent(name="helper", model=ScriptedModel([Call("refund", order="A")]), tools=[refund])


def delegating(blocking):
    script = [Call("helper", input="Go"), *["Under way."] * (not blocking), "Back."]
    subagents = [Subagent(helper(), blocking=blocking)]
    return Agent(name="shop", model=ScriptedModel(script), subagents=subagents)


def asking_once(name, call, tool):
    return Agent(name=name, model=ScriptedModel([call, "Back."]), tools=[tool])


WAITERS = {
    "function": lambda: asking_once("shop", Call("nap"), nap),
    "subagent": lambda: delegating(blocking=True),
    "background subagent": lambda: delegating(blocking=False),
    "pipeline": lambda: Pipeline(
        name="shop", nodes=[Node("n", asking_once("a", Call("refund", order="A"), refund))]
    ),
}


@pytest.mark.parametrize("kind", WAITERS)
async def test_a_takeover_drops_every_kind_of_wait_for_good(kind):
    with Clock() as clock:
        async with App([WAITERS[kind]()], store=":memory:") as app:
            paused = await app.run("shop", "Go", **CHAT)
            await app.take_over("chat", by="sam")
            ended = await app.get(paused.run_id)
            has_answered = kind == "background subagent"
            assert (paused.status, ended.status) == ("paused", "completed")
            assert ended.stop_reason == ("answer" if has_answered else "taken_over")
            assert ended.pending == await app.pending() == []
            await app.signal("paid")
            clock.advance(120)
            await app.work(until_idle=True)
            assert [run.seq for run in await app.runs()] == [ended.seq]
            assert (await app.run("shop", "Hello?", **CHAT)).stop_reason == "taken_over"
            await app.say("chat", "Sam here.", by="sam")
            await app.hand_back("chat")
            assert (await app.run("shop", "Thanks", **CHAT)).text == "Back."
            assert "Sam here." in spoken(await app.messages("chat", sees="replies"))


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_every_provider_takes_a_history_in_which_a_person_spoke(provider, protocol):
    provider.script(provider_call("refund", order="A"), "Bye.")
    agent = Agent(name="a", model=provider.model(protocol), tools=[refund], guardrails=[screen])
    async with App([agent], store=":memory:") as app:
        with pytest.raises(GuardrailBlocked):
            await app.run("a", "rude", **CHAT)
        await app.say("chat", "Sam first.")
        await app.run("a", "Refund A", **CHAT)
        await app.take_over("chat")
        for text in ("One.", "Two."):
            await app.say("chat", [text, File(data=b"Paid.", name="receipt.txt")])
        await app.hand_back("chat")
        assert (await app.run("a", "Thanks", **CHAT)).text == "Bye."
    heard = " ".join(provider.requests[1].texts)
    assert all(text in heard for text in ("Sam first.", "One.", "Two.")) and not provider.rejected


async def test_a_conversation_whose_first_run_has_yet_to_begin_can_be_taken_over(store):
    with Clock() as clock:
        async with App([agent := shop()], store=store) as app:
            id = await app.start("shop", "Hi", at=datetime.now(UTC) + timedelta(hours=1), **CHAT)
            await app.take_over("chat")
            await app.say("chat", "Sam here.")
            clock.advance(timedelta(hours=2))
            await app.work(until_idle=True)
            assert ((await app.get(id)).stop_reason, agent.model.requests) == ("taken_over", [])
            assert spoken(await app.messages("chat", sees="replies")) == ["Sam here.", "Hi"]


async def test_what_a_customer_wrote_to_a_person_outlives_a_crash_at_any_write(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(posting, "CANCEL_SECONDS", 0)
    for crash in crash_points():
        store = tmp_path / f"{crash.run_id}.db"
        async with App([shop()], store=store) as app:
            await app.run("shop", "Hi", **CHAT)
            await app.take_over("chat")

        async def write(app, run_id=crash.run_id):
            await app.result(await app.start("shop", "Hello?", run_id=run_id, **CHAT))

        await crash.cut(doomed := App([shop()], store=store), write(doomed))
        async with App([shop()], store=store) as app:
            with suppress(Conflict):  # The run has yet to record it.
                await app.hand_back("chat")
            await write(app)
            await app.hand_back("chat")
            assert spoken(await app.messages("chat")).count("Hello?") == 1


async def test_a_person_steps_into_a_dialogue_and_into_a_typed_agent():
    def speaker(name, **settings):
        return Agent(name=name, model=ScriptedModel(['{"value": 7}'] * 9), **settings)

    typed = speaker("typed", output=int)
    talk = Dialogue(name="talk", a=Side(a := speaker("a")), b=Human())
    async with App([typed, talk], store=":memory:") as app:
        for name in ("typed", "talk"):
            first = await app.run(name, "Go", conversation=name)
            await app.take_over(name)
            heard = await app.run(name, "Hello?", conversation=name)
            assert (heard.stop_reason, heard.output_or_none) == ("taken_over", None)
            await app.say(name, "Sam here.")
            await app.hand_back(name)
            assert (await app.run(name, "Again", conversation=name)).output == first.output
        for agent in (typed, a):
            assert any("Sam here." in each.text for each in agent.model.requests[-1].messages)


async def test_a_background_call_goes_on_under_a_person_and_its_outcome_is_recorded(store):
    @tool(approval=True, background=True)
    async def pay() -> str:
        return "Paid 89."

    agent = Agent(name="a", model=ScriptedModel([Call("pay"), "Asked.", "Yes."]), tools=[pay])
    async with App([agent], store=store) as app:
        await app.run("a", "Pay me", **CHAT)
        await app.work(until_idle=True)
        await app.take_over("chat", by="sam")
        [wait] = await app.pending(conversation="chat", tenant="acme")
        assert (wait.conversation, wait.owner) == ("chat", "acme/ana")
        assert [each.id for each in await app.conversations()] == ["chat"]
        await app.approve(wait.run_id, wait.id)
        await app.work(until_idle=True)
        assert "Paid 89." in (await app.messages("chat"))[-1].text
        assert spoken(await app.messages("chat", sees="replies")) == ["Pay me", "Asked."]
        await app.hand_back("chat")
        assert len(agent.model.requests) == 2
        await app.run("a", "Is it done?", **CHAT)
        assert sum("Paid 89." in each.text for each in agent.model.requests[2].messages) == 1


async def test_a_reply_that_a_person_adds_as_the_run_ends_asks_no_model():
    async def reply(request):
        await app.say("chat", "Sam here.", by="sam")
        return "Done."

    async with App([agent := shop(reply=reply)], store=":memory:") as app:
        assert (await app.run("shop", "Hi", **CHAT)).text == "Done."
        assert spoken(await app.messages("chat")) == ["Hi", "Done.", "Sam here."]
        assert len(agent.model.requests) == 1


@guardrail(on="input")
def screen(text, ctx):
    return Block("rude") if "rude" in text else Replace(text.replace("4111", "[card]"))


async def test_guards_read_what_is_recorded_while_a_person_answers():
    agent = shop(guardrails=[screen])
    async with App([agent], store=":memory:") as app:
        paused = await app.run("shop", "refund A", **CHAT)
        for text in ("It is 4111", "rude"):
            await app.send(paused.run_id, text)
        await app.take_over("chat", by="sam")
        await app.run("shop", "Yes, 4111", **CHAT)
        assert spoken(await app.messages("chat")) == ["refund A", "It is [card]", "Yes, [card]"]


async def test_a_message_to_a_paused_run_shows_and_keeps_its_place_after_a_cancel(store):
    async with App([agent := shop()], store=store) as app:
        paused = await app.run("shop", "refund A", **CHAT)
        page = app.follow("chat", after=paused.seq, sees="replies")
        await app.send(paused.run_id, "And B")
        sent = await anext(page)
        assert (sent.type, sent.message.text) == ("message_sent", "And B")
        assert spoken((await app.get(paused.run_id)).unread) == ["And B"]
        later = await app.start("shop", "No, neither", **CHAT)
        assert (await anext(page)).message.text == "No, neither"
        await page.aclose()
        await app.start("shop", "Tomorrow", at=datetime.now(UTC) + timedelta(days=1), **CHAT)
        said = ["refund A", "And B", "No, neither"]
        assert spoken(await app.messages("chat")) == said
        await app.cancel(paused.run_id)
        await app.result(later)
        assert spoken(agent.model.requests[-1].messages) == said
        assert spoken(await app.messages("chat", sees="replies")) == [*said, "Re: No, neither"]


async def test_a_message_is_answered_while_only_a_subagent_waits(store):
    clerk = Agent(name="clerk", model=ScriptedModel([Call("refund", order="A")]), tools=[refund])
    model = ScriptedModel([Call("clerk", input="Refund A"), "It is under way.", "We open at 9."])
    agent = Agent(name="a", model=model, subagents=[Subagent(clerk, blocking=False)])
    async with App([agent], store=store) as app:
        paused = await app.run("a", "Refund A", **CHAT)
        await app.send(paused.run_id, "When do you open?")
        await app.work(until_idle=True)
        after = await app.get(paused.run_id)
        assert (after.text, after.pending, after.unread) == ("We open at 9.", paused.pending, [])


async def test_a_reply_is_a_repeat_only_with_the_same_key_words_and_files():
    front, back = (File(data=side, name="label.txt") for side in (b"front", b"back"))
    async with App([Agent(name="a", model=ScriptedModel(["Hello."]))], store=":memory:") as app:
        await app.run("a", "Hi", **CHAT)
        for file in (front, front, back):
            await app.say("chat", ["Here.", file], key="reply-1")
        said = (await app.messages("chat"))[2:]
    assert [each.files[0].data for each in said] == [b"front", b"back"]
