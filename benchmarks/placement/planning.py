"""How the time of one decision grows with the cluster"""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from benchmarks import comparison
from benchmarks.figures import Goal
from omnistage_api import Json, loader
from omnistage_api.v1alpha1.status import WaitingFor
from omnistage_operator.capacity.cache import CapacityCache
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import states
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import queueing_hints
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.scheduling import plans
from omnistage_operator.scheduling.running import RunningPipeline, RunningReplica
from omnistage_operator.scheduling.state import Applicant, SchedulingState
from tests.support import objects
from tests.support.operator.simulated_cluster import SETTINGS
from tests.support.placement import large_clusters

_SIZES = (5000, 500)
_ROUNDS = 6
_SECONDS_PER_ROUND = 0.3
_MEASURE = "CPU ms"
_HIGH_PRIORITY = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100}


class _Cluster:
    """A warm capacity cache, and the scheduler's state. Its events add and remove one object in turn."""

    def __init__(self, size: int) -> None:
        self._cache = CapacityCache(SETTINGS.table, complete=True)
        for body in itertools.chain([_HIGH_PRIORITY], large_clusters.nodes(size), large_clusters.pods(size)):
            self._cache.see(body)
        self._pod = large_clusters.pod("job", large_clusters.node_name(size // 2), {"cpu": "100m"})
        self._node = next(large_clusters.nodes(size))
        self._is_gone = {"Pod": itertools.cycle([False, True]), "Node": itertools.cycle([True, False])}
        self._inventory = self._cache.inventory()
        self.movable = _state(self._inventory, are_movable=True)
        self.unmovable = _state(self._inventory, are_movable=False)

    def pod_event(self) -> Inventory:
        return self._event(self._pod)

    def node_event(self) -> Inventory:
        return self._event(self._node)

    def _event(self, body: Json) -> Inventory:
        """Return the inventory after an event, with the work that the scheduler does for every change."""
        self._cache.see(body, gone=next(self._is_gone[body["kind"]]))
        before = self._inventory
        self._inventory = self._cache.inventory()
        queueing_hints.increase_between(before, self._inventory)
        return self._inventory


def measure() -> Iterator[Json]:
    clusters = {f"{size:,} nodes": _Cluster(size) for size in _SIZES}
    fitting = _planner(objects.pipeline(count=3, sizing={0: {"tensor_parallel_size": 4}}))
    too_large = _planner(objects.pipeline(count=3, sizing={2: {"tensor_parallel_size": 8}}))
    urgent = _planner(
        objects.pipeline(count=3, sizing={2: {"tensor_parallel_size": 8}}, priorityClassName="high")
    )
    replicated = _planner(objects.pipeline(count=1, sizing={0: {"num_replicas": 64}}))
    decisions: dict[str, Callable[[_Cluster], None]] = {
        "3 stages fit": lambda cluster: _place(fitting, cluster.pod_event()),
        "3 stages do not fit": lambda cluster: _explain(too_large, cluster.pod_event()),
        "64 replicas fit": lambda cluster: _place(replicated, cluster.pod_event()),
        "Preemption": lambda cluster: _nominate(urgent, cluster.pod_event(), cluster.unmovable, "Preemption"),
        "Defragmentation": lambda cluster: _nominate(
            too_large, cluster.pod_event(), cluster.movable, "Moves"
        ),
        "No victim, so a reservation": lambda cluster: _nominate(
            too_large, cluster.pod_event(), cluster.unmovable, "Reservation"
        ),
    }
    for work, decide in decisions.items():
        yield from _rows(work, clusters, decide, Goal("at most", 2))
    yield from _rows(
        "3 stages fit, after a node joins or leaves",
        clusters,
        lambda cluster: _place(fitting, cluster.node_event()),
        goal=None,
    )


def _rows(
    work: str, clusters: dict[str, _Cluster], decide: Callable[[_Cluster], None], goal: Goal | None
) -> Iterator[Json]:
    measurements = comparison.alternate(clusters, _ROUNDS, functools.partial(_mean_time, decide))
    return comparison.rows(work, measurements, {_MEASURE: goal})


def _mean_time(decide: Callable[[_Cluster], None], cluster: _Cluster, _: int) -> comparison.Measurement:
    began = time.process_time()
    count = 0
    while time.process_time() - began < _SECONDS_PER_ROUND:
        decide(cluster)
        count += 1
    return {_MEASURE: (time.process_time() - began) / count * 1000}


def _planner(manifest: Json) -> Planner:
    nothing = ObservedState()
    specs = EffectiveSpecs(states.for_pipeline(loader.parse(manifest), SETTINGS, nothing))
    return Planner(specs, SETTINGS, nothing, datetime.now(UTC))


def _state(inventory: Inventory, are_movable: bool) -> SchedulingState:
    """Return the state in which each stage pod is a replica of its pipeline, with one GPU."""
    (role,) = _planner(objects.pipeline(count=1)).specs.buildable[0].roles
    units = role.units if are_movable else ()
    replicas = defaultdict(list)
    for node, occupants in inventory.occupants.items():
        for object_id, occupant in occupants.items():
            if occupant.owner:
                *_, uid = object_id
                replica = RunningReplica(
                    uid, role.name, [(node, object_id)], devices=1, successor_units=units
                )
                replicas[occupant.owner].append(replica)
    return SchedulingState(pipelines={key: RunningPipeline(0, own, {}) for key, own in replicas.items()})


def _nominate(planner: Planner, inventory: Inventory, state: SchedulingState, expected: WaitingFor) -> None:
    applicant = Applicant(("default", "demo"), rank=(0, "", 0))
    nomination = plans.decide(state.copy(), applicant, inventory, planner, planner.now).nomination
    if not nomination or nomination.waiting_for != expected:
        raise RuntimeError(
            f"The pipeline was meant to wait for {expected}, and its nomination is {nomination}."
        )


def _place(planner: Planner, inventory: Inventory) -> None:
    if planner.plan(inventory).actions.unplaced:
        raise RuntimeError("The pipeline was meant to fit.")


def _explain(planner: Planner, inventory: Inventory) -> None:
    issues = [issue for explain in planner.plan(inventory).actions.unplaced for issue in explain()]
    if not issues:
        raise RuntimeError("The pipeline was not meant to fit.")
