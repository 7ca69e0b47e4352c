"""What goes wrong, and when. Each kind is `def kind(simulation, trouble)`."""

import asyncio
from contextlib import suppress

from retinue import Conflict, NotFound
from tests.simulator import background
from tests.simulator.program import Bot

LEASE_SECONDS = 3
KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


class Schedule:
    """Counts the servers' writes, and lets each trouble loose in its turn."""

    def __init__(self, simulation, troubles):
        self.simulation = simulation
        self.waiting, self.writes_left = list(troubles), []
        self.on_work("")

    def on_work(self, name):
        self.writes_left += [(t, t.writes) for t in self.waiting if t.after == name]
        self.waiting = [trouble for trouble in self.waiting if trouble.after != name]

    def on_write(self):
        due = [trouble for trouble, left in self.writes_left if not left]
        self.writes_left = [(trouble, left - 1) for trouble, left in self.writes_left if left]
        for trouble in due:
            if trouble.delay is None:
                self.strike(trouble)
            else:
                self.simulation.later(trouble.delay, self.strike, trouble)

    def strike(self, trouble):
        world = self.simulation.world
        is_busy = self.simulation.open_runs() or background.open_runs(world)
        if is_busy and not self.simulation.is_over:
            world.note(f"TROUBLE: {trouble}")
            world.totals[trouble.kind] += 1
            KINDS[trouble.kind](self.simulation, trouble)


@kind
def crash(simulation, trouble):
    simulation.world.work_was_lost = True
    simulation.server.process.stop()
    simulation.serve(simulation.server.release)


@kind
def freeze(simulation, trouble):
    """The process stands still for longer than its leases, and wakes beside its successor."""
    frozen = simulation.server
    crash(simulation, trouble)
    simulation.later(LEASE_SECONDS + 0.1 * (1 + trouble.writes), frozen.process.go_on)


@kind
def restart(simulation, trouble):
    simulation.world.work_was_lost = True
    simulation.replace_server(simulation.server.release)


@kind
def deploy(simulation, trouble):
    simulation.world.work_was_lost = True
    simulation.deploy(trouble)


@kind
def full_disk(simulation, trouble):
    simulation.world.work_was_lost = True
    disk = simulation.server.disk
    disk.failing = True
    simulation.later(0.3, setattr, disk, "failing", False)


@kind
def rival(simulation, trouble):
    """A second process tries to carry the same runs on."""
    simulation.serve(simulation.server.release, beside=True)


@kind
def clock_jump(simulation, trouble):
    simulation.loop.jumped += 60


def _steer(simulation, steering):
    async def steer(run):
        with suppress(Conflict, NotFound):  # The run has ended, or is yet to be stored.
            await steering(simulation.people.app, run)

    simulation.spawn(steer((simulation.open_runs() or simulation.runs)[0]))


@kind
def cancel(simulation, trouble):
    async def steering(app, run):
        simulation.world.excuse_run(run)
        simulation.cancelled.add(run)
        await app.cancel(run)

    _steer(simulation, steering)


@kind
def cancel_in_background(simulation, trouble):
    async def steering(app, run):
        for other in await app.runs():
            if other.home and other.status in ("queued", "running", "paused"):
                simulation.cancelled.add(other.run_id)
                for each in simulation.runs:
                    simulation.world.excuse_run(each)
                return await app.cancel(other.run_id)

    _steer(simulation, steering)


@kind
def pause(simulation, trouble):
    _steer(simulation, lambda app, run: app.pause(run))


@kind
def message(simulation, trouble):
    text = f"Message number {simulation.world.totals['message']}."

    async def steering(app, run):
        await app.send(run, text)
        simulation.sent.append((run, text))

    if isinstance(simulation.case.root, Bot):
        _steer(simulation, steering)


@kind
def take_over(simulation, trouble):
    """A person steps in, says something and hands the conversation back."""
    world = simulation.world

    async def steering(app, run):
        conversation = world.conversation_of(run)
        if conversation in simulation.taken_over:
            return
        simulation.taken_over.add(conversation)
        for each in simulation.conversations[conversation]:
            world.excuse_run(each)
        await app.get(run)  # It may be yet to be stored.
        simulation.stepped_in.add(conversation)
        await app.take_over(conversation, by="sam")
        if await app.rests(run) and not world.totals["freeze"]:
            world.with_a_person.add(conversation)
        await app.say(conversation, text := "This is Sam.", by="sam")
        simulation.said[conversation] = text
        await asyncio.sleep(5 * world.delay("people"))
        world.with_a_person.discard(conversation)
        while conversation in simulation.stepped_in:
            with suppress(Conflict):  # The run has yet to stop.
                await app.hand_back(conversation)
                simulation.stepped_in.discard(conversation)

    _steer(simulation, steering)
