"""Measures one engine from its scheduler's calls. Another thread reads it, so that a hang can be seen."""

import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from omnistage_runtime.vllm_omni.request_tags import WARM_UP, RequestTag
from omnistage_runtime.vllm_omni.stats import EngineStats, RequestTiming

# The names of upstream's statuses, for engines of every kind.
_WAITING = ("WAITING", "PREEMPTED")
_UNFED = ("WAITING_FOR_CHUNK", "WAITING_FOR_INPUT", "WAITING_FOR_REMOTE_KVS")
_OUTCOMES = {"FINISHED_ABORTED": "aborted", "FINISHED_ERROR": "failed"}
_DUMMY_RUN = "dummy_req_id"
_TURN_WEIGHT = 0.2


class SchedulerMeter:
    """Counts one scheduler's steps, and times its requests."""

    def __init__(
        self, stage_id: int, seats: int, requests: Mapping[str, Any], clock: Callable[[], float] = time.time
    ) -> None:
        """`requests` is the scheduler's own table."""
        self._stage_id, self._seats, self._requests, self._clock = stage_id, seats, requests, clock
        self._lock = threading.Lock()
        self._stays: dict[str, tuple[RequestTiming, Any]] = {}
        # The warm-up request is small, and may compile the model, so it says nothing of the load or the pace.
        self._warm_ups: set[str] = set()
        self._news: list[RequestTiming] = []
        self._batch: list[RequestTiming] = []
        self._step: int | None = None
        self._steps = 0
        self._turn_seconds: float | None = None
        self._seat_seconds = self._working_seconds = 0.0
        self._counted_at = self._read_at = clock()

    def admit(self, engine_id: str) -> None:
        with self._lock:
            if engine_id != _DUMMY_RUN and engine_id in self._requests and engine_id not in self._stays:
                stay = RequestTiming(stage_id=self._stage_id, engine_id=engine_id, began_at=self._clock())
                self._stays[engine_id] = (stay, self._requests[engine_id])
                self._news.append(stay.model_copy())
                if RequestTag.within(engine_id).request == WARM_UP:
                    self._warm_ups.add(engine_id)

    def begin(self, step: int, engine_ids: Collection[str]) -> None:
        """An engine that schedules ahead begins a step before it has finished the last."""
        with self._lock:
            now = self._count()
            self._step, self._batch = (
                step,
                [self._stays[each][0] for each in engine_ids if each in self._stays],
            )
            for stay in self._batch:
                stay.first_step_at = stay.first_step_at or now
                stay.steps += 1

    def finish(self, step: int) -> None:
        with self._lock:
            now = self._count()
            self._steps += 1
            for stay in self._batch:
                stay.ended_at = now
            if step == self._step:
                self._step, self._batch = None, []

    def read(self) -> tuple[EngineStats, list[RequestTiming]]:
        """With the stays that have begun or ended since the last time."""
        with self._lock:
            now = self._count()
            for engine_id in [each for each in self._stays if each not in self._requests]:
                self._end(*self._stays.pop(engine_id), now)
            reading, news = self._reading(now - self._read_at), self._news
            self._read_at, self._seat_seconds, self._working_seconds, self._news = now, 0, 0, []
            return reading, news

    def _count(self) -> float:
        now = self._clock()
        elapsed, self._counted_at = max(0, now - self._counted_at), now
        seated = sum(stay.engine_id not in self._warm_ups for stay in self._batch)
        self._seat_seconds += elapsed * seated
        self._working_seconds += elapsed * bool(seated)
        for stay in self._batch:
            stay.work_seconds += elapsed
        return now

    def _end(self, stay: RequestTiming, request: Any, now: float) -> None:
        stay.outcome = _OUTCOMES.get(request.status.name, "finished")
        if stay.outcome != "finished" or stay.ended_at is None:
            stay.ended_at = now
        self._news.append(stay)
        if stay.steps and not _is_session(request) and stay.engine_id not in self._warm_ups:
            before = self._turn_seconds or stay.work_seconds
            self._turn_seconds = before + _TURN_WEIGHT * (stay.work_seconds - before)

    def _reading(self, elapsed: float) -> EngineStats:
        held = [each for _, each in self._stays.values() if not each.status.name.startswith("FINISHED")]
        unfed = [each for each in held if each.status.name in _UNFED and not _is_session(each)]
        waiting = sum(each.status.name in _WAITING for each in held)
        # An engine that makes requests wait is full, though it be of KV cache and not of seats.
        at_work = self._working_seconds if waiting else self._seat_seconds / self._seats
        return EngineStats(
            stage_id=self._stage_id,
            pid=os.getpid(),
            seats=self._seats,
            steps=self._steps,
            stepping=self._step is not None,
            busy=min(1, at_work / elapsed) if elapsed > 0 else 0,
            waiting=waiting,
            turn_seconds=self._turn_seconds,
            oldest=min(map(_arrival, held), default=None),
            oldest_unfed=min(map(_arrival, unfed), default=None),
        )


def _is_session(request: Any) -> bool:
    return bool(getattr(request, "resumable", False))


def _arrival(request: Any) -> float:
    """A diffusion request has none, and so counts as older than any."""
    return float(getattr(request, "arrival_time", 0))
