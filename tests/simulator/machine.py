"""Where the simulator reaches into retinue: the clock, chance, threads and the store's I/O.

Everything else that retinue does is real, down to the SQL and its transactions.
"""

import asyncio
import random
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from retinue import StoreError
from retinue._stores.addresses import database_at
from retinue._stores.database import Database
from tests.simulator.loop import SteppedThread, current_process


@contextmanager
def simulated(loop, seed, disk):
    """`disk(real)` gives what each App has in place of its database."""
    threads = SimpleNamespace(**vars(threading) | {"Thread": SteppedThread})
    replacements = {
        "time.time": loop.wall_time,
        "time.monotonic": loop.time,
        "os.urandom": (urandom := random.Random(seed).randbytes),
        "retinue._stores.holders.os": SimpleNamespace(urandom=urandom, getpid=lambda: 1),
        "random.uniform": random.Random(seed).uniform,
        "retinue._threads.threading": threads,
        "retinue._stores.holders._host": lambda: current_process.get().name,
        "retinue._app.app.database_at": lambda store: disk(opened(store)),
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield


def opened(store):
    db = database_at(store)
    if db.relay:  # PostgreSQL: it keeps the simulator's time, and other processes poll.
        db._pool.clock.correct = db.relay.send = lambda *_: None
    return db


def write_now(db, operation, *arguments):
    if db.relay:
        from retinue._stores.postgres import _Operation

        return db._pool.perform(_Operation(operation, arguments, True, lambda: False))

    def write(sql):
        with sql.transaction("IMMEDIATE"):
            return operation(sql, *arguments)

    return db._with_connection(write)


def close_now(db):
    db._pool.close() if db.relay else db._close_idle()


class Disk(Database):
    """One App's way to the real store. Operations take a while, and trouble comes at writes."""

    poll_seconds = 0.25

    def __init__(self, real, delay, on_write):
        super().__init__()
        self.real, self.delay, self.on_write = real, delay, on_write
        self.has_queue, self.failing, self._free_at = real.has_queue, False, 0.0
        self.switches = real.switches

    def __getattr__(self, name):
        return getattr(self.real, name)

    def write(self, operation, *arguments):
        loop = asyncio.get_running_loop()
        done, process = loop.create_future(), current_process.get()

        def arrive():
            self.on_write(process)
            loop.call_soon(land)  # It never does, if the process has been stopped.

        def land():
            try:
                if self.failing:
                    raise StoreError("the simulated disk is full.")
                value = write_now(self.real, operation, *arguments)
            except Exception as error:
                loop.call_later(self.delay(), _settle, done, done.set_exception, error)
            else:
                loop.call_later(self.delay(), _settle, done, done.set_result, value)

        self._free_at = max(self._free_at, loop.time()) + self.delay()
        loop.call_at(self._free_at, arrive)
        return done

    def read_now(self, operation, *arguments):
        return self.real.read_now(operation, *arguments)

    async def read(self, operation, *arguments):
        found = self.read_now(operation, *arguments)
        await asyncio.sleep(self.delay())
        return found


def _settle(future, settle, outcome):
    if not future.done():
        settle(outcome)
