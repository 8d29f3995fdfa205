"""The controller: watch events update the informers and fill the work queue, and workers reconcile by key.

    watches ─▶ informers ─▶ work queue ─▶ workers (one pipeline each) ─▶ API server
                   │             ▲            │   ▲
                   ▼             │    request ▼   │ plan
                   └───────▶ scheduler loop (one) ┘

A slow or failing reconcile occupies one worker, and delays only its own pipeline.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import PipelineStatus
from omnistage_operator import kube
from omnistage_operator.capacity import cache, usage
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import disruption_budgets, gateway_polling, metrics, snapshots
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.pipeline_informer import PipelineInformer, pipeline_key
from omnistage_operator.controller.reconciler import PipelineReconciler, ReconcileMemory, ReconcileResult
from omnistage_operator.controller.scheduler import Scheduler
from omnistage_operator.controller.snapshots import ReconcileSnapshot, SnapshotCheck, StaleSnapshotError
from omnistage_operator.controller.workqueue import WorkQueue
from omnistage_operator.placement import step_budget
from omnistage_operator.scheduling.nominations import Nomination, Rank
from omnistage_operator.settings import Settings
from omnistage_operator.status import scheduling

logger = logging.getLogger(__name__)

# Events come in bursts, and one reconcile can handle a whole burst.
_SETTLE_SECONDS = 0.5
_POLL_SECONDS = 5
_RESYNC_SECONDS = 60
_RECONCILE_TIMEOUT_SECONDS = 120
_RETRIES_THAT_KEEP_CAPACITY = 2
"""After an API error, a pipeline keeps its reservations for so many retries."""
_STUCK_SECONDS = 300
_OUTCOME_BY_ERROR: dict[type[Exception], str] = {ApiError: "api_error", TimeoutError: "timeout"}
_LEFT_ALONE = "%s/%s: left alone, because the Helm value `namespaces` does not list its namespace"


@dataclass
class _PipelineState:
    """What the controller keeps about a pipeline, beside the objects in the informer."""

    name: str
    priority_class: str | None = None
    created: str = ""
    arrival: int = 0
    """Creation times are in whole seconds. This orders the pipelines within one."""
    version: tuple[str, int] | None = None
    """Its uid and generation, or None once it is deleted."""
    outdated: threading.Event = field(default_factory=threading.Event)
    """Set, and replaced, when the version changes. That cancels the searches for the previous version."""
    memory: ReconcileMemory = field(default_factory=ReconcileMemory)
    nodes: set[str] = field(default_factory=set)
    """The nodes of its pods."""
    consecutive_failures: int = 0
    stale_versions: set[tuple[str, str]] = field(default_factory=set)
    """Those of the last cached snapshot that proved to be behind. Another plan from it would only undo what
    the scheduler has learned since."""


class PipelineController:
    """Owns the informers, the work queue and the scheduler, and runs the reconciles."""

    def __init__(self, api: ApiClient, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self.informer = PipelineInformer(settings)
        self._capacity = CapacityInformer(settings.table)
        self._queue = WorkQueue()
        self._scheduler = Scheduler(self._capacity, self._rank, self._enqueue, settings.defragmentation)
        self._pipelines: dict[NamespacedName, _PipelineState] = {}
        self._left_alone: set[NamespacedName] = set()
        self._arrivals = itertools.count()
        self._has_loaded = False
        self._now = asyncio.get_running_loop().time
        self._last_dispatch: float | None = None

    @property
    def backlog(self) -> int:
        """The number of pipelines whose reconcile is due or in progress."""
        return self._queue.depth

    @property
    def is_stuck(self) -> bool:
        """Whether the work queue or the scheduler has made no progress for a long time."""
        marks = (self._last_dispatch, self._scheduler.deciding_since)
        return any(mark is not None and self._now() - mark > _STUCK_SECONDS for mark in marks)

    def pipelines(self) -> list[Json]:
        """Return the OmniPipelines that the operator serves."""
        return list(filter(None, map(self.informer.pipeline, self._pipelines)))

    def inventory(self) -> Inventory:
        """Return the capacity that no pod uses."""
        return self._capacity.cache.inventory()

    def see(self, body: Json, gone: bool = False) -> None:
        """Record a watch event, and enqueue the pipelines that it concerns."""
        if body["kind"] == "Event":
            # A pod has failed to mount a volume, so its pipeline's token Secret may have been deleted.
            self._enqueue(self.informer.key_of(body["involvedObject"].get("uid", "")), _SETTLE_SECONDS)
            return
        self._see_pipeline_object(body, gone)
        if body["kind"] in cache.READERS:
            self._see_capacity(body, gone)

    async def relist(self) -> None:
        """List the cluster, and correct the informers. This must complete once before `work` is called."""
        await self._capacity.relist(self._api)
        self._scheduler.capacity_changed()
        for body, gone in await self.informer.relist(self._api):
            self._see_pipeline_object(body, gone)
        for namespace in self._settings.namespaces or [""]:
            await disruption_budgets.delete_orphans(self._api, namespace, self._pipelines)
        if not self._has_loaded:
            self._has_loaded = True
            # The scheduler's queue starts empty, and each pipeline joins it in its first reconcile.
            self._scheduler.take_over({key: self._recorded_nomination(key) for key in self._pipelines})
            for key in sorted(self._pipelines, key=self._rank):
                self._queue.add(key)

    async def work(self) -> None:
        """Run the scheduler, and a worker for each key that the work queue hands out, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._scheduler.run())
            while True:
                tasks.create_task(self._process(await self._next_key()))
                # A reconcile from the cache may never yield, so let other tasks run between two.
                await asyncio.sleep(0)

    async def poll_gateways(self) -> None:
        """Reconcile a pipeline whenever its gateways report a change, until cancelled."""
        await gateway_polling.run(
            lambda: {key: state.memory.gateways for key, state in self._pipelines.items()}, self._enqueue
        )

    def _recorded_nomination(self, key: NamespacedName) -> Nomination | None:
        status = PipelineStatus.model_validate((self.informer.pipeline(key) or {}).get("status", {}))
        return scheduling.recorded_nomination(status.queue, self._rank(key))

    def _see_pipeline_object(self, body: Json, gone: bool) -> None:
        delay: float = _SETTLE_SECONDS
        if body["kind"] == "OmniPipeline" and self._update_state(body, gone):
            # An edit is acted on at once. Most other events come from a status that was just written.
            delay = 0
        keys = self.informer.see(body, gone)
        for key in keys if self._has_loaded else ():
            self._enqueue(key, delay)

    def _update_state(self, pipeline: Json, gone: bool) -> bool:
        """Update the state of a pipeline. Return whether it has been created, edited or deleted."""
        metadata = pipeline["metadata"]
        key = pipeline_key(pipeline)
        if not self._settings.serves(metadata["namespace"]):
            if gone:
                self._left_alone.discard(key)
            elif key not in self._left_alone:
                self._left_alone.add(key)
                logger.warning(_LEFT_ALONE, metadata["namespace"], metadata["name"])
            return False
        known = self._pipelines.get(key)
        if gone and not (known and known.version and known.version[0] == metadata["uid"]):
            # This is no news, or another pipeline has the name by now.
            return False
        state = self._pipelines.setdefault(key, _PipelineState(metadata["name"]))
        state.priority_class = pipeline["spec"].get("priorityClassName")
        if state.created != metadata["creationTimestamp"]:
            state.created = metadata["creationTimestamp"]
            state.arrival = next(self._arrivals)
        is_deleted = gone or kube.is_terminating(pipeline)
        version = None if is_deleted else (metadata["uid"], metadata["generation"])
        if version == state.version:
            return False
        state.version = version
        state.outdated.set()
        state.outdated = threading.Event()
        return True

    def _see_capacity(self, body: Json, gone: bool) -> None:
        old_rules = self._capacity.cache.admission_rules()
        if not self._capacity.see(body, gone):
            return
        self._scheduler.capacity_changed()
        if body["kind"] == "Pod" and (gone or not usage.pod_reservation(body)):
            self._keep_place_of(body)
        new_rules = self._capacity.cache.admission_rules()
        if new_rules is not old_rules:
            # Pods are built to meet the admission rules of their namespace.
            for key in self._pipelines:
                if new_rules.get(key[0]) != old_rules.get(key[0]):
                    self._enqueue(key)
        if body["kind"] == "Node":
            for key, state in self._pipelines.items():
                if kube.name_of(body) in state.nodes:
                    self._enqueue(key)

    def _keep_place_of(self, pod: Json) -> None:
        """If a stage pod has ended or gone, let its pipeline replace it before others get its devices."""
        key = usage.owning_pipeline(pod)
        reservation = usage.pod_reservation(pod | {"status": {}})
        if key and reservation and key in self._pipelines and self._pipelines[key].version:
            self._scheduler.pod_gone(key, reservation)
            self._enqueue(key, _SETTLE_SECONDS)

    def _enqueue(self, key: NamespacedName | None, delay: float = 0) -> None:
        if key and key in self._pipelines:
            self._queue.add(key, delay)

    def _rank(self, key: NamespacedName) -> Rank:
        state = self._pipelines[key]
        class_names = state.memory.priority_classes or {state.priority_class}
        return -min(map(self._capacity.cache.priority, class_names)), state.created, state.arrival

    async def _next_key(self) -> NamespacedName:
        while True:
            # An empty queue also counts as progress.
            self._last_dispatch = self._now()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STUCK_SECONDS / 5):
                    return await self._queue.get()

    async def _process(self, key: NamespacedName) -> None:
        """Reconcile a pipeline within a time limit, and enqueue it again for its retry or its resync."""
        state = self._pipelines[key]
        started = self._now()
        has_failed = False
        keeps_capacity = False
        self._scheduler.begin_reconcile(key)
        try:
            async with asyncio.timeout(_RECONCILE_TIMEOUT_SECONDS):
                result = await self._reconcile(key, state)
        except step_budget.SearchCancelledError:
            logger.info("%s/%s: stopped planning, because it was edited or deleted", key[0], state.name)
        except Exception as error:
            has_failed = True
            is_early_retry = state.consecutive_failures < _RETRIES_THAT_KEEP_CAPACITY
            keeps_capacity = isinstance(error, ApiError) and is_early_retry
            outcome = _OUTCOME_BY_ERROR.get(type(error))
            metrics.RECONCILES.labels(outcome or "error").inc()
            logger.warning("%s/%s: will try again: %r", key[0], state.name, error, exc_info=not outcome)
            self._queue.add(key, min(2**state.consecutive_failures, _RESYNC_SECONDS))
            state.consecutive_failures += 1
            if not is_early_retry:
                # It must keep neither its victims' capacity, nor its own from a pipeline that preempts it.
                # In the queue, each new nomination would have it reconciled before its retry is due.
                self._scheduler.queue.remove(key)
                if self._scheduler.queue.orders_for(key):
                    self._scheduler.queue.forget_running(key)
        else:
            metrics.RECONCILES.labels("done").inc()
            state.consecutive_failures = 0
            if result:
                state.nodes = result.nodes
                self._queue.add_resync(key, earliest=_RESYNC_SECONDS, latest=2 * _RESYNC_SECONDS)
                if result.needs_polling:
                    self._queue.add(key, _POLL_SECONDS)
        finally:
            if not keeps_capacity:
                self._scheduler.end_reconcile(key, has_failed)
            self._queue.done(key)
            metrics.RECONCILE_SECONDS.observe(self._now() - started)

    async def _reconcile(self, key: NamespacedName, state: _PipelineState) -> ReconcileResult | None:
        """Reconcile from the cache, or from the API server if the cache is behind. None if it is deleted."""
        # This is taken before the snapshot, so that no edit can fall between the two unnoticed.
        is_outdated = state.outdated.is_set

        async def run(api: ApiClient, snapshot: ReconcileSnapshot) -> ReconcileResult:
            now = datetime.now(UTC)
            return await PipelineReconciler(
                api, self._capacity, self._scheduler, self._settings, snapshot, state.memory, now, is_outdated
            ).run()

        latest = None
        cached = self.informer.snapshot(key)
        if cached and cached.versions != state.stale_versions:
            check = SnapshotCheck(self._api, cached)
            with contextlib.suppress(StaleSnapshotError):
                return await run(self._api.with_write_check(check.confirm), cached)
            latest = check.latest
            state.stale_versions = cached.versions if latest else set()
        latest = latest or await snapshots.read(self._api, key[0], state.name)
        if latest:
            return await run(self._api, latest)
        await self._clean_up(key)
        return None

    async def _clean_up(self, key: NamespacedName) -> None:
        """Forget a deleted pipeline, and delete the children that the garbage collector does not."""
        self._scheduler.remove(key)
        self._scheduler.queue.forget_running(key)
        await disruption_budgets.delete_orphans(self._api, key[0], self._pipelines.keys() - {key})
        # If the key is in the queue again, another pipeline of that name may have been created meanwhile.
        if key not in self._queue:
            del self._pipelines[key]
