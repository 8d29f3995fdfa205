"""The table of a stage's video jobs."""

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
    """Starts and keeps video jobs. At a limit it rejects new jobs, and never drops an accepted job."""

    def __init__(
        self, loaded: LoadedStage, membership: handshake.Membership, tasks: asyncio.TaskGroup, folder: Path
    ) -> None:
        self.stage = loaded.stage
        self._graph = loaded.graph
        self._membership = membership
        self._tasks = tasks
        self._folder = folder
        self._videos: dict[str, VideoJob] = {}
        metrics.VIDEO_BYTES.labels(self.stage.model_stage).set_function(self._stored_bytes)

    @contextlib.contextmanager
    def starting(self, request: messages.CreateVideo, files: list[Chunk]) -> Iterator[VideoJob]:
        """Start a job, and yield it.

        If the block raises, the job is deleted, because no client has its id.
        """
        self._check_capacity(request.wait)
        video = VideoJob(request, self._graph, self._membership, self._folder)
        video.task = self._tasks.create_task(video.run(files))
        video.task.add_done_callback(lambda _: self._videos.pop(video.id).clean_up())
        self._videos[video.id] = video
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(video.delete)
            yield video
            on_failure.pop_all()

    def find(self, video_id: str) -> VideoJob:
        video = self._videos.get(video_id)
        if not video or video.is_deleted:
            cause = "it was deleted, it expired, or its stage restarted"
            raise RequestError(f"There is no video {video_id}: {cause}.", 404, code="not_found")
        return video

    def page(self, request: messages.ListVideos) -> list[VideoJob]:
        """Return one page of the accepted jobs.

        Ids sort by creation time, so the job that `request.after` names need not exist any more.
        """
        ids = sorted(self._videos, reverse=request.descending)
        if request.after and request.descending:
            ids = [video_id for video_id in ids if video_id < request.after]
        elif request.after:
            ids = [video_id for video_id in ids if video_id > request.after]
        videos = [self._videos[video_id] for video_id in ids]
        listed = [video for video in videos if video.accepted_or_ended.is_set() and not video.is_deleted]
        return listed[: request.limit]

    def count_uncollected(self) -> int:
        """Return the number of jobs whose video, or failure, no client has fetched yet."""
        return sum(not video.collected for video in self._videos.values())

    def close(self) -> None:
        for video in self._videos.values():
            video.delete()

    def _stored_bytes(self) -> int:
        return sum(video.writer.stored_bytes for video in self._videos.values())

    def _check_capacity(self, is_temporary: bool) -> None:
        """Raise BusyError at a limit. A job that is deleted once it is downloaded needs no storage."""
        name = self.stage.model_stage
        if sum(not video.ended.is_set() for video in self._videos.values()) >= MAX_UNFINISHED:
            raise BusyError(f"The stage {name} already has {MAX_UNFINISHED} videos to make.", _RETRY_SECONDS)
        if is_temporary:
            return
        if len(self._videos) >= MAX_KEPT or self._stored_bytes() >= MAX_STORED_BYTES:
            remedy = "Delete those that you have downloaded"
            raise BusyError(f"The stage {name} cannot store more videos. {remedy}.", _RETRY_SECONDS)
