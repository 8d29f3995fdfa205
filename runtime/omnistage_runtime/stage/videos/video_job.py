"""One video job, from its creation until it expires or is deleted."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

from omnistage_api import Json, wiring
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import handshake, messages
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.stage import requests
from omnistage_runtime.stage.videos.video_writer import VideoWriter
from omnistage_runtime.stage_client import attempts, generation_calls
from omnistage_runtime.stage_client.replica import StageReplica
from omnistage_runtime.telemetry import request_scope

KEEP_SECONDS = 24 * 3600

_INITIAL_FIELDS: Json = {
    "status": "queued",
    "progress": 0,
    "error": None,
    "completed_at": None,
    "expires_at": None,
}


class VideoJob:
    """Generates one video, and keeps it until it expires. `record` is the job's object in the API."""

    task: asyncio.Task[None]
    """The task that awaits `run`.

    The job exists as long as the task runs, so cancelling the task deletes the job.
    """

    def __init__(
        self,
        request: messages.CreateVideo,
        graph: wiring.Graph,
        membership: handshake.Membership,
        folder: Path,
    ) -> None:
        self.id: str = request.video["id"]
        self.record = request.video | _INITIAL_FIELDS
        self.writer = VideoWriter(folder / request.attempt_id.request)
        self.accepted_or_ended = asyncio.Event()
        """Set once every stage has accepted the job, or it has ended."""
        self.ended = asyncio.Event()
        self.failure: RequestError | None = None
        self.collected = False
        """Whether a client has downloaded the video, or has seen that the job failed."""
        self._request = request
        self._graph = graph
        self._membership = membership

    @property
    def is_deleted(self) -> bool:
        return bool(self.task.cancelling())

    async def run(self, files: list[Chunk]) -> None:
        """Generate the video, and then wait until the job expires."""
        try:
            with request_scope.track(self._request.attempt_id.request, "video", self._request.trace):
                result = await self._generate(files)
                self._end(result | {"status": "completed", "progress": 100})
        except Exception as error:
            self.writer.discard()
            stage = self._graph.stages[max(self._request.route)].model_stage
            self._fail(requests.to_request_error(error, self.id, stage))
        files.clear()
        # A task group that is already failing swallows a cancellation, so check again whether the job was
        # deleted.
        if not self.is_deleted:
            await asyncio.sleep(KEEP_SECONDS)

    def delete(self) -> None:
        # A second cancellation would cut short the clean-up after the first.
        if not self.is_deleted:
            self.task.cancel()

    def clean_up(self) -> None:
        """Remove the job's files. Call it once the task is done, which may happen before `run` has begun."""
        self.writer.discard()
        if not self.ended.is_set():
            self._fail(RequestError("The video was deleted before it was finished.", 410, code="deleted"))

    async def _generate(self, files: list[Chunk]) -> Json:
        request = self._request
        async with self._attempt() as attempt:
            attempt.on_accepted = self.accepted_or_ended.set
            attempt.announce(
                generation_calls.build(request.route, request.file_stages, request.params, files)
            )
            # Free the files, because the job may wait for a long time. The stages get their own copies.
            files.clear()
            async for _, chunk in attempt.receiver.chunks():
                self._update_progress(chunk)
                await self.writer.add(chunk)
        result = await self.writer.finish()
        if request.stage_metrics:
            result["stage_metrics"] = attempts.stage_metrics(self._graph, attempt.receiver.reports)
        return result

    @contextlib.asynccontextmanager
    async def _attempt(self) -> AsyncIterator[attempts.RequestAttempt]:
        """Yield an attempt on its own connections, so that the stages abort the job if this process dies."""
        replicas = {
            stage_id: StageReplica(stage_id, address) for stage_id, address in self._request.route.items()
        }
        async with asyncio.TaskGroup() as readers, contextlib.AsyncExitStack() as stack:
            connections = []
            for replica in replicas.values():
                connection = await self._dial(replica)
                stack.callback(connection.close)
                connections.append(connection)
            attempt_id = messages.AttemptId(
                messages.VIDEO_ID_PREFIX + self._request.attempt_id.request, attempt=1
            )
            attempt = attempts.RequestAttempt(self._graph, attempt_id, replicas)
            for replica, connection in zip(replicas.values(), connections, strict=True):
                readers.create_task(replica.read(connection))
            yield stack.enter_context(contextlib.closing(attempt))

    async def _dial(self, replica: StageReplica) -> Connection:
        try:
            return await replica.dial(self._membership)
        except OSError:
            name = self._graph.stages[replica.stage_id].model_stage
            raise UnavailableError(f"The stage {name} cannot be reached.") from None

    def _update_progress(self, chunk: Chunk) -> None:
        progress = chunk.meta.get("progress", 0)
        if progress or chunk.tensors:
            percent = max(self.record["progress"], min(int(100 * progress), 99))
            self.record |= {"status": "in_progress", "progress": percent}

    def _fail(self, error: RequestError) -> None:
        # Store a copy of the error. The original's traceback would keep the job's tensors in memory until the
        # job expires.
        self.failure = RequestError(error.message, error.status, error.param, error.code, error.retry_after)
        code = error.code or ("invalid_request" if error.status < 500 else "server_error")
        self._end(
            {"status": "failed", "error": {"code": code, "message": error.message, "param": error.param}}
        )

    def _end(self, outcome: Json) -> None:
        now = int(time.time())
        self.record |= outcome | {"completed_at": now, "expires_at": int(now + KEEP_SECONDS)}
        self.accepted_or_ended.set()
        self.ended.set()
