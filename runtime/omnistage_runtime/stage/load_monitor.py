"""Watches a stage's requests, for its load, for whom it may admit, and for an engine that has hung.

It looks often and adds up what it sees, so that a request's own path pays nothing for being measured.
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
# While the event loop is blocked, an engine has no way to show progress.
_LONGEST_LOOK_SECONDS = 1.0


class StalledError(Exception):
    """The engine has work, and has stopped making progress."""


class RequestTable(Protocol):
    @property
    def uncollected_videos(self) -> int: ...

    def requests(self) -> list[StageRequest]: ...


@dataclass
class _Tab:
    produced: int = 0
    cost: float = 0.0
    waited: float = 0.0
    silent_seconds: float = 0.0
    counted: bool = False


class LoadMonitor:
    """Samples a stage's jobs, to measure its load, admit requests and detect stalls."""

    def __init__(
        self,
        engine: Engine,
        table: RequestTable,
        timeouts: Timeouts,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        name = engine.context.stage.model_stage
        self._engine, self._table, self._timeouts, self._clock = engine, table, timeouts, clock
        self.meter = engine.meter or Meter(name, clock)
        self.meter.reset()
        self._admission = QueueAdmission(name, timeouts.queue_seconds)
        self._tabs: dict[StageRequest, _Tab] = {}
        self._served: list[StageRequest] = []
        self._waiting: list[StageRequest] = []
        self._began = self._looked = clock()
        self._steps, self._busy_seconds = engine.steps, 0.0
        self.admitted = self.refused = 0
        self.stalled_seconds = 0.0
        """Spent at work since the last progress. Clients that give up and ask again do not restart it."""

    def admit(self, job: StageRequest) -> None:
        """The stage's gate. A video job is meant to queue, and its owner bounds how many do."""
        others = [each for each in self._tabs if each.status is None]
        self._tabs[job] = _Tab()
        self._admission.check_room(len(others))
        if (concurrency := self._concurrency()) and not job.attempt_id.request.startswith(
            messages.VIDEO_ID_PREFIX
        ):
            running = [self._tabs[each].cost for each in self._served]
            self._admission.check_wait(sum(map(_is_ahead, others)), concurrency, running)

    def sample(self) -> None:
        now = self._clock()
        seconds, self._looked = now - self._looked, now
        for job in self._table.requests():
            # One that is resumed here has not come through the gate.
            if job.status is None and job.state != "announced":
                self._tabs.setdefault(job, _Tab())
        self._track_progress(min(seconds, _LONGEST_LOOK_SECONDS))
        self._charge(seconds)
        for job in list(self._tabs):
            self._count(job)
        self._sort()

    def check(self) -> None:
        if self.stalled_seconds >= (limit := self._timeouts.stall_seconds):
            raise StalledError(
                f"Its engine had work, and made no progress for {limit} s. If one step can take that long, "
                "raise timeouts.stallSeconds."
            )

    def load(self) -> StageLoad:
        self.sample()
        return StageLoad(
            seconds=self._clock() - self._began,
            open=len(self._tabs) + self._table.uncollected_videos,
            admitted=self.admitted,
            refused=self.refused,
            busy_seconds=self.meter.busy_seconds,
            queue_seconds=self.meter.queue_seconds,
            chunks=self.meter.chunks,
            late_chunks=self.meter.late_chunks,
        )

    def _concurrency(self) -> int | None:
        stated = self._engine.concurrency or self._engine.context.settings.engine_args.get("max_num_seqs")
        return stated if isinstance(stated, int) and stated > 0 else None

    def _track_progress(self, seconds: float) -> None:
        """Count the time without progress, of the engine and of each request that it is running."""
        stepped = self._engine.steps != self._steps
        self._steps = self._engine.steps
        advanced = set() if self._engine.meter else self._advanced_jobs()
        if stepped or advanced:
            self.stalled_seconds = 0
        elif self.meter.busy:
            self.stalled_seconds += seconds
        is_idle = not self.meter.busy and not self.meter.waiting
        # A step may be for any request, and so may the work that an engine's own meter shows.
        works_for_all = stepped or (self._engine.meter is not None and not is_idle)
        silent = set() if works_for_all else set(self._served) - advanced
        for job, tab in self._tabs.items():
            tab.silent_seconds = tab.silent_seconds + seconds if job in silent else 0
        # A busy engine in which nothing advances has hung. Its restart lets its requests resume elsewhere.
        if advanced or is_idle:
            self._fail_stuck_jobs()

    def _advanced_jobs(self) -> set[StageRequest]:
        """Return the jobs that have produced a chunk or finished since the last call."""
        advanced = set()
        for job, tab in self._tabs.items():
            if job.produced != tab.produced or job.status == 200:
                advanced.add(job)
            tab.produced = job.produced
        return advanced

    def _fail_stuck_jobs(self) -> None:
        limit = self._timeouts.stall_seconds
        for job, tab in self._tabs.items():
            if tab.silent_seconds >= limit:
                tab.silent_seconds = 0
                message = (
                    f"The stage {self._engine.context.stage.model_stage} made no progress with this request "
                    f"for {limit} s. If one step can take that long, raise timeouts.stallSeconds."
                )
                job.fail(RequestError(message, 504))

    def _charge(self, seconds: float) -> None:
        before, self._busy_seconds = self._busy_seconds, self.meter.busy_seconds
        for job in self._served:
            self._tabs[job].cost += (self._busy_seconds - before) / len(self._served)
        for job in self._waiting:
            self._tabs[job].waited += seconds

    def _count(self, job: StageRequest) -> None:
        tab = self._tabs[job] if job.status is None else self._tabs.pop(job)
        if job.status == 429:
            self.refused += 1
        elif not tab.counted:
            self.admitted, tab.counted = self.admitted + 1, True
        if job.status == 200:
            self._admission.note_cost(tab.cost)
        if job.status is not None and (tab.waited or job.produced) and not self._engine.meter:
            self.meter.waited(tab.waited)

    def _sort(self) -> None:
        """The oldest have the turns. An engine of unknown concurrency is full with one, and has no queue."""
        working, concurrency = [job for job in self._tabs if job.state == "working"], self._concurrency()
        running = working[:concurrency]
        self._waiting = working[len(running) :]
        # Where requests take turns step by step, the oldest must not be charged for the others' steps.
        self._served = running + [job for job in self._waiting if job.produced]
        if not self._engine.meter:
            self.meter.set(min(1, len(working) / (concurrency or 1)), len(self._waiting))


def _is_ahead(job: StageRequest) -> bool:
    """One that has begun, and now waits for its feeder or its listener, is in nobody's way."""
    return job.state == "working" or not job.produced
