"""The table of a stage's video jobs, with its bounds. A video that was promised is never dropped for room."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import handshake, messages
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.stage import metrics
from omnistage_runtime.stage.loading import LoadedStage
from omnistage_runtime.stage.videos.video_job import VideoJob

MAX_UNFINISHED = 32
MAX_KEPT = 5000
MAX_STORED_BYTES = 8 << 30

_RETRY_SECONDS = 10


class VideoJobStore:
    def __init__(
        self, loaded: LoadedStage, membership: handshake.Membership, tasks: asyncio.TaskGroup, folder: Path
    ) -> None:
        self.stage = loaded.stage
        self._graph, self._membership, self._tasks, self._folder = loaded.graph, membership, tasks, folder
        self._videos: dict[str, VideoJob] = {}
        metrics.VIDEO_BYTES.labels(self.stage.model_stage).set_function(self._stored_bytes)

    @contextlib.contextmanager
    def starting(self, order: messages.CreateVideo, files: list[Chunk]) -> Iterator[VideoJob]:
        """The job is deleted if the block fails, since no client then knows of it."""
        self._check_room(order.wait)
        video = VideoJob(order, self._graph, self._membership, self._folder)
        video.task = self._tasks.create_task(video.live(files))
        video.task.add_done_callback(lambda _: self._videos.pop(video.id).bury())
        self._videos[video.id] = video
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(video.delete)
            yield video
            on_failure.pop_all()

    def find(self, video_id: str) -> VideoJob:
        video = self._videos.get(video_id)
        if not video or video.task.cancelling():
            cause = "it was deleted, it expired, or its stage restarted"
            raise RequestError(f"There is no video {video_id}: {cause}.", 404, code="not_found")
        return video

    def page(self, asked: messages.ListVideos) -> list[VideoJob]:
        """Ids sort by age, so `after` need not exist any more."""
        ids = sorted(self._videos, reverse=asked.descending)
        if after := asked.after:
            ids = [each for each in ids if (each < after if asked.descending else each > after)]
        videos = (self._videos[each] for each in ids)
        return [each for each in videos if each.decided.is_set() and not each.task.cancelling()][
            : asked.limit
        ]

    def count_awaited(self) -> int:
        return sum(not video.collected for video in self._videos.values())

    def close(self) -> None:
        for video in self._videos.values():
            video.delete()

    def _stored_bytes(self) -> int:
        return sum(video.recording.stored_bytes for video in self._videos.values())

    def _check_room(self, passing: bool) -> None:
        name = self.stage.model_stage
        if sum(not video.ended.is_set() for video in self._videos.values()) >= MAX_UNFINISHED:
            raise BusyError(f"The stage {name} already has {MAX_UNFINISHED} videos to make.", _RETRY_SECONDS)
        if not passing and (len(self._videos) >= MAX_KEPT or self._stored_bytes() >= MAX_STORED_BYTES):
            remedy = "Delete those that you have downloaded"
            raise BusyError(f"The stage {name} has no room for more videos. {remedy}.", _RETRY_SECONDS)
