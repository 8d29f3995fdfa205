"""The counts of the head's requests, video jobs and audio chunks, which it reports to its launcher."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.stats import ApiStats

# vLLM-Omni keeps a video for ever. After this long, one that no client has fetched stops counting as open.
_UNFETCHED_VIDEO_SECONDS = 24 * 3600
_LOW_PLAYBACK_BUFFER_SECONDS = 0.1
_PCM_SAMPLE_BYTES = 2


@dataclass
class ApiCounters:
    """The counters that `RequestTracking` updates. `ApiStats` documents the fields of the same names."""

    http_in_flight: int = 0
    websockets: int = 0
    working_requests: int = 0
    sync_videos: int = 0
    """The requests to /v1/videos/sync in flight. Their response is the video itself, so they have no job."""
    awaiting_output: int = 0
    admitted: int = 0
    audio_chunks: int = 0
    late_audio_chunks: int = 0
    is_admission_closed: bool = False
    delivered_jobs: set[str] = field(default_factory=set)
    """The ids of the jobs whose video, or failure, has reached a client."""

    def report(self) -> None:
        """Send the stats to the launcher, and close admission if the launcher has asked for that."""
        # Admission closes before the count, so that stats with this flag include every request.
        self.is_admission_closed = ipc.is_admission_closed()
        ipc.send("api stats", self.read(time.time()).model_dump())

    def read(self, now: float) -> ApiStats:
        # The event loop changes these counters in another thread. They are read before the jobs, so that a
        # request which creates its job and ends between the two reads is still counted.
        http_in_flight = self.http_in_flight
        working_requests = self.working_requests
        delivered = set(self.delivered_jobs)
        jobs = video_jobs()
        deleted = delivered - jobs.keys()
        self.delivered_jobs -= deleted
        unfinished = sum(job.status.value in ("queued", "in_progress") for job in jobs.values())
        ended_at = {job_id: job.completed_at for job_id, job in jobs.items() if job.completed_at}
        unfetched = sum(
            now - ended_at[job_id] < _UNFETCHED_VIDEO_SECONDS for job_id in ended_at.keys() - delivered
        )
        return ApiStats(
            http_in_flight=http_in_flight,
            websockets=self.websockets,
            working_requests=working_requests + unfinished,
            pending_videos=self.sync_videos + unfinished + unfetched,
            open_requests=working_requests + unfinished + unfetched,
            awaiting_output=self.awaiting_output,
            is_admission_closed=self.is_admission_closed,
            admitted=self.admitted,
            audio_chunks=self.audio_chunks,
            late_audio_chunks=self.late_audio_chunks,
        )

    def record_playback(
        self, arrivals: Sequence[float], sizes: Sequence[int], samples_per_second: int
    ) -> None:
        """Count the chunks of one audio stream, from their arrival times and their sizes in bytes.

        A chunk is late if the playback buffer was almost empty, and the chunk took longer to generate than to
        play. Without the second condition, a short first chunk would make an idle cell look overloaded.
        """
        playing_until = 0.0
        previous_arrival = 0.0
        for number, (arrival, size) in enumerate(zip(arrivals, sizes, strict=True)):
            seconds = size / _PCM_SAMPLE_BYTES / samples_per_second
            if number:
                self.audio_chunks += 1
                is_buffer_low = playing_until - arrival < _LOW_PLAYBACK_BUFFER_SECONDS
                if is_buffer_low and arrival - previous_arrival > seconds:
                    self.late_audio_chunks += 1
            playing_until = max(playing_until, arrival) + seconds
            previous_arrival = arrival


def video_jobs() -> dict[str, Any]:
    """Return vLLM-Omni's video jobs, by id."""
    store = getattr(sys.modules.get("vllm_omni.entrypoints.openai.stores"), "VIDEO_STORE", None)
    return dict(store._items) if store else {}
