"""One video job, from its order to its expiry. Its task is its life: cancelling that is how it is deleted."""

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

_NEW: Json = {"status": "queued", "progress": 0, "error": None, "completed_at": None, "expires_at": None}


class VideoJob:
    task: asyncio.Task[None]

    def __init__(
        self, order: messages.CreateVideo, graph: wiring.Graph, membership: handshake.Membership, folder: Path
    ) -> None:
        self.id: str = order.video["id"]
        self.record = order.video | _NEW
        self.recording = VideoWriter(folder / order.attempt_id.request)
        self.decided = asyncio.Event()
        """Set once every stage has accepted the job, or it has ended."""
        self.ended = asyncio.Event()
        self.failure: RequestError | None = None
        self.collected = False
        """Whether a client has had the video, or the news that there is none."""
        self._order, self._graph, self._membership = order, graph, membership

    async def live(self, files: list[Chunk]) -> None:
        try:
            with request_scope.track(self._order.attempt_id.request, "video", self._order.trace):
                self._end(await self._make(files) | {"status": "completed", "progress": 100})
        except Exception as error:
            self.recording.discard()
            self._fail(
                requests.to_request_error(
                    error, self.id, self._graph.stages[max(self._order.route)].model_stage
                )
            )
        files.clear()
        # A task group that is already failing swallows a cancellation.
        if not self.task.cancelling():
            await asyncio.sleep(KEEP_SECONDS)

    def delete(self) -> None:
        # A second cancellation would cut short the clean-up after the first.
        if not self.task.cancelling():
            self.task.cancel()

    def bury(self) -> None:
        """Call this once its task is done, which may be before that has begun."""
        self.recording.discard()
        if not self.ended.is_set():
            self._fail(RequestError("The video was deleted before it was finished.", 410, code="deleted"))

    async def _make(self, files: list[Chunk]) -> Json:
        order = self._order
        async with self._attempt() as attempt:
            attempt.on_accepted = self.decided.set
            attempt.announce(generation_calls.build(order.route, order.file_stages, order.params, files))
            # The job may wait long, and the stages get their own copies.
            files.clear()
            async for _, chunk in attempt.receiver.chunks():
                self._advance(chunk)
                await self.recording.add(chunk)
        spent = {"stage_metrics": attempts.stage_metrics(self._graph, attempt.receiver.reports)}
        return await self.recording.finish() | (spent if order.stage_metrics else {})

    @contextlib.asynccontextmanager
    async def _attempt(self) -> AsyncIterator[attempts.RequestAttempt]:
        """On links of its own, so a stage aborts the job if this process dies."""
        bound = {stage_id: StageReplica(stage_id, address) for stage_id, address in self._order.route.items()}
        async with asyncio.TaskGroup() as readers, contextlib.AsyncExitStack() as stack:
            links = [
                stack.enter_context(contextlib.closing(await self._dial(each))) for each in bound.values()
            ]
            attempt_id = messages.AttemptId(messages.VIDEO_ID_PREFIX + self._order.attempt_id.request, 1)
            attempt = attempts.RequestAttempt(self._graph, attempt_id, bound)
            for replica, connection in zip(bound.values(), links, strict=True):
                readers.create_task(replica.read(connection))
            yield stack.enter_context(contextlib.closing(attempt))

    async def _dial(self, replica: StageReplica) -> Connection:
        try:
            return await replica.dial(self._membership)
        except OSError:
            name = self._graph.stages[replica.stage_id].model_stage
            raise UnavailableError(f"The stage {name} cannot be reached.") from None

    def _advance(self, chunk: Chunk) -> None:
        if (progress := chunk.meta.get("progress", 0)) or chunk.tensors:
            percent = max(self.record["progress"], min(int(100 * progress), 99))
            self.record |= {"status": "in_progress", "progress": percent}

    def _fail(self, error: RequestError) -> None:
        # A copy, since a traceback would keep the job's tensors for as long as its record.
        self.failure = RequestError(error.message, error.status, error.param, error.code, error.retry_after)
        code = error.code or ("invalid_request" if error.status < 500 else "server_error")
        self._end(
            {"status": "failed", "error": {"code": code, "message": error.message, "param": error.param}}
        )

    def _end(self, outcome: Json) -> None:
        now = int(time.time())
        self.record |= outcome | {"completed_at": now, "expires_at": int(now + KEEP_SECONDS)}
        self.decided.set()
        self.ended.set()
