"""Accepts links, and keeps the table of a stage's jobs. Only an announcement or an errand adds to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from omnistage_api import routes
from omnistage_api.policies import Timeouts
from omnistage_runtime import warmup
from omnistage_runtime.connectors import endpoints, handshake, messages
from omnistage_runtime.connectors.connection import Link
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.stage.jobs import Gate, Job, failure
from omnistage_runtime.stage.loading import Loaded
from omnistage_runtime.stage.targets import Targets
from omnistage_runtime.stage.videos import shelf
from omnistage_runtime.stage.videos.errands import Errand
from omnistage_runtime.stage.videos.studio import Studio

# Time for gateways to hear that the stage is draining, and for announcements under way to arrive.
_LINGER_SECONDS = 0.2


class Server:
    """Takes the links of gateways and feeders, and runs the requests that come over them."""

    port: int

    def __init__(
        self, loaded: Loaded, membership: handshake.Membership, tasks: asyncio.TaskGroup, videos: Path | None
    ) -> None:
        """`videos` is a folder, for a stage that owns video jobs."""
        self._loaded, self._tasks = loaded, tasks
        self._targets = Targets(loaded.graph, loaded.stage.stage_id, membership, tasks)
        self._studio = Studio(loaded, membership, tasks, videos) if videos else None
        self._jobs: dict[str, tuple[Job | Errand, asyncio.Task[None]]] = {}
        self._links: set[Link] = set()
        self._draining = False
        self.gate: Gate = lambda _: None
        """Raises RequestError to refuse a job, which is among `jobs` by then. It sees no resumed one."""

    @property
    def kept(self) -> int:
        """The videos that clients have yet to fetch, finished or not."""
        return self._studio.count_awaited() if self._studio else 0

    def jobs(self) -> list[Job]:
        return [job for job, _ in self._jobs.values() if isinstance(job, Job)]

    def accept(self, link: Link) -> None:
        self._links.add(link)
        if self._draining:
            link.send(messages.Draining())
        self._tasks.create_task(self._read(link))

    async def drain(self, timeouts: Timeouts) -> None:
        """Ask for no new work, and wait for the jobs under way, and for clients to fetch their videos."""
        self._draining = True
        for link in self._links:
            link.send(messages.Draining())
        clock = asyncio.get_running_loop().time
        began, was_needed = clock(), False
        await asyncio.sleep(_LINGER_SECONDS)
        while (needed := clock() - began < self._patience(timeouts)) or was_needed:
            was_needed = needed
            await asyncio.sleep(_LINGER_SECONDS)

    def close(self) -> None:
        self._targets.close()
        if self._studio:
            self._studio.close()
        for link in self._links:
            link.close()

    def _patience(self, timeouts: Timeouts) -> float:
        """How long a drain may last for the sake of what is open now."""
        limits = [timeouts.video_drain_seconds] if self.kept else []
        for request, (job, _) in self._jobs.items():
            for_video = isinstance(job, Errand) or request.startswith(messages.VIDEO)
            limits.append(timeouts.video_drain_seconds if for_video else timeouts.drain_seconds)
        return max(limits, default=0)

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
        match frame.message:
            case messages.Announce() as announcement:
                self._start(link, announcement)
            case messages.MakeVideo() | messages.ListVideos() | messages.AskVideo() as errand:
                if self._studio:
                    self._run(Errand(errand, link, self._studio))
                else:
                    link.send(failure(errand.ticket, RequestError("This stage has no videos.", 404)))
            case messages.Inquiry():
                engine, config = self._loaded.engine, self._loaded.model.config
                link.send(messages.Profile(config, [*engine.voice_names], edits=engine.edits))
            case messages.Data(ticket) | messages.End(ticket) if found := self._find(ticket):
                found[0].inbox.deliver(link, frame)
            case messages.Failed(ticket, cause) if found := self._find(ticket):
                found[0].inbox.fail(UnavailableError(cause))
            case messages.Abort(ticket) if found := self._find(ticket):
                found[1].cancel()

    def _find(self, ticket: messages.Ticket) -> tuple[Job | Errand, asyncio.Task[None]] | None:
        found = self._jobs.get(ticket.request)
        return found if found and found[0].ticket == ticket else None

    def _start(self, gateway: Link, announcement: messages.Announce) -> None:
        request, attempt = ticket = announcement.ticket
        if warmup.is_synthetic(request):
            gateway.send(failure(ticket, RequestError("This request id is kept for warming up.")))
            return
        if request in self._jobs:
            earlier, task = self._jobs[request]
            if earlier.ticket.attempt >= attempt:
                return
            task.cancel()
        self._run(Job(announcement, gateway, self._loaded, self._targets, self.gate))

    def _run(self, job: Job | Errand) -> None:
        task = self._tasks.create_task(job.run())
        self._jobs[job.ticket.request] = job, task
        task.add_done_callback(lambda _: self._forget(job))

    def _forget(self, job: Job | Errand) -> None:
        if self._find(job.ticket):
            del self._jobs[job.ticket.request]


@contextlib.asynccontextmanager
async def serving(
    loaded: Loaded, address: messages.Address, membership: handshake.Membership
) -> AsyncIterator[Server]:
    """Serve until the block ends. Jobs that are still open then are aborted."""
    stage = loaded.stage
    incoming = [stage.connector(source) for source in stage.input_sources]
    owns_videos = stage.stage_id in routes.find(loaded.graph.stages).videos[-1:]
    async with contextlib.AsyncExitStack() as stack:
        videos = stack.enter_context(shelf.folder()) if owns_videos else None
        server = Server(loaded, membership, await stack.enter_async_context(asyncio.TaskGroup()), videos)
        async with endpoints.listening(address, membership, stage.stage_id, incoming, server.accept) as port:
            server.port = port
            try:
                yield server
            finally:
                server.close()
