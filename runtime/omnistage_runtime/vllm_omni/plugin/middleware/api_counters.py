"""Keeps count of the head's requests and videos, and reports that to its launcher."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.stats import ApiStats

# Upstream keeps a video for ever. One that nobody came for stops holding the cell up after this long.
_KEEP_SECONDS = 24 * 3600
_LITTLE_SLACK_SECONDS = 0.1
_PCM_SAMPLE_BYTES = 2


@dataclass
class ApiCounters:
    exchanges: int = 0
    working: int = 0
    filming: int = 0
    """Requests that wait for their video, and so have no job."""
    awaited: int = 0
    admitted: int = 0
    chunks: int = 0
    late_chunks: int = 0
    closed: bool = False
    taken: set[str] = field(default_factory=set)
    """The jobs whose video, or failure, has reached a client."""

    def report(self) -> None:
        # It closes before it counts, so that a reading which says closed has every request in it.
        self.closed = ipc.is_closed()
        ipc.send("api reading", self.read(time.time()).model_dump())

    def read(self, now: float) -> ApiStats:
        exchanges, working, taken = self.exchanges, self.working, set(self.taken)
        known = jobs()
        self.taken -= taken - known.keys()
        unfinished = sum(job.status.value in ("queued", "in_progress") for job in known.values())
        ended = {key: job.completed_at for key, job in known.items() if job.completed_at}
        kept = sum(key not in taken and now - at < _KEEP_SECONDS for key, at in ended.items())
        return ApiStats(
            exchanges=exchanges,
            working=working + unfinished,
            videos=self.filming + unfinished + kept,
            open=working + unfinished + kept,
            awaited=self.awaited,
            closed=self.closed,
            admitted=self.admitted,
            chunks=self.chunks,
            late_chunks=self.late_chunks,
        )

    def note_playback(self, arrivals: Sequence[float], sizes: Sequence[int], samples_a_second: int) -> None:
        """A chunk is late if the listener had all but run out, and it took longer to make than it plays.

        Without the second test, a short first chunk would make an idle cell look overloaded.
        """
        playing_until = previous = 0.0
        for number, (arrival, size) in enumerate(zip(arrivals, sizes, strict=True)):
            seconds = size / _PCM_SAMPLE_BYTES / samples_a_second
            if number:
                self.chunks += 1
                starved = playing_until - arrival < _LITTLE_SLACK_SECONDS
                self.late_chunks += starved and arrival - previous > seconds
            playing_until, previous = max(playing_until, arrival) + seconds, arrival


def jobs() -> dict[str, Any]:
    """Upstream's video jobs, by id."""
    store = getattr(sys.modules.get("vllm_omni.entrypoints.openai.stores"), "VIDEO_STORE", None)
    return dict(store._items) if store else {}
