"""Omnistage's scheduler in the simulation: the operator's own decisions, placement and capacity cache.

This module stands in for the controller and the rollout planner, which would take too long to build every
pod of a long trace. It builds the units of each shape once, and carries out each decision at once.
"""

import functools
from collections import Counter
from datetime import timedelta

from omnistage_api import loader
from omnistage_operator import names
from omnistage_operator.capacity import occupants
from omnistage_operator.capacity.cache import CapacityCache
from omnistage_operator.desired import states
from omnistage_operator.observed import ObservedState
from omnistage_operator.placement import gang
from omnistage_operator.placement.scoring import Neighbour
from omnistage_operator.rollout.demands import Demand, Gang
from omnistage_operator.scheduling import decisions
from omnistage_operator.scheduling.decisions import Attempt
from omnistage_operator.scheduling.running import RunningPipeline, RunningReplica
from omnistage_operator.scheduling.state import Applicant, SchedulingState
from omnistage_operator.scheduling.victims import MOVE_INTERVAL
from omnistage_operator.settings import Settings
from tests.support import objects
from tests.support.operator.simulated_cluster import NOW
from tests.support.scheduling.simulation import DRAIN_SECONDS
from tests.support.scheduling.vendor_choice import best_fit

_SETTINGS = Settings()
RESOURCES = {"cuda": objects.GPU, "rocm": "amd.com/gpu"}
_MAX_PASSES = 100


class OmnistageScheduler:
    """Decides for each waiting pipeline in the order of the queue, until no decision changes anything."""

    def __init__(self, simulation):
        self._simulation = simulation
        self.state = SchedulingState()
        self._cache = CapacityCache(_SETTINGS.table, complete=True)
        self._bodies = {}
        """What the cache has been given for each pod."""
        self._decided = set()
        """The waiting pipelines for which nothing has changed since their last decision."""
        for node in simulation.nodes.values():
            self._cache.see(objects.node(node.name, {RESOURCES[node.platform]: node.gpus}))
        for value in {pipeline.arrival.priority for pipeline in simulation.pipelines}:
            self._cache.see({"kind": "PriorityClass", "metadata": {"name": _class(value)}, "value": value})

    @property
    def _now(self):
        return _moment(self._simulation.now)

    def schedule(self):
        for _ in range(_MAX_PASSES):
            self._observe()
            if not self._decide_next():
                self._bind_foreign_pods()
                return
        raise AssertionError(f"The decisions at {self._simulation.now} s never come to an end.")

    def _decide_next(self):
        """Carry out the first decision that changes anything. Return whether there was one."""
        waiting = [pipeline for pipeline in self._simulation.active.values() if self._is_waiting(pipeline)]
        unsuccessful = set()
        for pipeline in sorted(waiting, key=_rank):
            key = _key(pipeline)
            previous = self.state.nominations.get(key)
            # A later pipeline that is the same as one that got nothing would get nothing either.
            kind = None if previous or pipeline.pods else pipeline.arrival[3:]
            is_hopeless = pipeline in self._decided or (kind and kind in unsuccessful)
            self._decided.add(pipeline)
            if is_hopeless:
                continue
            applicant = Applicant(key, _rank(pipeline), pipeline.arrival.is_movable)
            place = functools.partial(self._place, pipeline)
            decision = decisions.decide(self.state, applicant, self._cache.inventory(), place, self._now)
            nomination = decision.nomination and decision.nomination._replace(is_confirmed=True)
            self.state.set_nomination(key, nomination)
            self.state.record_backfill(decision.backfill)
            self._evict_foreign_pods(pipeline, decision.evicted_pods)
            self._start(pipeline, decision.attempt.placed)
            has_displaced = nomination and self._displace(pipeline, nomination)
            if has_displaced or decision.evicted_pods or _outline(nomination) != _outline(previous):
                self._decided.clear()
                return True
            if decision.attempt.placed:
                self._decided.remove(pipeline)
                return True
            if not nomination:
                unsuccessful.add(kind)
        return False

    def _is_waiting(self, pipeline):
        """Return whether it lacks a replica. A pipeline that was stopped rejoins the queue once drained."""
        if pipeline.arrival.is_foreign:
            return False
        if pipeline.pods:
            count = sum(not pod.is_starting for pod in pipeline.pods)
            return count < len(pipeline.arrival.shape) * pipeline.arrival.replicas
        return not any(pod.pipeline is pipeline for pod in self._bodies)

    # The rollout planner's part.

    def _place(self, pipeline, inventory):
        """Place the first replicas of all stages as a gang, and then each further replica that fits."""
        units = _units(pipeline.arrival)
        kept = [self._reservation(pod) for pod in pipeline.pods]
        neighbours = [_neighbour(pod) for pod in pipeline.pods]
        lacking = _lacking_stages(pipeline)
        placed = []

        def place(stages):
            nonlocal inventory
            found = gang.place([units[stage] for stage in stages], inventory, {}, neighbours) or []
            for candidate, *_ in found:
                inventory = inventory.minus([candidate.reservation])
                placed.append(candidate)
                kept.append(candidate.reservation)
                neighbours.append(Neighbour(candidate.unit.stage_ids, candidate.node))
                lacking[candidate.unit.stage_ids[0]] -= 1
            return found

        first = pipeline.missing_stages
        if first and not place(first):
            return Attempt(None, (), Demand([Gang([units[stage] for stage in first], kept)]))
        for stage in lacking:
            while lacking[stage] and place([stage]):
                pass
        gangs = [Gang([units[stage]], kept) for stage in +lacking]
        return Attempt(None, placed, Demand(gangs) if gangs else None)

    def _reservation(self, pod):
        object_id = occupants.object_id(self._bodies[pod])
        return self._cache.inventory().occupants[pod.node][object_id].reservation

    # The executor's part, and kube-scheduler's.

    def _start(self, pipeline, candidates):
        for candidate in candidates:
            self._simulation.bind(pipeline, candidate.unit.stage_ids[0], candidate.node)

    def _displace(self, preemptor, nomination):
        """Begin the moves and the evictions that are due. Return whether there were any."""
        simulation = self._simulation
        due = [one for one in nomination.due if one.pipeline and not self.state.has_begun(one)]
        for displacement in due:
            victim = simulation.active[displacement.pipeline[1]]
            pods = [pod for pod in victim.pods if _uid(pod) in displacement.replicas]
            if displacement.kind == "Move":
                simulation.move(*pods, displacement.destination[0].node, preemptor)
                # The controller's resyncs would notice when the replica may be moved again.
                simulation.call_at(simulation.now + MOVE_INTERVAL.total_seconds() + 1, self._decided.clear)
            else:
                simulation.evict(victim.pods if displacement.kind == "Pipeline" else pods, preemptor)
        return bool(due)

    def _evict_foreign_pods(self, preemptor, displacements):
        uids = {object_id[-1] for displacement in displacements for _, object_id in displacement.frees}
        for pod in self._bodies if uids else ():
            if _uid(pod) in uids:
                self._simulation.evict([pod], preemptor)

    def _bind_foreign_pods(self):
        """Bind other workloads' pods wherever they fit, as kube-scheduler knows of no reservation."""
        simulation = self._simulation
        for workload in simulation.active.values():
            arrival = workload.arrival
            if arrival.is_foreign and not workload.pods:
                nodes = [
                    name for name, node in simulation.nodes.items() if node.platform in arrival.platforms
                ]
                if node_by_stage := best_fit(arrival.shape, nodes, simulation.free):
                    simulation.bind(workload, 0, node_by_stage[0])
                    simulation.call_at(simulation.now)

    # The informers' part.

    def _observe(self):
        """Bring the cache and the scheduling state up to date with the simulation."""
        simulation = self._simulation
        existing = [pod for pods in simulation.pods_by_node.values() for pod in pods]
        gone = self._bodies.keys() - set(existing)
        changed = []
        for pod in sorted(gone, key=lambda pod: pod.number):
            self._cache.see(self._bodies.pop(pod), gone=True)
            changed.append(pod)
        for pod in existing:
            body = self._bodies.get(pod)
            if not body or pod.is_terminating != ("deletionTimestamp" in body["metadata"]):
                self._bodies[pod] = self._body(pod)
                self._cache.see(self._bodies[pod])
                changed.append(pod)
        # As in the controller, a new pod matters only to the pipelines that have nominated its node.
        nominated = {node for nomination in self.state.nominations.values() for node in nomination.nodes}
        if any(pod.is_terminating or pod.node in nominated for pod in changed):
            self._decided.clear()
        for pipeline in dict.fromkeys(pod.pipeline for pod in changed):
            key = _key(pipeline)
            if pipeline.arrival.name not in simulation.active:
                self.state.pipelines.pop(key, None)
            elif not pipeline.arrival.is_foreign:
                self.state.set_pipeline(key, self._running_pipeline(pipeline), self._now)
            if pipeline.arrival.name not in simulation.active or not self._is_waiting(pipeline):
                self.state.set_nomination(key, None)

    def _body(self, pod):
        arrival = pod.pipeline.arrival
        platform = self._simulation.nodes[pod.node].platform
        (option,) = _units(arrival, platform)[pod.stage].options
        requests = {
            name: f"{amount}m" for name, amount in option.reservation.amounts.items() if name != "pods"
        }
        body = objects.tenant(_uid(pod), pod.node, requests | {RESOURCES[platform]: pod.gpus})
        body["spec"]["priority"] = arrival.priority
        body["metadata"]["uid"] = _uid(pod)
        if not arrival.is_foreign:
            body["metadata"]["labels"] = {names.COMPONENT: "stage", names.PIPELINE: arrival.name}
        if pod.is_terminating:
            body["metadata"]["deletionTimestamp"] = _moment(self._simulation.now + DRAIN_SECONDS).isoformat()
        return body

    def _running_pipeline(self, pipeline):
        arrival = pipeline.arrival
        predecessors = {pod.predecessor for pod in pipeline.pods}
        replicas = []
        for pod in (pod for pod in self._bodies if pod.pipeline is pipeline):
            is_leaving = pod.is_terminating or pod in predecessors
            is_movable = arrival.is_movable and not is_leaving and not pod.is_starting
            unit = _units(arrival, self._simulation.nodes[pod.node].platform)[pod.stage]
            replica = RunningReplica(
                uid=_uid(pod),
                role=unit.name,
                locations=[(pod.node, occupants.object_id(self._bodies[pod]))],
                devices=pod.gpus,
                is_ready=not pod.is_starting,
                is_leaving=is_leaving,
                successor_units=[unit] if is_movable else (),
                neighbours=[_neighbour(pod)],
                moved_at=pod.predecessor and _moment(pod.bound_at),
                moved_from=[pod.predecessor.node] if pod.predecessor else (),
                predecessor=_uid(pod.predecessor) if pod.is_starting else None,
            )
            replicas.append(replica)
        return RunningPipeline(arrival.priority, replicas, {})


def _units(arrival, platform=None):
    """Return the unit of each stage, for all of the pipeline's platforms or for one."""
    return _build_units(arrival.shape, arrival.priority, (platform,) if platform else arrival.platforms)


@functools.cache
def _build_units(shape, priority, platforms):
    sizing = {stage: {"tensor_parallel_size": gpus} for stage, gpus in enumerate(shape)}
    manifest = objects.pipeline("demo", len(shape), sizing, platforms, priorityClassName=_class(priority))
    return states.for_pipeline(loader.parse(manifest), _SETTINGS, ObservedState())[0].units


def _lacking_stages(pipeline):
    """Return how many replicas each stage lacks."""
    arrival = pipeline.arrival
    lacking = Counter(dict.fromkeys(range(len(arrival.shape)), arrival.replicas))
    return lacking - Counter(pod.stage for pod in pipeline.pods if not pod.is_starting)


def _outline(nomination):
    """Return what other decisions, and the next one for its own pipeline, depend on."""
    return nomination and (nomination.nodes, nomination.waiting_for, nomination.displacements)


def _key(pipeline):
    return "default", pipeline.arrival.name


def _rank(pipeline):
    return -pipeline.arrival.priority, "", pipeline.arrival.time


def _class(priority):
    return f"priority-{priority}"


def _uid(pod):
    return f"pod-{pod.number}"


def _neighbour(pod):
    return Neighbour((pod.stage,), pod.node)


def _moment(seconds):
    return NOW + timedelta(seconds=seconds)
