"""How long a new stream must wait so that none of those that are playing runs dry.

Serving the earliest deadline first leaves no gap as long as, at every moment to come, the work that is due
by then is less than the time until then. All times here are seconds from now.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HORIZON_SECONDS = 60

_MOMENTS = np.geomspace(0.01, HORIZON_SECONDS, 512)
# The decoder's time by each moment, less a quarter: on a shared machine, a pass's cost varies by as much.
_TIME = 0.75 * _MOMENTS
_RUNS = np.array([0, *_MOMENTS[:-1], np.inf])


class PlaybackDemand(NamedTuple):
    due: float
    """When the listener runs out of sound."""
    sound: float
    """The seconds of sound that are still to be decoded."""


class DecodeCost(NamedTuple):
    load: float
    """Seconds of decoding for each second of sound."""
    chunk: float
    """The sound in a steady chunk. All of it is due when its first sample is."""
    first_chunk: float
    first_cost: float

    def work(self, needs: Sequence[PlaybackDemand]) -> NDArray[Any]:
        """The decoding that is due by each moment."""
        due, sound = np.reshape(needs, (-1, 2)).T[:, :, None]
        played = _MOMENTS - due
        return np.asarray(self.load * np.minimum(sound, played + self.chunk).sum(axis=0, where=played >= 0))

    def work_of_new(self, sound: float, start: float) -> NDArray[Any]:
        cost = self.first_cost * min(1, sound / self.first_chunk)
        rest = PlaybackDemand(start + cost + self.first_chunk, max(0, sound - self.first_chunk))
        return np.asarray(np.clip(_TIME - start, 0, cost) + self.work([rest]))


def wait(pace: DecodeCost, playing: Sequence[PlaybackDemand], queue: Iterable[float]) -> float:
    """When the last in a queue of new streams, with so many seconds of sound each, can start."""
    spare, start = _TIME - pace.work(playing), 0.0
    for sound in queue:
        # It can use no more than all of the time. No wait would make room for what it needs beyond that.
        start = max(start, _earliest(np.minimum(pace.work_of_new(sound, 0), _TIME), spare))
        spare = spare - pace.work_of_new(sound, start)
    return start


def wait_for_seat(seats: int, taken: Iterable[float], queue: Iterable[float]) -> float:
    """When the last in a queue gets a seat. Each number is how long a stream needs, or still needs, one."""
    free, start = sorted([*[0.0] * seats, *taken])[-seats:], 0.0
    for seconds in queue:
        start = heapq.heapreplace(free, free[0] + seconds)
    return start


def _earliest(work: NDArray[Any], spare: NDArray[Any]) -> float:
    """The least delay after which the work fits into the spare time at every moment."""
    longest_run = _RUNS[np.searchsorted(work, spare, side="right")]
    return float(np.max(_MOMENTS - longest_run, initial=0))
