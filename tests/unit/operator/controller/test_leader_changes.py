"""The leader is killed before each write of a preemption or a move, and the next one must finish the job."""

import itertools
from typing import NamedTuple

import pytest

from tests.support.operator.fake_cluster import FakeCluster, cell, gang, gpu_node, on_virtual_time

pytestmark = pytest.mark.simulation


class Scenario(NamedTuple):
    """A pipeline that arrives in a full cluster. A leader that has lost track would also stop `spared`."""

    gpus: dict[str, int]
    running: dict[str, list[dict]]
    """The pipelines that start on each node."""
    arriving: dict
    stopped: list[str]


SCENARIOS = {
    "pipeline": Scenario(
        {"a": 2, "b": 2},
        {"a": [gang("victim", 1, 1, priority="low")], "b": [gang("spared", 2)]},
        gang("new", 2, priority="high"),
        ["victim@a"] * 2,
    ),
    "move": Scenario(
        {"a": 4, "b": 4, "c": 2},
        {"a": [gang("victim", 1)], "b": [gang("spared", 2, 2)]},
        gang("new", 4),
        ["victim@a"],
    ),
    "surplus replica": Scenario(
        {"a": 3, "b": 1},
        {"a": [gang("victim", 1, replicas=3)], "b": [gang("spared", 1)]},
        gang("new", 1, priority="high"),
        ["victim@a"],
    ),
    "two pipelines for a gang": Scenario(
        {"a": 2, "b": 2, "c": 2},
        {
            "a": [gang("victim", 2, priority="low")],
            "b": [gang("other", 2, priority="low")],
            "c": [gang("spared", 2)],
        },
        gang("new", 2, 2, priority="high"),
        ["other@b", "victim@a"],
    ),
    "a cell's move": Scenario(
        {"a": 4, "b": 4, "c": 3},
        {"a": [cell("victim")], "b": [gang("spared", 3, 1)]},
        gang("new", 4),
        ["victim@a"] * 2,
    ),
    "a move and a stop": Scenario(
        {"a": 3, "b": 1},
        {"a": [gang("moved", 1), gang("victim", 2)]},
        gang("new", 3, priority="high"),
        ["moved@a", "victim@a"],
    ),
}


async def objects_before(scenario):
    async with FakeCluster(*itertools.starmap(gpu_node, scenario.gpus.items())) as cluster:
        for node_name, pipelines in scenario.running.items():
            await cluster.apply_on(node_name, *pipelines)
    return cluster.objects.values()


class Outcome(NamedTuple):
    """What has happened to the pods, apart from those of a half-created cell, which never turn ready."""

    stopped: list[str]
    started: list[str]
    serving: set[str]
    pod_count: int


async def run(objects, scenario, kill_before_write=None, election_seconds=1):
    """Return the outcome of the scenario, and the number of writes that it took."""
    async with FakeCluster(*objects) as cluster:
        cluster.kill_before_write = kill_before_write
        cluster.election_seconds = election_seconds
        await cluster.apply(scenario.arriving)
    assert cluster.kill_before_write is None
    assert not cluster.changes("evicted")
    stopped = [change for change in cluster.history if change.action == "deleted" and change.was_ready]
    outcome = Outcome(
        stopped=sorted(f"{change.owner}@{change.node}" for change in stopped),
        started=sorted(cluster.changes("ready")),
        serving=cluster.serving(),
        pod_count=sum(kind == "Pod" for kind, _, _ in cluster.objects),
    )
    return outcome, cluster.writes


@pytest.mark.parametrize(
    ("name", "election_seconds"),
    [
        pytest.param(
            name, seconds, marks=() if name in ("pipeline", "move") and seconds == 1 else pytest.mark.slow
        )
        # The next leader starts while the victims drain, or after they have gone.
        for name, seconds in itertools.product(SCENARIOS, (1, 30))
    ],
)
@on_virtual_time
async def test_the_outcome_is_the_same_whichever_write_the_leader_dies_before(name, election_seconds):
    scenario = SCENARIOS[name]
    objects = await objects_before(scenario)
    expected, writes = await run(objects, scenario)
    assert (expected.stopped, "new" in expected.serving) == (scenario.stopped, True)
    for write in range(writes):
        found, _ = await run(objects, scenario, write, election_seconds)
        assert found == expected, f"Killed before write {write} of {writes}"
