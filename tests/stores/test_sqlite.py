import asyncio
import os
import re
import sqlite3
import threading
from contextlib import closing

import pytest

from retinue import Agent, App, File, InvalidInput, Limits, StoreError, ToolContext, tool
from retinue._stores import writing
from retinue.testing import Call, ScriptedModel
from tests.support.processes import heard


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(ran):
    act = tool(lambda: ran.append("act"), name="act")
    model = ScriptedModel([lambda r: Call("act") if r.messages[-1].role == "user" else "Ok."] * 9)
    return Agent(name="a", model=model, tools=[act])


def execute(path, query):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query).fetchall()


async def test_the_default_store_is_made_on_first_use_and_only_its_user_reads_it(
    agent, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RETINUE_STORE")
    async with App([agent]) as app:
        assert os.listdir() == []
        await app.run("a", "Go")
        made = [tmp_path / ".retinue", *(tmp_path / ".retinue").iterdir()]
        assert [each.stat().st_mode & 0o077 for each in made] == [0] * 5
        assert (tmp_path / ".retinue" / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("My notes\n" * 200), "no retinue store"),
        (lambda path: execute(path, "CREATE TABLE runs (miles)"), "another program"),
        (lambda path: path.mkdir(), "Check the path"),
    ],
    ids=["text", "database", "folder"],
)
async def test_a_foreign_file_is_refused_and_left_as_it_is(agent, ran, path, make, cause):
    make(path)
    before = path.is_file() and (path.read_bytes(), path.stat().st_mode)
    async with App([agent], store=path) as app:
        with pytest.raises(StoreError, match=cause):
            await app.run("a", "Go")
    assert before == (path.is_file() and (path.read_bytes(), path.stat().st_mode))
    assert ran == []


def test_another_kind_of_url_is_refused_without_its_password():
    with pytest.raises(InvalidInput, match="mysql") as failure:
        App(store="mysql://me:hunter2@localhost/runs")
    assert "hunter2" not in str(failure.value)


async def test_a_newer_format_is_refused_by_name(agent, path):
    async with App([agent], store=path) as app:
        await app.run("a", "Go")
    execute(path, "INSERT INTO migrations VALUES ('0003_later', 3)")
    async with App([agent], store=path) as app:
        with pytest.raises(StoreError, match=r"format 3.*0003_later.*Upgrade"):
            await app.runs()


@pytest.mark.parametrize("ignorable", ["true", "false"])
async def test_an_unknown_event_is_skipped_only_if_it_says_so(agent, path, ignorable):
    async with App([agent], store=path) as app:
        await app.run("a", "Go", run_id="r")
    event = f'{{"type":"later","ignorable":{ignorable}}}'
    later = f"""type = 'later', data = CAST('{{"ignorable":{ignorable}}}' AS BLOB)"""
    execute(path, f"UPDATE events SET {later} WHERE type = 'tool_started'")
    async with App([agent], store=path) as app:
        if ignorable == "true":
            assert (await app.get("r")).text == "Ok."
            assert event.encode() in await app.snapshot("r")
        else:
            with pytest.raises(StoreError, match=r'"later". Upgrade'):
                await app.get("r")


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ('"type":"text"', '"type":"hologram"', "Upgrade retinue"),
        ('"role":"assistant"', '"role":"oracle"', "Upgrade retinue"),
        ('"role":"assistant"', '"role":["assistant"]', "Upgrade retinue"),
        ('"role":"assistant"', '"role":"oracle', "Restore a backup"),
    ],
)
async def test_a_new_shape_in_a_known_event_is_told_from_damage(agent, path, old, new, advice):
    async with App([agent], store=path) as app:
        await app.run("a", "Go", run_id="r")
        changed = f"CAST(replace(CAST(data AS TEXT), '{old}', '{new}') AS BLOB)"
        execute(path, f"UPDATE events SET data = {changed} WHERE type = 'model_replied'")
        with pytest.raises(StoreError, match=advice) as failure:
            await app.get("r")
    assert ("damaged" in str(failure.value)) == (advice == "Restore a backup")


async def test_an_event_that_declares_itself_ignorable_is_stored_so(agent, path, monkeypatch):
    monkeypatch.setattr("retinue.events.ToolStarted.ignorable", True)
    async with App([agent], store=path) as app:
        await app.run("a", "Go", run_id="r")
        assert "tool_started" in [event.type async for event in app.events("r")]
        execute(path, "UPDATE events SET type = 'later' WHERE type = 'tool_started'")
        assert (await app.get("r")).text == "Ok."


async def test_a_checkpoint_of_another_version_is_made_again(agent, path):
    async with App([agent], store=path) as app:
        for _ in range(2):
            await app.run("a", "Go", conversation="c")
        other = "json_set(CAST(data AS TEXT), '$.version', 99, '$.threads', json('[]'))"
        execute(path, f"UPDATE checkpoints SET data = CAST({other} AS BLOB)")
        await app.run("a", "Go", conversation="c")
    assert len(agent.model.requests[-1].messages) == 11
    [[version]] = execute(
        path, "SELECT json_extract(CAST(data AS TEXT), '$.version') FROM checkpoints"
    )
    assert version != 99


async def test_a_checkpoint_can_be_thrown_away(agent, path):
    for damage in (
        "SELECT 1",
        "UPDATE checkpoints SET data = x'00'",
        "DELETE FROM checkpoints",
        "",
    ):
        async with App([agent], store=path) as app:
            await app.run("a", "Go", conversation="c")
        execute(path, damage)
    assert len(agent.model.requests[-1].messages) == 15


async def test_a_lock_held_by_another_program_starts_no_tool(agent, ran, path, monkeypatch):
    monkeypatch.setattr("retinue._stores.sqlite.BUSY_SECONDS", 0.05)
    other = sqlite3.connect(path, isolation_level=None)

    def lock(request):
        other.execute("BEGIN IMMEDIATE")
        return Call("act")

    async with App([agent], store=path) as app:
        with pytest.raises(StoreError, match="locked"):
            await app.run("a", "Go", run_id="r", model=ScriptedModel([lock]))
        assert ran == []
        other.rollback()
        assert (await app.resume("r", model=agent.model)).text == "Ok."
    other.close()
    assert ran == ["act"]


@pytest.mark.parametrize(("quick_seconds", "on_the_loop"), [(60, True), (0, False)])
async def test_a_lone_run_commits_on_the_loop_only_while_the_disk_is_quick(
    agent, path, monkeypatch, quick_seconds, on_the_loop
):
    threads, append = set(), writing.append

    def noting(*arguments):
        threads.add(threading.current_thread())
        return append(*arguments)

    monkeypatch.setattr("retinue._stores.sqlite.QUICK_SECONDS", quick_seconds)
    monkeypatch.setattr(writing, "append", noting)
    async with App([agent], store=path) as app:
        await app.run("a", "Go", model=ScriptedModel([Call("act")] * 5 + ["Ok."]))
    assert (threading.current_thread() in threads) == on_the_loop


async def test_a_lone_run_does_not_hold_the_loop_while_it_waits_for_a_lock(path, monkeypatch):
    monkeypatch.setattr("retinue._stores.sqlite.QUICK_SECONDS", 60)
    other, unlocked_by = sqlite3.connect(path, isolation_level=None, check_same_thread=False), []

    def unlock(who):
        unlocked_by.append(who)
        other.rollback()

    async def act(locks: bool) -> str:
        if locks:
            other.execute("BEGIN IMMEDIATE")
            asyncio.get_running_loop().call_later(0.01, unlock, "the loop")
            rescue.start()
        return "Done."

    rescue = threading.Timer(3, unlock, ["a thread"])
    model = ScriptedModel([Call("act", locks=False)] * 3 + [Call("act", locks=True), "Ok."])
    async with App([Agent(name="a", model=model, tools=[act])], store=path) as app:
        assert (await app.run("a", "Go")).text == "Ok."
    rescue.cancel()
    other.close()
    assert unlocked_by[0] == "the loop"


FAILING_DISK = """
    import os, resource, signal
    from retinue import Agent, App, RetinueError, tool
    from retinue.testing import Call, ScriptedModel
    path, fault = argv
    ran = []

    def fill(request):
        if fault == "full":
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(path + "-wal") + 5000, -1))
        return ["x" * 100_000, Call("act")]

    act = tool(lambda: ran.append(1), name="act")
    agent = Agent(name="a", model=ScriptedModel([fill]), tools=[act])
    if fault == "read-only":
        await App([agent], store=":memory:").runs()
        if os.getuid() == 0:  # Root may write anything.
            os.setuid(65534)
    try:
        await App([agent], store=path).run("a", "Go", run_id="new")
    except RetinueError as error:
        say([str(error), ran])
"""


@pytest.mark.parametrize(("fault", "fix"), [("full", "space"), ("read-only", "writable|permiss")])
async def test_a_disk_that_takes_no_more_starts_no_tool(agent, path, processes, fault, fix):
    async with App([agent], store=path) as app:
        before = (await app.run("a", "Go", run_id="old")).snapshot()
    path.chmod(0o444 if fault == "read-only" else 0o600)
    process = await processes.start(FAILING_DISK, path, fault)
    message, ran = await heard(process)
    await process.wait()
    assert re.match(f"STORE_ERROR.*({fix})", message)
    assert ran == []
    for each in path.parent.glob("runs.db*"):
        each.chmod(0o600)
    assert execute(path, "PRAGMA integrity_check") == [("ok",)]
    async with App([agent], store=path) as app:
        assert await app.snapshot("old") == before
        assert (await app.run("a", "Go", run_id="new")).text == "Ok."


async def test_processes_that_start_together_make_one_store(processes, path):
    program = """
        from retinue import App
        say("ready"); sys.stdin.readline()
        say(str(await App(store=argv[0]).budgets.grant("b", 1)))
    """
    starters = [await processes.start(program, path) for _ in range(4)]
    for process in starters:
        await heard(process)
    for process in starters:
        process.stdin.write(b"go\n")
    assert sorted([await heard(process) for process in starters]) == ["1", "2", "3", "4"]


async def empty_size(folder):
    async with App(store=folder / "empty.db") as app:
        await app.runs()
    return (folder / "empty.db").stat().st_size


async def test_stored_bytes_grow_linearly(tmp_path):
    async def size(steps):
        results = iter(range(steps))
        fetch = tool(
            lambda n: f"{next(results):10}" * 1000,
            name="fetch",
            approval=lambda ctx, arguments: arguments["n"] % 10 == 0,
        )
        model = ScriptedModel([*(Call("fetch", n=n) for n in range(steps)), "Done."])
        agent = Agent(name="a", model=model, tools=[fetch], limits=Limits(steps=999))
        async with App([agent], store=(path := tmp_path / f"{steps}.db")) as app:
            result = await app.run("a", "Go")
            while result.pending:
                await app.approve(result.run_id, result.pending[0].id)
                result = await app.resume(result.run_id)
        assert result.usage.tool_calls == steps
        return path.stat().st_size - await empty_size(tmp_path)

    small, large = await size(100), await size(200)
    assert 100 * 10_000 < small < 100 * 14_000
    assert 1.9 < large / small < 2.05


async def test_a_file_is_stored_once_and_goes_with_its_last_conversation(agent, path):
    scan = File(data=b"private scan " * 20_000, name="scan.png")
    async with App([agent], store=path) as app:
        for conversation in "aab":
            await app.run("a", ["private words", scan], conversation=conversation)
    assert path.stat().st_size - await empty_size(path.parent) < 1.5 * len(scan.data)
    async with App(store=path) as app:
        for conversation in "ab":
            await app.delete(conversation=conversation)
    assert b"private" not in path.read_bytes()


async def test_forked_processes_lose_no_write_when_their_parent_lets_go(processes, path):
    program = """
        import multiprocessing
        from retinue import App, wait
        app, fork = App(store=argv[0]), multiprocessing.get_context("fork")
        barrier = fork.Barrier(3)

        def grant_twice():
            wait(app.budgets.grant("b", 1))
            barrier.wait(), barrier.wait()
            wait(app.budgets.grant("b", 1))

        await app.budgets.grant("b", 1)
        granting = asyncio.gather(*(app.budgets.grant("b", 1) for _ in range(50)))
        await asyncio.sleep(0)
        children = [fork.Process(target=grant_twice) for _ in range(2)]
        [child.start() for child in children]
        await granting
        barrier.wait(), await app.close(), barrier.wait()
        [child.join() for child in children]
        say(str(await app.budgets.balance("b")))
    """
    assert await processes.run(program, path) == "55"


@pytest.mark.parametrize("lost", ["seq = 1", "type = 'tool_waiting'", "type = 'run_paused'", "1"])
async def test_a_journal_with_events_missing_is_refused_and_can_be_deleted(ran, path, lost):
    act = tool(lambda: ran.append("act"), name="act", approval=True)
    async with App(
        [Agent(name="a", model=ScriptedModel([Call("act")]), tools=act)], store=path
    ) as app:
        paused = await app.run("a", "Go", run_id="r")
        await app.approve("r", paused.pending[0].id)
        execute(path, "UPDATE events SET data = CAST(data AS TEXT)")
        assert (await app.get("r")).status == "paused"
        execute(path, f"DELETE FROM events WHERE {lost}")
        for method in (app.get, app.resume, app.snapshot):
            with pytest.raises(StoreError, match="missing"):
                await method("r")
        with pytest.raises(StoreError, match="missing"):
            [event async for event in app.events("r")]
        await app.delete(conversation=paused.conversation)
    assert ran == []


@pytest.mark.parametrize(("result", "copies"), [("x" * 99, 1), (["x" * 99], 2)])
async def test_a_nested_calls_text_is_stored_once_and_comes_back_whole(path, result, copies):
    """JSON is kept as a value too."""
    made = []
    fetch = tool(lambda: made.append("fetch") or result, name="fetch")

    @tool(resumable=True)
    async def compare(ctx: ToolContext) -> bool:
        fetched = await ctx.call("fetch", fetch)
        await ctx.wait_for("go")
        return fetched == result

    async with App([compare], store=path) as app:
        paused = await app.run(compare, {})
    async with App([compare], store=path) as app:
        await app.signal("go")
        assert (await app.resume(paused.run_id)).output is True
    stored = b"".join(data for [data] in execute(path, "SELECT data FROM events"))
    assert (stored.count(b"x" * 99), made) == (copies, ["fetch"])
