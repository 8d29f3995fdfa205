"""Seeded histories of arrivals, deletions, edits and new leaders, run by the whole controller.

`FakeCluster` itself fails a history in which a GPU is given twice, or the cluster never comes to rest.
"""

import asyncio
import random

import pytest

from omnistage_operator import kube
from tests.support.operator.fake_cluster import PRIORITIES, FakeCluster, gang, gpu_node, on_virtual_time

pytestmark = pytest.mark.slow

NODES = "abc"
NODE_GPUS = 4
SHAPES = [(1,), (1,), (1, 1), (2,), (2, 1), (2, 2), (3,), (4,), (4, 2)]


def change_something(cluster, pipelines, dice, number):
    choice = dice.random()
    name = dice.choice(sorted(pipelines)) if pipelines else None
    if choice < 0.55 or not name:
        shape = dice.choice(SHAPES)
        priority = dice.choice([None, None, "low", "medium", "high"])
        pipelines[f"p{number}"] = shape, PRIORITIES.get(priority, 0)
        options = {"replicas": dice.choice([1, 1, 2]), "movable": dice.random() < 0.8}
        cluster.put(gang(f"p{number}", *shape, priority=priority, **options))
    elif choice < 0.75:
        del pipelines[name]
        cluster.delete(name)
    elif choice < 0.82:
        cluster.edit(name, model=f"model-{number}")
    elif choice < 0.9:
        for pod in cluster.stage_pods(name)[:1]:
            cluster.remove("Pod", kube.name_of(pod))
    else:
        cluster.kill_before_write = cluster.writes + dice.randrange(30)


@pytest.mark.parametrize("seed", range(12))
@on_virtual_time
async def test_at_rest_no_pipeline_is_partial_and_the_highest_priority_does_not_wait_for_lower_ones(seed):
    dice = random.Random(seed)
    pipelines = {}
    async with FakeCluster(*(gpu_node(name, NODE_GPUS) for name in NODES)) as cluster:
        cluster.watch_seconds |= {kind: dice.choice([0, 0.3, 2]) for kind in ("Pod", "OmniPipeline")}
        for number in range(24):
            change_something(cluster, pipelines, dice, number)
            await asyncio.sleep(dice.choice([0, 0.5, 2, 5, 12, 20]))
        await cluster.settle()
        history = list(cluster.history)
        await asyncio.sleep(150)
        assert cluster.history == history
        assert not cluster.changes("evicted")

    for name, (shape, priority) in pipelines.items():
        if name in cluster.serving():
            continue
        assert not cluster.stage_pods(name), cluster.status(name)
        others = [other for other in pipelines if other != name and pipelines[other][1] >= priority]
        used = {node for other in others for node in cluster.nodes_of(other)}
        queues = (cluster.status(other).get("queue", {}) for other in others)
        used |= {found["node"] for queue in queues for found in queue.get("reservations", [])}
        assert len(NODES) - len(used) < len(shape), cluster.status(name)
