"""The truth outside the journal: what really ran, what was billed and what people chose.

It checks each thing as it happens. What can be told only at the end is in `oracle.py`.
"""

import json
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from tests.simulator.program import Choice, Job, Talk, nodes_in

LIMITS = re.compile(r"Grant more|Limits\((usd|seconds)|before its deadline")


class Violation(NamedTuple):
    rule: str
    detail: str


class Bill(NamedTuple):
    job: Job
    usd: Decimal


@dataclass
class History:
    """What has happened to the job of one `Act`."""

    entries: int = 0
    effects: int = 0
    unasked_effects: int = 0
    has_answered: bool = False  # its latest entry returned or raised in time
    may_be_retried: bool = False  # it failed in a way after which a `Retry` asks nobody
    permits: int = 0  # executions that a person, or the program, has knowingly asked for
    approved: list = field(default_factory=list)  # the tool and amount of each approval
    keys: dict = field(default_factory=dict)  # by tool and amount, of the entry that may have acted


class World:
    def __init__(self, case, loop, query):
        self.case, self.loop, self.query = case, loop, query
        self.nodes = {node.name: node for node in case.root.below()}
        self.names_below = {
            name: {each.name for each in node.below()} for name, node in self.nodes.items()
        }
        choices = [node for node in self.nodes.values() if isinstance(node, Choice)]
        untaken = nodes_in([c.otherwise if c.holds else c.then for c in choices])
        self.untaken = {node.name for node in untaken}
        talks = [node for node in self.nodes.values() if isinstance(node, Talk)]
        self.sides = {side.name for talk in talks for side in talk.sides}
        detached = [node for node in self.nodes.values() if getattr(node, "background", False)]
        self.outlasting = {node.name for node in nodes_in(detached)}  # They may outlast their run.
        self.outcomes_due = set()
        self.histories = defaultdict(History)
        self.bills, self.violations, self.log = [], [], []
        self.jobs_begun = {}
        self.first_asked = {}  # when, for each wait
        self.begins_at = {}  # of the runs that are put off
        self.filed = defaultdict(set)  # the idempotency keys under which triggers have acted
        self.diarists = set()  # the jobs that have changed the state
        self.received, self.provided = set(), set()  # whose result came, and came from a person
        self.with_a_person = set()  # the conversations that are taken over
        self.unsettled = defaultdict(set)  # the jobs of `once` tools, by conversation and tool
        self.people = None
        self.mishaps = set()  # the jobs that have a reason to fail
        self.asked_again = set()
        self.reports_due, self.reported = set(), set()  # by subagents in the background
        self.deployed = set()  # each change, with its node
        self.work_was_lost = False  # a process may have done more than it stored
        self.memory = {}  # what errands remember between entries
        self.counts = Counter()
        self.totals = Counter()  # for the report: how much of each thing the case had
        self.on_work = lambda name: None
        self.finished = loop.create_future()  # Every run has ended, or a rule is broken.
        self._dice = {}

    def dice(self, name):
        """Each node has its own, so that shrinking one leaves the others' timing alone."""
        if name not in self._dice:
            self._dice[name] = random.Random(f"{self.case.timing} {name}")
        return self._dice[name]

    def delay(self, name):
        return self.dice(name).choice([0, 0.001, 0.01, 0.03, 0.1])

    def note(self, text):
        self.log.append(f"{self.loop.time():8.4f} {text}")

    def require(self, holds, rule, detail):
        if not holds:
            self.note(f"VIOLATION of '{rule}': {detail}")
            self.violations.append(Violation(rule, detail))
            self.finish()

    def finish(self):
        if not self.finished.done():
            self.finished.set_result(None)

    def works(self, job, what):
        self.note(f"{job}: {what}")
        self.require(job.name not in self.untaken, "only the taken branch runs", f"{job} ran")
        is_due = self.loop.wall_time() > self.begins_at.get(job.run, 0) - 0.001
        self.require(is_due, "no wait ends early", f"{job} ran before its run was to begin")
        is_free = self.conversation_of(job.run) not in self.with_a_person
        is_free |= job.name in self.outlasting
        self.require(is_free, "the agent stands aside", f"{job} ran after a takeover")
        self.jobs_begun.update(dict.fromkeys(self._enclosing(job)))
        self.on_work(job.name)

    def conversation_of(self, run):
        return f"c{(int(run[1:]) - 1) // self.case.runs}"

    def unsettled_like(self, tool, job):
        return self.unsettled[self.conversation_of(job.run), tool]

    def _enclosing(self, job):
        return [
            Job(name, job.ticket) for name, below in self.names_below.items() if job.name in below
        ]

    def is_within(self, job, outer):
        return job.name in self.names_below[outer.name] and job.ticket.startswith(outer.ticket)

    def is_repeated(self, job):
        return any(self.is_within(job, each) for each in self.asked_again)

    def recall(self, *key):
        """What an errand noted at an earlier entry, if the journal is sure to agree with it."""
        return None if self.work_was_lost or self.is_repeated(key[-1]) else self.memory.get(key)

    # Effects

    def enter(self, act, job, tool, amount, key):
        """A tool's function begins. Returns whether somebody asked for this very execution."""
        self.works(job, f"{tool} is entered, with key {key}")
        history = self.histories[job]
        history.entries += 1
        asked, history.permits = history.permits > 0, max(history.permits - 1, 0)
        asked |= history.may_be_retried and self.is_repeated(job)
        is_same_key = history.keys.get((tool, amount)) == key
        allowed = asked or (act.idempotent and is_same_key)

        self.require(allowed or not history.effects, "no effect twice", f"{job} ran again")
        self.require(
            is_same_key or (tool, amount) not in history.keys or (asked and history.has_answered),
            "a repeat has the same key",
            f"{job} got a new key, though it may have acted",
        )
        self.require(
            self.recorded_starts(job) >= history.entries,
            "every effect has a recorded start",
            f"{job} ran before its start was stored",
        )
        self.require(not act.blocked, "what ran was approved", f"{job} ran, though blocked")
        if act.approval:
            self.require(
                (tool, amount) in history.approved and (allowed or act.idempotent),
                "what ran was approved",
                f"{tool} ran with {amount} for {job.ticket}, after approvals {history.approved}",
            )
        if act.once:
            earlier = {each for each in self.unsettled_like(tool, job) if each.run != job.run}
            is_settled = not earlier or job.name in self.outlasting
            self.require(is_settled, "a person settles a payment", f"{job} ran after {earlier}")
            self.unsettled_like(tool, job).add(job)
        history.keys[tool, amount] = key
        history.has_answered = history.may_be_retried = False
        return allowed

    def take_effect(self, job, allowed):
        self.note(f"{job}: takes effect")
        history = self.histories[job]
        history.effects += 1
        self.totals["effects"] += 1
        history.unasked_effects += not allowed
        self.require(history.unasked_effects < 2, "no effect twice", f"{job} acted twice")

    def recorded_starts(self, job):
        rows = self.query("SELECT data FROM events WHERE type = 'tool_started'")
        starts = [json.loads(bytes(data)) for [data] in rows]
        return sum(job == job_of(start["tool"], start["arguments"]) for start in starts)

    def stored_ends(self, run):
        """A later run can meet what a failure left, before the caller has heard of it."""
        query = "SELECT r.id, e.data FROM events e JOIN runs r ON r.n = e.run"
        rows = self.query(f"{query} WHERE e.type = 'run_ended'")
        return [bytes(data).decode() for id, data in rows if id == run]

    # Results

    def excuse(self, job):
        self.mishaps.add(job)

    def excuse_run(self, run):
        self.excuse(Job(self.case.root.name, run))

    def is_excused(self, job):
        return any(self.is_within(each, job) or self.is_within(job, each) for each in self.mishaps)

    def receives(self, job, text):
        self.received.add(job)
        expected = self.nodes[job.name].answer(job.ticket)
        self.require(
            text.rpartition("\n")[2] == expected,
            "every result reaches its call",
            f"the caller of {job} got {text!r}",
        )

    def hears_of_failure(self, job, text):
        was_stopped = "was stopped before" in text and self.is_repeated(job)
        if LIMITS.search(text) or was_stopped:
            self.excuse(job)
        self.require(self.is_excused(job), "nothing fails without a cause", f"{job}: {text}")


def job_of(tool, arguments):
    """A deploy gives a tool another name by adding to it."""
    return Job(tool.partition("_")[0], arguments.get("ticket") or arguments.get("input"))
