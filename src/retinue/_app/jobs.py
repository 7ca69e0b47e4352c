"""A fleet's queue. Procrastinate hands out jobs, each of which names a conversation."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any, Self

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException
from psycopg_pool import AsyncConnectionPool

from .._errors import RetinueError
from .._runtime.work.control import cancel_all, is_being_cancelled
from .._stores import postgres_jobs
from .._stores.postgres import Postgres
from .._stores.postgres_address import SCHEMA
from .._stores.postgres_connection import TASK, queue_of
from .host import Host

POLL_SECONDS = 0.5
BACKLOG_SECONDS = 60  # between checks that every queued run has a job

# A crash may forget that a job was taken: it is taken again. A queue fills faster than its
# statistics, by which each fetch would sort the whole backlog.
_SETTINGS = {"search_path": SCHEMA, "synchronous_commit": "off", "jit": "off"}
_SETTINGS |= {"enable_sort": "off", "enable_seqscan": "off"}
_SET = "SELECT " + ", ".join(f"set_config('{k}', '{v}', true)" for k, v in _SETTINGS.items()) + ";"


class NotYet(Exception):
    """The job goes back into the queue."""


class _Cursor(psycopg.AsyncClientCursor[Any]):
    """Each statement brings its own settings, since a pool may share the session with others."""

    async def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        await super().execute(_SET + self.mogrify(query, params), prepare=False)
        return await self.set_result(-1)


class Jobs:
    def __init__(
        self,
        host: Host,
        targets: Collection[str],
        concurrency: int,
        attend: Callable[[str], Awaitable[bool]],
    ) -> None:
        assert isinstance(host.db, Postgres)
        self._db, self._targets = host.db, targets
        self._concurrency, self._attend = concurrency, attend
        self._stalled_seconds = max(host.lease_seconds, 2)

    async def run(self) -> None:
        """Procrastinate stops when the database goes. The runs carry on, and it is started anew."""
        sweeper = asyncio.create_task(self._keep_sweeping())
        try:
            while not is_being_cancelled():
                with suppress(ConnectorException, psycopg.Error, RetinueError):
                    await self._run_procrastinate()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            await cancel_all([sweeper])

    async def _job(self, conversation: str) -> None:
        if not await self._attend(conversation):
            raise NotYet

    async def _run_procrastinate(self) -> None:
        address = self._db.address
        can_listen = await asyncio.to_thread(address.can_listen)
        queue = procrastinate.App(connector=procrastinate.PsycopgConnector())
        queue.task(name=TASK, retry=procrastinate.RetryStrategy(wait=1))(self._job)
        pool: AsyncConnectionPool[Any] = AsyncConnectionPool(
            kwargs=address.settings | {"cursor_factory": _Cursor},
            configure=lambda connection: connection.set_autocommit(True),
            min_size=2,
            timeout=2,
            open=False,
        )
        async with pool, queue.open_async(pool):
            reaper = asyncio.create_task(self._retry_stalled(queue.job_manager))
            try:
                await queue.run_worker_async(
                    queues=[queue_of(target) for target in self._targets],
                    concurrency=self._concurrency,
                    delete_jobs="always",
                    listen_notify=can_listen,
                    fetch_job_polling_interval=POLL_SECONDS,
                    abort_job_polling_interval=3600,
                    update_heartbeat_interval=self._stalled_seconds / 3,
                    stalled_worker_timeout=self._stalled_seconds,
                    shutdown_graceful_timeout=0,
                    install_signal_handlers=False,
                )
            finally:
                await cancel_all([reaper])

    async def _retry_stalled(self, jobs: procrastinate.manager.JobManager) -> None:
        # In an outage, a query that is cancelled may raise its own error, or none.
        while not is_being_cancelled():
            await asyncio.sleep(POLL_SECONDS * 2)
            with suppress(ConnectorException):  # Another worker was first, or the database is down.
                for job in await jobs.get_stalled_jobs(
                    seconds_since_heartbeat=self._stalled_seconds
                ):
                    await jobs.retry_job(job, priority=1)

    async def _keep_sweeping(self) -> None:
        """A run comes due with no job when its time comes, or when its lease runs out."""
        next_check = 0.0
        while True:
            with suppress(RetinueError):
                await self._add_missing_jobs(begun=True)
                if time.monotonic() > next_check:
                    await self._add_missing_jobs(begun=False)
                    next_check = time.monotonic() + BACKLOG_SECONDS
            await asyncio.sleep(POLL_SECONDS)

    async def _add_missing_jobs(self, *, begun: bool) -> None:
        if rows := await self._db.read(postgres_jobs.neglected, self._targets, begun):
            await self._db.write(postgres_jobs.defer_all, rows)
