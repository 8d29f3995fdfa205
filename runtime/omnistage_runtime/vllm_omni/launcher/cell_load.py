"""Computes a cell's load from the stats of its engines, and how many requests it should be given at once."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api.contract.load import StageLoad
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

# The bottleneck is the stage with the highest average load over about this long. It is not chosen anew at
# each instant: stages that run one after another are each busy for a part of the time, and the cell's load
# would then be the sum of those parts.
_AVERAGING_SECONDS = 10
_DEFAULT_SERVICE_SECONDS = 5.0


class _StageStats(NamedTuple):
    """The stats of all replicas of one stage."""

    name: str
    max_running: int
    utilization: float
    waiting: int
    service_seconds: float

    @property
    def requests_per_second(self) -> float:
        return self.max_running / self.service_seconds


class CellLoadAggregator:
    """Accumulates the load of a cell, which is the load of its bottleneck stage."""

    def __init__(self, max_queue_seconds: float) -> None:
        self._max_queue_seconds = max_queue_seconds
        self._recent_load: dict[str, float] = {}
        self._busy_seconds = 0.0
        self._queue_seconds = 0.0
        self._bottleneck: str | None = None
        self._limit: int | None = None

    def add(self, engines: Sequence[tuple[str, EngineStats]], elapsed: float) -> None:
        """Account for `elapsed` seconds in which these stats held.

        `engines` has pairs of a stage's name and stats.
        """
        stages = _by_stage(engines)
        if not stages:
            return
        decay = math.exp(-elapsed / _AVERAGING_SECONDS)
        for stage in stages:
            load = stage.utilization + stage.waiting / stage.max_running
            self._recent_load[stage.name] = self._recent_load.get(stage.name, 0) * decay + load * elapsed
        bottleneck = max(stages, key=lambda stage: self._recent_load[stage.name])
        self._bottleneck = bottleneck.name if self._recent_load[bottleneck.name] else None
        self._busy_seconds += bottleneck.utilization * elapsed
        self._queue_seconds += bottleneck.waiting * elapsed
        self._limit = _concurrency_limit(stages, self._max_queue_seconds)

    def load(self, seconds: float, api: ApiStats) -> StageLoad:
        """Return the load report of a cell that has been ready for `seconds`."""
        return StageLoad(
            seconds=seconds,
            open=api.open_requests,
            admitted=api.admitted,
            refused=0,  # It is the gateways that reject requests over the limit.
            busy_seconds=self._busy_seconds,
            queue_seconds=self._queue_seconds,
            chunks=api.audio_chunks,
            late_chunks=api.late_audio_chunks,
            stage=self._bottleneck,
            working=api.working_requests,
            limit=self._limit,
            retained=api.pending_videos + api.websockets,
        )


def _by_stage(engines: Sequence[tuple[str, EngineStats]]) -> list[_StageStats]:
    replicas = collections.defaultdict(list)
    for name, engine in engines:
        replicas[name].append(engine)
    return [_combine(name, stats) for name, stats in replicas.items()]


def _combine(name: str, replicas: Sequence[EngineStats]) -> _StageStats:
    service_times = [replica.service_seconds for replica in replicas if replica.service_seconds]
    return _StageStats(
        name,
        max_running=sum(replica.max_running for replica in replicas),
        utilization=statistics.fmean(replica.utilization for replica in replicas),
        waiting=sum(replica.waiting for replica in replicas),
        service_seconds=statistics.fmean(service_times or [_DEFAULT_SERVICE_SECONDS]),
    )


def _concurrency_limit(stages: Sequence[_StageStats], max_queue_seconds: float) -> int:
    """Return the limit by Little's law, at the throughput of the slowest stage.

    One request may always wait, so that the slowest stage is never short of work.
    """
    slowest = min(stages, key=lambda stage: stage.requests_per_second)
    latency_seconds = max_queue_seconds + sum(stage.service_seconds for stage in stages)
    return max(slowest.max_running + 1, int(slowest.requests_per_second * latency_seconds))
