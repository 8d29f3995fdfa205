"""The traces, the modelled schedulers and the measures of the `trace` benchmark."""

import functools

import pytest

from benchmarks.figures import Spread
from benchmarks.placement import trace_measures
from tests.support.scheduling import traces
from tests.support.scheduling.gang_scheduler import GangScheduler
from tests.support.scheduling.kube_scheduler import KubeScheduler
from tests.support.scheduling.omnistage_scheduler import OmnistageScheduler
from tests.support.scheduling.simulation import Simulation
from tests.support.scheduling.traces import HOUR, MINUTE, Arrival, Trace

STRICT = functools.partial(GangScheduler, backfills=False)
BACKFILL = functools.partial(GangScheduler, backfills=True)


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr(trace_measures, "WARM_UP_PIPELINES", 0)


def simulate(scheduler, *arrivals):
    simulation = Simulation(Trace(traces.fleet(2), list(arrivals)))
    simulation.run(scheduler(simulation).schedule)
    return simulation


def minutes_waited(simulation):
    return [round(pipeline.wait_seconds / MINUTE) for pipeline in simulation.pipelines]


def test_a_trace_asks_for_its_load():
    arrivals = traces.generate(0, traces.fleet(16), 20_000, load=0.8).arrivals
    gpu_seconds = sum(sum(arrival.shape) * arrival.lifetime for arrival in arrivals)
    assert gpu_seconds / (128 * arrivals[-1].time) == pytest.approx(0.8, rel=0.05)


@pytest.mark.parametrize(
    ("scheduler", "waits"),
    [(KubeScheduler, [540, 0]), (BACKFILL, [540, 0]), (STRICT, [540, 480]), (OmnistageScheduler, [10, 0])],
)
def test_waits_on_two_half_full_nodes(scheduler, waits):
    simulation = simulate(
        scheduler,
        Arrival("first", 0, 10 * HOUR, (4,)),
        Arrival("brief", 0, MINUTE, (4,)),
        Arrival("second", 0, 10 * HOUR, (4,)),
        Arrival("large", HOUR, MINUTE, (8,)),
        Arrival("small", 2 * HOUR, MINUTE, (1,)),
    )
    assert minutes_waited(simulation)[3:] == waits


def test_a_pipeline_that_never_starts_has_waited_until_the_end():
    simulation = simulate(BACKFILL, Arrival("huge", 0, HOUR, (8, 8, 8)), Arrival("other", 0, HOUR, (8,)))
    assert minutes_waited(simulation) == [60, 0]


@pytest.mark.parametrize(
    ("scheduler", "evicted", "held"), [(KubeScheduler, 8, 8), (BACKFILL, 0, 0), (OmnistageScheduler, 0, 0)]
)
def test_only_kube_scheduler_evicts_for_half_a_pipeline(scheduler, evicted, held):
    simulation = simulate(
        scheduler,
        Arrival("high", 0, 2 * HOUR + MINUTE, (8,), priority=100),
        Arrival("low", 0, 1.5 * HOUR, (8,)),
        Arrival("preemptor", HOUR, HOUR, (8, 8), priority=100),
    )
    measures = trace_measures.of_simulation(simulation)
    assert measures[trace_measures.EVICTED_TO_NO_PURPOSE] == evicted
    assert measures[trace_measures.HELD_BY_PARTIAL] == held


def test_the_ratio_of_sums_lies_within_an_interval_of_the_pairs():
    spread = Spread.of_ratio_of_sums([1, 2, 9, 4], [10, 10, 10, 10])
    assert 0.1 < spread.least < spread.median == 0.4 < spread.most < 0.9
