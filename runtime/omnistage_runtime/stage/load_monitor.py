"""Watches a stage's requests, to measure its load, to admit new requests, and to detect a stalled engine.

It samples the requests many times a second, so that measuring adds no cost to a request's own path.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from omnistage_api.contract.load import StageLoad
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.connectors import messages
from omnistage_runtime.engines import Engine
from omnistage_runtime.engines.meters import Meter
from omnistage_runtime.errors import RequestError
from omnistage_runtime.stage.admission import QueueAdmission
from omnistage_runtime.stage.requests import StageRequest

SAMPLE_SECONDS = 0.05
# An engine cannot show progress while the event loop is blocked. So one interval between samples adds at most
# this much to the stalled time.
_MAX_INTERVAL_SECONDS = 1.0


class StalledError(Exception):
    """The engine has work, and has stopped making progress."""


class RequestTable(Protocol):
    """What the monitor reads from a `StageServer`."""

    @property
    def uncollected_videos(self) -> int: ...

    def requests(self) -> list[StageRequest]: ...


@dataclass
class _Usage:
    """What has been measured of one request."""

    produced: int = 0
    """How many chunks the request had produced at the last sample."""
    cost: float = 0.0
    """The request's share of the engine's busy seconds."""
    waited_seconds: float = 0.0
    stalled_seconds: float = 0.0
    is_counted: bool = False
    """Whether the request has been added to `LoadMonitor.admitted`."""


class LoadMonitor:
    """Samples a stage's requests, to measure its load, admit requests and detect stalls."""

    def __init__(
        self,
        engine: Engine,
        table: RequestTable,
        timeouts: Timeouts,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        name = engine.context.stage.model_stage
        self._engine = engine
        self._table = table
        self._timeouts = timeouts
        self._clock = clock
        self.meter = engine.meter or Meter(name, clock)
        self.meter.reset()
        self._admission = QueueAdmission(name, timeouts.queue_seconds)
        self._usage: dict[StageRequest, _Usage] = {}
        self._running: list[StageRequest] = []
        self._waiting: list[StageRequest] = []
        self._started_at = self._sampled_at = clock()
        self._steps = engine.steps
        self._busy_seconds = 0.0
        self.admitted = 0
        self.rejected = 0
        self.stalled_seconds = 0.0
        """How long the engine has been busy since its last progress. A client's retry does not reset it."""

    def admit(self, request: StageRequest) -> None:
        """Raise BusyError if the stage has too many requests, or if this one would wait too long."""
        others = [other for other in self._usage if other.status is None]
        self._usage[request] = _Usage()
        self._admission.check_count(len(others))
        concurrency = self._concurrency()
        # Video jobs are expected to wait in a queue. The stage that owns the jobs limits their number.
        is_video_job = request.attempt_id.request.startswith(messages.VIDEO_ID_PREFIX)
        if concurrency and not is_video_job:
            running_costs = [self._usage[other].cost for other in self._running]
            self._admission.check_wait(sum(map(_needs_engine, others)), concurrency, running_costs)

    def sample(self) -> None:
        """Account for the time since the last sample."""
        now = self._clock()
        seconds = now - self._sampled_at
        self._sampled_at = now
        for request in self._table.requests():
            # A request that is resumed here has not been through `admit`.
            if request.status is None and request.state != "announced":
                self._usage.setdefault(request, _Usage())
        self._track_progress(min(seconds, _MAX_INTERVAL_SECONDS))
        self._add_costs(seconds)
        for request in list(self._usage):
            self._count(request)
        self._update_queue()

    def check(self) -> None:
        """Raise StalledError if the engine has made no progress for `stallSeconds`."""
        limit = self._timeouts.stall_seconds
        if self.stalled_seconds >= limit:
            raise StalledError(
                f"Its engine had work, and made no progress for {limit} s. If one step can take that long, "
                "raise timeouts.stallSeconds."
            )

    def load(self) -> StageLoad:
        """Return the report that the operator reads for autoscaling, and before it moves a replica."""
        self.sample()
        return StageLoad(
            seconds=self._clock() - self._started_at,
            open=len(self._usage) + self._table.uncollected_videos,
            admitted=self.admitted,
            refused=self.rejected,
            busy_seconds=self.meter.busy_seconds,
            queue_seconds=self.meter.queue_seconds,
            chunks=self.meter.chunks,
            late_chunks=self.meter.late_chunks,
            retained=self._table.uncollected_videos,
        )

    def _concurrency(self) -> int | None:
        """Return how many requests the engine can run at once, or None if that is unknown."""
        stated = self._engine.concurrency or self._engine.context.settings.engine_args.get("max_num_seqs")
        return stated if isinstance(stated, int) and stated > 0 else None

    def _track_progress(self, seconds: float) -> None:
        """Count the time without progress, of the engine and of each request that it is running."""
        stepped = self._engine.steps != self._steps
        self._steps = self._engine.steps
        advanced = set() if self._engine.meter else self._advanced_requests()
        if stepped or advanced:
            self.stalled_seconds = 0
        elif self.meter.busy:
            self.stalled_seconds += seconds
        is_idle = not self.meter.busy and not self.meter.waiting
        # Neither a step nor the engine's own meter shows which request the work was for. So such work counts
        # as progress for every request.
        all_may_have_advanced = stepped or (self._engine.meter is not None and not is_idle)
        stalled = set() if all_may_have_advanced else set(self._running) - advanced
        for request, usage in self._usage.items():
            usage.stalled_seconds = usage.stalled_seconds + seconds if request in stalled else 0
        # If the engine is busy and no request advances, the whole engine has hung. Its requests are not
        # failed here, because the stage's restart lets them resume on another replica.
        if advanced or is_idle:
            self._fail_stalled_requests()

    def _advanced_requests(self) -> set[StageRequest]:
        """Return the requests that have produced a chunk or finished since the last call."""
        advanced = set()
        for request, usage in self._usage.items():
            if request.produced != usage.produced or request.status == 200:
                advanced.add(request)
            usage.produced = request.produced
        return advanced

    def _fail_stalled_requests(self) -> None:
        limit = self._timeouts.stall_seconds
        for request, usage in self._usage.items():
            if usage.stalled_seconds >= limit:
                usage.stalled_seconds = 0
                message = (
                    f"The stage {self._engine.context.stage.model_stage} made no progress with this request "
                    f"for {limit} s. If one step can take that long, raise timeouts.stallSeconds."
                )
                request.fail(RequestError(message, 504))

    def _add_costs(self, seconds: float) -> None:
        """Divide the new busy time among the running requests. Add `seconds` to the waiting requests."""
        busy_seconds = self.meter.busy_seconds
        for request in self._running:
            self._usage[request].cost += (busy_seconds - self._busy_seconds) / len(self._running)
        self._busy_seconds = busy_seconds
        for request in self._waiting:
            self._usage[request].waited_seconds += seconds

    def _count(self, request: StageRequest) -> None:
        """Count a request once, as admitted or rejected. If it has ended, record its cost and forget it."""
        usage = self._usage[request]
        if request.status == 429:
            self.rejected += 1
        elif not usage.is_counted:
            self.admitted += 1
            usage.is_counted = True
        if request.status is None:
            return
        del self._usage[request]
        if request.status == 200:
            self._admission.record_cost(usage.cost)
        if (usage.waited_seconds or request.produced) and not self._engine.meter:
            self.meter.waited(usage.waited_seconds)

    def _update_queue(self) -> None:
        """Decide which requests are running and which are waiting. The oldest are taken to be running.

        An engine of unknown concurrency counts as fully busy with one request, and has no queue.
        """
        working = [request for request in self._usage if request.state == "working"]
        concurrency = self._concurrency()
        oldest = working[:concurrency]
        self._waiting = working[len(oldest) :]
        # Some engines alternate between requests at each step. So any request that has produced output also
        # counts as running. Otherwise the oldest requests would be charged for its steps.
        self._running = oldest + [request for request in self._waiting if request.produced]
        if not self._engine.meter:
            self.meter.set(min(1, len(working) / (concurrency or 1)), len(self._waiting))


def _needs_engine(request: StageRequest) -> bool:
    """Return whether the request is using the engine, or has yet to produce its first chunk.

    That excludes a request that has produced output, and is now waiting for more input or for its receiver.
    """
    return request.state == "working" or not request.produced
