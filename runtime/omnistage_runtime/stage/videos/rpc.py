"""One thing that a gateway asks about video jobs. The answer is a stream: jobs' objects, or a file."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator

import numpy as np

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.errors import RequestError
from omnistage_runtime.stage import requests
from omnistage_runtime.stage.videos.job_store import VideoJobStore
from omnistage_runtime.stage.videos.video_job import VideoJob

# One piece is on its way while the gateway passes on another.
_PIECE_BYTES = streams.WINDOW // 2


class VideoRpcHandler:
    def __init__(self, message: messages.VideoRpc, gateway: Connection, studio: VideoJobStore) -> None:
        self.attempt_id, self.gateway = message.attempt_id, gateway
        self.receiver = streams.StreamReceiver(message.attempt_id, [messages.GATEWAY])
        self._message, self._studio = message, studio

    async def run(self) -> None:
        stage = self._studio.stage
        try:
            files = [chunk async for _, chunk in self.receiver.chunks()]
            with streams.StreamSender(self.gateway, self.attempt_id, stage.stage_id) as outlet:
                async with contextlib.aclosing(self._answer(files)) as answer:
                    async for chunk in answer:
                        await outlet.send(chunk)
                outlet.end()
        except Exception as error:
            described = requests.to_request_error(error, self.attempt_id.request, stage.model_stage)
            self.gateway.send(requests.failed_message(self.attempt_id, described))

    def _answer(self, files: list[Chunk]) -> AsyncGenerator[Chunk, None]:
        match self._message:
            case messages.CreateVideo() as order:
                return self._make(order, files)
            case messages.ListVideos() as asked:
                return _records(self._studio.page(asked))
            case messages.VideoAction(_, video_id, "status"):
                return _status(self._studio.find(video_id))
            case messages.VideoAction(_, video_id, "delete"):
                return _delete(self._studio.find(video_id))
            case messages.VideoAction(_, video_id, variant):
                return _content(self._studio.find(video_id), variant)

    async def _make(self, order: messages.CreateVideo, files: list[Chunk]) -> AsyncGenerator[Chunk, None]:
        with self._studio.starting(order, files) as video:
            await (video.ended if order.wait else video.decided).wait()
            if video.failure:
                raise video.failure
            async with contextlib.aclosing(
                _content(video, "video") if order.wait else _status(video)
            ) as answer:
                async for chunk in answer:
                    yield chunk
        if order.wait:
            video.delete()


async def _records(videos: list[VideoJob]) -> AsyncGenerator[Chunk, None]:
    for video in videos:
        yield Chunk(meta=video.record)


async def _status(video: VideoJob) -> AsyncGenerator[Chunk, None]:
    video.collected |= bool(video.failure)
    yield Chunk(meta=video.record)


async def _delete(video: VideoJob) -> AsyncGenerator[Chunk, None]:
    video.delete()
    await asyncio.wait([video.task])
    yield Chunk(meta={"id": video.id, "object": "video.deleted", "deleted": True})


async def _content(video: VideoJob, variant: str) -> AsyncGenerator[Chunk, None]:
    """The job's object with the file's length, and then its bytes. Deleting the job does not cut them off."""
    if video.failure:
        raise RequestError(f"The video failed: {video.failure.message}", 409, code="video_failed")
    if not video.ended.is_set():
        raise RequestError(
            "The video is not finished; poll until it is completed.", 409, code="video_not_ready"
        )
    with video.recording.paths[variant].open("rb") as file:
        yield Chunk(meta=video.record | {"bytes": os.fstat(file.fileno()).st_size})
        while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
            yield Chunk(tensors={"file": np.frombuffer(piece, np.uint8)})
    video.collected |= variant == "video"
