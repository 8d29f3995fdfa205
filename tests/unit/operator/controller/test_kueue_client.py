"""Pipelines with the queue label, through the whole controller and the double of Kueue, on virtual time."""

import asyncio

import pytest

from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiError
from tests.support.kueue.queued_cluster import QueuedCluster
from tests.support.kueue.queues import cluster_queue, flavor, local_queue, queued, training_job
from tests.support.objects import GPU, NPU, cells, dra_slice, gpus, node, taint
from tests.support.operator.fake_cluster import FakeCluster, cell, gang, gpu_node, on_virtual_time

pytestmark = pytest.mark.simulation

GATED = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}


def with_quota(count, *objects, devices=8):
    return QueuedCluster(
        gpu_node("a", devices), flavor("gpu"), cluster_queue({GPU: {"gpu": count}}), *objects
    )


def set_quota(cluster, count):
    cluster.put(cluster_queue({GPU: {"gpu": count}}))


def pods_ready(workload):
    condition = kube.condition(workload, "PodsReady")
    return condition["status"], condition["reason"]


def uids(bodies):
    return {body["metadata"]["uid"] for body in bodies}


def scale(cluster, stage, replicas):
    stored = cluster.objects["OmniStage", "default", f"demo-{stage}"]
    cluster.update(stored, {"spec": stored["spec"] | {"replicas": replicas}})


@on_virtual_time
async def test_a_gang_starts_only_once_all_of_it_is_admitted():
    async with with_quota(2) as cluster:
        await cluster.apply(queued(gang("demo", 1, 2, priority="medium")))
        (workload,) = cluster.workloads()
        assert (workload["spec"]["priority"], len(workload["spec"]["podSets"])) == (10, 2)
        assert (cluster.history, cluster.charged(GPU)) == ([], 0)
        assert cluster.reason("demo", "Placed") == "WaitingForAdmission"
        assert "LocalQueue team: couldn't assign flavors to pod set voice-1" in cluster.message(
            "demo", "Ready"
        )

        set_quota(cluster, 3)
        await cluster.settle()
        assert (cluster.serving(), cluster.charged(GPU)) == ({"demo"}, 3)
        assert uids(cluster.workloads()) == uids([workload])
        assert pods_ready(cluster.workloads()[0]) == ("True", "Started")
        writes = cluster.writes
        await asyncio.sleep(300)
        assert cluster.writes == writes


@on_virtual_time
async def test_a_workload_has_the_lowest_priority_of_its_pods():
    manifest = gang("demo", 1, 1, priority="high")
    manifest["spec"]["stages"] = [{"name": "voice", "podTemplate": {"spec": {"priorityClassName": "low"}}}]
    async with with_quota(0) as cluster:
        await cluster.apply(queued(manifest))
        assert [workload["spec"]["priority"] for workload in cluster.workloads()] == [-10]


@on_virtual_time
async def test_a_pipeline_that_is_not_admitted_neither_preempts_nor_reserves():
    async with with_quota(0, devices=3) as cluster:
        await cluster.apply(
            gang("low", 2, priority="low"), queued(gang("demo", 3, priority="high")), gang("late", 1)
        )
        assert cluster.serving() == {"low", "late"}
        assert "queue" not in cluster.status("demo")


@on_virtual_time
async def test_an_admitted_pipeline_preempts_only_within_its_flavor():
    reserved = gpus("reserved", "H100", 2, {"pool": "reserved"})
    objects = flavor("gpu", nodeLabels={"pool": "reserved"}), cluster_queue({GPU: {"gpu": 2}})
    async with QueuedCluster(gpu_node("other", 2), reserved, *objects) as cluster:
        await cluster.apply_on("other", gang("small", 1, priority="low"))
        await cluster.apply(gang("large", 2, priority="low"), queued(gang("demo", 2, priority="high")))
        assert (cluster.nodes_of("demo"), cluster.serving()) == (["reserved"], {"demo", "small"})


@on_virtual_time
async def test_an_admitted_pipeline_takes_capacity_that_frees_up_on_its_flavor_s_tainted_nodes():
    tolerations = [{"key": "spot", "operator": "Exists"}]
    objects = flavor("gpu", tolerations=tolerations), cluster_queue({GPU: {"gpu": 2}})
    async with QueuedCluster(node("spot", {GPU: 1}, taints=[taint("spot")]), *objects) as cluster:
        await cluster.apply(queued(gang("first", 1)), queued(gang("demo", 1)))
        assert cluster.reason("demo", "Placed") == "NoRoom"
        assert "only the flavor that Kueue has admitted" in cluster.message("demo", "Placed")
        cluster.delete("first")
        await cluster.until(lambda: cluster.nodes_of("demo") == ["spot"], seconds=12)


@on_virtual_time
async def test_a_flavor_whose_nodes_do_not_suit_the_stage_is_ruled_out():
    nodes = gpus("small", "L4", 8, {"card": "l4"}), gpus("large", "H100", 8, {"card": "h100"})
    flavors = [flavor(card, nodeLabels={"card": card}) for card in ("l4", "h100")]
    async with QueuedCluster(*nodes, *flavors, cluster_queue({GPU: {"l4": 8, "h100": 8}})) as cluster:
        await cluster.apply(queued(gang("demo", 1, on=[{"platform": "cuda", "products": ["H100"]}])))
        assert cluster.nodes_of("demo") == ["large"]


@on_virtual_time
async def test_pods_take_only_the_resource_that_was_admitted():
    shared = node("shared", {f"{GPU}.shared": 8})
    async with with_quota(2, shared, devices=1) as cluster:
        await cluster.apply(queued(gang("first", 1)), queued(gang("demo", 1)))
        assert cluster.nodes_of("demo") == []
        assert f"where Kueue has admitted {GPU}" in cluster.message("demo", "Placed")


def on_two_vendors(runtime):
    on = [{"platform": "npu"}, {"platform": "cuda"}]
    if runtime == "native":
        return queued(gang("demo", 1, 1, on=on))
    return queued(cells(placement={"accelerators": on}))


@pytest.mark.parametrize("runtime", ["native", "cells"])
@pytest.mark.parametrize(("npus", "chosen"), [(2, "ascend"), (1, "a")])
@on_virtual_time
async def test_vendors_are_tried_in_order_and_only_one_is_charged(runtime, npus, chosen):
    objects = (
        gpu_node("a", 8),
        gpu_node("ascend", 8, NPU),
        cluster_queue({GPU: {"gpu": 2}, NPU: {"npu": npus}}),
    )
    images = {key: {"npu": "example.test/npu"} for key in ("runtime", "vllmOmni")}
    async with QueuedCluster(flavor("gpu"), flavor("npu"), *objects, images=images) as cluster:
        await cluster.apply(on_two_vendors(runtime))
        assert cluster.nodes_of("demo") == [chosen] * 2
        assert (len(cluster.workloads()), cluster.charged(GPU) + cluster.charged(NPU)) == (1, 2)


@on_virtual_time
async def test_the_next_vendor_is_not_asked_while_kueue_preempts_for_the_first():
    objects = gpu_node("a", 8), gpu_node("ascend", 8, NPU), cluster_queue({GPU: {"gpu": 2}, NPU: {"npu": 2}})
    images = {"runtime": {"npu": "example.test/npu"}}
    async with QueuedCluster(flavor("gpu"), flavor("npu"), *objects, images=images) as cluster:
        await cluster.apply(training_job(NPU, 2, priority=-1), on_two_vendors("native"))
        assert (len(cluster.workloads()), cluster.history) == (1, [])
        cluster.remove("Workload", "training")
        await cluster.settle()
        assert cluster.nodes_of("demo") == ["ascend"] * 2


async def evict_and_readmit(cluster, manifest, kill_at=None):
    await cluster.apply(queued(manifest))
    before = uids(cluster.workloads())
    first_write = cluster.writes
    if kill_at is not None:
        cluster.kill_before_write = first_write + kill_at
    await cluster.apply(training_job(GPU, 1, priority=1))
    assert (cluster.stage_pods("demo"), cluster.charged(GPU)) == ([], 1)
    cluster.remove("Workload", "training")
    await cluster.settle()
    assert (cluster.serving(), uids(cluster.workloads())) == ({"demo"}, before)
    return cluster.writes - first_write


@pytest.mark.parametrize("manifest", [gang("demo", 1, 1), cell("demo")], ids=["native", "cells"])
@on_virtual_time
async def test_an_evicted_pipeline_drains_gives_its_quota_back_and_keeps_its_workload(manifest):
    async with with_quota(2) as cluster:
        await evict_and_readmit(cluster, manifest)
        assert len(cluster.changes("created")) == 4


@pytest.mark.slow
@on_virtual_time
async def test_the_leader_may_be_killed_at_any_write_of_an_eviction():
    async with with_quota(2) as cluster:
        writes = await evict_and_readmit(cluster, gang("demo", 1, 1))
    for kill_at in range(writes):
        async with with_quota(2) as cluster:
            await evict_and_readmit(cluster, gang("demo", 1, 1), kill_at)


@on_virtual_time
async def test_the_gateway_drains_before_the_evicted_stages():
    async with with_quota(2) as cluster:
        await cluster.apply(queued(gang("demo", 1, 1)))
        cluster.put(training_job(GPU, 1, priority=1))
        await cluster.until(lambda: cluster.reason("demo", "Ready") == "Evicted")
        assert "Preempted to accommodate a workload" in cluster.message("demo", "Ready")
        await cluster.until(lambda: cluster.changes("deleted"))
        assert not [key for key in cluster.objects if key[0] == "Deployment"]


@on_virtual_time
async def test_the_eviction_of_a_further_replica_stops_only_that_replica():
    async with with_quota(2) as cluster:
        await cluster.apply(queued(gang("demo", 1, replicas=2)))
        before = uids(cluster.workloads())
        await cluster.apply(training_job(GPU, 1, priority=1))
        assert (cluster.changes("deleted"), cluster.serving()) == (["deleted demo@a"], {"demo"})
        assert (cluster.reason("demo", "Degraded"), uids(cluster.workloads())) == (
            "WaitingForAdmission",
            before,
        )


@on_virtual_time
async def test_a_deactivated_workload_is_not_replaced():
    async with with_quota(8) as cluster:
        await cluster.apply(queued(gang("demo", 1)))
        (workload,) = cluster.workloads()
        cluster.update(workload, {"spec": workload["spec"] | {"active": False}})
        await cluster.settle()
        cluster.edit("demo", **gang("demo", 2)["spec"])
        await cluster.settle()
        assert (cluster.nodes_of("demo"), uids(cluster.workloads())) == ([], uids([workload]))
        assert "is deactivated" in cluster.message("demo", "Placed")


@on_virtual_time
async def test_pods_whose_workload_was_deleted_are_stopped():
    async with with_quota(1) as cluster:
        await cluster.apply(queued(gang("demo", 1)))
        old = uids(cluster.stage_pods("demo"))
        cluster.remove("Workload", kube.name_of(cluster.workloads()[0]))
        await cluster.settle()
        cluster.without_quota -= old
        assert (cluster.serving(), cluster.charged(GPU)) == ({"demo"}, 1)
        assert old.isdisjoint(uids(cluster.stage_pods("demo")))


@on_virtual_time
async def test_quota_follows_the_replica_counts():
    async with with_quota(4) as cluster:
        await cluster.apply(queued(gang("demo", 1, 2)))
        for stage, replicas, charged in [
            ("thinker", 5, 4),
            ("thinker", 1, 3),
            ("voice", 0, 1),
            ("thinker", 0, 0),
        ]:
            scale(cluster, stage, replicas)
            await cluster.settle()
            assert cluster.charged(GPU) == charged
        assert cluster.workloads() == []
        cluster.scale("demo", 1)
        await cluster.settle()
        assert (cluster.serving(), cluster.charged(GPU), len(cluster.workloads())) == ({"demo"}, 3, 1)
        cluster.edit("demo", suspend=True)
        await cluster.settle()
        assert cluster.workloads() == []


@on_virtual_time
async def test_a_lost_pod_is_replaced_on_the_same_quota():
    async with with_quota(8) as cluster:
        await cluster.apply(queued(gang("demo", 1, 1)))
        before = uids(cluster.workloads())
        cluster.remove("Pod", kube.name_of(cluster.stage_pods("demo")[0]))
        await cluster.until(lambda: pods_ready(cluster.workloads()[0]) == ("False", "WaitForRecovery"))
        await cluster.settle()
        assert (uids(cluster.workloads()), pods_ready(cluster.workloads()[0])) == (
            before,
            ("True", "Recovered"),
        )


@on_virtual_time
async def test_a_replica_on_a_lost_node_moves_with_no_spare_quota():
    async with with_quota(1) as cluster:
        await cluster.apply(queued(gang("demo", 1)), gpu_node("b", 8))
        cluster.lose_node("a")
        await cluster.until(lambda: cluster.nodes_of("demo") == ["b"], seconds=600)


@pytest.mark.parametrize(
    ("quota", "policy", "actions"),
    [
        (2, "Replace", ["created", "deleted"]),
        (1, "Replace", ["deleted", "created"]),
        (1, "Wait", []),
    ],
)
@on_virtual_time
async def test_a_rollout_surges_on_new_quota_or_else_obeys_when_no_room(quota, policy, actions):
    async with with_quota(quota) as cluster:
        await cluster.apply(queued(gang("demo", 1)))
        cluster.history.clear()
        cluster.edit("demo", model="other", rollout={"whenNoRoom": policy})
        await cluster.settle()
        assert [change.split()[0] for change in cluster.changes("created", "deleted")] == actions
        assert (cluster.serving(), cluster.charged(GPU)) == ({"demo"}, 1)
        assert cluster.reason("demo", "UpToDate") == ("Complete" if actions else "WaitingForAdmission")


@on_virtual_time
async def test_a_rollout_with_no_spare_quota_replaces_one_replica_at_a_time():
    async with with_quota(2) as cluster:
        await cluster.apply(queued(gang("demo", 1, replicas=2)))
        cluster.history.clear()
        cluster.edit("demo", startupTimeoutSeconds=999)
        await cluster.settle()
        assert cluster.changes("deleted", "ready") == ["deleted demo@a", "ready demo@a"] * 2
        assert len(cluster.workloads()) == 2


@on_virtual_time
async def test_the_label_can_be_added_changed_and_removed_while_the_pipeline_serves():
    async with with_quota(2, local_queue("other")) as cluster:
        await cluster.apply(gang("demo", 1))
        (unqueued,) = cluster.stage_pods("demo")
        revision = cluster.status("demo")["revision"]
        for queue in ("team", "other"):
            cluster.history.clear()
            cluster.put(queued(cluster.pipeline("demo"), queue))
            await cluster.settle()
            assert cluster.changes("ready", "deleted") == ["ready demo@a", "deleted demo@a"]
            assert [workload["spec"]["queueName"] for workload in cluster.workloads()] == [queue]
        cluster.without_quota -= uids([unqueued])
        (pod,) = cluster.stage_pods("demo")
        assert kube.annotation(pod, names.SIZING) == kube.annotation(unqueued, names.SIZING)
        assert cluster.status("demo")["revision"] == revision

        cluster.put(queued(cluster.pipeline("demo"), ""))
        await cluster.settle()
        assert (cluster.workloads(), uids(cluster.stage_pods("demo"))) == ([], uids([pod]))
        assert not kube.annotation(cluster.stage_pods("demo")[0], names.POD_SET)


@on_virtual_time
async def test_a_queued_pipeline_is_never_moved():
    async with with_quota(8, gpu_node("b", 2), devices=2) as cluster:
        await cluster.apply_on("a", queued(gang("left", 1)))
        await cluster.apply_on("b", queued(gang("right", 1)))
        await cluster.apply(gang("wide", 2))
        assert (cluster.changes("deleted"), cluster.serving()) == ([], {"left", "right"})
        assert cluster.status("wide")["queue"]["waitingFor"] != "Moves"


@on_virtual_time
async def test_a_queued_pipeline_creates_no_unpinned_pods():
    async with with_quota(8, devices=1) as cluster:
        await cluster.apply(queued(gang("demo", 2, whenFull="Provision")))
        assert (cluster.history, cluster.reason("demo", "Placed")) == ([], "NoRoom")


@on_virtual_time
async def test_pods_that_share_a_claim_are_not_queued():
    manifest = gang("demo", 1, 1, layout="SharedClaim")
    manifest["spec"]["deploy"]["stages"] = [{"stage_id": index, "devices": "0"} for index in (0, 1)]
    async with with_quota(8, node("dra"), dra_slice("dra", "H100")) as cluster:
        await cluster.apply(queued(manifest))
        assert (cluster.history, cluster.workloads()) == ([], [])
        assert "share a ResourceClaim" in cluster.message("demo", "Placed")


@on_virtual_time
async def test_a_rejected_workload_is_reported():
    async def reject(method, path, body):
        if method == "POST" and body["kind"] == "Workload":
            raise ApiError("spec.podSets: Too many", 422)

    async with with_quota(8) as cluster:
        cluster.before_request = reject
        await cluster.apply(queued(gang("demo", 1)))
        assert (cluster.reason("demo", "Placed"), cluster.history) == ("CreateRefused", [])


@on_virtual_time
async def test_with_no_label_a_gated_pod_loses_its_reservation_after_a_minute():
    manifest = gang("gated", 1)
    manifest["spec"]["podTemplate"] = GATED
    async with FakeCluster(gpu_node("a", 1)) as cluster:
        await cluster.apply(manifest, gang("later", 1))
        assert cluster.nodes_of("later") == []
        await cluster.until(lambda: cluster.serving() == {"later"}, seconds=70)
        assert (len(cluster.stage_pods("gated")), cluster.reason("gated", "Ready")) == (1, "SchedulingGated")
