"""A discrete-event simulation of pods on nodes. A scheduler acts on it after each event.

A pipeline serves while each of its stages has a pod. Only that time counts towards its lifetime, and all
other time since its arrival is its wait. So a preempted pipeline waits again, and then serves the rest.
"""

import heapq
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.scheduling.traces import MINUTE, Arrival

DRAIN_SECONDS = MINUTE
"""How long an evicted pod keeps its GPUs."""
MOVE_SECONDS = 10 * MINUTE
"""How long a moved pod keeps its GPUs beside those of its successor. This includes its drain."""


@dataclass(eq=False)
class Pipeline:
    """A pipeline that has arrived, with its pods and its totals so far."""

    arrival: Arrival
    pods: list["Pod"] = field(default_factory=list)
    """Its pods that are not terminating."""
    is_serving: bool = False
    starts: list["Start"] = field(default_factory=list)
    changed_at: float = 0
    """When the totals were last brought up to date."""
    served_seconds: float = 0
    wait_seconds: float = 0
    partial_gpu_seconds: float = 0
    """What its pods have held while it lacked a stage."""

    @property
    def missing_stages(self):
        present = {pod.stage for pod in self.pods}
        return [stage for stage in range(len(self.arrival.shape)) if stage not in present]


@dataclass(eq=False)
class Pod:
    """A pod that is bound to a node."""

    pipeline: Pipeline
    stage: int
    node: str
    gpus: int
    number: int
    """Its position in the order of binding."""
    bound_at: float
    predecessor: "Pod | None" = None
    """The pod that it replaces, if a move created it."""
    is_terminating: bool = False

    @property
    def is_starting(self):
        """Whether it is a successor, and its predecessor still serves."""
        return self.predecessor is not None and not self.predecessor.is_terminating

    @property
    def priority(self):
        return self.pipeline.arrival.priority


class Start(NamedTuple):
    """A moment at which a pipeline began to serve, and its nodes then."""

    time: float
    nodes: set[str]


class Eviction(NamedTuple):
    """The pods of one victim that were evicted together."""

    time: float
    pods: list[Pod]
    preemptor: Pipeline


class Move(NamedTuple):
    """The pod that a move created, and the waiting pipeline that the move was for."""

    successor: Pod
    beneficiary: Pipeline


class Simulation:
    """The state of a cluster in the course of a trace."""

    def __init__(self, trace):
        self.now = 0
        self.nodes = {node.name: node for node in trace.nodes}
        self.free = {node.name: node.gpus for node in trace.nodes}
        self.pods_by_node = {node.name: [] for node in trace.nodes}
        self.pipelines = [Pipeline(arrival, changed_at=arrival.time) for arrival in trace.arrivals]
        self.active = {}
        """By name, the pipelines that have arrived and not ended, oldest first."""
        self.evictions = []
        self.moves = []
        self._events = []
        self._event_numbers = itertools.count()
        self._pod_numbers = itertools.count()
        for pipeline in self.pipelines:
            self.call_at(pipeline.arrival.time, self._arrive, pipeline)

    def run(self, schedule, until=math.inf, batches=True):
        """Run until no event is left. `schedule` is called after the events of each moment.

        Without `batches` it is called after every event, even between the deletions of a pipeline's pods.
        """
        while self._events and self._events[0][0] <= until:
            self.now, _, callback, arguments = heapq.heappop(self._events)
            callback(*arguments)
            has_simultaneous_event = self._events and self._events[0][0] == self.now
            if not (batches and has_simultaneous_event):
                schedule()
        for pipeline in self.active.values():
            self._add_to_totals(pipeline)

    def call_at(self, time, callback=lambda: None, *arguments):
        """Add an event. One with no callback only has the scheduler called."""
        heapq.heappush(self._events, (time, next(self._event_numbers), callback, arguments))

    def bind(self, pipeline, stage, node):
        """Start a pod on a node, and return it."""
        gpus = pipeline.arrival.shape[stage]
        assert gpus <= self.free[node], f"{node} is overbooked by {pipeline.arrival.name} at {self.now} s."
        assert self.nodes[node].platform in pipeline.arrival.platforms
        pod = Pod(pipeline, stage, node, gpus, next(self._pod_numbers), self.now)
        self.free[node] -= gpus
        self.pods_by_node[node].append(pod)
        self._add_to_totals(pipeline)
        pipeline.pods.append(pod)
        self._update_serving(pipeline)
        return pod

    def evict(self, pods, preemptor):
        """Drain and delete pods of one pipeline. Another workload's pod does not drain."""
        self.evictions.append(Eviction(self.now, list(pods), preemptor))
        self._terminate(list(pods), None if pods[0].pipeline.arrival.is_foreign else DRAIN_SECONDS)
        self.call_at(self.now)

    def move(self, pod, node, beneficiary):
        """Start a successor of the pod on another node. The pipeline serves throughout."""
        successor = self.bind(pod.pipeline, pod.stage, node)
        successor.predecessor = pod
        self.moves.append(Move(successor, beneficiary))
        self.call_at(self.now + MOVE_SECONDS - DRAIN_SECONDS, self._finish_move, successor)

    def _finish_move(self, successor):
        if successor.is_starting and not successor.is_terminating:
            self._terminate([successor.predecessor], DRAIN_SECONDS)

    def _arrive(self, pipeline):
        self.active[pipeline.arrival.name] = pipeline

    def _end(self, pipeline, start_count):
        is_interrupted = not pipeline.is_serving or len(pipeline.starts) != start_count
        if not is_interrupted:
            del self.active[pipeline.arrival.name]
            self._terminate(list(pipeline.pods), 0)

    def _terminate(self, pods, seconds):
        """Delete the pods in an event after so many seconds, or at once if that is None."""
        for pod in pods:
            self._add_to_totals(pod.pipeline)
            pod.is_terminating = True
            pod.pipeline.pods.remove(pod)
            self._update_serving(pod.pipeline)
            if seconds is None:
                self._delete(pod)
            else:
                self.call_at(self.now + seconds, self._delete, pod)

    def _delete(self, pod):
        self.free[pod.node] += pod.gpus
        self.pods_by_node[pod.node].remove(pod)

    def _add_to_totals(self, pipeline):
        seconds = self.now - pipeline.changed_at
        pipeline.changed_at = self.now
        if pipeline.is_serving:
            pipeline.served_seconds += seconds
        else:
            pipeline.wait_seconds += seconds
            pipeline.partial_gpu_seconds += seconds * sum(pod.gpus for pod in pipeline.pods)

    def _update_serving(self, pipeline):
        was_serving = pipeline.is_serving
        pipeline.is_serving = not pipeline.missing_stages
        if pipeline.is_serving and not was_serving:
            pipeline.starts.append(Start(self.now, {pod.node for pod in pipeline.pods}))
            remaining = max(0, pipeline.arrival.lifetime - pipeline.served_seconds)
            self.call_at(self.now + remaining, self._end, pipeline, len(pipeline.starts))
