"""Properties of the scheduling decisions, in simulations of seeded random fleets and traces."""

import functools
import itertools
import random
from collections import Counter
from typing import NamedTuple

import pytest

from omnistage_operator.capacity import amounts
from tests.support.scheduling.gang_scheduler import GangScheduler
from tests.support.scheduling.omnistage_scheduler import RESOURCES, OmnistageScheduler
from tests.support.scheduling.simulation import Pod, Simulation
from tests.support.scheduling.traces import HOUR, MINUTE, Arrival, Node, Trace

pytestmark = pytest.mark.simulation

SHAPES = [(1,), (1,), (1,), (1, 1), (2,), (2,), (3,), (1, 2), (2, 2), (4,), (2, 4), (1, 1, 2), (8,)]
FOR_EVER = 10_000 * HOUR


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]


def random_nodes(dice):
    """The first two nodes have 8 GPUs, so that every shape could fit."""
    nodes = [Node("n0"), Node("n1")]
    for index in range(2, dice.randint(3, 5)):
        nodes.append(Node(f"n{index}", dice.choice([2, 4, 8]), dice.choice(["cuda", "cuda", "rocm"])))
    return nodes


def random_trace(seed, count=40):
    """Pipelines and other workloads' pods of all kinds, which ask for a little more than there is."""
    dice = random.Random(seed)
    nodes = random_nodes(dice)
    gpus = sum(node.gpus for node in nodes)
    priorities = dice.choice([[0, 0, 0, 10], [0, 0, 10, 100], [-5, 0, 0, 0, 10]])
    arrivals = []
    time = 0
    for index in range(count):
        time += dice.expovariate(gpus / (3.5 * HOUR))
        shape = dice.choice(SHAPES)
        is_foreign = len(shape) == 1 and dice.random() < 0.15
        arrival = Arrival(
            name=f"p{index}",
            time=time,
            lifetime=dice.expovariate(1 / HOUR),
            shape=shape,
            priority=dice.choice(priorities),
            platforms=dice.choice([("cuda",), ("cuda", "rocm"), ("rocm", "cuda")]),
            replicas=1 if is_foreign or sum(shape) > 2 else dice.choice([1, 1, 2, 3]),
            is_movable=dice.random() < 0.8,
            is_foreign=is_foreign,
        )
        arrivals.append(arrival)
    return Trace(nodes, arrivals)


class Preemption(NamedTuple):
    arrival: Arrival
    missing_stages: list[int]
    gpus: Counter
    """By node, what was free or terminating before it, and not reserved."""
    victims: list[list[Pod]]


class ObservedSimulation(Simulation):
    """A simulation of Omnistage's scheduler that groups the evictions of each decision."""

    def __init__(self, trace):
        super().__init__(trace)
        self.scheduler = OmnistageScheduler(self)
        self.preemptions = {}
        self._binds = 0

    def bind(self, *arguments):
        self._binds += 1
        return super().bind(*arguments)

    def evict(self, pods, preemptor):
        first = Preemption(preemptor.arrival, preemptor.missing_stages, self._unreserved_gpus(preemptor), [])
        self.preemptions.setdefault((self.now, preemptor, self._binds), first).victims.append(list(pods))
        super().evict(pods, preemptor)

    def _unreserved_gpus(self, preemptor):
        gpus = Counter(self.free)
        for pod in itertools.chain.from_iterable(self.pods_by_node.values()):
            gpus[pod.node] += pod.gpus if pod.is_terminating else 0
        state = self.scheduler.state
        others = [one for (_, name), one in state.nominations.items() if name != preemptor.arrival.name]
        # It may take the capacity that is reserved for a lower priority.
        for reservation in state.reserved(
            [one for one in others if -one.rank[0] >= preemptor.arrival.priority]
        ):
            resource = RESOURCES[self.nodes[reservation.node].platform]
            gpus[reservation.node] -= reservation.amounts[resource] // amounts.UNIT
        return gpus


@functools.cache
def simulated(seed):
    simulation = ObservedSimulation(random_trace(seed))
    simulation.run(simulation.scheduler.schedule, until=200 * HOUR)
    return simulation


def fits(sizes, gpus_by_node):
    """Try every assignment of pods of these sizes to nodes."""
    for nodes in itertools.product(gpus_by_node, repeat=len(sizes)):
        wanted = Counter()
        for node, size in zip(nodes, sizes, strict=True):
            wanted[node] += size
        if all(size <= gpus_by_node[node] for node, size in wanted.items()):
            return True
    return False


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_no_node_is_overbooked_and_every_pipeline_serves_its_lifetime(seed):
    # The simulation itself asserts that each pod fits on its node.
    assert not simulated(seed).active


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_no_victim_could_have_been_spared(seed):
    simulation = simulated(seed)
    for arrival, missing_stages, gpus, victims in simulation.preemptions.values():
        # A pipeline that serves preempts for one further replica, which is at most this large.
        sizes = [arrival.shape[stage] for stage in missing_stages] or [max(arrival.shape)]
        for spared in victims:
            freed = gpus.copy()
            for pod in (pod for victim in victims if victim is not spared for pod in victim):
                freed[pod.node] += pod.gpus
            usable = {
                node: freed[node] for node in freed if simulation.nodes[node].platform in arrival.platforms
            }
            assert not fits(sizes, usable), f"{arrival} did not need to evict {spared[0].pipeline.arrival}."


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_only_what_the_rules_allow_is_evicted_or_moved(seed):
    simulation = simulated(seed)
    for eviction in simulation.evictions:
        assert eviction.pods[0].priority < eviction.preemptor.arrival.priority
        assert not any(pod.pipeline is eviction.preemptor for pod in eviction.pods)
    for successor, beneficiary in simulation.moves:
        assert successor.priority <= beneficiary.arrival.priority
        assert successor.pipeline.arrival.is_movable
        old_node, new_node = (simulation.nodes[pod.node] for pod in (successor.predecessor, successor))
        assert old_node.platform == new_node.platform


def test_the_random_traces_have_every_kind_of_displacement():
    simulations = [simulated(seed) for seed in range(6)]
    victims = [eviction.pods for simulation in simulations for eviction in simulation.evictions]
    arrivals = [(pods[0].pipeline.arrival, len(pods)) for pods in victims]
    assert any(simulation.moves for simulation in simulations)
    assert any(arrival.is_foreign for arrival, _ in arrivals)
    assert any(arrival.replicas > 1 and count < len(arrival.shape) for arrival, count in arrivals)
    assert any(count > 1 for _, count in arrivals)


def stream_of_small_pipelines(seed, hours):
    """One large pipeline among small ones of no higher priority, which keep the fleet nearly full.

    Each small one runs for at most an hour, and is followed at once by another.
    """
    dice = random.Random(seed)
    nodes = [Node("n0"), Node("n1", dice.choice([2, 4, 8]))]
    movable_share = dice.choice([0, 0.5, 1])
    arrivals = [Arrival("large", 2 * HOUR, MINUTE, dice.choice([(8,), (2, 6), (2, 8)]))]
    for lane in range(sum(node.gpus for node in nodes) // 2):
        time = dice.uniform(0, HOUR)
        while time < hours * HOUR:
            lifetime = dice.uniform(0.5, 1) * HOUR
            is_movable = dice.random() < movable_share
            arrivals.append(Arrival(f"p{lane}-{time}", time, lifetime, (2,), is_movable=is_movable))
            time += lifetime + 1
    return Trace(nodes, sorted(arrivals, key=lambda arrival: arrival.time))


def large_pipeline_starts(trace, make_scheduler, hours):
    simulation = Simulation(trace)
    (large,) = (pipeline for pipeline in simulation.pipelines if pipeline.arrival.name == "large")
    schedule = make_scheduler(simulation).schedule
    for hour in range(hours):
        simulation.run(schedule, until=hour * HOUR)
        if large.starts:
            return True
    return False


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_a_large_pipeline_starts_although_small_ones_keep_arriving(seed):
    hours = 48
    trace = stream_of_small_pipelines(seed, hours)
    assert not large_pipeline_starts(trace, functools.partial(GangScheduler, backfills=True), hours)
    assert large_pipeline_starts(trace, OmnistageScheduler, hours)


@pytest.mark.parametrize("seed", seeds(4, 100))
def test_the_cluster_comes_to_rest(seed):
    trace = random_trace(seed, count=30)
    last_arrival = trace.arrivals[-1].time
    # The earlier pipelines end, and leave the fleet fragmented. The others stay, and not all of them fit.
    arrivals = trace.arrivals[:12] + [one._replace(lifetime=FOR_EVER) for one in trace.arrivals[12:]]
    simulation = Simulation(trace._replace(arrivals=arrivals))
    simulation.run(OmnistageScheduler(simulation).schedule, until=last_arrival + 48 * HOUR)
    times = [eviction.time for eviction in simulation.evictions]
    times += [move.successor.bound_at for move in simulation.moves]
    assert max(times, default=0) < last_arrival + 24 * HOUR


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_defragmentation_moves_no_replica_back(seed):
    for successor, beneficiary in simulated(seed).moves:
        predecessor = successor.predecessor
        # A move in place of an eviction may go anywhere.
        if predecessor.predecessor and successor.priority == beneficiary.arrival.priority:
            assert successor.node != predecessor.predecessor.node
            assert successor.bound_at - predecessor.bound_at >= HOUR
