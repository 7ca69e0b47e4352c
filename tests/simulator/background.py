"""Calls in the background: their own runs, and their outcomes."""

import asyncio
import json
import re
from collections import Counter

from tests.simulator.world import job_of

OUTCOME = re.compile(r"\[The background call (\w+)\((\{.*?\})\) ([\w ]+)\.\]\n(.*)", re.DOTALL)
RULE = "every result reaches its call"


def is_under_way(result):
    return "under way" in result.text and not result.is_error


def is_answering(world, job):
    """Whether the run that has the job's conversation was made to answer an outcome."""
    conversation = world.conversation_of(job.run)
    return world.outlasting and latest_runs(world)[conversation].startswith("run_")


def latest_runs(world):
    """By conversation, the last that has begun."""
    return dict(world.query("SELECT c.name, r.id FROM runs r JOIN conversations c ON c.run = r.n"))


def open_runs(world):
    query = "SELECT id FROM runs WHERE status IN ('queued', 'running', 'paused') ORDER BY n"
    return [run for [run] in world.query(query)]


def has_failed(world):
    query = "SELECT 1 FROM runs r JOIN conversations c ON c.id = r.conversation"
    return bool(world.query(f"{query} WHERE c.home IS NOT NULL AND r.status = 'failed'"))


async def until_all_have_ended(world):
    while open_runs(world) and not world.violations:
        await asyncio.sleep(1)


def check(world, conversation, messages):
    heard = Counter()
    for outcome in (OUTCOME.match(m.text) for m in messages if m.model == "background"):
        job = job_of(outcome[1], json.loads(outcome[2]))
        heard[job] += 1
        world.totals["background calls"] += 1
        (world.receives if outcome[3] == "finished" else world.hears_of_failure)(job, outcome[4])
    due = {job for job in world.outcomes_due if world.conversation_of(job.run) == conversation}
    for job in sorted(due | heard.keys()):
        is_right = heard[job] == 1 or (heard[job] and world.is_repeated(job))
        world.require(is_right, RULE, f"{job} has {heard[job]} outcomes")
