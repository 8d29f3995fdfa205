"""A model of kube-scheduler that scores only by `MostAllocated` on GPUs, with its default preemption.

Each stage is a Deployment of one pod. So an evicted pod is replaced at once by one at the back of the queue,
and the other stages of its pipeline keep their GPUs. The `kube_model` benchmark checks the model against the
real scheduler.
"""

from dataclasses import dataclass

from tests.support.scheduling.simulation import Pipeline
from tests.support.scheduling.vendor_choice import VendorChoice


@dataclass(eq=False)
class PendingPod:
    """A pod that has no node yet."""

    pipeline: Pipeline
    stage: int
    gpus: int
    priority: int
    nodes: list[str]
    """The nodes that it may use."""
    nominated_node: str | None = None


class KubeScheduler:
    """Binds pods one by one, in order of priority and then of age. One that does not fit blocks no other."""

    def __init__(self, simulation, break_tie=lambda pod, nodes: nodes[0], queue_key=lambda pod: 0):
        """`break_tie` chooses among the nodes with the best score. The real scheduler does so at random.

        `queue_key` orders the pods of one priority before their age does. The real scheduler orders them by
        their last attempt, which often but not always keeps the order of their age.
        """
        self._queue_key = queue_key
        self._simulation = simulation
        self._break_tie = break_tie
        self._vendors = VendorChoice(simulation)
        self.pending = {}
        """By pipeline and stage, oldest first."""
        self._nominated = []

    def schedule(self):
        self.create_missing_pods()
        self.schedule_pending_pods()

    def create_missing_pods(self):
        """Do what the Deployments' controllers would, and return the new pods."""
        created = []
        for pipeline in self._simulation.active.values():
            if pipeline.is_serving:
                continue
            arrival = pipeline.arrival
            for stage in pipeline.missing_stages:
                if (pipeline, stage) not in self.pending:
                    nodes = self._vendors.nodes_for(pipeline)
                    pod = PendingPod(pipeline, stage, arrival.shape[stage], arrival.priority, nodes)
                    self.pending[pipeline, stage] = pod
                    created.append(pod)
        return created

    def schedule_pending_pods(self):
        # Trying a pod like one that has just failed would only take time.
        failed = set()
        for pod in sorted(self.pending.values(), key=lambda pod: (-pod.priority, self._queue_key(pod))):
            kind = pod.gpus, pod.priority, pod.nodes[0]
            if pod.nominated_node:
                failed.clear()
            if kind in failed or self._bind(pod):
                continue
            self._preempt(pod)
            if not pod.nominated_node:
                failed.add(kind)

    def _available(self, pod, node):
        """Return the node's free GPUs, less those of the nominated pods that this pod must yield to."""
        available = self._simulation.free[node]
        for other in self._nominated:
            if other is not pod and other.nominated_node == node and other.priority >= pod.priority:
                available -= other.gpus
        return available

    def _bind(self, pod):
        fitting = [node for node in pod.nodes if self._available(pod, node) >= pod.gpus]
        if not fitting:
            return False
        if pod.nominated_node in fitting:
            fitting = [pod.nominated_node]
        scores = {node: self._score(pod, node) for node in fitting}
        best_score = max(scores.values())
        node = self._break_tie(pod, [node for node in fitting if scores[node] == best_score])
        self._nominate(pod, None)
        del self.pending[pod.pipeline, pod.stage]
        self._simulation.bind(pod.pipeline, pod.stage, node)
        return True

    def _score(self, pod, node):
        total = self._simulation.nodes[node].gpus
        return 100 * (total - self._simulation.free[node] + pod.gpus) // total

    def _preempt(self, pod):
        on_nominated_node = self._simulation.pods_by_node.get(pod.nominated_node, ())
        if any(other.is_terminating and other.priority < pod.priority for other in on_nominated_node):
            return
        victims_by_node = {node: self._select_victims(pod, node) for node in pod.nodes}
        candidates = [node for node in pod.nodes if victims_by_node[node]]
        node = min(candidates, key=lambda node: _cost(victims_by_node[node]), default=None)
        self._nominate(pod, node)
        for victim in victims_by_node.get(node, ()):
            if not victim.is_terminating:
                self._simulation.evict([victim], pod.pipeline)
        for other in list(self._nominated):
            if other.nominated_node == node and other.priority < pod.priority:
                self._nominate(other, None)

    def _select_victims(self, pod, node):
        """Assume that all pods of lower priority are gone, then reprieve each that fits, highest first."""
        lower = [other for other in self._simulation.pods_by_node[node] if other.priority < pod.priority]
        spare = self._available(pod, node) + sum(other.gpus for other in lower) - pod.gpus
        if spare < 0:
            return []
        victims = []
        for other in sorted(lower, key=lambda other: (-other.priority, other.number)):
            if other.gpus <= spare:
                spare -= other.gpus
            else:
                victims.append(other)
        return victims

    def _nominate(self, pod, node):
        pod.nominated_node = node
        self._nominated = [other for other in self._nominated if other is not pod]
        if node:
            self._nominated.append(pod)


def _cost(victims):
    """Prefer a low highest priority, few victims, a low sum of priorities, and then a late start."""
    highest = victims[0]
    return highest.priority, len(victims), sum(victim.priority for victim in victims), -highest.number
