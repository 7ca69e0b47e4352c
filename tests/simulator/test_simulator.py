"""The promise, on programs and trouble made from seeds. `docs/simulator.md` tells how it works."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from retinue._app.stored import StoredJournal
from tests.simulator.generate import generate
from tests.simulator.program import Act, Bot, Case, Errand, Signal, Talk, Trouble
from tests.simulator.search import explain, on_postgres, on_sqlite
from tests.simulator.shrink import shrink

BATCH = 50


@pytest.fixture(scope="module")
def play():
    with on_sqlite() as play:
        yield play


def play_all(play, seeds):
    totals = Counter()
    for seed in seeds:
        verdict = play(case := generate(seed))
        assert not verdict.violation, f"seed {seed}, shrunk. {explain(case, play)}"
        totals.update(verdict.totals)
    assert totals["effects"] and totals["crash"] and totals["completed runs"]


@pytest.mark.parametrize("first", range(0, 500, BATCH))
def test_the_promise_holds_on_sqlite(play, first):
    play_all(play, range(first, first + BATCH))


def test_the_promise_holds_on_postgres(postgres_server):
    with on_postgres(postgres_server) as play:
        play_all(play, range(500, 520))


def test_a_run_does_not_wait_for_money_that_a_failed_write_of_its_own_would_have_freed(play):
    root = Bot(name="a2", steps=((Act(name="t3"), Bot(name="a4", link="background")),))
    full_disk = Trouble(kind="full_disk", after="a2", delay=0.05)
    case = Case(root=root, conversations=2, budget=0.04, trouble=(full_disk,), timing=4291)
    verdict = play(case)
    assert not verdict.violation and verdict.totals["full_disk"] == 1


def test_a_side_that_answered_and_then_ran_out_of_money_for_its_subagent_replays(play):
    helper = Bot(name="a6", steps=((Act(name="t9"),), (Act(name="t10"),)), link="background")
    sides = Bot(name="a4", steps=((helper,),), usd=0.03), Errand(name="e13")
    root = Bot(name="a1", steps=((Talk(name="d3", sides=sides),),))
    verdict = play(Case(root=root, timing=6293))
    assert not verdict.violation and verdict.totals["completed runs"] == 1


def test_state_from_a_background_call_replays_in_order_with_that_of_a_slower_subagent(play):
    helpers = Bot(name="a2", times=2, steps=((Act(name="t5"),),), link="background")
    root = Bot(name="a1", steps=((helpers,), (Act(name="t7", background=True),)))
    verdict = play(Case(root=root, state=True))
    assert not verdict.violation and verdict.totals["background calls"] == 1


def test_a_replay_that_takes_longer_than_its_run_does_not_run_out_of_time(play):
    once = Act(name="t6", once=True, if_unknown="deny")
    helper = Bot(name="a5", times=3, steps=((once,),), link="subagent", seconds=0.1)
    verdict = play(Case(root=Bot(name="a4", steps=((helper,),)), timing=13783))
    assert not verdict.violation and verdict.totals["completed runs"] == 1


def test_a_denial_replays_before_the_timeout_that_followed_it(play):
    acts = Act(name="t4", approval="deny"), Act(name="t5", approval="approve")
    helper = Bot(name="a2", times=2, steps=(acts,), link="subagent", seconds=0.1)
    verdict = play(Case(root=Bot(name="a1", steps=((helper,),)), timing=2363032))
    assert not verdict.violation and verdict.totals["completed runs"] == 1


@pytest.mark.parametrize("timing", range(8))
@pytest.mark.parametrize("writes", range(3))
def test_a_cancel_ends_a_run_at_any_moment_of_its_way_to_a_pause(play, writes, timing):
    root = Errand(name="e1", children=(Signal(name="s2", after=70),))
    cancel = Trouble(kind="cancel", writes=writes, delay=1e-05)
    verdict = play(Case(root=root, trouble=(cancel,), timing=timing))
    assert not verdict.violation and verdict.totals["cancelled runs"] == 1


def test_a_seed_plays_the_same_in_another_process(play):
    script = """if True:
        from tests.simulator.generate import generate
        from tests.simulator.search import on_sqlite

        with on_sqlite() as play:
            for seed in reversed(range(25)):
                print(*play(generate(seed)).log, sep="\\n")
    """
    there = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    here = "".join(f"{line}\n" for seed in range(24, -1, -1) for line in play(generate(seed)).log)
    assert there == here


def test_a_runtime_that_acts_before_it_commits_is_caught_and_the_case_shrunk(play, monkeypatch):
    commit = StoredJournal.commit

    async def hasty(journal):
        if not any(event.type == "tool_started" for event, *_ in journal._unsent):
            await commit(journal)

    def fails(case):
        violation = play(case).violation
        return violation is not None and violation.rule == "every effect has a recorded start"

    monkeypatch.setattr(StoredJournal, "commit", hasty)
    large = (case for case in map(generate, range(50)) if len(case.root.below()) > 5)
    small = shrink(next(filter(fails, large)), fails)
    assert len(small.root.below()) <= 3 and not small.trouble
    assert isinstance(small.root.below()[-1], Act)
