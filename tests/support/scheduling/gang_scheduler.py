"""A model of a gang scheduler with bin packing and preemption of whole gangs, such as Volcano or Kueue."""

from tests.support.scheduling.vendor_choice import VendorChoice, best_fit


class GangScheduler:
    """Starts all the pods of a pipeline or none, in order of priority and then of age.

    With `backfills`, a pipeline that does not fit lets those behind it start, as in Kueue's `BestEffortFIFO`.
    Without, it blocks those that wait for the same vendor, as in `StrictFIFO`.
    """

    def __init__(self, simulation, backfills):
        self._simulation = simulation
        self._backfills = backfills
        self._vendors = VendorChoice(simulation)

    def schedule(self):
        simulation = self._simulation
        waiting = [pipeline for pipeline in simulation.active.values() if not pipeline.is_serving]
        # This counts terminating pods as gone, and the gangs that wait for them as started.
        free_soon = dict(simulation.free)
        for pods in simulation.pods_by_node.values():
            _release(free_soon, [pod for pod in pods if pod.is_terminating])
        blocked = set()
        for pipeline in sorted(waiting, key=lambda pipeline: -pipeline.arrival.priority):
            nodes = self._vendors.nodes_for(pipeline)
            demand = nodes[0], pipeline.arrival.shape if self._backfills else None
            if demand not in blocked and not self._admit(pipeline, nodes, free_soon):
                blocked.add(demand)

    def _admit(self, pipeline, nodes, free_soon):
        """Start the pipeline, or keep the GPUs of terminating pods for it. Return False if it cannot fit."""
        simulation = self._simulation
        shape = pipeline.arrival.shape
        free_now = {node: min(simulation.free[node], free_soon[node]) for node in nodes}
        node_by_stage = best_fit(shape, nodes, free_now)
        if node_by_stage:
            for stage, node in node_by_stage.items():
                simulation.bind(pipeline, stage, node)
        else:
            for victim in self._select_victims(pipeline, nodes, free_soon):
                _release(free_soon, victim.pods)
                simulation.evict(victim.pods, pipeline)
            node_by_stage = best_fit(shape, nodes, free_soon)
        for stage, node in (node_by_stage or {}).items():
            free_soon[node] -= shape[stage]
        return node_by_stage is not None

    def _select_victims(self, pipeline, nodes, free_soon):
        """Take the lowest and newest pipelines until the gang fits, then reprieve each that can stay."""
        arrival = pipeline.arrival
        candidates = [
            other
            for other in self._simulation.active.values()
            if other.is_serving and other.arrival.priority < arrival.priority
        ]
        candidates.sort(key=lambda other: (other.arrival.priority, -other.starts[-1].time))
        free = dict(free_soon)
        victims = []
        while not best_fit(arrival.shape, nodes, free):
            if not candidates:
                return []
            victims.append(candidates.pop(0))
            _release(free, victims[-1].pods)
        for victim in reversed(victims[:-1]):
            _release(free, victim.pods, sign=-1)
            if best_fit(arrival.shape, nodes, free):
                victims.remove(victim)
            else:
                _release(free, victim.pods)
        return victims


def _release(free, pods, sign=1):
    for pod in pods:
        free[pod.node] += sign * pod.gpus
