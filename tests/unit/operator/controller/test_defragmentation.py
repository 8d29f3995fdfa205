"""Defragmentation by the whole controller, with several pipelines in a cluster in memory."""

import asyncio
import contextlib

import pytest

from omnistage_operator import kube
from tests.support.objects import NPU
from tests.support.operator.fake_cluster import FakeCluster, cell, gang, gpu_node, on_virtual_time

pytestmark = pytest.mark.simulation

MOVE = ["created small@b", "ready small@b", "deleted small@a", "gone small@a"]
START = ["created large@a", "ready large@a"]


@contextlib.asynccontextmanager
async def fragmented(small=None, other_node=None, **values):
    """Yield a cluster in which `small` is on the only node that a stage of 4 GPUs could have."""
    async with FakeCluster(gpu_node("a", 4), other_node or gpu_node("b", 2), **values) as cluster:
        await cluster.apply_on("a", small or gang("small", 1))
        cluster.history.clear()
        yield cluster


def impatient():
    """Return `small` with a deadline, after which a move is abandoned."""
    manifest = gang("small", 1)
    manifest["spec"]["rollout"] = {"deadlineSeconds": 60}
    return manifest


def all_changes(cluster):
    return cluster.changes("created", "ready", "deleted", "evicted", "gone")


@on_virtual_time
async def test_the_successor_is_ready_before_its_predecessor_drains_and_the_pipeline_serves_throughout():
    reasons = {"small": set(), "large": set()}

    async def record(method, path, body):
        reasons["small"].add(cluster.reason("small", "Ready"))
        reasons["large"].add(cluster.reason("large", "Placed"))

    async with fragmented() as cluster:
        cluster.before_request = record
        await cluster.apply(gang("large", 4))
        assert all_changes(cluster) == MOVE + START
        assert reasons == {"small": {"Serving"}, "large": {None, "Defragmenting", "Placed"}}
        assert "preemption" not in cluster.status("small")


@pytest.mark.parametrize(
    "options",
    [
        {"small": gang("small", 1, movable=False)},
        {"defragmentation": {"enabled": False}},
        {"small": gang("small", 1, priority="medium")},
        {"small": gang("small", 1, on=["cuda", "npu"]), "other_node": gpu_node("b", 2, NPU)},
        {"small": gang("small", 1, 2)},
    ],
    ids=[
        "movable: false",
        "the Helm value",
        "a higher priority",
        "only another vendor",
        "room for only a part",
    ],
)
@on_virtual_time
async def test_nothing_is_moved_with(options):
    async with fragmented(**options) as cluster:
        await cluster.apply(gang("large", 4))
        assert all_changes(cluster) == []


@on_virtual_time
async def test_only_the_stage_that_is_in_the_way_moves():
    async with fragmented(gang("small", 1, 1)) as cluster:
        await cluster.apply(gang("large", 3))
        assert all_changes(cluster) == MOVE + START


@on_virtual_time
async def test_a_cell_moves_as_a_whole():
    async with fragmented(cell("small")) as cluster:
        await cluster.apply(gang("large", 3))
        assert cluster.changes("ready", "deleted")[:4] == ["ready small@b"] * 2 + ["deleted small@a"] * 2
        assert cluster.serving() == {"small", "large"}


@on_virtual_time
async def test_a_replica_is_moved_only_once_it_has_no_retained_work():
    async with fragmented() as cluster:
        cluster.retained = lambda pod: 1
        await cluster.apply(gang("large", 4))
        assert all_changes(cluster) == []
        cluster.retained = lambda pod: 0
        await cluster.until(lambda: "large" in cluster.serving(), seconds=1200)
        assert all_changes(cluster) == MOVE + START


@on_virtual_time
async def test_a_replica_that_gains_retained_work_while_its_successor_starts_is_not_stopped():
    async with fragmented(impatient()) as cluster:
        cluster.put(gang("large", 4))
        await cluster.until(lambda: cluster.changes("created"))
        cluster.retained = lambda pod: int(pod.node == "a")
        await cluster.until(lambda: cluster.changes("deleted"), seconds=300)
        assert cluster.changes("ready", "deleted") == ["ready small@b", "deleted small@b"]


@on_virtual_time
async def test_another_replica_is_moved_if_the_cheapest_has_retained_work():
    async with FakeCluster(gpu_node("a", 5), gpu_node("b", 2)) as cluster:
        await cluster.apply_on("a", gang("small", 1), gang("idle", 2))
        cluster.retained = lambda pod: int(pod.name.startswith("small"))
        cluster.put(gang("large", 3))
        await cluster.until(lambda: "large" in cluster.serving())
        assert cluster.changes("deleted") == ["deleted idle@a"]


@on_virtual_time
async def test_a_successor_that_never_turns_ready_is_given_up_and_its_predecessor_serves_on():
    async with fragmented(impatient()) as cluster:
        cluster.never_ready = lambda pod: pod.node == "b"
        cluster.put(gang("large", 4))
        await cluster.until(lambda: cluster.changes("deleted"), seconds=300)
        await asyncio.sleep(60)
        assert cluster.changes("created", "deleted") == ["created small@b", "deleted small@b"]
        assert cluster.serving() == {"small"}


@on_virtual_time
async def test_a_successor_that_admission_rejects_leaves_its_predecessor_serving():
    async with fragmented() as cluster:
        cluster.rejection = lambda pod: pod["metadata"]["name"].startswith("small") and "A webhook denied it."
        cluster.put(gang("large", 4))
        await asyncio.sleep(120)
        assert all_changes(cluster) == []
        assert cluster.serving() == {"small"}


@on_virtual_time
async def test_a_move_leaves_one_replica_if_the_waiting_pipeline_is_deleted_midway():
    async with fragmented() as cluster:
        cluster.put(gang("large", 4))
        await cluster.until(lambda: cluster.changes("created"))
        cluster.delete("large")
        await cluster.settle()
        assert len(cluster.stage_pods("small")) == 1
        assert cluster.serving() == {"small"}


@pytest.mark.parametrize("change", ["deleted", "edited", "scaled to two"])
@on_virtual_time
async def test_the_waiting_pipeline_starts_though_the_moving_pipeline_is(change):
    async with fragmented() as cluster:
        cluster.put(gang("large", 4))
        await cluster.until(lambda: cluster.changes("created"))
        if change == "deleted":
            cluster.delete("small")
        elif change == "edited":
            cluster.edit("small", model="other")
        else:
            cluster.scale("small", 2)
        await cluster.until(lambda: "large" in cluster.serving())
        await cluster.settle()
        assert (
            cluster.nodes_of("small") == {"deleted": [], "edited": ["b"], "scaled to two": ["b", "b"]}[change]
        )


@pytest.mark.slow
@pytest.mark.parametrize("has_new_leader", [False, True], ids=["one leader", "a new leader"])
@on_virtual_time
async def test_no_more_replicas_are_moved_in_an_hour_than_the_helm_value_allows(has_new_leader):
    nodes = gpu_node("a", 4), gpu_node("b", 4), gpu_node("c", 2)
    async with FakeCluster(*nodes, defragmentation={"maxMovesPerHour": 1}) as cluster:
        await cluster.apply_on("a", gang("one", 1))
        await cluster.apply_on("b", gang("two", 1))
        await cluster.apply(gang("first", 4))
        if has_new_leader:
            cluster.kill_leader()
        await cluster.apply(gang("second", 4))
        await cluster.until(lambda: {"first", "second"} <= cluster.serving(), seconds=7200)
        first, second = (change.seconds for change in cluster.history if change.action == "deleted")
        assert second - first > 3500


@on_virtual_time
async def test_a_replica_is_not_moved_straight_back():
    async with fragmented(other_node=gpu_node("b", 3)) as cluster:
        await cluster.apply(gang("large", 4))
        cluster.delete("large")
        await cluster.apply(gang("pair", 3, 3))
        assert cluster.nodes_of("small") == ["b"]


@on_virtual_time
async def test_a_neighbour_replaces_its_lost_pod_while_a_replica_is_being_moved_from_its_node():
    async with FakeCluster(gpu_node("a", 4), gpu_node("b", 1)) as cluster:
        await cluster.apply_on("a", gang("neighbour", 2), gang("small", 1))
        cluster.never_ready = lambda pod: pod.node == "b"
        await cluster.apply(gang("large", 2))
        assert cluster.status("large")["queue"]["waitingFor"] == "Moves"
        (pod,) = cluster.stage_pods("neighbour")
        cluster.remove("Pod", kube.name_of(pod))
        await cluster.settle()
        assert cluster.nodes_of("neighbour") == ["a"]


@on_virtual_time
async def test_a_moved_pipeline_is_told_where_to_and_why():
    async with fragmented() as cluster:
        cluster.put(gang("large", 4))
        await cluster.until(lambda: cluster.reason("small", "Progressing") == "Moving")
        message = kube.condition(cluster.pipeline("small"), "Progressing")["message"]
        await cluster.settle()
        (successor,) = cluster.status("small")["pods"]
    for text in (message, successor["why"]):
        assert "moved from a to b, so that a waiting pipeline fits" in text
        assert "placement.movable: false" in text
