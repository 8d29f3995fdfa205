"""Accepts links, and keeps the table of a stage's jobs. Only an announcement or an errand adds to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from omnistage_api.contract import routes
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime import warmup
from omnistage_runtime.connectors import endpoints, handshake, messages
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.stage.downstream import DownstreamPool
from omnistage_runtime.stage.loading import LoadedStage
from omnistage_runtime.stage.requests import Gate, StageRequest, failed_message
from omnistage_runtime.stage.videos import temp_dir
from omnistage_runtime.stage.videos.job_store import VideoJobStore
from omnistage_runtime.stage.videos.rpc import VideoRpcHandler

# Time for gateways to hear that the stage is draining, and for announcements under way to arrive.
_LINGER_SECONDS = 0.2


class StageServer:
    """Takes the links of gateways and feeders, and runs the requests that come over them."""

    port: int

    def __init__(
        self,
        loaded: LoadedStage,
        membership: handshake.Membership,
        tasks: asyncio.TaskGroup,
        videos: Path | None,
    ) -> None:
        """`videos` is a folder, for a stage that owns video jobs."""
        self._loaded, self._tasks = loaded, tasks
        self._targets = DownstreamPool(loaded.graph, loaded.stage.stage_id, membership, tasks)
        self._studio = VideoJobStore(loaded, membership, tasks, videos) if videos else None
        self._jobs: dict[str, tuple[StageRequest | VideoRpcHandler, asyncio.Task[None]]] = {}
        self._connections: set[Connection] = set()
        self._draining = False
        self.admit: Gate = lambda _: None
        """Raises RequestError to refuse a job, which is among `jobs` by then. It sees no resumed one."""

    @property
    def uncollected_videos(self) -> int:
        """The videos that clients have yet to fetch, finished or not."""
        return self._studio.count_awaited() if self._studio else 0

    def requests(self) -> list[StageRequest]:
        return [job for job, _ in self._jobs.values() if isinstance(job, StageRequest)]

    def accept(self, connection: Connection) -> None:
        self._connections.add(connection)
        if self._draining:
            connection.send(messages.Draining())
        self._tasks.create_task(self._read(connection))

    async def drain(self, timeouts: Timeouts) -> None:
        """Ask for no new work, and wait for the jobs under way, and for clients to fetch their videos."""
        self._draining = True
        for connection in self._connections:
            connection.send(messages.Draining())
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
        for connection in self._connections:
            connection.close()

    def _patience(self, timeouts: Timeouts) -> float:
        """How long a drain may last for the sake of what is open now."""
        limits = [timeouts.video_drain_seconds] if self.uncollected_videos else []
        for request, (job, _) in self._jobs.items():
            for_video = isinstance(job, VideoRpcHandler) or request.startswith(messages.VIDEO_ID_PREFIX)
            limits.append(timeouts.video_drain_seconds if for_video else timeouts.drain_seconds)
        return max(limits, default=0)

    async def _read(self, connection: Connection) -> None:
        try:
            async for frame in connection.receive():
                self._dispatch(connection, frame)
        finally:
            self._connections.discard(connection)
            for job, task in self._jobs.values():
                job.receiver.connection_closed(connection)
                if job.gateway is connection:
                    task.cancel()

    def _dispatch(self, connection: Connection, frame: Frame) -> None:
        match frame.message:
            case messages.Announce() as announcement:
                self._start(connection, announcement)
            case messages.CreateVideo() | messages.ListVideos() | messages.VideoAction() as errand:
                if self._studio:
                    self._run(VideoRpcHandler(errand, connection, self._studio))
                else:
                    connection.send(
                        failed_message(errand.attempt_id, RequestError("This stage has no videos.", 404))
                    )
            case messages.GetStageInfo():
                engine, config = self._loaded.engine, self._loaded.model.config
                connection.send(messages.StageInfo(config, [*engine.voice_names], edits=engine.edits))
            case messages.Data(attempt_id) | messages.End(attempt_id) if found := self._find(attempt_id):
                found[0].receiver.deliver(connection, frame)
            case messages.Failed(attempt_id, cause) if found := self._find(attempt_id):
                found[0].receiver.fail(UnavailableError(cause))
            case messages.Abort(attempt_id) if found := self._find(attempt_id):
                found[1].cancel()

    def _find(
        self, attempt_id: messages.AttemptId
    ) -> tuple[StageRequest | VideoRpcHandler, asyncio.Task[None]] | None:
        found = self._jobs.get(attempt_id.request)
        return found if found and found[0].attempt_id == attempt_id else None

    def _start(self, gateway: Connection, announcement: messages.Announce) -> None:
        request, attempt = attempt_id = announcement.attempt_id
        if warmup.is_synthetic(request):
            gateway.send(failed_message(attempt_id, RequestError("This request id is kept for warming up.")))
            return
        if request in self._jobs:
            earlier, task = self._jobs[request]
            if earlier.attempt_id.attempt >= attempt:
                return
            task.cancel()
        self._run(StageRequest(announcement, gateway, self._loaded, self._targets, self.admit))

    def _run(self, job: StageRequest | VideoRpcHandler) -> None:
        task = self._tasks.create_task(job.run())
        self._jobs[job.attempt_id.request] = job, task
        task.add_done_callback(lambda _: self._forget(job))

    def _forget(self, job: StageRequest | VideoRpcHandler) -> None:
        if self._find(job.attempt_id):
            del self._jobs[job.attempt_id.request]


@contextlib.asynccontextmanager
async def serving(
    loaded: LoadedStage, address: messages.Address, membership: handshake.Membership
) -> AsyncIterator[StageServer]:
    """Serve until the block ends. Jobs that are still open then are aborted."""
    stage = loaded.stage
    incoming = [stage.connector(source) for source in stage.input_sources]
    owns_videos = stage.stage_id in routes.find(loaded.graph.stages).videos[-1:]
    async with contextlib.AsyncExitStack() as stack:
        videos = stack.enter_context(temp_dir.folder()) if owns_videos else None
        server = StageServer(loaded, membership, await stack.enter_async_context(asyncio.TaskGroup()), videos)
        async with endpoints.listening(address, membership, stage.stage_id, incoming, server.accept) as port:
            server.port = port
            try:
                yield server
            finally:
                server.close()
