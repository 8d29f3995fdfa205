"""The queue of the pipelines that wait for capacity, with their nominations.

It notes which waiting pipelines the scheduler loop must plan again. It also connects a waiting pipeline with
its victims. Once the pipeline's reconcile has confirmed a nomination, the victims are reconciled, and read
their orders here.
"""

import asyncio
import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.rollout import queueing_hints
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.rollout.queueing_hints import CapacityIncrease
from omnistage_operator.scheduling.decisions import Decision
from omnistage_operator.scheduling.nominations import Displacement, Nomination, Rank
from omnistage_operator.scheduling.running import RunningPipeline
from omnistage_operator.scheduling.state import SchedulingState
from omnistage_operator.settings import Defragmentation

_FIRST_REPORTS_SECONDS = 60
"""How long a new leader waits for every pipeline's first reconcile, before it chooses victims."""
_FRONT_OF_QUEUE = 8
"""So many pipelines look for a nomination whenever devices are freed. The others do at their resyncs."""


@dataclass
class WaitingPipeline:
    """A pipeline whose last plan left replicas unplaced."""

    planner: Planner
    is_outdated: Callable[[], bool]
    reservation_count: int
    """How many reservations its last plan made. A retry has found more capacity only if it makes more."""
    planned_at: float
    """When its planner was made, on the event loop's clock."""
    increase: CapacityIncrease | None = None
    """The capacity that has appeared since it was last considered."""
    needs_review: bool = False
    """Whether its nomination, or its chance of one, may have changed."""
    reported_position: int | None = None


class WaitingQueue:
    """The waiting pipelines, and the `SchedulingState` that decisions about them read."""

    def __init__(
        self,
        rank: Callable[[NamespacedName], Rank],
        enqueue: Callable[[NamespacedName], None],
        wake_scheduler: Callable[[], None],
        defragmentation: Defragmentation,
    ) -> None:
        """`enqueue` has a pipeline reconciled."""
        self._rank = rank
        self._enqueue = enqueue
        self._wake_scheduler = wake_scheduler
        self._state = SchedulingState(defragmentation)
        self._unreported: set[NamespacedName] = set()
        """The pipelines that a new leader has listed, and whose replicas it does not know yet."""
        self.pipelines: dict[NamespacedName, WaitingPipeline] = {}

    # For the controller and its reconciles.

    def take_over(self, nominations: Mapping[NamespacedName, Nomination | None]) -> None:
        """Begin as a new leader, with every pipeline and the nomination that its status records."""
        for key, nomination in nominations.items():
            self._state.set_nomination(key, nomination)
        self._unreported = set(nominations)
        loop = asyncio.get_running_loop()
        loop.call_later(_FIRST_REPORTS_SECONDS, self._stop_waiting_for_reports, set(nominations))

    def report_position(self, key: NamespacedName) -> int | None:
        """Return the pipeline's position for its status, or None if it is not waiting."""
        waiting = self.pipelines.get(key)
        if not waiting:
            return None
        rank = self._rank(key)
        waiting.reported_position = 1 + sum(self._rank(other) < rank for other in self.pipelines)
        return waiting.reported_position

    def orders_for(self, victim: NamespacedName) -> list[tuple[Displacement, OmniPipeline]]:
        """Return the displacements that a pipeline must begin, each with the pipeline that it is for."""
        return [
            (displacement, self.pipelines[holder].planner.specs.buildable[0].revision.pipeline)
            for displacement, holder in self._state.orders_for(victim)
            if holder in self.pipelines
        ]

    def confirm(self, key: NamespacedName, nomination: Nomination) -> None:
        """Tell the victims of a nomination that the pipeline's status records, unless it has changed."""
        current = self._state.nominations.get(key)
        if current and current.awaits_confirmation and current.is_same_as(nomination):
            self.set_nomination(key, current._replace(is_confirmed=True))
            # It can be placed at once if it waits only for kube-scheduler's evictions.
            self._review([key])

    def remove(self, key: NamespacedName) -> None:
        """Remove a pipeline and its nomination. It joins again when it next asks for a plan."""
        self.pipelines.pop(key, None)
        self.set_nomination(key, None)

    def drop_unconfirmed(self, key: NamespacedName) -> None:
        """Give up the nomination that a failed reconcile was to confirm."""
        current = self._state.nominations.get(key)
        if current and current.awaits_confirmation:
            self.set_nomination(key, None)

    def set_running(self, key: NamespacedName, pipeline: RunningPipeline, now: datetime) -> None:
        """Record a pipeline's replicas, as a reconcile has left them."""
        previous = self._state.pipelines.get(key)
        self._state.set_pipeline(key, pipeline, now)
        if previous is None or previous.summary != pipeline.summary:
            self._review(self._holders_of(pipeline.nodes))
        self._stop_waiting_for_reports({key})

    def forget_running(self, key: NamespacedName) -> None:
        """Give no more orders to a pipeline that is deleted, or that cannot be reconciled."""
        if self._state.pipelines.pop(key, None):
            self._review(self._state.nominations)
        self._stop_waiting_for_reports({key})

    # For the scheduler loop.

    def state(self, unsettled_nodes: frozenset[str]) -> SchedulingState:
        """Return the state for one decision, which may read it in another thread."""
        state = self._state.copy()
        state.is_complete = not self._unreported
        state.unsettled_nodes = unsettled_nodes
        return state

    def nomination(self, key: NamespacedName) -> Nomination | None:
        return self._state.nominations.get(key)

    def set_nomination(self, key: NamespacedName, nomination: Nomination | None) -> None:
        """Record a nomination, tell its victims, and offer the nodes that it gives up to other pipelines."""
        previous = self.nomination(key)
        self._state.set_nomination(key, nomination)
        for displacement in nomination.due if nomination else ():
            if displacement.pipeline and not self._state.has_begun(displacement):
                self._enqueue(displacement.pipeline)
        old_nodes = previous.nodes if previous else set()
        new_nodes = nomination.nodes if nomination else set()
        if old_nodes != new_nodes:
            self._review({*self._front(), *self._state.nominations} - {key})
        if old_nodes - new_nodes:
            self._note(queueing_hints.on_nodes(old_nodes - new_nodes))
            self._wake_scheduler()

    def record(self, key: NamespacedName, decision: Decision[Plan]) -> None:
        """Record a decision's nomination, and its effects on the nominations of others."""
        self.set_nomination(key, decision.nomination)
        self._state.record_backfill(decision.backfill)
        for holder in decision.backfill:
            self._enqueue(holder)
        self._review(self._holders_of({candidate.node for candidate in decision.attempt.placed}) - {key})

    def capacity_changed(self, before: Inventory, after: Inventory) -> None:
        """Note for each waiting pipeline the capacity that has appeared."""
        if not self.pipelines:
            return
        increase = queueing_hints.increase_between(before, after)
        if not increase.is_empty:
            self._note(increase)
        if queueing_hints.concerns_devices(increase, after):
            self._review({*self._front(), *self._state.nominations})

    def refresh_positions(self) -> None:
        """Have the status written of each pipeline at the front whose position has changed."""
        for position, key in enumerate(self._front(), 1):
            waiting = self.pipelines[key]
            if waiting.reported_position not in (None, position):
                waiting.reported_position = None
                self._enqueue(key)

    def _front(self) -> list[NamespacedName]:
        return heapq.nsmallest(_FRONT_OF_QUEUE, self.pipelines, key=self._rank)

    def _holders_of(self, nodes: set[str]) -> set[NamespacedName]:
        return {key for key, nomination in self._state.nominations.items() if nodes & nomination.nodes}

    def _note(self, increase: CapacityIncrease) -> None:
        for waiting in self.pipelines.values():
            waiting.increase = waiting.increase.followed_by(increase) if waiting.increase else increase

    def _review(self, keys: Iterable[NamespacedName]) -> None:
        """Have the nominations of these waiting pipelines looked at again soon."""
        for key in keys:
            if waiting := self.pipelines.get(key):
                waiting.needs_review = True
                self._wake_scheduler()

    def _stop_waiting_for_reports(self, keys: set[NamespacedName]) -> None:
        if self._unreported:
            self._unreported -= keys
            if not self._unreported:
                self._review(self.pipelines)
