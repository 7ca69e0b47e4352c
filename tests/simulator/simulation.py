"""One case, played out on the real runtime and a real store."""

import asyncio
import gc
import logging
import traceback
from contextlib import suppress
from typing import NamedTuple

from retinue import App, RetinueError
from tests.simulator import background, machine, oracle, triggers
from tests.simulator.loop import Loop, Process, Stuck
from tests.simulator.people import People
from tests.simulator.release import Release
from tests.simulator.server import Server
from tests.simulator.trouble import Schedule
from tests.simulator.world import Violation, World

SETTLING_SECONDS = 6  # in which whatever has outlived its run shows
NOTICE_SECONDS = 60


class Verdict(NamedTuple):
    violation: Violation | None  # the first
    log: list[str]
    totals: dict


def simulate(case, store):
    """`store` must be empty."""
    gc.disable()  # A collection would end what a stopped process left, at any moment.
    try:
        return Simulation(case, store).play()
    finally:
        gc.enable()


class Simulation:
    def __init__(self, case, store):
        self.case, self.store, self.loop = case, store, Loop()
        self.witness = machine.opened(store)
        self.world = World(case, self.loop, lambda query: self.witness.read_now(_rows, query))
        self.schedule = Schedule(self, case.trouble)
        self.world.on_work = self.schedule.on_work
        self.conversations = {
            f"c{c}": [f"r{c * case.runs + n + 1}" for n in range(case.runs)]
            for c in range(case.conversations)
        }
        self.runs = [run for runs in self.conversations.values() for run in runs]
        self.started, self.ended, self.cancelled, self.to_resume = set(), set(), set(), set()
        self.superseded = set()  # failed runs that later ones keep from being resumed
        self.stepped_in = set()  # the conversations that are yet to be handed back
        self.sent, self.said, self.notices, self.taken_over = [], {}, [], set()
        self.outside = Process(self.loop, "outside")  # people and trouble, which never crash
        self.servers, self.disks, self.is_over = [], [], False

    def play(self):
        logger, world = logging.getLogger("retinue"), self.world
        logger.addHandler(handler := _ToLog(world))
        try:
            with machine.simulated(self.loop, self.case.timing, self._disk):
                try:
                    self.loop.run(self.outside.spawn(self._main()))
                except Stuck as stuck:
                    world.require(False, "every run ends", f"{self.open_runs()}: {stuck}")
                for error in self.loop.errors + self.loop.unseen_errors():
                    # An errand may await no child, and a stopped process awaits nothing.
                    is_left = world.work_was_lost and not isinstance(error, Exception)
                    if not is_left and not isinstance(error, RetinueError):
                        self._on_crash(error)
                verdict = Verdict(next(iter(world.violations), None), world.log[:], world.totals)
                self._wind_down()
        finally:
            logger.removeHandler(handler)
            for db in [self.witness, *(disk.real for disk in self.disks)]:
                machine.close_now(db)
        return verdict

    async def _main(self):
        self.people = self.world.people = People(self, App(store=self.store))
        if self.case.budget:
            await self.people.app.budgets.grant("budget", self.case.budget)
        self.releases = [Release(self.world)]
        self.serve(self.releases[0])
        senders = [self.spawn(triggers.send_letters(self))] if self.case.triggers else []
        await self.world.finished
        if not self.world.violations:
            await asyncio.gather(*senders)
            await background.until_all_have_ended(self.world)
            self.is_over = True
            await asyncio.sleep(SETTLING_SECONDS)
            if await self.people.app.notices():  # Those that a dead process had in hand
                await asyncio.sleep(NOTICE_SECONDS)
            await self.spawn(oracle.check(self))

    def _disk(self, real):
        dice = self.world.dice("disk")

        def on_write(process):
            if process is not self.outside:
                self.schedule.on_write()

        self.disks.append(disk := machine.Disk(real, lambda: dice.uniform(1e-4, 3e-3), on_write))
        return disk

    def _wind_down(self):
        """End what stopped processes left, or the garbage collector would in a later case."""
        self.ended.update(self.runs)
        for disk in self.disks:
            disk.failing = True
        for server in self.servers:
            server.process.go_on()
        for _ in range(5):
            if left := [task for task in self.loop.tasks if task.cancel()]:
                with suppress(Stuck):
                    self.loop.run(self.outside.spawn(asyncio.wait(left)), seconds=10)
        with suppress(Stuck):  # Threads that sleep
            self.loop.run(self.loop.create_future(), seconds=5)

    # For servers, people and trouble

    def spawn(self, coroutine, process=None):
        async def guarded():
            try:
                await coroutine
            except Exception as error:
                self._on_crash(error)

        task = (process or self.outside).spawn(guarded())
        task.add_done_callback(lambda _: coroutine.close())  # It may never have begun.
        return task

    def _on_crash(self, error):
        self.world.note("".join(traceback.format_exception(error)))
        self.world.require(False, "nothing raises by surprise", repr(error))

    def later(self, seconds, function, *arguments):
        async def call():
            await asyncio.sleep(seconds)
            function(*arguments)

        self.spawn(call())

    def open_runs(self):
        return [run for run in self.runs if run not in self.ended]

    def end(self, run):
        self.ended.add(run)
        if not self.open_runs():
            self.world.finish()

    def has_rivals(self):
        """Whoever cancels or takes over a run takes it, if its lease seems to have run out."""
        return len(self.servers) > 1 or self.world.work_was_lost or self.cancelled | self.taken_over

    def serve(self, release, *, beside=False):
        process = Process(self.loop, f"server{len(self.servers) + 1}")
        self.servers.append(server := Server(self, process, release))
        if not beside:
            self.server = server
        server.start()

    def replace_server(self, release):
        for server in self.servers:
            if not server.closing:
                server.closing = True
                self.spawn(server.close(), server.process)
        self.serve(release)

    def deploy(self, trouble):
        for run in self.runs:  # A call to what is gone is an error.
            self.world.excuse_run(run)
        self.world.deployed.add((trouble.change, trouble.node))
        self.releases.append(Release(self.world, trouble))
        self.replace_server(self.releases[-1])

    def roll_back(self):
        """From the first release it goes round to the newest, on which other runs have begun."""
        self.world.note("the deploy is rolled back")
        self.world.totals["rollbacks"] += 1
        self.world.require(self.world.totals["rollbacks"] < 12, "every run ends", "no release fits")
        if self.world.totals["rollbacks"] == 8:  # One run may have begun a part of each.
            deploys = [deploy for release in self.releases for deploy in release.deploys]
            self.releases.append(Release(self.world, *deploys))
            return self.replace_server(self.releases[-1])
        self.replace_server(self.releases[self.releases.index(self.server.release) - 1])


def _rows(sql, query):
    return sql.run(query)


class _ToLog(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.world = world

    def emit(self, record):
        self.world.note(f"logged: {record.getMessage()}")
