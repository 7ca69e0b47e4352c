"""A process that has the program, and sees its runs through as a user's own code would."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from retinue import App, Conflict, RetinueError, StoreError
from tests.simulator import background, triggers
from tests.simulator.program import Errand, Job
from tests.simulator.trouble import LEASE_SECONDS

RETRY_SECONDS = 0.5
MOST_PAUSES = 100


class Server:
    def __init__(self, simulation, process, release):
        self.simulation, self.process, self.release = simulation, process, release
        self.world, self.closing = simulation.world, False
        sinks = [self._tell_people] if simulation.case.eager else []
        self.app = App(
            [release.root],
            store=simulation.store,
            sinks=sinks,
            notify=self._on_notice if simulation.case.has_worker else None,
            lease_seconds=LEASE_SECONDS,
            **(triggers.settings(self.world) if simulation.case.triggers else {}),
        )
        self.disk = simulation.disks[-1]

    def start(self):
        if self.simulation.case.has_worker:
            self.simulation.spawn(self._work(), self.process)
        for conversation, runs in self.simulation.conversations.items():
            self.simulation.spawn(self._attend(conversation, runs), self.process)

    async def close(self):
        self.closing = True
        await self.app.close(grace=self.world.delay("grace"))

    async def _tell_people(self, events):
        for event in events:
            if event.type == "tool_waiting":
                self.simulation.people.notice(event.run, event.pending)

    async def _on_notice(self, notice):
        """People learn from notices of what waits in the background."""
        self.simulation.notices.append(notice)
        # One server may resume a run that another has seen fail, and then leave it to a worker.
        if notice.kind == "waiting" and notice.run_id not in self.simulation.open_runs():
            for pending in notice.pending:
                self.simulation.people.notice(notice.run_id, pending)
            if not notice.pending:
                self.simulation.spawn(self.simulation.people.resume(notice.run_id))

    async def _work(self):
        while not self.closing:
            with suppress(StoreError):
                return await self.app.work()
            await asyncio.sleep(RETRY_SECONDS)

    async def _attend(self, conversation, runs):
        for run in runs:
            is_patient = run != runs[0] and self.world.dice("customer").random() < 0.7
            is_patient &= run not in background.open_runs(self.world)  # A crash has left it.
            while is_patient and conversation in self.simulation.stepped_in:
                await asyncio.sleep(RETRY_SECONDS)
            await self._see_through(conversation, run)

    async def _see_through(self, conversation, run):
        simulation, resume = self.simulation, False
        while run not in simulation.ended and not self.closing:
            resume |= run in simulation.to_resume
            simulation.to_resume.discard(run)
            try:
                result = await self._advance(conversation, run, resume)
            except (Conflict, StoreError) as error:
                self._on_refusal(run, error)
                if "later runs follow" in error.message:
                    simulation.superseded.add(run)
                    simulation.end(run)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            except RetinueError as error:
                resume = self._on_failure(run, error)
                # Two runs may need two releases, and each must have time to end on its own.
                await asyncio.sleep(RETRY_SECONDS * max(self.world.totals["rollbacks"] - 2, 0))
                continue
            except asyncio.CancelledError:
                if self.closing:
                    return
                raise
            self.world.note(f"{run} is {result.status} in {self.process.name}")
            if result.status == "paused":
                simulation.ended.discard(run)  # A process that thaws may go on with a failed run.
                self.world.counts["pauses", run] += 1
                goes_on = self.world.counts["pauses", run] < MOST_PAUSES
                self.world.require(
                    goes_on, "every run ends", f"{run} keeps pausing: {result.pending}"
                )
                resume = not (simulation.case.has_worker and result.pending)
                await self._wait_for_people(run, result.pending)
            elif result.status != "running":
                simulation.end(run)

    async def _advance(self, conversation, run, resume):
        """A run's id is its ticket, so asking for it again goes on with it."""
        if resume:
            return await self.app.resume(run)
        simulation, target = self.simulation, self.release.root.name
        options = {"conversation": conversation, "budget": simulation.case.budget and "budget"}
        given = {"ticket": run} if isinstance(simulation.case.root, Errand) else run
        if not simulation.case.has_worker:
            return await self.app.run(target, given, run_id=run, **options)
        if (seconds := simulation.case.begins_after) is not None:
            at = self.world.begins_at.setdefault(run, self.world.loop.wall_time() + seconds)
            options["at"] = datetime.fromtimestamp(at, UTC)
        if run not in simulation.started:
            simulation.started.add(await self.app.start(target, given, run_id=run, **options))
        return await self.app.result(run)

    async def _wait_for_people(self, run, waits):
        if answers := [self.simulation.people.notice(run, pending) for pending in waits]:
            await asyncio.wait(answers, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(self.world.delay("resume"))

    def _on_refusal(self, run, error):
        self.world.note(f"{run} in {self.process.name}: {error}")
        self.world.require(
            "taken run" not in error.message or self.simulation.has_rivals(),
            "a process does not fence itself",
            error.message,
        )

    def _on_failure(self, run, error):
        """Returns whether to resume the run."""
        world, simulation = self.world, self.simulation
        world.note(f"{run} failed in {self.process.name}: {error}")
        if self.closing:
            return False
        if error.code == "REPLAY_DIVERGED" and world.totals["deploy"]:
            world.counts[key := ("diverged", run, self.process.name)] += 1
            if world.counts[key] > 1:  # The first time, another release may have stopped it.
                simulation.to_resume.add(run)
                simulation.roll_back()
            return True
        world.counts["failures", run] += 1
        if world.counts["failures", run] <= simulation.case.resumes:
            world.hears_of_failure(job := Job(simulation.case.root.name, run), str(error))
            if isinstance(simulation.case.root, Errand):  # To resume it is to retry it.
                world.asked_again.add(job)
            return True
        world.require(error.result, "every run ends", f"{run} cannot go on: {error}")
        simulation.end(run)
        return False
