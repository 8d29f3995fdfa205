"""Predicts how long a new stream must wait so that no playing stream has an underrun.

Earliest-deadline-first scheduling misses no deadline if, at every future moment, the work that is due by then
is less than the time until then. That is checked at a fixed set of moments. Times are seconds from now.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HORIZON_SECONDS = 60

_MOMENTS = np.geomspace(0.01, HORIZON_SECONDS, 512)
# The decoder's time until each moment. A quarter is kept in reserve, because on a shared machine the cost of
# a forward pass varies by that much.
_USABLE_TIME = 0.75 * _MOMENTS
# A lookup table for `_earliest_start`. If a new stream's work fits up to moment i, but not at moment i
# itself, then entry i is the longest time for which the stream can have been running.
_RUN_TIMES = np.array([0, *_MOMENTS[:-1], np.inf])


class PlaybackDemand(NamedTuple):
    """What a playing stream still needs from the decoder."""

    deadline: float
    """When its client runs out of audio."""
    audio_seconds: float
    """The audio that is still to be decoded."""


class DecodeCost(NamedTuple):
    """A model of the time that decoding takes."""

    real_time_factor: float
    """Seconds of decoding for each second of audio."""
    chunk_seconds: float
    """The duration of a full-size chunk. The whole chunk must be decoded when its first sample is due."""
    first_chunk_seconds: float
    first_chunk_cost: float
    """The seconds that it takes to decode a stream's first chunk."""

    def work_due(self, demands: Sequence[PlaybackDemand]) -> NDArray[Any]:
        """Return the seconds of decoding that are due by each moment."""
        deadlines, audio_seconds = np.reshape(demands, (-1, 2)).T[:, :, None]
        played = _MOMENTS - deadlines
        audio_due = np.minimum(audio_seconds, played + self.chunk_seconds).sum(axis=0, where=played >= 0)
        return np.asarray(self.real_time_factor * audio_due)

    def work_due_for_new(self, audio_seconds: float, start: float) -> NDArray[Any]:
        """Return the seconds of decoding that are due by each moment for a stream that begins at `start`."""
        first_cost = self.first_chunk_cost * min(1, audio_seconds / self.first_chunk_seconds)
        rest = PlaybackDemand(
            deadline=start + first_cost + self.first_chunk_seconds,
            audio_seconds=max(0, audio_seconds - self.first_chunk_seconds),
        )
        return np.asarray(np.clip(_USABLE_TIME - start, 0, first_cost) + self.work_due([rest]))


def for_decoder_time(cost: DecodeCost, playing: Sequence[PlaybackDemand], queue: Iterable[float]) -> float:
    """Return when the decoder has time for the last stream of `queue`, which lists seconds of audio."""
    spare_time = _USABLE_TIME - cost.work_due(playing)
    start = 0.0
    for audio_seconds in queue:
        # Cap the work at the decoder's whole time. If a stream needs more than that, no delay would help.
        work = np.minimum(cost.work_due_for_new(audio_seconds, 0), _USABLE_TIME)
        start = max(start, _earliest_start(work, spare_time))
        spare_time = spare_time - cost.work_due_for_new(audio_seconds, start)
    return start


def for_slot(slots: int, occupied: Iterable[float], queue: Iterable[float]) -> float:
    """Return when the last stream of `queue` gets a slot.

    `occupied` lists for how many more seconds each slot in use is held. `queue` lists for how many seconds
    each waiting stream needs a slot.
    """
    free_at = sorted([*[0.0] * slots, *occupied])[-slots:]
    start = 0.0
    for seconds in queue:
        start = heapq.heapreplace(free_at, free_at[0] + seconds)
    return start


def _earliest_start(work: NDArray[Any], spare_time: NDArray[Any]) -> float:
    """Return the shortest delay after which the work fits into the spare time at every moment."""
    longest_run = _RUN_TIMES[np.searchsorted(work, spare_time, side="right")]
    return float(np.max(_MOMENTS - longest_run, initial=0))
