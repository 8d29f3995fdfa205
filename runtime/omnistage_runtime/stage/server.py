"""Accepts links, and keeps the table of a stage's jobs. Only an announcement can add to that table."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from omnistage_runtime.connectors import flow, handshake, messages, tcp
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.connectors.link import Link
from omnistage_runtime.engines import Engine
from omnistage_runtime.stage.jobs import Job
from omnistage_runtime.stage.targets import Targets

# Time for gateways to hear that the stage is draining, and for announcements under way to arrive.
_LINGER_SECONDS = 0.2


class Server:
    port: int

    def __init__(
        self, engine: Engine, membership: handshake.Membership, async_chunk: bool, tasks: asyncio.TaskGroup
    ) -> None:
        self._engine, self._async_chunk, self._tasks = engine, async_chunk, tasks
        self._stage_id = engine.context.stage.stage_id
        self._targets = Targets(membership, self._stage_id + 1, tasks)
        self._jobs: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._links: set[Link] = set()
        self._draining = False

    def accept(self, link: Link) -> None:
        self._links.add(link)
        if self._draining:
            link.send(messages.Draining())
        self._tasks.create_task(self._read(link))

    async def drain(self, seconds: float) -> None:
        """Ask for no new work, and wait for the jobs under way."""
        self._draining = True
        for link in self._links:
            link.send(messages.Draining())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.sleep(_LINGER_SECONDS)
                while self._jobs:
                    await asyncio.wait([task for _, task in self._jobs.values()])
                    await asyncio.sleep(_LINGER_SECONDS)

    def close(self) -> None:
        self._targets.close()
        for link in self._links:
            link.close()

    async def _read(self, link: Link) -> None:
        try:
            async for frame in link.receive():
                self._dispatch(link, frame)
        finally:
            self._links.discard(link)
            for job, task in self._jobs.values():
                job.inbox.link_closed(link)
                if job.gateway is link:
                    task.cancel()

    def _dispatch(self, link: Link, frame: Frame) -> None:
        message = frame.message
        if isinstance(message, messages.Announce):
            self._start(link, message)
        elif not isinstance(message, messages.Draining) and message.ticket.request in self._jobs:
            job, task = self._jobs[message.ticket.request]
            if message.ticket != job.announcement.ticket:
                return
            if isinstance(message, messages.Abort):
                task.cancel()
            else:
                job.inbox.deliver(link, frame)

    def _start(self, gateway: Link, announcement: messages.Announce) -> None:
        request, attempt = announcement.ticket
        if request in self._jobs:
            earlier, task = self._jobs[request]
            if earlier.announcement.ticket.attempt >= attempt:
                return
            task.cancel()
        inbox = flow.Inbox(announcement.ticket, announcement.feeders, idle_seconds=None)
        job = Job(announcement, gateway, inbox, self._engine, self._targets, self._async_chunk)
        task = self._tasks.create_task(job.run())
        self._jobs[request] = job, task
        task.add_done_callback(lambda _: self._forget(job))

    def _forget(self, job: Job) -> None:
        request = job.announcement.ticket.request
        if request in self._jobs and self._jobs[request][0] is job:
            del self._jobs[request]


@contextlib.asynccontextmanager
async def serving(
    engine: Engine, address: messages.Address, membership: handshake.Membership, async_chunk: bool
) -> AsyncIterator[Server]:
    """Serve until the block ends. Jobs that are still open then are aborted."""
    async with asyncio.TaskGroup() as tasks:
        server = Server(engine, membership, async_chunk, tasks)
        listener = await tcp.listen(address, membership, engine.context.stage.stage_id, server.accept)
        server.port = listener.sockets[0].getsockname()[1]
        try:
            yield server
        finally:
            listener.close()
            server.close()
