"""The scheduler loop: the only part of the operator that hands out capacity. It does no I/O.

Its queue has two kinds of entry, in one order, by priority and then by age:

- A request comes from a reconcile that has replicas to place. The scheduler plans it, reserves what the plan
  needs, and returns the plan.
- A waiting pipeline is one whose last plan left replicas unplaced. When capacity appears that it could use,
  the scheduler plans it again. If more fits, the scheduler reserves that and has the pipeline reconciled.

Each decision starts from the capacity cache, less all reservations, and decisions are made one at a time. So
no device is given twice, and none is given before the waiting pipelines that rank higher have been tried.

One pipeline cannot keep the scheduler from the others. Each search has a step limit, and is cancelled if its
pipeline is edited or deleted. A waiting pipeline whose retries keep failing gives the next one a turn.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.controller import metrics, search_thread
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.reservations import Reservations
from omnistage_operator.controller.waiting_queue import WaitingPipeline, WaitingQueue
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout import queueing_hints
from omnistage_operator.rollout.actions import NewReplica
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.scheduling import plans
from omnistage_operator.scheduling.decisions import Attempt, Decision
from omnistage_operator.scheduling.nominations import Nomination, Rank
from omnistage_operator.scheduling.state import Applicant
from omnistage_operator.settings import Defragmentation

logger = logging.getLogger(__name__)

# The pods of a pipeline end at about the same time. A short wait lets one decision see all their devices.
_BATCH_SECONDS = 0.5
_RETRY_SECONDS = 1
_MAX_FAILED_RETRIES = 2
"""How often a waiting pipeline is planned without success before those behind it get a turn."""
_STARTUP_SECONDS = 10
"""How long a new leader waits for pipelines to join the queue, before it serves those that rank lower."""


class _Request(NamedTuple):
    planner: Planner
    is_outdated: Callable[[], bool]
    result: asyncio.Future[Decision[Plan]]


class Scheduler:
    """Plans the pipelines that need capacity, one at a time."""

    def __init__(
        self,
        capacity: CapacityInformer,
        rank: Callable[[NamespacedName], Rank],
        enqueue: Callable[[NamespacedName], None],
        defragmentation: Defragmentation | None = None,
    ) -> None:
        """`enqueue` has a pipeline reconciled."""
        self._capacity = capacity
        self._rank = rank
        self._enqueue = enqueue
        self._loop = asyncio.get_running_loop()
        self._reservations = Reservations()
        self._requests: dict[NamespacedName, _Request] = {}
        self.queue = WaitingQueue(rank, enqueue, self.capacity_changed, defragmentation or Defragmentation())
        self._failed_retries: Counter[NamespacedName] = Counter()
        """By waiting pipeline, since the queue last advanced."""
        self._expected: set[NamespacedName] = set()
        """The pipelines that a new leader has listed, and that have not asked for a plan yet."""
        self._last_inventory: Inventory | None = None
        self._has_work = asyncio.Event()
        self._batch_timer: asyncio.TimerHandle | None = None
        # With its own thread, a decision never waits for the searches that explain other plans.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="scheduler")
        self.deciding_since: float | None = None
        """When the decision in progress began, on the event loop's clock."""

    def is_waiting(self, key: NamespacedName) -> bool:
        return key in self.queue.pipelines

    def reserved_for(self, key: NamespacedName) -> list[Reservation]:
        return self._reservations.of_pipeline(key)

    def take_over(self, nominations: Mapping[NamespacedName, Nomination | None]) -> None:
        """Begin as a new leader, with every pipeline and the nomination that its status records.

        For a limited time, no pipeline gets capacity before those that rank higher have asked.
        """
        self.queue.take_over(nominations)
        self._expected = set(nominations)
        self._loop.call_later(_STARTUP_SECONDS, self._stop_expecting, set(nominations))

    def pod_gone(self, key: NamespacedName, reservation: Reservation) -> None:
        """Keep the place of a stage pod for its pipeline, until the pipeline's next reconcile has planned."""
        self._reservations.vacate(key, reservation)

    def begin_reconcile(self, key: NamespacedName) -> None:
        """Note that a reconcile is about to take its snapshot."""
        self._reservations.begin_reconcile(key)

    async def plan(
        self, key: NamespacedName, planner: Planner, is_outdated: Callable[[], bool]
    ) -> Decision[Plan]:
        """Return the decision for the pipeline. Its plan's capacity is reserved until `end_reconcile`.

        Raise SearchCancelledError once `is_outdated` returns True.
        """
        plan = _plan_without_search(planner, self._capacity.cache.inventory())
        if plan:
            self.remove(key)
            return Decision(Attempt(plan, placed=(), demand=None))
        request = _Request(planner, is_outdated, self._loop.create_future())
        self._requests[key] = request
        self._stop_expecting({key})
        self._has_work.set()
        try:
            return await request.result
        finally:
            del self._requests[key]

    def object_created(self, body: Json) -> None:
        """Count a pod or a claim that a reconcile has created, without waiting for its watch event."""
        self._capacity.see(body)

    def replica_created(self, key: NamespacedName, replica: NewReplica) -> None:
        """End a replica's reservations, once `object_created` has been called for all its objects."""
        self._reservations.consume(key, [candidate.reservation for candidate in replica.candidates])

    def end_reconcile(self, key: NamespacedName, has_failed: bool) -> None:
        """Release the capacity that a reconcile was given and has not used."""
        if self._reservations.of_pipeline(key):
            self.capacity_changed()
        self._reservations.end_reconcile(key, has_failed)
        if has_failed:
            self.queue.drop_unconfirmed(key)
        self._stop_expecting({key})

    def remove(self, key: NamespacedName) -> None:
        """Remove a pipeline from the queue, and release its reservations."""
        self.queue.remove(key)
        if self._reservations.of_pipeline(key):
            self.capacity_changed()
        self._reservations.release(key)
        self._stop_expecting({key})

    def capacity_changed(self) -> None:
        """Have the waiting pipelines considered soon, because capacity may have appeared."""
        if not self._batch_timer:
            self._batch_timer = self._loop.call_later(_BATCH_SECONDS, self._has_work.set)

    async def run(self) -> None:
        """Make decisions until cancelled."""
        try:
            while True:
                await self._has_work.wait()
                self._has_work.clear()
                if self._batch_timer:
                    self._batch_timer.cancel()
                    self._batch_timer = None
                self.deciding_since = self._loop.time()
                try:
                    await self._decide_next()
                except Exception:
                    logger.exception("Cannot schedule; will try again")
                    self._loop.call_later(_RETRY_SECONDS, self._has_work.set)
                self.deciding_since = None
        finally:
            self._thread.shutdown(wait=False)

    def _stop_expecting(self, keys: set[NamespacedName]) -> None:
        if not self._expected.isdisjoint(keys):
            self._expected -= keys
            self._has_work.set()

    async def _decide_next(self) -> None:
        """Plan the first pipeline in the queue that has a reason to be planned, if there is one."""
        if not self._requests and not self.queue.pipelines:
            return
        inventory = self._available_capacity()
        keys = self._eligible_keys()
        applicants = [
            Applicant(key, self._rank(key), held=self._reservations.of_pipeline(key)) for key in keys
        ]
        for applicant in sorted(applicants, key=lambda applicant: applicant.rank):
            if await self._consider(applicant, inventory):
                # The capacity and the queue may have changed, so the next decision starts again.
                self._has_work.set()
                return
            # Even with no search, a long queue must not block the event loop.
            await asyncio.sleep(0)
        if self._failed_retries:
            # Every pipeline has had its turn.
            self._failed_retries.clear()
            self._has_work.set()
        self.queue.refresh_positions()

    def _eligible_keys(self) -> set[NamespacedName]:
        keys = set(self._requests)
        for key, waiting in self.queue.pipelines.items():
            if (waiting.increase or waiting.needs_review) and self._failed_retries[key] < _MAX_FAILED_RETRIES:
                keys.add(key)
        if self._expected:
            first_expected = min(map(self._rank, self._expected))
            keys = {key for key in keys if self._rank(key) <= first_expected}
        return keys

    async def _consider(self, applicant: Applicant, inventory: Inventory) -> bool:
        """Plan the pipeline if it has a reason to be planned. Return whether it had."""
        key = applicant.key
        request = self._requests.get(key)
        if request and not request.result.done():
            await self._plan_request(applicant, request, inventory)
            self._failed_retries.clear()
            return True
        waiting = self.queue.pipelines.get(key)
        return waiting is not None and await self._retry(applicant, waiting, inventory)

    def _available_capacity(self) -> Inventory:
        """Return what is neither used nor reserved, and note for each waiting pipeline what has appeared."""
        inventory = self._capacity.cache.inventory().minus(self._reservations.all())
        if self._last_inventory:
            self.queue.capacity_changed(self._last_inventory, inventory)
        self._last_inventory = inventory
        return inventory

    async def _plan_request(self, applicant: Applicant, request: _Request, inventory: Inventory) -> None:
        """Plan a request, reserve what the plan needs, and give the reconcile the decision or the error."""
        key = applicant.key
        planner = request.planner
        started = time.perf_counter()
        try:
            decision = await self._decide(
                applicant,
                planner,
                inventory,
                planner.now,
                lambda: request.result.done() or request.is_outdated(),
            )
        except Exception as error:
            if not request.result.done():
                request.result.set_exception(error)
            return
        if request.result.done():
            return
        actions = decision.attempt.result.actions
        self._reservations.grant(key, actions)
        self.queue.pipelines.pop(key, None)
        if actions.unplaced:
            self.queue.pipelines[key] = WaitingPipeline(
                planner, request.is_outdated, len(actions.reservations), self._loop.time()
            )
        self.queue.record(key, decision)
        if actions.batches or actions.unplaced:
            metrics.PLACEMENTS.labels("no_room" if actions.unplaced else "placed").inc()
            metrics.PLACEMENT_SECONDS.observe(time.perf_counter() - started)
        request.result.set_result(decision)

    async def _retry(self, applicant: Applicant, waiting: WaitingPipeline, inventory: Inventory) -> bool:
        """Plan a waiting pipeline again, if that could help it. Return whether it was planned."""
        key = applicant.key
        planner = waiting.planner
        increase = waiting.increase
        needs_review = waiting.needs_review
        waiting.increase = None
        waiting.needs_review = False
        decision = None
        try:
            # The hint ignores the nominations, so it errs only toward "yes".
            if not needs_review and not (
                increase and queueing_hints.could_help(increase, planner, inventory.plus(applicant.held))
            ):
                return False
            metrics.PLACEMENT_RETRIES.inc()
            now = planner.now + timedelta(seconds=self._loop.time() - waiting.planned_at)
            decision = await self._decide(applicant, planner, inventory, now, waiting.is_outdated)
        except step_budget.SearchCancelledError:
            pass
        except Exception:
            logger.exception("%s/%s: cannot plan it again; will reconcile it", *key)
        if self.queue.pipelines.get(key) is not waiting:
            return True
        if decision is None:
            del self.queue.pipelines[key]
            self._enqueue(key)
        else:
            self._apply_retry(key, waiting, decision)
        return True

    def _apply_retry(self, key: NamespacedName, waiting: WaitingPipeline, decision: Decision[Plan]) -> None:
        """Keep what a retry has found, and have the pipeline reconciled if that is anything new."""
        actions = decision.attempt.result.actions
        nomination = decision.nomination
        if len(actions.reservations) > waiting.reservation_count:
            self._failed_retries.clear()
            if not decision.evicted_pods:
                # Capacity that needs evictions is not free yet, so the nomination goes on keeping it.
                self._reservations.offer(key, actions)
                waiting.reservation_count = len(actions.reservations)
                self.queue.record(key, decision)
                if not actions.unplaced:
                    del self.queue.pipelines[key]
            self._enqueue(key)
            return
        self._failed_retries[key] += 1
        previous = self.queue.nomination(key)
        self.queue.set_nomination(key, nomination)
        if previous and previous.awaits_confirmation and nomination and nomination.is_same_as(previous):
            # The reconcile that will confirm it is due or in progress.
            return
        is_known = nomination and previous and nomination.is_confirmed and nomination.is_same_as(previous)
        # Once a victim has gone, only kube-scheduler's evictions may be left, and those need the pods.
        if nomination is not previous and not is_known:
            self._enqueue(key)

    async def _decide(
        self,
        applicant: Applicant,
        planner: Planner,
        inventory: Inventory,
        now: datetime,
        is_outdated: Callable[[], bool],
    ) -> Decision[Plan]:
        state = self.queue.state(unsettled_nodes=self._reservations.nodes_of_others(applicant.key))
        return await search_thread.in_thread(
            lambda: plans.decide(state, applicant, inventory, planner, now), is_outdated, self._thread
        )


def _plan_without_search(planner: Planner, inventory: Inventory) -> Plan | None:
    """Return the plan if it has no replica to place, and otherwise None.

    Most reconciles have none, and so they do not wait in the queue.
    """
    try:
        # A search checks for cancellation before its first step, so this stops the plan if it needs one.
        with step_budget.limited(0, is_cancelled=lambda: True):
            plan = planner.plan(inventory)
    except step_budget.SearchCancelledError:
        return None
    return None if plan.actions.batches or plan.actions.unplaced else plan
