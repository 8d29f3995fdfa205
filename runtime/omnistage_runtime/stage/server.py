"""A stage's server, which accepts connections and runs the requests that arrive on them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from omnistage_api.contract import routes
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime import warmup
from omnistage_runtime.connectors import endpoints, handshake, messages
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.stage.downstream import DownstreamPool
from omnistage_runtime.stage.loading import LoadedStage
from omnistage_runtime.stage.requests import AdmissionCheck, StageRequest, failed_message
from omnistage_runtime.stage.videos import temp_dir
from omnistage_runtime.stage.videos.job_store import VideoJobStore
from omnistage_runtime.stage.videos.rpc import VideoRpcHandler

# The time for gateways to learn that the stage is draining, and for announcements in flight to arrive.
_LINGER_SECONDS = 0.2


class _OpenRequest(NamedTuple):
    handler: StageRequest | VideoRpcHandler
    task: asyncio.Task[None]


class StageServer:
    """Reads the connections of gateways and upstream stages, and keeps the table of open requests.

    Only an announcement or a video RPC adds to the table. Messages about unknown requests are ignored.
    """

    port: int

    def __init__(
        self,
        loaded: LoadedStage,
        membership: handshake.Membership,
        tasks: asyncio.TaskGroup,
        video_folder: Path | None,
    ) -> None:
        """Only a stage that owns video jobs has a `video_folder`."""
        self._loaded = loaded
        self._tasks = tasks
        self._downstream = DownstreamPool(loaded.graph, loaded.stage.stage_id, membership, tasks)
        self._videos = VideoJobStore(loaded, membership, tasks, video_folder) if video_folder else None
        self._open_requests: dict[str, _OpenRequest] = {}
        self._connections: set[Connection] = set()
        self._draining = False
        self.admit: AdmissionCheck = lambda _: None
        """The admission check for each new request, which is already in `requests`.

        Resumed requests skip it.
        """

    @property
    def uncollected_videos(self) -> int:
        """How many videos, finished or not, clients have yet to download."""
        return self._videos.count_uncollected() if self._videos else 0

    def requests(self) -> list[StageRequest]:
        """Return the open requests, without the video RPCs."""
        return [handler for handler, _ in self._open_requests.values() if isinstance(handler, StageRequest)]

    def accept(self, connection: Connection) -> None:
        self._connections.add(connection)
        if self._draining:
            connection.send(messages.Draining())
        self._tasks.create_task(self._read(connection))

    async def drain(self, timeouts: Timeouts) -> None:
        """Ask for no new requests. Wait for those in flight, and for clients to download their videos."""
        self._draining = True
        for connection in self._connections:
            connection.send(messages.Draining())
        clock = asyncio.get_running_loop().time
        started = clock()
        was_waiting = False
        while True:
            await asyncio.sleep(_LINGER_SECONDS)
            is_waiting = clock() - started < self._drain_limit(timeouts)
            # Wait one more interval after the last request has ended.
            if not is_waiting and not was_waiting:
                return
            was_waiting = is_waiting

    def close(self) -> None:
        self._downstream.close()
        if self._videos:
            self._videos.close()
        for connection in self._connections:
            connection.close()

    def _drain_limit(self, timeouts: Timeouts) -> float:
        """Return how long the drain may last, given the open requests and videos.

        It is 0 if there are none.
        """
        limits = [timeouts.video_drain_seconds] if self.uncollected_videos else []
        for request_id, (handler, _) in self._open_requests.items():
            is_video = isinstance(handler, VideoRpcHandler) or request_id.startswith(messages.VIDEO_ID_PREFIX)
            limits.append(timeouts.video_drain_seconds if is_video else timeouts.drain_seconds)
        return max(limits, default=0)

    async def _read(self, connection: Connection) -> None:
        try:
            async for frame in connection.receive():
                self._dispatch(connection, frame)
        finally:
            self._connections.discard(connection)
            for handler, task in self._open_requests.values():
                handler.receiver.connection_closed(connection)
                if handler.gateway is connection:
                    task.cancel()

    def _dispatch(self, connection: Connection, frame: Frame) -> None:
        match frame.message:
            case messages.Announce() as announcement:
                self._start_request(connection, announcement)
            case messages.CreateVideo() | messages.ListVideos() | messages.VideoAction() as rpc:
                self._start_video_rpc(connection, rpc)
            case messages.GetStageInfo():
                engine = self._loaded.engine
                info = messages.StageInfo(
                    self._loaded.model.config, [*engine.voice_names], edits=engine.edits
                )
                connection.send(info)
            case messages.Data(attempt_id) | messages.End(attempt_id):
                if request := self._find(attempt_id):
                    request.handler.receiver.deliver(connection, frame)
            case messages.Failed(attempt_id=attempt_id, message=cause):
                if request := self._find(attempt_id):
                    request.handler.receiver.fail(UnavailableError(cause))
            case messages.Abort(attempt_id):
                if request := self._find(attempt_id):
                    request.task.cancel()

    def _find(self, attempt_id: messages.AttemptId) -> _OpenRequest | None:
        request = self._open_requests.get(attempt_id.request)
        return request if request and request.handler.attempt_id == attempt_id else None

    def _start_request(self, gateway: Connection, announcement: messages.Announce) -> None:
        """Start an announced request. If another attempt at it is open, only the later attempt is kept."""
        attempt_id = announcement.attempt_id
        if warmup.is_synthetic(attempt_id.request):
            error = RequestError("This request id is reserved for warm-up requests.")
            gateway.send(failed_message(attempt_id, error))
            return
        if existing := self._open_requests.get(attempt_id.request):
            if existing.handler.attempt_id.attempt >= attempt_id.attempt:
                return
            existing.task.cancel()
        self._run(StageRequest(announcement, gateway, self._loaded, self._downstream, self.admit))

    def _start_video_rpc(self, gateway: Connection, rpc: messages.VideoRpc) -> None:
        if self._videos:
            self._run(VideoRpcHandler(rpc, gateway, self._videos))
        else:
            gateway.send(failed_message(rpc.attempt_id, RequestError("This stage has no videos.", 404)))

    def _run(self, handler: StageRequest | VideoRpcHandler) -> None:
        task = self._tasks.create_task(handler.run())
        self._open_requests[handler.attempt_id.request] = _OpenRequest(handler, task)
        task.add_done_callback(lambda _: self._forget(handler.attempt_id))

    def _forget(self, attempt_id: messages.AttemptId) -> None:
        if self._find(attempt_id):
            del self._open_requests[attempt_id.request]


@contextlib.asynccontextmanager
async def serving(
    loaded: LoadedStage, address: messages.Address, membership: handshake.Membership
) -> AsyncIterator[StageServer]:
    """Serve until the block ends. Requests that are still open then are aborted."""
    stage = loaded.stage
    incoming = [stage.connector(source) for source in stage.input_sources]
    owns_videos = stage.stage_id in routes.find(loaded.graph.stages).videos[-1:]
    async with contextlib.AsyncExitStack() as stack:
        video_folder = stack.enter_context(temp_dir.folder()) if owns_videos else None
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        server = StageServer(loaded, membership, tasks, video_folder)
        async with endpoints.listening(address, membership, stage.stage_id, incoming, server.accept) as port:
            server.port = port
            try:
                yield server
            finally:
                server.close()
