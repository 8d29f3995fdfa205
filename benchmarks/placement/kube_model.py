"""Whether the model of kube-scheduler decides as the real one does, after each event of a short trace"""

import itertools
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from benchmarks.placement import clusters, most_allocated
from benchmarks.placement.clusters import BenchmarkCluster
from omnistage_api import Json
from omnistage_operator import kube
from tests.support import objects
from tests.support.scheduling import traces
from tests.support.scheduling.kube_scheduler import KubeScheduler
from tests.support.scheduling.simulation import Simulation

_PRIORITIES = (0, 10, 100)
_PODS = "/api/v1/namespaces/trace/pods"
_SETTLE_SECONDS = 0.4


class _PodState(NamedTuple):
    node: str | None = None
    nominated_node: str | None = None
    is_terminating: bool = False


def measure() -> Iterator[Json]:
    # A small fleet with too much load has many preemptions in few events.
    trace = traces.generate(seed=100, nodes=traces.fleet(4), count=32, load=4, priorities=_PRIORITIES)
    simulation = Simulation(trace)
    with clusters.started() as cluster, most_allocated.running(cluster.control_plane):
        cluster.set_nodes([objects.gpus(node.name, "H100", node.gpus) for node in trace.nodes])
        cluster.create_namespace("trace", security="privileged")
        for value in _PRIORITIES:
            body = {"metadata": {"name": f"priority-{value}"}, "value": value}
            cluster.http.post("/apis/scheduling.k8s.io/v1/priorityclasses", json=body).raise_for_status()
        comparison = _Comparison(cluster, simulation)
        simulation.run(comparison.step, batches=False)
    yield {
        "Trace": f"{len(trace.arrivals)} pipelines on {len(trace.nodes)} nodes",
        "Events with the same outcome": comparison.steps,
        "Pods bound": len(comparison.bound),
        "Pods preempted": len(simulation.evictions),
    }


class _Comparison:
    """Gives each event to both schedulers, and raises RuntimeError if a pod's state then differs."""

    def __init__(self, cluster: BenchmarkCluster, simulation: Any) -> None:
        self._http = cluster.http
        self._simulation = simulation
        self._model = KubeScheduler(simulation, self._break_tie_as_real_scheduler, self._is_still_waiting)
        self._real: dict[str, _PodState] = {}
        self._pod_numbers = itertools.count()
        self._newest_names: dict[tuple[Any, int], str] = {}
        """The name of the newest pod, by pipeline and stage."""
        self.bound: dict[Any, str] = {}
        """The name of each of the simulation's pods."""
        self.steps = 0

    def step(self) -> None:
        self._delete_ended_pods()
        self._create_missing_pods()
        self._wait_until_settled()
        self._model.schedule_pending_pods()
        self._start_bound_pods()
        differences = self._modelled_states().items() ^ self._real.items()
        if differences:
            modelled = dict(differences - self._real.items())
            real = dict(differences & self._real.items())
            raise RuntimeError(
                f"After {self.steps} events, the model has {modelled}, and the cluster {real}."
            )
        self.steps += 1

    def _break_tie_as_real_scheduler(self, pod: Any, nodes: list[str]) -> str:
        chosen = self._real[self._newest_names[pod.pipeline, pod.stage]].node
        return chosen if chosen in nodes else nodes[0]

    def _is_still_waiting(self, pod: Any) -> bool:
        """A sort key: of the pods of one priority, those that the real scheduler served come first."""
        real = self._real[self._newest_names[pod.pipeline, pod.stage]]
        return not (real.node or real.nominated_node)

    def _delete_ended_pods(self) -> None:
        modelled = self._modelled_states()
        for name, state in self._real.items():
            if name not in modelled:
                self._http.delete(f"{_PODS}/{name}", params={"gracePeriodSeconds": 0}).raise_for_status()
            elif modelled[name].is_terminating and not state.is_terminating:
                self._http.delete(f"{_PODS}/{name}").raise_for_status()

    def _create_missing_pods(self) -> None:
        for pod in self._model.create_missing_pods():
            name = f"pod-{next(self._pod_numbers)}"
            self._newest_names[pod.pipeline, pod.stage] = name
            body = objects.tenant(name, None, {objects.GPU: pod.gpus}, phase="Pending")
            body["spec"]["schedulerName"] = most_allocated.SCHEDULER_NAME
            body["spec"]["priorityClassName"] = f"priority-{pod.priority}"
            self._http.post(_PODS, json=body).raise_for_status()

    def _start_bound_pods(self) -> None:
        """Do what the kubelets would. kube-scheduler preempts the pods that started last."""
        for pod in itertools.chain.from_iterable(self._simulation.pods_by_node.values()):
            if pod not in self.bound:
                self.bound[pod] = self._newest_names[pod.pipeline, pod.stage]
                started = kube.timestamp(datetime.fromtimestamp(pod.number + 1, UTC))
                self._http.patch(
                    f"{_PODS}/{self.bound[pod]}/status",
                    json={"status": {"startTime": started}},
                    headers={"Content-Type": "application/merge-patch+json"},
                ).raise_for_status()

    def _wait_until_settled(self) -> None:
        """Wait until the scheduler has tried every pod, nothing changes, and no pod is in backoff."""
        previous = None
        while True:
            pods = self._http.get(_PODS).raise_for_status().json()["items"]
            self._real = {kube.name_of(pod): _state_of(pod) for pod in pods}
            if self._real == previous and all(kube.condition(pod, "PodScheduled") for pod in pods):
                break
            previous = self._real
            changed_at = time.time()
            time.sleep(_SETTLE_SECONDS)
        if not all(state.node for state in self._real.values()):
            # The scheduler rounds the end of a backoff up to a whole second.
            backoff_end = math.ceil(changed_at + most_allocated.BACKOFF_SECONDS)
            time.sleep(max(0, backoff_end - time.time()))

    def _modelled_states(self) -> dict[str, _PodState]:
        states = {}
        for pod in itertools.chain.from_iterable(self._simulation.pods_by_node.values()):
            states[self.bound[pod]] = _PodState(pod.node, is_terminating=pod.is_terminating)
        for key, pod in self._model.pending.items():
            states[self._newest_names[key]] = _PodState(nominated_node=pod.nominated_node)
        return states


def _state_of(pod: Json) -> _PodState:
    node = pod["spec"].get("nodeName")
    nominated_node = None if node else pod["status"].get("nominatedNodeName")
    return _PodState(node, nominated_node, kube.is_terminating(pod))
