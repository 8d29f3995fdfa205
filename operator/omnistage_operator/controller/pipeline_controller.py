"""Turns events into rounds of passes.

A round starts from one count of the cluster, and its pipelines book from that in order of priority, then age.
If room may have appeared, each waiting pipeline that could use it joins the round. So no pipeline is offered
room before all that outrank it have been.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.capacity import cache
from omnistage_operator.capacity.admission import NamespaceRules
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import (
    disruption_budgets,
    gateway_polling,
    metrics,
    reconciler,
    search_thread,
)
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.turns import Turn
from omnistage_operator.controller.workqueue import WorkQueue
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

# Events come in bursts, and one pass can answer them all.
_SETTLE_SECONDS = 0.5
_ROOM_SECONDS = 0.5
_POLL_SECONDS = 5
_RESYNC_SECONDS = 60
_PASS_SECONDS = 120
_STUCK_SECONDS = 300
_PASSES_AT_ONCE = 8
_EXPECTED: dict[type[Exception], str] = {ApiError: "api_error", TimeoutError: "timeout"}
_LEFT_ALONE = "%s/%s: left alone, because the Helm value `namespaces` does not list its namespace"


@dataclass
class _Followed:
    name: str
    priority_class: str | None = None
    age: tuple[str, int] = ("", 0)
    conditions: list[Json] = field(default_factory=list)
    memory: reconciler.ReconcileMemory = field(default_factory=reconciler.ReconcileMemory)
    version: tuple[str, int] | None = None
    """Its uid and generation, or None once it is deleted."""
    outdated: threading.Event = field(default_factory=threading.Event)
    """Set, and replaced, when the version changes. That cancels the searches for the one before."""


class PipelineController:
    """Follows the pipelines, and reconciles them in rounds."""

    def __init__(self, api: ApiClient, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._ledger, self._queue = CapacityInformer(settings.table), WorkQueue()
        self._pipelines: dict[NamespacedName, _Followed] = {}
        self._room_changed = False
        self._arrivals = itertools.count()
        self._left_alone: set[NamespacedName] = set()
        self._in_round: set[NamespacedName] = set()
        self._now = asyncio.get_running_loop().time
        self._advanced: float | None = None

    @property
    def backlog(self) -> int:
        return len(self._in_round | self._queue.overdue() & self._pipelines.keys())

    @property
    def is_stuck(self) -> bool:
        """Whether work has begun, and then gone on for longer than any pass may, with nothing done."""
        return self._advanced is not None and self._now() - self._advanced > _STUCK_SECONDS

    def conditions(self) -> Iterator[tuple[str, str, Json]]:
        for (namespace, _), followed in self._pipelines.items():
            yield from ((namespace, followed.name, each) for each in followed.conditions)

    def see(self, body: Json, gone: bool = False) -> None:
        if body["kind"] == "OmniPipeline":
            self._follow(body, gone)
        elif label := kube.label(body, names.PIPELINE):
            self._queue.add((body["metadata"].get("namespace", ""), label), _SETTLE_SECONDS)
        elif body["kind"] == "NetworkPolicy":
            for key in self._pipelines:
                if key[0] == body["metadata"]["namespace"]:
                    self._queue.add(key, _SETTLE_SECONDS)
        rules = self._ledger.cache.admission_rules()
        if body["kind"] in cache.READERS and self._ledger.see(body, gone):
            self._requeue_changed(rules)
            self._room_changed = True
            self._queue.wake(_ROOM_SECONDS)
            for key, followed in self._pipelines.items() if body["kind"] == "Node" else ():
                if kube.name_of(body) in followed.memory.nodes:
                    self._queue.add(key)

    def _requeue_changed(self, before: Mapping[str, NamespaceRules]) -> None:
        """Reconcile the pipelines whose pods must be built for other admission rules than `before`."""
        after = self._ledger.cache.admission_rules()
        for key in self._pipelines if after is not before else ():
            if after.get(key[0]) != before.get(key[0]):
                self._queue.add(key)

    def _follow(self, body: Json, gone: bool = False) -> None:
        metadata = body["metadata"]
        key = metadata["namespace"], names.child(metadata["name"])
        if not self._settings.serves(key[0]):
            if gone:
                self._left_alone.discard(key)
            elif key not in self._left_alone:
                self._left_alone.add(key)
                logger.warning(_LEFT_ALONE, key[0], metadata["name"])
            return
        followed = self._pipelines.setdefault(key, _Followed(metadata["name"]))
        version = None if gone or kube.is_terminating(body) else (metadata["uid"], metadata["generation"])
        if version != followed.version:
            followed.outdated.set()
            followed.version = version
            followed.outdated = threading.Event()
        followed.priority_class = body["spec"].get("priorityClassName")
        followed.conditions = body.get("status", {}).get("conditions", [])
        if followed.age[0] != metadata["creationTimestamp"]:
            # Timestamps are in whole seconds. Within one, the order of arrival has to do.
            followed.age = metadata["creationTimestamp"], next(self._arrivals)
        # A new spec is acted on at once. Most other events are the echo of a status that was just written.
        is_observed = body.get("status", {}).get("observedGeneration") == metadata["generation"]
        self._queue.add(key, _SETTLE_SECONDS if is_observed else 0)

    async def reload(self) -> None:
        await self._ledger.reload(self._api)
        for body in [body async for body in self._api.list_objects("OmniPipeline")]:
            self._follow(body)
        for namespace in self._settings.namespaces or [""]:
            await disruption_budgets.delete_orphans(self._api, namespace, self._pipelines)
        # In one round, so that a new pipeline does not pass those that were waiting.
        for key in self._pipelines:
            self._queue.add(key)

    async def work(self) -> None:
        while True:
            self._advanced = self._now()
            self._queue.wake(_RESYNC_SECONDS)
            due = await self._queue.take() & self._pipelines.keys()
            waiting = {
                key: each.memory.waiting for key, each in self._pipelines.items() if self._room_changed
            }
            hopeful = {key: planner for key, planner in waiting.items() if planner and key not in due}
            self._room_changed = False
            if due or hopeful:
                inventory = self._ledger.cache.inventory()
                for key, followed in self._pipelines.items():
                    inventory = (
                        inventory.with_added_reservations(key, followed.memory.reserved)
                        if followed.memory.reserved
                        else inventory
                    )
                await self._round(due | await self._fitting(hopeful, inventory), inventory)

    async def poll_gateways(self) -> None:
        """Reconcile a pipeline whenever its gateways report a change, until cancelled."""
        await gateway_polling.run(
            lambda: {key: followed.memory.gateways for key, followed in self._pipelines.items()},
            self._queue.add,
        )

    async def _fitting(
        self, waiting: dict[NamespacedName, Planner], inventory: Inventory
    ) -> set[NamespacedName]:
        """Asks no API server, so that a long queue costs little when pods come and go."""
        outdated = {key: self._pipelines[key].outdated for key in waiting}
        fitting = set()
        for key, planner in waiting.items():
            with contextlib.suppress(step_budget.SearchCancelledError):
                plan = await search_thread.in_thread(
                    functools.partial(planner.plan, inventory), outdated[key].is_set
                )
                if plan.actions.reservations:
                    fitting.add(key)
        return fitting

    async def _round(self, keys: set[NamespacedName], inventory: Inventory) -> None:
        def rank(key: NamespacedName) -> tuple[int, tuple[str, int]]:
            followed = self._pipelines[key]
            return -self._ledger.cache.priority(followed.priority_class), followed.age

        self._in_round = set(keys)
        places = asyncio.Semaphore(_PASSES_AT_ONCE)
        last: Turn | Inventory = inventory
        async with asyncio.TaskGroup() as passes:
            for key in sorted(keys, key=rank):
                await places.acquire()
                last = turn = Turn(last)
                passes.create_task(self._guarded(key, turn)).add_done_callback(lambda _: places.release())

    async def _guarded(self, key: NamespacedName, turn: Turn) -> None:
        """With a deadline, so that no pipeline can hold up the others for long."""
        followed, started = self._pipelines[key], self._now()
        try:
            async with asyncio.timeout(_PASS_SECONDS):
                await self._reconcile(key, followed, turn)
        except step_budget.SearchCancelledError:
            logger.info("%s/%s: stopped planning, because it was edited or deleted", key[0], followed.name)
        except Exception as error:
            expected = _EXPECTED.get(type(error))
            metrics.RECONCILES.labels(expected or "error").inc()
            logger.warning("%s/%s: will try again: %r", key[0], followed.name, error, exc_info=not expected)
            self._queue.add(key, min(2**followed.memory.failures, _RESYNC_SECONDS))
            followed.memory.failures += 1
        else:
            metrics.RECONCILES.labels("done").inc()
            followed.memory.failures = 0
        finally:
            turn.leave()
            self._in_round.discard(key)
            self._advanced = self._now()
            metrics.RECONCILE_SECONDS.observe(self._advanced - started)

    async def _reconcile(self, key: NamespacedName, followed: _Followed, turn: Turn) -> None:
        # Taken before the read, so that no edit can fall between the two unnoticed.
        is_outdated = followed.outdated.is_set
        body, memory = await self._api.get("OmniPipeline", key[0], followed.name), followed.memory
        if body and not kube.is_terminating(body):
            await reconciler.Reconcile(
                self._api, self._ledger, self._settings, body, memory, datetime.now(UTC), is_outdated
            ).run(turn)
            if memory.placing_seconds is not None:
                metrics.PLACEMENTS.labels("no_room" if memory.waiting else "placed").inc()
                metrics.PLACEMENT_SECONDS.observe(memory.placing_seconds)
            self._queue.add(key, _POLL_SECONDS if memory.needs_polling else _RESYNC_SECONDS)
            return
        await disruption_budgets.delete_orphans(self._api, key[0], self._pipelines.keys() - {key})
        if key not in self._queue:
            # Otherwise a namesake may have been created since the answer.
            del self._pipelines[key]
