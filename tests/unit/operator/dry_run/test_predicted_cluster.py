"""A dry run's moves and preemptions, against what the operator then does in the same cluster."""

import io
import json

import pytest

from omnistage_api import loader
from omnistage_operator import names
from omnistage_operator.dry_run import preview, snapshots
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, tenant
from tests.support.operator.fake_cluster import FakeCluster, gang, gpu_node, on_virtual_time

FEW_KINDS = ("Node", "Pod", "PriorityClass")


def plan(cluster, *manifests, kinds=None, **values):
    objects = [body for body in cluster.objects.values() if kinds is None or body["kind"] in kinds]
    settings = Settings.model_validate(values)
    snapshot = snapshots.load(io.BytesIO(json.dumps({"items": objects}).encode()), settings.table)
    results = preview.for_pipelines(list(map(loader.parse, manifests)), settings, *snapshot)
    return [result.summary() for result in results]


def nodes(result):
    return sorted(pod["node"] for pod in result["pods"])


def victims(result):
    moved = [f"Move {move['name']} to {move['to'][0]}" for move in result["moves"]]
    return sorted([*moved, *(f"{victim['scope']} {victim['name']}" for victim in result["preempts"])])


def foreign(name, node, count):
    return tenant(name, node, {GPU: count}) | {"metadata": {"name": name, "namespace": "default"}}


# What runs on each of two nodes of four GPUs, the new pipeline, and its victims.
SCENARIOS = {
    "move": ([gang("x", 3)], [gang("y", 1)], gang("new", 4), ["Move y to a"]),
    "not movable": ([gang("x", 3)], [gang("y", 1, movable=False)], gang("new", 4), ["Move x to b"]),
    "pipeline": (
        [gang("x", 4)],
        [gang("y", 2, 2, priority="low")],
        gang("new", 3, priority="high"),
        ["Pipeline y"],
    ),
    "surplus": (
        [gang("x", 4)],
        [gang("y", 2, replicas=2)],
        gang("new", 2, priority="high"),
        ["Replicas y"],
    ),
    "further replicas": (
        [gang("x", 4)],
        [gang("y", 4)],
        gang("new", 4, replicas=2, priority="high"),
        ["Pipeline x", "Pipeline y"],
    ),
    "never preempts": ([gang("x", 4)], [gang("y", 4)], gang("new", 4, priority="patient"), []),
    "half a gang": ([gang("x", 4, priority="high")], [gang("y", 4)], gang("new", 4, 4, priority="high"), []),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
@on_virtual_time
async def test_the_operator_does_what_was_planned(scenario):
    on_a, on_b, new, expected = SCENARIOS[scenario]
    async with FakeCluster(gpu_node("a", 4), gpu_node("b", 4)) as cluster:
        await cluster.apply_on("a", *on_a)
        await cluster.apply_on("b", *on_b)
        before = {pod["metadata"]["name"]: pod for name in "xy" for pod in cluster.stage_pods(name)}
        (result,) = plan(cluster, new)
        await cluster.apply(new)
        after = [pod["metadata"]["uid"] for name in "xy" for pod in cluster.stage_pods(name)]
        gone = [name for name, pod in before.items() if pod["metadata"]["uid"] not in after]

        assert (victims(result), result["placed"]) == (expected, bool(expected))
        assert nodes(result) == cluster.nodes_of("new")
        assert sorted(pod for one in result["moves"] + result["preempts"] for pod in one["pods"]) == sorted(
            gone
        )
        assert all(cluster.nodes_of(move["name"]) == move["to"] for move in result["moves"])


@on_virtual_time
async def test_an_edit_of_a_running_pipeline_preempts_for_its_new_pods():
    async with FakeCluster(gpu_node("a", 4)) as cluster:
        await cluster.apply(gang("x", 2), gang("prod", 2, priority="high"))
        edited = gang("prod", 2, priority="high")
        (unchanged,) = plan(cluster, edited)
        edited["spec"]["model"] = "other"
        (result,) = plan(cluster, edited)
        assert (victims(unchanged), victims(result)) == ([], ["Pipeline x"])
        assert result["rollout"]["effect"] == "Surge"
        cluster.edit("prod", model="other")
        await cluster.settle()
        assert "deleted x@a" in cluster.changes("deleted")


@on_virtual_time
async def test_a_reservation_holds_back_only_pipelines_that_rank_lower():
    async with FakeCluster(gpu_node("a", 4), foreign("t", "a", 2)) as cluster:
        await cluster.apply(gang("large", 4))
        (later,) = plan(cluster, gang("small", 1))
        (urgent,) = plan(cluster, gang("small", 1, priority="patient"))
        in_template = gang("small", 1)
        in_template["spec"]["podTemplate"] = {"spec": {"priorityClassName": "patient"}}
        assert plan(cluster, in_template)[0]["placed"]
        assert later["reasons"][-1] == "Capacity on a is reserved for default/large."
        assert (urgent["placed"], victims(urgent)) == (True, [])


@on_virtual_time
async def test_a_snapshot_of_pods_predicts_preemptions_and_says_what_it_cannot():
    async with FakeCluster(gpu_node("a", 4), gpu_node("b", 4)) as cluster:
        await cluster.apply_on("a", gang("x", 3))
        await cluster.apply_on("b", gang("y", 1))
        new = gang("new", 4, priority="high")
        (whole,), (few,) = plan(cluster, new), plan(cluster, new, kinds=FEW_KINDS)
        (fewest,) = plan(cluster, new, kinds=("Node", "Pod"))
        (without_moves,) = plan(cluster, new, defragmentation={"enabled": False})
        cluster.pipeline("y")["metadata"]["labels"] = {names.QUEUE: "team"}
        (under_kueue,) = plan(cluster, new)
    assert (victims(whole), victims(under_kueue)) == (["Move y to a"], ["Move x to b"])
    assert victims(few) == victims(without_moves) == ["Pipeline y"]
    assert ["no move" in result["warnings"][-1] for result in (whole, few)] == [False, True]
    assert not fewest["placed"]
    assert "PriorityClass high could not be read" in " ".join(fewest["warnings"])


@on_virtual_time
async def test_the_pipelines_of_a_file_displace_each_other_in_order():
    async with FakeCluster(gpu_node("a", 4), foreign("t", "a", 2)) as cluster:
        low, high = gang("low", 2, priority="low"), gang("high", 2, priority="high")
        results = plan(cluster, low, high, gang("next", 2, priority="high"), gang("last", 1, priority="high"))
    assert list(map(victims, results)) == [[], ["Pipeline low"], ["Pod t"], []]
    assert [result["placed"] for result in results] == [True, True, True, False]
    assert "would move or preempt other pods" in results[1]["rollout"]["message"]


@on_virtual_time
async def test_a_pod_that_only_claims_to_be_a_stage_pod_counts_as_another_workload():
    impostor = foreign("t", "a", 4)
    impostor["metadata"]["labels"] = {names.COMPONENT: "stage", names.PIPELINE: "none"}
    impostor["metadata"]["annotations"] = {names.DEVICES: "many"}
    (result,) = plan(FakeCluster(gpu_node("a", 4), impostor), gang("new", 4, priority="high"))
    assert victims(result) == ["Pod t"]


@pytest.mark.parametrize("waiting_for", ["Moves", "Preemption"])
@on_virtual_time
async def test_a_move_or_a_preemption_that_is_under_way_is_waited_for(waiting_for):
    async with FakeCluster(gpu_node("a", 4), gpu_node("b", 4)) as cluster:
        await cluster.apply_on("a", gang("x", 1, priority="low", movable=waiting_for == "Moves"))
        await cluster.apply_on("b", gang("y", 3, movable=False))
        new = gang("new", 4, priority="high")
        cluster.history.clear()
        cluster.put(new)
        await cluster.until(lambda: cluster.changes("created", "deleted"))
        assert cluster.status("new")["queue"]["waitingFor"] == waiting_for
        (result,) = plan(cluster, new)
    assert (nodes(result), victims(result)) == (["a"], [])
    assert "It must wait for pods that are already leaving a." in result["warnings"]


@pytest.mark.parametrize(("heartbeat", "fits"), [("00:00:30", True), ("01:00:00", False)])
def test_a_snapshot_is_judged_at_its_own_time(heartbeat, fits):
    reporting, terminating = gpu_node("a", 4), foreign("t", "a", 4)
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"2020-01-01T{heartbeat}Z"}
    reporting["status"]["conditions"] = [ready]
    terminating["metadata"]["deletionTimestamp"] = "2020-01-01T00:01:00Z"
    file = io.BytesIO(json.dumps({"items": [reporting, terminating]}).encode())
    snapshot = snapshots.load(file, Settings().table)
    (result,) = preview.for_pipelines([loader.parse(gang("new", 4))], Settings(), *snapshot)
    assert result.placed == fits


@on_virtual_time
async def test_a_pipeline_preempts_an_earlier_one_of_its_file_in_an_empty_cluster():
    results = plan(FakeCluster(gpu_node("a", 4)), gang("first", 4), gang("urgent", 4, priority="high"))
    assert list(map(victims, results)) == [[], ["Pipeline first"]]


@on_virtual_time
async def test_a_pipeline_with_a_missing_priority_class_does_not_fit_and_takes_nothing():
    typo, later = plan(FakeCluster(gpu_node("a", 4)), gang("typo", 4, priority="hihg"), gang("later", 4))
    assert (typo["placed"], later["placed"]) == (False, True)
    assert typo["reasons"][0].startswith("The PriorityClass hihg does not exist")


@on_virtual_time
async def test_a_pipeline_with_a_queue_label_is_warned_that_kueue_must_admit_it():
    queued = gang("queued", 1)
    queued["metadata"]["labels"] = {names.QUEUE: "team"}
    results = plan(FakeCluster(gpu_node("a", 4)), queued, gang("plain", 1))
    assert ["only after Kueue admits it" in " ".join(result["warnings"]) for result in results] == [
        True,
        False,
    ]
