"""The server with the A2A SDK's own client."""

import asyncio
import threading
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import BaseModel

from retinue import Agent, File, Tool, testing
from tests.support.provider import Call, Fail, Say
from tests.support.serving import bearer, by_tenant, client_of, shop

State = types.TaskState


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def connect(served, token="boss", *, streaming=False):
            http = await stack.enter_async_context(client_of(served.base_url, token))
            config = ClientConfig(streaming=streaming, httpx_client=http)
            return await create_client(f"{served.base_url}/agents/shop/a2a", config)

        yield connect


def request(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields
    return ParseDict({"message": message}, types.SendMessageRequest())


async def replies(client, sent):
    return [each async for each in client.send_message(sent)]


async def send(client, *parts, **fields):
    return (await replies(client, request(*parts, **fields)))[0].task


def streamed_text(updates):
    text = ""
    for each in (
        update.artifact_update for update in updates if update.HasField("artifact_update")
    ):
        text = text * each.append + each.artifact.parts[0].text
    return text


async def test_a_streamed_chat_with_a_tool_and_an_approval(serve, connect, provider):
    provider.script(["One moment.", Call("refund", cents=900)], "It is all done.", "Welcome.")
    served = await serve(shop(provider.model(), refunded := []))
    client = await connect(served, streaming=True)
    first, *updates = await replies(client, request("Refund", contextId="walk"))
    status = updates[-1].status_update.status
    assert (status.state, streamed_text(updates)) == (
        State.TASK_STATE_INPUT_REQUIRED,
        "One moment.",
    )
    assert MessageToDict(status.message.parts[1].data)["arguments"] == {"cents": 900}
    with pytest.raises(errors.InvalidParamsError, match="approved"):
        await replies(client, request("yes", taskId=first.task.id))
    approval = request(
        {"data": {"approved": True, "arguments": {"cents": 5}}}, taskId=first.task.id
    )
    for _ in range(2):
        updates = await replies(client, approval)
        assert updates[-1].status_update.status.state == State.TASK_STATE_COMPLETED
        assert streamed_text(updates) == "It is all done."
    await replies(client, request("Thanks", contextId="walk"))
    assert (refunded, provider.requests[-1].texts[0]) == ([5], "Refund")


async def test_a_message_acts_once_and_never_answers_a_later_question(serve, connect):
    model = testing.ScriptedModel([*[testing.Call("ask")] * 2, "Done."])
    served = await serve(Agent(name="shop", model=model, tools=[Tool(name="ask")]))
    client = await connect(served)
    one, again = await asyncio.gather(*(send(client, "Go", messageId="m") for _ in range(2)))
    assert one.id == again.id
    for _ in range(2):
        task = await send(client, "Red", messageId="answer", taskId=one.id)
        assert task.status.state == State.TASK_STATE_INPUT_REQUIRED
    subscribed = (await connect(served, streaming=True)).subscribe(
        types.SubscribeToTaskRequest(id=one.id)
    )
    await anext(subscribed)
    await send(client, {"data": {"n": 2}}, taskId=one.id)
    assert streamed_text([each async for each in subscribed]) == "Done."
    assert [m.text for m in model.requests[-1].messages if m.role == "tool"] == ["Red", '{"n":2}']
    with pytest.raises(errors.UnsupportedOperationError):
        await send(client, "More", taskId=one.id)


async def test_files_and_typed_output_are_parts(serve, connect):
    class Ticket(BaseModel):
        urgent: bool

    def draw() -> File:
        return File(data=b"\x89PNG", name="a.png")

    model = testing.ScriptedModel([testing.Call("draw"), {"urgent": True}])
    client = await connect(await serve(Agent(name="shop", model=model, tools=draw, output=Ticket)))
    task = await send(client, "Look", {"raw": "AAAA", "mediaType": "image/png"})
    data, file = (each.parts[0] for each in task.artifacts)
    assert (MessageToDict(data.data), file.raw) == ({"urgent": True}, b"\x89PNG")
    assert [each.data for each in model.requests[0].messages[0].files] == [b"\0\0\0"]
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await send(client, {"url": "http://127.0.0.1/a.png"})


async def test_tasks_are_listed_got_and_cancelled_only_by_their_owner(serve, connect, provider):
    provider.script("Hi.", Fail(400, "No."), Call("refund", cents=1))
    served = await serve(shop(provider.model(), refunded := []))
    alice, bob = [await connect(served, name) for name in ("alice", "bob")]
    done, failed, waiting = [await send(alice, text) for text in "ABC"]
    assert "No." in failed.status.message.parts[0].text
    assert waiting.status.state == State.TASK_STATE_WORKING  # The approval is not hers to give.
    with pytest.raises(errors.A2AError, match="403"):
        await send(alice, {"data": {"approved": True}}, taskId=waiting.id)
    page = await alice.list_tasks(types.ListTasksRequest(page_size=2))
    rest = await alice.list_tasks(types.ListTasksRequest(page_token=page.next_page_token))
    assert [task.id for task in (*page.tasks, *rest.tasks)] == [waiting.id, failed.id, done.id]
    got = await alice.get_task(types.GetTaskRequest(id=done.id, history_length=1))
    assert [each.parts[0].text for each in (*got.history, *got.artifacts)] == ["Hi.", "Hi."]
    assert not (await bob.list_tasks(types.ListTasksRequest())).tasks
    with pytest.raises(errors.TaskNotFoundError):
        await bob.cancel_task(types.CancelTaskRequest(id=waiting.id))
    cancelled = await alice.cancel_task(types.CancelTaskRequest(id=waiting.id))
    assert (cancelled.status.state, refunded) == (State.TASK_STATE_CANCELED, [])


async def test_a_supervisor_reads_and_approves_and_no_more(serve, connect, provider):
    provider.script(Call("refund", cents=1), "Done.")
    served = await serve(shop(provider.model(), refunded := []), authenticate=by_tenant)
    ana, sam, kim, eve = [await connect(served, name) for name in ("ana", "sam", "kim", "eve")]
    id, yes = (await send(ana, "Refund")).id, {"data": {"approved": True}}
    [listed] = (await sam.list_tasks(types.ListTasksRequest())).tasks
    assert (listed.id, listed.status.state) == (id, State.TASK_STATE_INPUT_REQUIRED)
    assert not (await eve.list_tasks(types.ListTasksRequest())).tasks
    with pytest.raises(errors.TaskNotFoundError):
        await send(eve, yes, taskId=id)
    for refused in (
        lambda: send(kim, yes, taskId=id),
        lambda: send(kim, "Refund more.", taskId=id),
        lambda: sam.cancel_task(types.CancelTaskRequest(id=id)),
    ):
        with pytest.raises(errors.A2AError, match="403"):
            await refused()
    assert (await send(sam, yes, taskId=id)).status.state == State.TASK_STATE_COMPLETED
    assert (refunded, provider.requests[-1].texts) == ([1], ["Refund"])


async def test_a_typed_answer_grows_as_data(serve, connect, provider):
    class Ticket(BaseModel):
        summary: str

    text = "The lamp came broken, and the box was wet."
    updates, is_heard = [], threading.Event()  # A reply that is over comes in one piece.
    provider.respond = lambda seen: Say(Call(seen.tools[0], summary=text), stall=1, until=is_heard)
    served = await serve(Agent(name="shop", model=provider.model(), output=Ticket))
    async for each in (await connect(served, streaming=True)).send_message(request("Go")):
        if each.HasField("artifact_update"):
            updates.append(each.artifact_update)
            is_heard.set()
    first, *_, last = updates
    begun, whole = (MessageToDict(u.artifact.parts[0].data)["summary"] for u in (first, last))
    assert (begun != text, text.startswith(begun), first.last_chunk) == (True, True, False)
    assert (whole, last.last_chunk) == (text, True)


async def test_a_large_file_is_an_address_that_its_owner_can_fetch(serve, connect):
    film = File(data=bytes(6 * 2**20), name="a.bin")
    served = await serve(Agent(name="shop", model=testing.ScriptedModel([film])))
    [artifact] = (await send(await connect(served), "Go")).artifacts
    fetched = [await served.get(artifact.parts[0].url, headers=bearer(n)) for n in ("boss", "bob")]
    assert (fetched[0].content == film.data, fetched[1].status_code) == (True, 404)
