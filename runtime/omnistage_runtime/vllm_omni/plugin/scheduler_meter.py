"""Measures one engine from the calls of its scheduler.

Another thread reads the meter, so the stats keep coming while the engine hangs.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from omnistage_runtime.vllm_omni.request_tags import WARM_UP, RequestTag
from omnistage_runtime.vllm_omni.stats import EngineStats, RequestTiming

# The names of vLLM-Omni's request statuses, for engines of every kind.
_QUEUED_STATUSES = ("WAITING", "PREEMPTED")
_NO_INPUT_STATUSES = ("WAITING_FOR_CHUNK", "WAITING_FOR_INPUT", "WAITING_FOR_REMOTE_KVS")
_OUTCOMES = {"FINISHED_ABORTED": "aborted", "FINISHED_ERROR": "failed"}

_DUMMY_RUN_ID = "dummy_req_id"
# The weight of the latest request in the moving average of the service time.
_SMOOTHING = 0.2


class _Tracked(NamedTuple):
    """One of vLLM-Omni's requests, with its timing."""

    request: Any
    timing: RequestTiming


class SchedulerMeter:
    """Counts one scheduler's steps, and times its requests. It is thread-safe."""

    def __init__(
        self,
        stage_id: int,
        max_running: int,
        requests: Mapping[str, Any],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`requests` is the scheduler's own table. A request has ended once it is no longer there."""
        self._stage_id = stage_id
        self._max_running = max_running
        self._requests = requests
        self._clock = clock
        self._lock = threading.Lock()
        self._tracked: dict[str, _Tracked] = {}
        # A warm-up request is small, and may compile the model, so it counts for neither load nor speed.
        self._warm_up_ids: set[str] = set()
        self._batch: list[RequestTiming] = []
        self._current_step: int | None = None
        self._finished_steps = 0
        self._service_seconds: float | None = None
        self._accounted_at = clock()

        # Since the last read.
        self._read_at = self._accounted_at
        self._unreported: list[RequestTiming] = []
        self._request_seconds = 0.0
        self._working_seconds = 0.0

    def add_request(self, request_id: str) -> None:
        with self._lock:
            if request_id == _DUMMY_RUN_ID or request_id not in self._requests or request_id in self._tracked:
                return
            timing = RequestTiming(
                stage_id=self._stage_id, engine_request_id=request_id, began_at=self._clock()
            )
            self._tracked[request_id] = _Tracked(self._requests[request_id], timing)
            self._unreported.append(timing.model_copy())
            if RequestTag.from_engine_request_id(request_id).request_id == WARM_UP:
                self._warm_up_ids.add(request_id)

    def begin_step(self, step: int, request_ids: Collection[str]) -> None:
        """Record a step of these requests. With async scheduling, the previous step may not have finished."""
        with self._lock:
            now = self._account_time()
            self._current_step = step
            self._batch = [
                self._tracked[request_id].timing for request_id in request_ids if request_id in self._tracked
            ]
            for timing in self._batch:
                timing.first_step_at = timing.first_step_at or now
                timing.steps += 1

    def finish_step(self, step: int) -> None:
        with self._lock:
            now = self._account_time()
            self._finished_steps += 1
            for timing in self._batch:
                timing.ended_at = now
            if step == self._current_step:
                self._current_step = None
                self._batch = []

    def read(self) -> tuple[EngineStats, list[RequestTiming]]:
        """Return the engine's stats, and the timings of requests that began or ended since the last read."""
        with self._lock:
            now = self._account_time()
            ended = [request_id for request_id in self._tracked if request_id not in self._requests]
            for request_id in ended:
                self._end_request(self._tracked.pop(request_id), now)
            stats = self._stats(now - self._read_at)
            timings = self._unreported
            self._read_at = now
            self._unreported = []
            self._request_seconds = 0.0
            self._working_seconds = 0.0
            return stats, timings

    def _account_time(self) -> float:
        """Add the time since the last call to the running requests, and return the current time."""
        now = self._clock()
        elapsed = max(0, now - self._accounted_at)
        self._accounted_at = now
        running = sum(timing.engine_request_id not in self._warm_up_ids for timing in self._batch)
        self._request_seconds += elapsed * running
        if running:
            self._working_seconds += elapsed
        for timing in self._batch:
            timing.work_seconds += elapsed
        return now

    def _end_request(self, tracked: _Tracked, now: float) -> None:
        request, timing = tracked
        timing.outcome = _OUTCOMES.get(request.status.name, "finished")
        if timing.outcome != "finished" or timing.ended_at is None:
            timing.ended_at = now
        self._unreported.append(timing)
        if timing.steps and not _is_session(request) and timing.engine_request_id not in self._warm_up_ids:
            average = self._service_seconds or timing.work_seconds
            self._service_seconds = average + _SMOOTHING * (timing.work_seconds - average)

    def _stats(self, elapsed: float) -> EngineStats:
        requests = [tracked.request for tracked in self._tracked.values()]
        unfinished = [request for request in requests if not request.status.name.startswith("FINISHED")]
        without_input = [
            request
            for request in unfinished
            if request.status.name in _NO_INPUT_STATUSES and not _is_session(request)
        ]
        waiting = sum(request.status.name in _QUEUED_STATUSES for request in unfinished)
        # An engine that queues requests is full, even if its limit is the KV cache and not `max_running`.
        busy_seconds = self._working_seconds if waiting else self._request_seconds / self._max_running
        return EngineStats(
            stage_id=self._stage_id,
            pid=os.getpid(),
            max_running=self._max_running,
            steps=self._finished_steps,
            is_in_step=self._current_step is not None,
            utilization=min(1, busy_seconds / elapsed) if elapsed > 0 else 0,
            waiting=waiting,
            service_seconds=self._service_seconds,
            earliest_arrival=min(map(_arrival_time, unfinished), default=None),
            earliest_arrival_without_input=min(map(_arrival_time, without_input), default=None),
        )


def _is_session(request: Any) -> bool:
    return bool(getattr(request, "resumable", False))


def _arrival_time(request: Any) -> float:
    # A diffusion request has no arrival time, and so counts as older than any other.
    return float(getattr(request, "arrival_time", 0))
