"""Those who answer what waits: late, twice, with edits, and from a process with no agents."""

import asyncio
from contextlib import suppress

from retinue import Conflict, InvalidInput, RetinueError
from tests.simulator.acts import AMOUNT, DEADLINE
from tests.simulator.background import open_runs
from tests.simulator.program import Act, Client, Job, Question
from tests.simulator.triggers import deliver
from tests.simulator.world import job_of

EDITED_AMOUNT = 7
FIRST_WINS = "the first answer in time wins"


def _job_of(pending):
    if pending.kind == "question":
        return Job(*pending.arguments["question"].split(":"))
    return job_of(pending.tool, pending.arguments)


class People:
    def __init__(self, simulation, app):
        self.simulation, self.app = simulation, app
        self.world, self.spawn = simulation.world, simulation.spawn
        self.answering, self.signals = {}, {}

    def notice(self, run, pending):
        """Returns the task that answers it."""
        if (run, pending.id) not in self.answering:
            self.answering[run, pending.id] = self.spawn(self._answer(run, pending))
        return self.answering[run, pending.id]

    async def resume(self, run):
        """For a run that a hook has paused, and that no caller sees through."""
        is_resumed = False

        async def attempt(server):
            nonlocal is_resumed
            with suppress(RetinueError):
                await server.app.resume(run)
                is_resumed = not server.closing

        while not is_resumed and run in open_runs(self.world):
            server = self.simulation.server
            await asyncio.wait([self.spawn(attempt(server), server.process)], timeout=5)
            await asyncio.sleep(0.5)

    def signal(self, job, after):
        async def send():
            await asyncio.sleep(after)
            self.world.note(f"{job}: the signal is sent")
            if self.world.case.triggers:
                return await deliver(self.simulation, "bank", job.done)
            taken = [await self.app.signal(job.key, value) for value in (job.done, "too late")]
            self.world.require(taken == [True, False], FIRST_WINS, f"{job} took {taken}")

        self.signals[job.key] = self.spawn(send())

    async def _answer(self, run, pending):
        if pending.kind in ("timer", "signal"):
            return await self._stand_by(pending)
        world, job = self.world, _job_of(pending)
        node = world.nodes[job.name]
        if pending.deadline:
            world.excuse(job)
            await asyncio.sleep(2 * DEADLINE)
            return await self._be_refused(job, self.app.deny(run, pending.id), "a late answer")
        world.counts["questions", job] += 1  # Whoever is asked again and again slows down.
        await asyncio.sleep(5 * world.delay("people") + (world.counts["questions", job] - 1) / 4)
        world.note(f"{job}: a person answers the {pending.kind} {pending.id}")
        try:
            match node:
                case Act():
                    await self._decide(run, pending, node, job)
                case Question():
                    await self._reply(run, pending, node, job)
                case Client():
                    await self.app.provide(run, pending.id, job.done)
                case _:  # It only starts children, so it is safe to enter again.
                    is_needed = getattr(node, "kind", "") == "plain" or world.totals["deploy"]
                    world.require(is_needed, "nobody is asked in vain", str(pending))
                    await self.app.approve(run, pending.id)
        except Conflict:
            del self.answering[run, pending.id]  # It waits again if a failed run is resumed.
            return world.note(f"{job}: it no longer waits")
        if isinstance(node, Act) and node.approval == "twice":
            await asyncio.sleep(world.delay("people"))
            await self._be_refused(job, self.app.approve(run, pending.id), "a second answer")

    async def _stand_by(self, pending):
        """Nobody can answer it, so this only ends when it is over."""
        seconds = pending.deadline and max(pending.deadline - self.world.loop.wall_time(), 0)
        if pending.kind == "timer":
            await asyncio.sleep(seconds)
        else:
            await asyncio.wait([self.signals[pending.arguments["name"]]], timeout=seconds)

    async def _reply(self, run, pending, question, job):
        if question.reply == "deny":
            self.world.excuse(job)
            return await self.app.deny(run, pending.id)
        if question.reply == "unfit":
            with suppress(InvalidInput):  # If it is taken, the errand gets a wrong answer.
                await self.app.provide(run, pending.id, {"is": "no text"})
        await self.app.provide(run, pending.id, job.done)

    async def _decide(self, run, pending, act, job):
        history = self.world.histories[job]
        choice = act.approval if pending.kind == "approval" else act.if_unknown
        if choice == "deny":
            self.world.excuse(job)
            history.permits += self._may_thaw(job)
            return await self.app.deny(run, pending.id)
        unsettled = self.world.unsettled_like(pending.tool, job)
        settled = unsettled.copy() if pending.kind == "unknown_outcome" else set()
        unsettled -= settled
        try:
            if choice == "look" and history.effects:
                self.world.provided.add(job)
                return await self.app.provide(run, pending.id, job.done)
            await self._approve(run, pending, job, choice)
        except Conflict:
            unsettled |= settled
            raise

    async def _approve(self, run, pending, job, choice):
        history = self.world.histories[job]
        edit = {"ticket": job.ticket, "amount": EDITED_AMOUNT} if choice == "edit" else None
        approval = pending.tool, (edit or pending.arguments).get("amount", AMOUNT)
        history.approved.append(approval)  # The tool may run before `approve` returns.
        history.permits += (permits := 1 + self._may_thaw(job))
        try:
            await self.app.approve(run, pending.id, arguments=edit)
        except Conflict:
            history.approved.remove(approval)
            history.permits -= permits
            raise

    def _may_thaw(self, job):
        """A frozen process may yet make the call whose start it recorded. The person risks that."""
        is_unmade = self.world.recorded_starts(job) > self.world.histories[job].entries
        return bool(self.world.totals["freeze"] and is_unmade)

    async def _be_refused(self, job, answer, what):
        try:
            await answer
        except Conflict:
            return
        self.world.require(False, FIRST_WINS, f"{what} for {job} was taken")
