"""The reservation of the first pipeline in the queue, with the whole controller in a cluster in memory."""

import asyncio
import contextlib

import pytest

from omnistage_operator import kube
from tests.support.objects import GPU, tenant
from tests.support.operator.fake_cluster import FakeCluster, gang, gpu_node, on_virtual_time

pytestmark = pytest.mark.simulation


@contextlib.asynccontextmanager
async def reserved_node(*others):
    """Yield a cluster in which `large` waits for a node of 4 GPUs. Two pipelines use one each."""
    async with FakeCluster(gpu_node("a", 4), *others) as cluster:
        await cluster.apply_on("a", gang("one", 1, movable=False), gang("two", 1, movable=False))
        await cluster.apply(gang("large", 4))
        yield cluster


def reserved_nodes(cluster, name):
    return [found["node"] for found in cluster.status(name)["queue"].get("reservations", [])]


@pytest.mark.parametrize("has_new_leaders", [False, True], ids=["one leader", "new leaders"])
@on_virtual_time
async def test_later_small_pipelines_do_not_starve_a_large_one(has_new_leaders):
    async with reserved_node() as cluster:
        queue = cluster.status("large")["queue"]
        assert (queue["position"], queue["waitingFor"]) == (1, "Reservation")
        for name in ("one", "two"):
            assert reserved_nodes(cluster, "large") == ["a"]
            assert cluster.status("large")["queue"]["since"] == queue["since"]
            if has_new_leaders:
                cluster.kill_leader()
            cluster.delete(name)
            await cluster.apply(gang(f"after-{name}", 1))
        assert cluster.serving() == {"large"}
        assert cluster.changes("created") == ["created one@a", "created two@a", "created large@a"]


@on_virtual_time
async def test_a_small_pipeline_starts_where_it_cannot_delay_the_large_one():
    async with reserved_node(gpu_node("b", 2)) as cluster:
        await cluster.apply(gang("small", 2))
        assert cluster.nodes_of("small") == ["b"]


@on_virtual_time
async def test_a_higher_priority_takes_reserved_devices():
    async with reserved_node() as cluster:
        await cluster.apply(gang("patient", 2, priority="patient"))
        assert cluster.nodes_of("patient") == ["a"]


@on_virtual_time
async def test_a_pipeline_that_could_never_fit_leaves_the_reservation_to_the_next():
    async with FakeCluster(gpu_node("a", 2), tenant("batch", "a", {GPU: 1})) as cluster:
        await cluster.apply(gang("impossible", 8), gang("large", 2), gang("small", 1))
        assert [reserved_nodes(cluster, name) for name in ("impossible", "large")] == [[], ["a"]]
        assert not cluster.serving()


@pytest.mark.parametrize("change", ["deleted", "suspended"])
@on_virtual_time
async def test_a_reservation_is_released_when_its_pipeline_is(change):
    async with reserved_node() as cluster:
        await cluster.apply(gang("small", 1))
        assert not cluster.nodes_of("small")
        if change == "deleted":
            cluster.delete("large")
        else:
            cluster.edit("large", suspend=True)
        await cluster.settle()
        assert cluster.nodes_of("small") == ["a"]


@on_virtual_time
async def test_a_reservation_is_released_when_its_pipeline_fits_on_a_new_node():
    async with reserved_node() as cluster:
        await cluster.apply(gang("small", 1), gpu_node("b", 4))
        assert (cluster.nodes_of("large"), cluster.nodes_of("small")) == (["b"], ["a"])


@on_virtual_time
async def test_a_reservation_leaves_a_node_that_is_lost():
    async with FakeCluster(gpu_node("a", 4), gpu_node("b", 4)) as cluster:
        await cluster.apply(tenant("few", "a", {GPU: 1}), tenant("many", "b", {GPU: 3}), gang("large", 4))
        assert reserved_nodes(cluster, "large") == ["a"]
        cluster.lose_node("a")
        await cluster.until(lambda: reserved_nodes(cluster, "large") == ["b"])


@contextlib.asynccontextmanager
async def reserved_by_an_older_pipeline():
    """Yield a cluster in which `large` waits for the node of `young`, which is behind it in the queue."""
    async with FakeCluster(gpu_node("a", 4)) as cluster:
        await cluster.apply(gang("large", 4))
        cluster.edit("large", suspend=True)
        await cluster.apply(gang("young", 1))
        cluster.edit("large", suspend=False)
        await cluster.settle()
        cluster.history.clear()
        yield cluster
        assert reserved_nodes(cluster, "large") == ["a"]


@on_virtual_time
async def test_a_running_pipeline_on_the_reserved_node_replaces_a_deleted_pod():
    async with reserved_by_an_older_pipeline() as cluster:
        (pod,) = cluster.stage_pods("young")
        cluster.remove("Pod", kube.name_of(pod))
        await cluster.settle()
        assert cluster.changes("ready") == ["ready young@a"]


@pytest.mark.parametrize(
    "edit",
    [{"model": "other"}, {"stages": [{"name": "thinker", "resources": {"requests": {"cpu": "3"}}}]}],
    ids=["a new revision", "a new size"],
)
@on_virtual_time
async def test_a_running_pipeline_on_the_reserved_node_rolls_out_with_no_outage(edit):
    async with reserved_by_an_older_pipeline() as cluster:
        cluster.edit("young", **edit)
        await cluster.settle()
        assert cluster.changes("ready", "deleted") == ["ready young@a", "deleted young@a"]


@on_virtual_time
async def test_a_replica_leaves_a_cordoned_node_for_reserved_devices():
    async with reserved_node() as cluster:
        cluster.put(gpu_node("b", 1))
        await cluster.apply(gang("drained", 1, movable=False))
        cluster.put(cluster.objects["Node", "", "b"] | {"spec": {"unschedulable": True}})
        await cluster.settle()
        assert cluster.nodes_of("drained") == ["a"]


@on_virtual_time
async def test_scaling_up_does_not_take_reserved_devices():
    async with reserved_by_an_older_pipeline() as cluster:
        cluster.scale("young", 3)
        await cluster.settle()
        assert cluster.nodes_of("young") == ["a"]


@on_virtual_time
async def test_at_rest_a_queue_with_a_reservation_causes_no_write():
    async with reserved_node() as cluster:
        await cluster.apply(gang("small", 1))
        writes = cluster.writes
        cluster.kill_leader()
        await asyncio.sleep(150)
        assert cluster.writes == writes


@on_virtual_time
async def test_a_reservation_stays_while_a_backfilled_pod_is_being_created():
    async def delay(method, path, body):
        if method == "POST" and path.endswith("/pods") and kube.name_of(body).startswith("fill"):
            await asyncio.sleep(3)

    others = tenant("half", "a", {GPU: 4}), tenant("whole", "b", {GPU: 8})
    async with FakeCluster(gpu_node("a", 8), gpu_node("b", 8), *others) as cluster:
        await cluster.apply(gang("large", 8), gang("fixed", 2, movable=False))
        cluster.before_request = delay
        await cluster.apply(gang("fill", 2))
        await cluster.until(lambda: cluster.nodes_of("fill"))
        await cluster.settle()
        assert (reserved_nodes(cluster, "large"), cluster.nodes_of("fixed")) == (["a"], [])


@on_virtual_time
async def test_a_later_pipeline_is_told_that_the_idle_devices_are_reserved_but_not_for_whom():
    async with reserved_node() as cluster:
        await cluster.apply(gang("later", 1), gang("elsewhere", 1, on=["npu"]))
        large, later, elsewhere = (
            kube.condition(cluster.pipeline(name), "Placed")["message"]
            for name in ("large", "later", "elsewhere")
        )
        assert cluster.status("large")["queue"]["message"].endswith("that use this capacity have gone.")
    assert "Capacity on a is reserved for another pipeline" in later
    assert "large" not in later
    assert "another pipeline" not in large + elsewhere
