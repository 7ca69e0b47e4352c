"""Unknown outcomes, and what a failure tells of the effects before it."""

import asyncio

import pytest

from retinue import (
    Agent,
    App,
    BudgetExceeded,
    InvalidDefinition,
    Limits,
    ModelError,
    Node,
    Pipeline,
    Price,
    Replace,
    ReplayDiverged,
    Retry,
    Subagent,
    ToolContext,
    ToolFailed,
    run,
    select,
    tool,
)
from retinue.testing import Call, Clock, ScriptedModel
from tests.support.clerks import Office, approve_all, caller_of, stepper
from tests.support.processes import until


class ReadTimeout(Exception):
    """As an HTTP library has it."""


def caused(error, cause):
    error.__cause__ = cause
    return error


class Bank:
    """`refund` raises each of `troubles` in turn, after noting its key. "hang" never returns."""

    def __init__(self, *troubles, **settings):
        self.keys, self.troubles, self.has_begun = [], list(troubles), asyncio.Event()

        async def refund(ctx: ToolContext, order: str) -> str:
            self.keys.append(ctx.idempotency_key)
            self.has_begun.set()
            trouble = self.troubles.pop(0) if self.troubles else None
            if trouble == "hang":
                await asyncio.Event().wait()
            if trouble:
                raise trouble
            return "refunded"

        self.refund = tool(refund, **settings)

    def app(self, store=":memory:"):
        model = stepper(lambda text: Call(self.refund.name, order=text))
        return App([Agent(name="a", tools=[self.refund], model=model)], store=store)


UNKNOWN = [TimeoutError(), ConnectionResetError(), ReadTimeout(), "hang"]
UNKNOWN += [caused(ToolFailed("no answer"), TimeoutError())]
KNOWN = [ValueError("no such order"), ToolFailed("declined"), ConnectionRefusedError()]


@pytest.mark.parametrize("trouble", UNKNOWN, ids=repr)
async def test_a_retry_after_an_unknown_outcome_has_the_same_key(trouble):
    bank = Bank(trouble, timeout=0.05, on_error=lambda failure: Retry())
    async with bank.app() as app:
        assert (await app.run("a", "A")).output == "refunded"
    assert len(bank.keys) == 2 and len(set(bank.keys)) == 1


@pytest.mark.parametrize("trouble", KNOWN, ids=repr)
async def test_a_retry_after_a_known_failure_has_a_new_key_and_needs_no_new_approval(trouble):
    bank = Bank(trouble, approval=True, on_error=lambda failure: Retry())
    async with bank.app() as app:
        paused = await app.run("a", "A")
        await app.approve(paused.run_id, paused.pending[0].id)
        assert (await app.resume(paused.run_id)).output == "refunded"
    assert len(set(bank.keys)) == 2


async def test_a_models_repeat_has_the_same_key_until_the_outcome_is_known(shared_store):
    bank = Bank(None, None, TimeoutError())
    for order in "XYABAA":  # Each in a process of its own, from a checkpoint.
        async with bank.app(shared_store) as app:
            await app.run("a", order, conversation="c")
    _, _, lost, other, repeat, fresh = bank.keys
    assert lost == repeat and len({lost, other, fresh}) == 3


async def test_a_cancel_in_mid_call_leaves_the_outcome_unknown_to_the_next_run_only_there():
    bank = Bank("hang")
    async with bank.app() as app:
        running = asyncio.create_task(app.run("a", "A", conversation="c", run_id="r"))
        await bank.has_begun.wait()
        await app.cancel("r")
        await running
        await app.run("a", "A", conversation="other")
        await app.run("a", "A", conversation="c")
    assert bank.keys[0] == bank.keys[2] != bank.keys[1]


async def cut_by_a_crash(bank, store):
    async with bank.app(store) as app:
        run_id = await app.start("a", "A", conversation="c")
        await bank.has_begun.wait()
        await app.close(grace=0)
    return run_id


@pytest.mark.parametrize("repeater", ["Retry", "model"])
@pytest.mark.parametrize("settings", [{}, {"once": True}, {"idempotent": True}], ids=str)
async def test_a_cut_call_keeps_its_key_though_its_repeat_is_refused(tmp_path, settings, repeater):
    on_error = (lambda failure: Retry()) if repeater == "Retry" else None
    bank = Bank("hang", ToolFailed("busy"), on_error=on_error, **settings)
    run_id = await cut_by_a_crash(bank, tmp_path / "runs.db")
    async with bank.app(tmp_path / "runs.db") as app:
        result = await approve_all(app, await app.resume(run_id))
        if repeater == "model":
            result = await app.run("a", "A", conversation="c")
        assert result.output == "refunded"
        await app.run("a", "A", conversation="c")
    cut, refused, done, fresh = bank.keys
    assert cut == refused == done != fresh


async def test_a_value_in_place_of_a_timeout_does_not_make_the_outcome_known():
    bank = Bank(TimeoutError(), on_error=lambda failure: Replace("Try later."))
    async with bank.app() as app:
        for _ in range(2):
            await app.run("a", "A", conversation="c")
    assert len(set(bank.keys)) == 1


@pytest.mark.parametrize("idempotent", [False, True])
async def test_one_approval_allows_one_execution_unless_the_tool_is_idempotent(idempotent):
    bank = Bank(TimeoutError(), approval=True, idempotent=idempotent, on_error=lambda _: Retry())
    async with bank.app() as app:
        result = await app.run("a", "A")
        await app.approve(result.run_id, result.pending[0].id)
        result = await app.resume(result.run_id)
        if not idempotent:
            assert ([p.kind for p in result.pending], len(bank.keys)) == (["unknown_outcome"], 1)
        assert (await approve_all(app, result)).output == "refunded"
    assert bank.keys == [bank.keys[0]] * 2


async def test_a_new_approval_shows_that_the_earlier_call_may_have_taken_effect():
    async with Bank(TimeoutError(), approval=True).app() as app:
        first = await app.run("a", "A", conversation="c")
        assert "may still have taken effect" in (await approve_all(app, first)).output
        other = await app.run("a", "B", conversation="c")
        await approve_all(app, other)
        again = await app.run("a", "A", conversation="c")
    assert (first.pending[0].note, other.pending[0].note) == ("", "")
    assert again.pending[0].kind == "approval" and "may have taken effect" in again.pending[0].note


@pytest.mark.parametrize("trouble", [*UNKNOWN, ValueError("a secret")], ids=repr)
async def test_once_leaves_no_unknown_outcome_to_a_retry_or_the_model(trouble):
    bank = Bank(trouble, once=True, timeout=0.05, on_error=lambda failure: Retry())
    async with bank.app() as app:
        paused = await app.run("a", "A")
        assert ([p.kind for p in paused.pending], len(bank.keys)) == (["unknown_outcome"], 1)
        assert "secret" not in repr(paused.pending)
        await app.provide(paused.run_id, paused.pending[0].id, "It went through.")
        assert (await app.resume(paused.run_id)).output == "It went through."
        assert (await app.run("a", "B", conversation=paused.conversation)).output == "refunded"


async def test_once_takes_tool_failed_as_known():
    async with Bank(ToolFailed("declined"), once=True).app() as app:
        assert "declined" in (await app.run("a", "A", conversation="c")).output
        assert (await app.run("a", "A", conversation="c")).output == "refunded"


@pytest.mark.parametrize("left", ["denied", "cancelled"])
async def test_while_once_is_unsettled_its_next_call_pauses_whatever_its_arguments(left):
    bank = Bank(OSError(), once=True)
    async with bank.app() as app:
        first = await app.run("a", "A", conversation="c")
        if left == "denied":
            await app.deny(first.run_id, first.pending[0].id)
            await app.resume(first.run_id)
        else:
            await app.cancel(first.run_id)
        second = await app.run("a", "B", conversation="c")
        [pending] = second.pending
        assert (pending.arguments, len(bank.keys)) == ({"order": "B"}, 1)
        assert '{"order":"A"}' in pending.note
        await approve_all(app, second)
        assert (await app.run("a", "C", conversation="c")).status == "completed"


def test_once_and_idempotent_contradict_each_other():
    with pytest.raises(InvalidDefinition, match=r"ctx\.call"):
        Bank(once=True, idempotent=True)


def failing_clerk(office, failures=1):
    """It pays, and its provider then fails."""
    outages = [ModelError("down")] * failures

    def reply(request):
        if not any(message.role == "tool" for message in request.messages):
            return Call("pay", invoice="a")
        return outages.pop() if outages else "Paid."

    return office.clerk.replace(description="Pays.", model=ScriptedModel([reply] * 20))


TOLD = 'These calls took effect, so do not repeat them:\n- pay({"invoice":"a"})'


@pytest.mark.parametrize("way", ["tool", "subagent", "in the background", "ctx.run", "pipeline"])
async def test_a_child_that_fails_tells_which_calls_took_effect(way):
    clerk = failing_clerk(Office())

    async def through_ctx(ctx: ToolContext, input: str):
        await ctx.run(clerk, input)

    node = Node("pay", clerk, select=[select.key("user_message")])
    settings = {
        "tool": {"tools": [clerk]},
        "subagent": {"subagents": [clerk]},
        "in the background": {"subagents": [Subagent(clerk, blocking=False)]},
        "ctx.run": {"tools": [tool(through_ctx, name="clerk")]},
        "pipeline": {"tools": [Pipeline(name="clerk", nodes=[node])]},
    }[way]
    model = ScriptedModel([Call("clerk", input="a"), "Waiting.", "Done."])
    result = await run(Agent(name="desk", model=model, **settings), "Go.")
    assert "".join(message.text for message in result.messages).count(TOLD) == 1


@pytest.mark.parametrize("kind", ["agent", "pipeline"])
async def test_a_retry_of_a_child_keeps_what_it_finished_and_replays(kind):
    office, bank = Office(), Bank(ValueError("busy"))
    nodes = [
        Node("pay", office.pay, arguments={"invoice": "user_message"}),
        Node("refund", bank.refund, arguments={"order": "user_message"}),
    ]
    child = failing_clerk(office) if kind == "agent" else Pipeline(name="clerk", nodes=nodes)
    model = stepper(lambda text: Call("clerk", input=text))
    desk = Agent(name="desk", model=model, tools=[child], on_tool_error=lambda failure: Retry())
    async with App([desk], store=":memory:") as app:
        result = await app.run("desk", "a")
        assert (result.output, office.paid) == ("Paid." if kind == "agent" else "refunded", ["a"])
        assert (await app.replay(result.run_id)).output == result.output


async def test_a_retry_of_a_function_keeps_its_calls_and_what_it_did_about_a_failure():
    office, bank = Office(), Bank(ValueError("busy"))

    async def work(ctx: ToolContext):
        try:
            await ctx.call("card", office.pay, invoice="bad")
        except ToolFailed:
            await ctx.call("bill", office.pay, invoice="a")
        try:
            return await ctx.call("refund", bank.refund, order="A")
        finally:
            await ctx.call("log", office.pay, invoice="log")

    told = []
    desk = caller_of(work, resumable=True, on_error=lambda f: told.append(f.message) or Retry())
    async with App([desk], store=":memory:") as app:
        result = await app.run("desk", "Go.")
        assert (result.output, office.begun) == ("refunded", ["bad", "a", "log"])
        assert len(bank.keys) == 2 and TOLD in told[0]
        assert (await app.replay(result.run_id)).output == "refunded"


async def test_a_retry_of_a_function_asks_before_it_repeats_an_approved_call_that_was_cut():
    bank = Bank(TimeoutError(), approval=True)

    async def work(ctx: ToolContext):
        return await ctx.call("refund", bank.refund, order="A")

    desk = caller_of(work, resumable=True, on_error=lambda failure: Retry())
    async with App([desk], store=":memory:") as app:
        result = await app.run("desk", "Go.")
        await app.approve(result.run_id, result.pending[0].id)
        result = await app.resume(result.run_id)
        assert ([p.kind for p in result.pending], len(bank.keys)) == (["unknown_outcome"], 1)
        assert (await approve_all(app, result)).output == "refunded"
    assert len(set(bank.keys)) == 1


async def test_an_approval_runs_no_other_tool_and_holds_after_a_rollback(shared_store):
    office, bank = Office(), Bank()

    def shop(made, parameter):
        node = Node("act", made, arguments={parameter: "user_message"})
        return App([Pipeline(name="shop", nodes=[node])], store=shared_store)

    async with shop(office.pay, "invoice") as app:
        paused = await app.run("shop", "big")
        await app.approve(paused.run_id, paused.pending[0].id)
    async with shop(bank.refund, "order") as app:
        with pytest.raises(ReplayDiverged, match='began with "pay", but now runs something else'):
            await app.resume(paused.run_id)
    async with shop(office.pay, "invoice") as app:
        assert (await app.resume(paused.run_id)).output == "paid big"
    assert bank.keys == []


@pytest.mark.parametrize("caps", [(0.05, 10, 10), (10, 0.05, 10), (10, 10, 0.05)])
async def test_every_cap_holds_after_handoffs_and_in_later_runs(caps):
    def priced(*replies):
        model = ScriptedModel(replies)
        model.price = Price(input=3, output=15)
        return model

    read = tool(lambda: "x " * 2000, name="read")
    model = priced(*[Call("read")] * 50)
    refunds = Agent(name="refunds", model=model, tools=[read], limits=Limits(usd=caps[2]))
    billing = priced(Call("transfer_to_refunds"))
    billing = Agent(name="billing", model=billing, handoffs=[refunds], limits=Limits(usd=caps[1]))
    limits = Limits(usd=caps[0], steps=40)
    triage = priced(Call("transfer_to_billing"))
    triage = Agent(name="triage", model=triage, handoffs=[billing], limits=limits)
    async with App([triage], store=":memory:") as app:
        for _ in range(2):
            with pytest.raises(BudgetExceeded, match=r"of \$0\.05") as raised:
                await app.run("triage", "Go.", conversation="c")
            assert raised.value.result.usd <= 0.051


async def test_a_cap_from_a_handoff_outlasts_a_checkpoint_and_ends_with_a_handoff_back():
    dear = ScriptedModel(["Dear."] * 2)
    dear.price = Price(input=10**6, output=10**6)
    ask = Agent(name="dear", model=dear, options={"max_tokens": 5})
    replies = [Call("transfer_to_b"), "Back.", Call("dear", input="Go."), "Asked."]
    a = Agent(name="a", model=ScriptedModel(replies), handoffs=["b"], tools=[ask])
    b = ScriptedModel([Call("transfer_to_c")])
    b = Agent(name="b", model=b, handoffs=["c"], limits=Limits(usd=1))
    replies = ["One.", "Two.", Call("dear", input="Go."), Call("transfer_to_a")]
    c = Agent(name="c", model=ScriptedModel(replies), handoffs=["a"], tools=[ask])
    for agent in (a, b, c):
        agent.model.price = Price(input=0, output=0)
    async with App([a, b, c], store=":memory:") as app:
        for _ in range(2):
            await app.run("a", "Hi.", conversation="c")
        with pytest.raises(BudgetExceeded, match=r"of \$1"):
            await app.run("a", "Ask.", conversation="c")
        assert (await app.run("a", "Go back.", conversation="c")).output == "Back."
        assert (await app.run("a", "Ask.", conversation="c")).usd > 1


@pytest.mark.parametrize("settings", [{}, {"once": True}, {"idempotent": True}], ids=str)
async def test_a_cut_call_whose_tool_was_renamed_is_not_left_to_the_model(tmp_path, settings):
    old, new = Bank("hang", **settings), Bank(name="refund_v2", **settings)
    run_id = await cut_by_a_crash(old, tmp_path / "runs.db")
    async with new.app(tmp_path / "runs.db") as app:
        [pending] = (await app.resume(run_id)).pending
        assert (pending.kind, pending.tool) == ("unknown_outcome", "refund")
        assert (await app.resume(run_id)).pending == [pending]
        await app.provide(run_id, pending.id, "it went through")
        assert (await app.resume(run_id)).output == "it went through"
    assert new.keys == []


async def test_a_payment_that_a_person_denied_is_not_made_under_its_new_name(tmp_path):
    old, new = Bank(OSError(), once=True), Bank(name="refund_v2", once=True)
    async with old.app(tmp_path / "runs.db") as app:
        first = await app.run("a", "A", conversation="c")
        await app.deny(first.run_id, first.pending[0].id)
        await app.resume(first.run_id)
    async with new.app(tmp_path / "runs.db") as app:
        assert (await app.run("a", "B", conversation="c")).output == "refunded"
        again = await app.run("a", "A", conversation="c")
        assert ([p.kind for p in again.pending], len(new.keys)) == (["unknown_outcome"], 1)
        assert '"refund"' in again.pending[0].note
        assert (await approve_all(app, again)).output == "refunded"


async def test_a_deadline_that_passes_below_a_plain_tool_is_not_set_anew():
    bank = Bank(approval=True, approval_seconds=60)
    clerk = Agent(
        name="clerk", tools=[bank.refund], model=stepper(lambda t: Call("refund", order=t))
    )

    async def ask_clerk(ctx: ToolContext) -> str:
        return (await ctx.run(clerk, "A")).output

    with Clock() as clock:
        async with App([caller_of(ask_clerk)], store=":memory:") as app:
            run_id = (await app.run("desk", "Go.")).run_id
            clock.advance(61)
            [entry] = [p for p in (await app.resume(run_id)).pending if p.tool == "ask_clerk"]
            await app.approve(run_id, entry.id)
            assert "before its deadline" in (await app.resume(run_id)).output
    assert bank.keys == []


async def test_a_payment_that_a_takeover_left_unsettled_in_a_child_still_pauses_the_next():
    bank = Bank(TimeoutError(), once=True)
    model = stepper(lambda text: Call("refund", order=text))
    clerk = Agent(name="clerk", tools=[bank.refund], model=model)
    desk = Agent(name="desk", tools=[clerk], model=stepper(lambda t: Call("clerk", input=t)))
    async with App([desk], store=":memory:") as app:
        await app.run("desk", "A", conversation="c")
        await app.take_over("c", by="sam")
        await app.hand_back("c")
        [pending] = (await app.run("desk", "B", conversation="c")).pending
    assert (pending.kind, len(bank.keys)) == ("unknown_outcome", 1)


@pytest.mark.parametrize("added", ["send", "say"])
async def test_a_message_that_a_takeover_adds_leaves_a_payment_unsettled(added):
    bank = Bank(TimeoutError(), once=True)
    async with bank.app() as app:
        paused = await app.run("a", "A", conversation="c")
        await (app.send(paused.run_id, "Well?") if added == "send" else app.say("c", "A moment."))
        await app.take_over("c", by="sam")
        await app.hand_back("c")
        again = await app.run("a", "A", conversation="c")
        assert ([p.kind for p in again.pending], len(bank.keys)) == (["unknown_outcome"], 1)
        await approve_all(app, again)
    assert bank.keys == [bank.keys[0]] * 2


async def test_a_repeat_is_known_however_its_arguments_are_spelt():
    keys = []

    @tool(approval=True)
    def pay(ctx: ToolContext, cents: int, currency: str = "EUR") -> str:
        keys.append(ctx.idempotency_key)
        raise TimeoutError

    spellings = [{"cents": 5}, {"cents": "5"}, {"cents": 5, "currency": "EUR"}, {"cents": 6}]
    model = ScriptedModel([*(Call("pay", **each) for each in spellings), "Done."])
    async with App([Agent(name="a", model=model, tools=[pay])], store=":memory:") as app:
        noted = []
        await app.run("a", "Go.", approve=lambda asked: noted.append(bool(asked.note)) or True)
    assert keys[:3] == [keys[0]] * 3 and keys[3] != keys[0]
    assert noted == [False, True, True, False]


@pytest.mark.parametrize("child", ["calls", "an agent"])
@pytest.mark.parametrize("how", ["cancel", "take_over", "send and take_over"])
@pytest.mark.parametrize("last", ["big", "slow"])
async def test_the_next_run_is_told_what_a_call_had_done_before_its_run_was_stopped(
    child, how, last
):
    office = Office()

    async def job(ctx: ToolContext):
        for invoice in ("a", last, "never"):
            if child == "calls":
                await ctx.call(invoice, office.pay, invoice=invoice)
            else:
                await ctx.run(office.clerk, invoice)

    model = ScriptedModel([Call("job"), *["Yes."] * 3])
    desk = Agent(name="desk", model=model, tools=[tool(job, resumable=True)])
    async with App([desk], store=":memory:") as app:
        run_id = await app.start("desk", "Go.", conversation="c")
        await (app.result(run_id) if last == "big" else office.slow_has_begun.wait())
        if how == "cancel":
            await app.cancel(run_id)
        else:
            if sends := how == "send and take_over":
                await app.send(run_id, "Well?")
            taking = asyncio.create_task(app.take_over("c"))
            await until(lambda: last == "big" or len(app._host.journals[run_id].mail) > sends)
            office.go_on.set()
            await taking
            await app.hand_back("c")
        for _ in range(3):  # The last begins from a checkpoint.
            later = await app.run("desk", "And?", conversation="c")
            told = model.requests[-1].messages[2].text
            assert TOLD in told and "never" not in told
            assert ("may have" in told) == ((how, last) == ("cancel", "slow"))
            assert (await app.replay(later.run_id)).text == "Yes."


async def test_the_next_run_is_told_what_a_call_had_done_before_the_cap_stopped_it():
    office, dear = Office(), Agent(name="dear", model=ScriptedModel(["Written."]))
    dear.model.price = Price(input=10**6, output=10**6)

    async def job(ctx: ToolContext):
        await ctx.call("pay", office.pay, invoice="a")
        await ctx.run(dear, "Write.")

    model = ScriptedModel([Call("job"), "Yes."])
    desk = Agent(name="desk", model=model, tools=[tool(job, resumable=True)], limits=Limits(usd=1))
    async with App([desk], store=":memory:") as app:
        with pytest.raises(BudgetExceeded):
            await app.run("desk", "Go.", conversation="c")
        await app.run("desk", "And?", conversation="c")
    assert TOLD in model.requests[-1].messages[2].text


async def test_nobody_is_asked_about_a_plain_tool_while_its_child_still_waits():
    office = Office()

    async def ask_clerk(ctx: ToolContext) -> str:
        return (await ctx.run(office.clerk, "big")).output

    async with App([caller_of(ask_clerk)], store=":memory:") as app:
        paused = await app.run("desk", "Go.")
        assert (await app.resume(paused.run_id)).pending == paused.pending
        assert (await approve_all(app, paused)).output == "paid big"


async def test_a_subagent_that_was_stopped_does_not_report_an_empty_answer_after_a_retry():
    async def never(request):
        await asyncio.Event().wait()

    scouts = Subagent(Agent(name="scout", model=ScriptedModel([never])), blocking=False)
    replies = [Call("scout", input="Go."), "Asked.", lambda request: request.messages[-1].text]
    boss = Agent(name="boss", model=ScriptedModel(replies), subagents=scouts)

    async def ask_boss(ctx: ToolContext) -> str:
        return (await ctx.run(boss, "Go.")).output

    desk = caller_of(ask_boss, resumable=True, timeout=0.5, on_error=lambda failure: Retry())
    assert "failed]\nIt was stopped" in (await run(desk, "Go.")).output
