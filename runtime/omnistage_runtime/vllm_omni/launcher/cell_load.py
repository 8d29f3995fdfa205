"""Sums a cell's engines up as one load, and works out how many requests it should be given."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api.contract.load import StageLoad
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

# Stages that take turns are each busy some of the time. Following the busiest of every instant would add
# those shares up, so the lead goes to the stage that was the most loaded over about this long.
_MEMORY_SECONDS = 10
_UNMEASURED_TURN_SECONDS = 5.0


class _Stage(NamedTuple):
    name: str
    seats: int
    busy: float
    waiting: int
    turn_seconds: float


class CellLoadAggregator:
    def __init__(self, queue_seconds: float) -> None:
        self._patience = queue_seconds
        self._pressures: dict[str, float] = {}
        self._busy_seconds = self._queue_seconds = 0.0
        self._leader: str | None = None
        self._limit: int | None = None

    def add(self, engines: Sequence[tuple[str, EngineStats]], elapsed: float) -> None:
        """`engines` has each one's stage by name, and stands for the time that has elapsed."""
        stages = [_stage(name, [each for own, each in engines if own == name]) for name in dict(engines)]
        if not stages:
            return
        kept = math.exp(-elapsed / _MEMORY_SECONDS)
        for stage in stages:
            pressure = stage.busy + stage.waiting / stage.seats
            self._pressures[stage.name] = self._pressures.get(stage.name, 0) * kept + pressure * elapsed
        leader = max(stages, key=lambda stage: self._pressures[stage.name])
        self._leader = leader.name if self._pressures[leader.name] else None
        self._busy_seconds += leader.busy * elapsed
        self._queue_seconds += leader.waiting * elapsed
        self._limit = _limit(stages, self._patience)

    def load(self, seconds: float, api: ApiStats) -> StageLoad:
        return StageLoad(
            seconds=seconds,
            open=api.open,
            admitted=api.admitted,
            refused=0,  # The gateways refuse, by the limit.
            busy_seconds=self._busy_seconds,
            queue_seconds=self._queue_seconds,
            chunks=api.chunks,
            late_chunks=api.late_chunks,
            stage=self._leader,
            working=api.working,
            limit=self._limit,
        )


def _stage(name: str, replicas: Sequence[EngineStats]) -> _Stage:
    turns = [each.turn_seconds for each in replicas if each.turn_seconds]
    return _Stage(
        name,
        seats=sum(each.seats for each in replicas),
        busy=statistics.fmean(each.busy for each in replicas),
        waiting=sum(each.waiting for each in replicas),
        turn_seconds=statistics.fmean(turns or [_UNMEASURED_TURN_SECONDS]),
    )


def _limit(stages: Sequence[_Stage], patience: float) -> int:
    """Little's law, at the pace of the slowest stage. One request may always wait, so that no seat idles."""
    slowest = min(stages, key=lambda stage: stage.seats / stage.turn_seconds)
    stay_seconds = patience + sum(stage.turn_seconds for stage in stages)
    return max(slowest.seats + 1, int(slowest.seats / slowest.turn_seconds * stay_seconds))
