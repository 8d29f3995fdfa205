"""Handles a gateway's requests to create, list, download and delete video jobs."""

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

# Two pieces fit in a credit window, so one is in transit while the gateway forwards the other.
_PIECE_BYTES = streams.WINDOW // 2


class VideoRpcHandler:
    """Serves one RPC about video jobs. The response is a stream of job objects, or of a file's bytes."""

    def __init__(self, message: messages.VideoRpc, gateway: Connection, store: VideoJobStore) -> None:
        self.attempt_id = message.attempt_id
        self.gateway = gateway
        self.receiver = streams.StreamReceiver(message.attempt_id, [messages.GATEWAY])
        self._message = message
        self._store = store

    async def run(self) -> None:
        stage = self._store.stage
        try:
            files = [chunk async for _, chunk in self.receiver.chunks()]
            with streams.StreamSender(self.gateway, self.attempt_id, stage.stage_id) as sender:
                async with contextlib.aclosing(self._respond(files)) as response:
                    async for chunk in response:
                        await sender.send(chunk)
                sender.end()
        except Exception as error:
            request_error = requests.to_request_error(error, self.attempt_id.request, stage.model_stage)
            self.gateway.send(requests.failed_message(self.attempt_id, request_error))

    def _respond(self, files: list[Chunk]) -> AsyncGenerator[Chunk, None]:
        match self._message:
            case messages.CreateVideo() as request:
                return self._create(request, files)
            case messages.ListVideos() as request:
                return _records(self._store.page(request))
            case messages.VideoAction(id=video_id, action="status"):
                return _status(self._store.find(video_id))
            case messages.VideoAction(id=video_id, action="delete"):
                return _delete(self._store.find(video_id))
            case messages.VideoAction(id=video_id, action=variant):
                return _content(self._store.find(video_id), variant)

    async def _create(self, request: messages.CreateVideo, files: list[Chunk]) -> AsyncGenerator[Chunk, None]:
        with self._store.starting(request, files) as video:
            can_respond = video.ended if request.wait else video.accepted_or_ended
            await can_respond.wait()
            if video.failure:
                raise video.failure
            response = _content(video, "video") if request.wait else _status(video)
            async with contextlib.aclosing(response):
                async for chunk in response:
                    yield chunk
        if request.wait:
            video.delete()


async def _records(videos: list[VideoJob]) -> AsyncGenerator[Chunk, None]:
    for video in videos:
        yield Chunk(meta=video.record)


async def _status(video: VideoJob) -> AsyncGenerator[Chunk, None]:
    if video.failure:
        video.collected = True
    yield Chunk(meta=video.record)


async def _delete(video: VideoJob) -> AsyncGenerator[Chunk, None]:
    video.delete()
    await asyncio.wait([video.task])
    yield Chunk(meta={"id": video.id, "object": "video.deleted", "deleted": True})


async def _content(video: VideoJob, variant: str) -> AsyncGenerator[Chunk, None]:
    """Yield the job's API object with the file's length, and then the file's bytes.

    A download that has begun continues even if the job is deleted.
    """
    if video.failure:
        raise RequestError(f"The video failed: {video.failure.message}", 409, code="video_failed")
    if not video.ended.is_set():
        raise RequestError(
            "The video is not finished; poll until it is completed.", 409, code="video_not_ready"
        )
    with video.writer.paths[variant].open("rb") as file:
        yield Chunk(meta=video.record | {"bytes": os.fstat(file.fileno()).st_size})
        while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
            yield Chunk(tensors={"file": np.frombuffer(piece, np.uint8)})
    if variant == "video":
        video.collected = True
