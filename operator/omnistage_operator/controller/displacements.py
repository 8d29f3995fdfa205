"""One reconcile's part in moves and preemptions: as their victim, and as the pipeline that waits for them.

The order of the steps makes it safe to kill the operator at any write. A waiting pipeline records its
nomination in its status before any victim is told. A victim records its preemption before it deletes a pod.
"""

import dataclasses
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from omnistage_api.v1alpha1.status import PipelineStatus, Preemption, QueueStatus
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import metrics, retained_work
from omnistage_operator.controller.waiting_queue import WaitingQueue
from omnistage_operator.rollout import moves, preemption
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.scheduling import plans
from omnistage_operator.scheduling.decisions import Decision
from omnistage_operator.scheduling.nominations import Nomination
from omnistage_operator.status import scheduling

_RETRY_MOVE_AFTER = timedelta(minutes=15)
_RETRY_PREEMPTION_AFTER = timedelta(hours=1)
_REJECTION_WINDOW = timedelta(minutes=15)
"""If a node rejects a pod so soon after a preemption, the victims were stopped to no purpose."""


@dataclass
class DisplacementBackoffs:
    """The timers that keep a pipeline from repeating a move or a preemption that has failed."""

    unmovable_until: dict[str, datetime] = field(default_factory=dict)
    """By the replica's uid."""
    preempted_at: datetime | None = None
    """When it last waited for its victims."""
    no_preemption_until: datetime | None = None


class DisplacementSteps:
    """The steps of one reconcile that concern other pipelines. Call the methods in their order here."""

    def __init__(
        self,
        queue: WaitingQueue,
        key: NamespacedName,
        before: PipelineStatus,
        backoffs: DisplacementBackoffs,
        now: datetime,
    ) -> None:
        self._backoffs = backoffs
        self._queue = queue
        self._key = key
        self._before = before
        self._now = now

    async def with_moves(self, planner: Planner) -> Planner:
        """Return the planner with the moves to begin, and with the replicas that would lose work by one."""
        destinations = {}
        for displacement, _ in self._queue.orders_for(self._key):
            if displacement.kind == "Move":
                destinations[displacement.replicas[0]] = {place.node for place in displacement.destination}
        replicas = planner.observed.replicas
        to_stop = [replica for replica in replicas if replica.uid in destinations]
        to_stop += [move.predecessor for move in moves.in_progress(replicas) if move.successor.ready]
        retaining = await retained_work.find(to_stop, planner.specs.buildable[0].revision, planner.observed)
        return dataclasses.replace(planner, destinations=destinations, retaining=retaining)

    def with_preemption_backoff(self, planner: Planner, was_rejected: bool, was_edited: bool) -> Planner:
        """Return a planner that preempts nothing, if a node has rejected a pod after a preemption."""
        backoffs = self._backoffs
        if was_edited:
            backoffs.no_preemption_until = None
        elif was_rejected and backoffs.preempted_at and self._now - backoffs.preempted_at < _REJECTION_WINDOW:
            backoffs.no_preemption_until = self._now + _RETRY_PREEMPTION_AFTER
        is_paused = backoffs.no_preemption_until is not None and self._now < backoffs.no_preemption_until
        return dataclasses.replace(planner, may_preempt=not is_paused)

    def queue_status(self, nomination: Nomination | None) -> QueueStatus | None:
        position = self._queue.report_position(self._key)
        if position is None:
            return None
        return scheduling.queue_status(nomination, position, self._before.queue, self._now)

    def preemption_status(self, plan: Plan) -> Preemption | None:
        """Return `status.preemption`, with any eviction that the scheduler has ordered."""
        orders = [order for order in self._queue.orders_for(self._key) if order[0].kind != "Move"]
        ordered = None
        if orders:
            _, preemptor = orders[0]
            evictions = [eviction for eviction, _ in orders]
            ordered = scheduling.preemption(evictions, preemptor, self._key[0], self._now)
        return preemption.next_record(plan, ordered)

    def report(self, decision: Decision[Plan], after: PipelineStatus) -> None:
        """Tell the scheduler what the written status records."""
        plan = decision.attempt.result
        backoffs = self._backoffs
        if after.queue and after.queue.waiting_for == "Preemption":
            backoffs.preempted_at = self._now
        unmovable = {uid: until for uid, until in backoffs.unmovable_until.items() if until > self._now}
        unmovable |= dict.fromkeys(plan.actions.failed_moves, self._now + _RETRY_MOVE_AFTER)
        backoffs.unmovable_until = unmovable
        running = plans.running_pipeline(plan, after.preemption, unmovable.keys())
        self._queue.set_running(self._key, running, self._now)
        if decision.nomination:
            self._queue.confirm(self._key, decision.nomination)
        self._count(decision, after)

    def _count(self, decision: Decision[Plan], after: PipelineStatus) -> None:
        before = self._before
        plan = decision.attempt.result
        actions = plan.actions
        if before.queue and not after.queue and actions.new_replicas:
            waited = self._now - datetime.fromisoformat(before.queue.since)
            metrics.QUEUE_WAIT_SECONDS.observe(waited.total_seconds())
        earlier_victims = set(before.preemption.replicas) if before.preemption else set()
        if after.preemption and not earlier_victims.issuperset(after.preemption.replicas):
            metrics.PREEMPTIONS.labels(after.preemption.scope.lower()).inc()
        metrics.PREEMPTIONS.labels("pod").inc(len(decision.evicted_pods))
        metrics.MOVES.labels("started").inc(sum(bool(new.predecessor) for new in actions.planned_replicas))
        for predecessor, successor in moves.in_progress(plan.observed.replicas):
            if actions.delete.get(predecessor) == moves.MOVED:
                metrics.MOVES.labels("completed").inc()
            elif successor in actions.delete:
                metrics.MOVES.labels("abandoned").inc()
