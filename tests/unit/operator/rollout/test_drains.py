"""Disruption budgets and cordons, on virtual time. The control-plane tests use the real Eviction API."""

import asyncio
import copy
import random

import pytest

from omnistage_operator import kube, names
from omnistage_operator.controller import disruption_budgets, reconciler
from omnistage_operator.controller.api_client import ApiError
from tests.support.objects import GPU, cells, ended, node, pipeline, taint
from tests.support.operator.evictions import cordon, drain, evictable, may_evict
from tests.support.operator.world import settled

pytestmark = pytest.mark.processes

PAIR = {0: {"num_replicas": 2}}
MARKS = {
    "cordon": {},
    "karpenter": {"taints": [taint("karpenter.sh/disrupted")]},
    "eks": {"taints": [taint("eks.amazonaws.com/nodegroup", value="unschedulable")]},
}


def budgets(world):
    return world.seen.of_kind("PodDisruptionBudget")


def releases(world):
    return [text for _, text in world.server.events if "may be evicted" in text]


def test_with_no_operator_only_a_replica_that_has_a_ready_sibling_can_be_evicted():
    world = settled(pipeline(sizing={0: {"num_replicas": 3}}, gateway={"replicas": 2}), node("a", {GPU: 4}))
    evicted = drain(world, [*world.seen.pods, *world.seen.gateway_pods])
    assert [pod.stage or "gateway" for pod in evicted] == ["thinker", "thinker", "gateway"]
    assert world.seen.is_available(world.served)


def test_a_sibling_that_is_not_ready_does_not_count():
    world = settled(pipeline(count=1, sizing=PAIR), node("a", {GPU: 2}))
    world.seen.pods[0].body["status"] = ended(1)
    assert [may_evict(world, pod) for pod in world.seen.pods] == [True, False]


def test_a_replica_of_another_revision_is_no_sibling():
    world = settled(pipeline(count=1), node("a", {GPU: 2}))
    world.edit(model="other")
    world.step()
    world.start()
    assert (sum(pod.ready for pod in world.seen.pods), evictable(world)) == (2, [])


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_no_order_of_evictions_takes_a_pod_from_every_cell(count):
    start = settled(cells(replicas=count), node("a", {GPU: 2 * count}))
    assert len([stage for stage in evictable(start) if stage != "gateway"]) == (2 * count if count > 1 else 0)
    for seed in range(20):
        world = copy.deepcopy(start)
        drain(world, random.Random(seed).sample(world.seen.pods, 2 * count))
        assert any(cell.ready for cell in world.seen.replicas), seed


def test_the_last_whole_cell_is_kept_at_every_write_while_an_evicted_one_is_replaced():
    def check(_):
        assert not any(may_evict(world, pod) for pod in last.pods)

    world = settled(cells(replicas=2), node("a", {GPU: 6}))
    first, last = world.seen.replicas
    assert drain(world, first.pods[:1])
    world.server.refusal = check
    assert "+code2wav@a" in world.step()
    half_ready = next(pod for pod in world.seen.pods if pod.live and not pod.ready)
    half_ready.body["status"] = last.pods[0].status
    check(None)
    world.server.refusal = lambda _: None
    world.settle()
    assert all(may_evict(world, pod) for pod in last.pods)


@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
def test_a_last_replica_on_a_cordoned_node_is_kept_until_its_replacement_is_ready(mark):
    world = settled(pipeline(), node("a", {GPU: 2}), node("b", {GPU: 2}))
    assert evictable(world) == []
    cordon(world, "a", **mark)
    assert (world.step(), evictable(world)) == (["+thinker@b", "+voice@b"], [])
    assert (world.settle(), world.reason("Progressing")) == (["-thinker@a", "-voice@a"], "Complete")
    assert not {"NoRoom"} & {reason for reason, _ in world.server.events}


def test_with_no_room_a_last_replica_holds_the_drain_for_less_than_eks_waits_and_says_so():
    world = settled(pipeline(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    cordon(world, "a")
    assert (world.settle(), evictable(world), world.reason("Ready")) == ([], [], "Serving")
    message = world.findings["Degraded"].message
    assert "holds a drain of a until 2030-01-01T00:10:00Z" in message
    assert "a is cordoned" in message
    world.wait(599)
    assert (evictable(world), releases(world), world.memory.needs_polling) == ([], [], True)
    world.wait(1)
    world.settle()
    assert (evictable(world), len(releases(world)), world.memory.needs_polling) == (["thinker"], 1, False)
    assert "holds a drain" not in world.findings["Degraded"].message


def test_room_that_appears_during_the_wait_is_used():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    cordon(world, "a")
    world.settle()
    world.wait(300)
    world.objects.append(node("b", {GPU: 1}))
    assert (world.step(), evictable(world)) == (["+thinker@b"], [])
    assert (world.settle(), world.reason("Degraded"), releases(world)) == (["-thinker@a"], "Healthy", [])


def test_the_wait_is_apart_from_the_rollout_deadline_and_outlasts_a_restart_of_the_operator():
    rollout = {"deadlineSeconds": 10, "nodeDrainTimeoutSeconds": 60}
    world = settled(pipeline(count=1, rollout=rollout), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.sick = lambda pod: ended(1) if pod.stage and pod.node == "b" else None
    cordon(world, "a")
    assert (world.settle() + world.wait(59), evictable(world)) == (["+thinker@b"], [])
    world.memory = reconciler.ReconcileMemory()
    assert (world.wait(1), evictable(world)) == ([], ["thinker"])


def test_lifting_the_cordon_protects_the_pod_again_and_the_next_drain_waits_anew():
    def watch(_):
        offered.update(evictable(world))

    world, offered = settled(pipeline(), node("a", {GPU: 1}), node("b", {GPU: 1})), set()
    world.server.refusal = watch
    cordon(world, "a")
    world.step()
    world.wait(600)
    cordon(world, "a", unschedulable=False)
    assert (world.settle(), evictable(world), world.reason("Degraded")) == ([], [], "Healthy")
    assert offered == {"thinker"}
    cordon(world, "a")
    assert (world.step(), evictable(world)) == ([], [])


@pytest.mark.parametrize("stamp", ["soon", "2030-01-01T00:00:00", "2999-01-01T00:00:00Z"])
def test_an_edited_time_of_cordon_starts_the_wait_again(stamp):
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    cordon(world, "a")
    world.seen.pods[0].body["metadata"]["annotations"][names.CORDONED_AT] = stamp
    assert (world.step(), evictable(world)) == ([], [])
    assert (world.wait(600), evictable(world)) == ([], ["thinker"])


def test_a_cell_with_one_member_on_a_cordoned_node_is_released_and_moved_whole():
    world = settled(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}), node("z"))
    cordon(world, "b")
    assert (world.settle(), evictable(world)) == ([], [])
    assert (world.wait(600), evictable(world), len(releases(world))) == ([], ["code2wav", "qwen3_tts"], 1)
    world.objects.append(node("c", {GPU: 2}))
    assert (world.settle(), world.failures) == (
        ["+qwen3_tts@c", "+code2wav@c", "-qwen3_tts@a", "-code2wav@b"],
        [],
    )
    assert evictable(world) == []


@pytest.mark.parametrize("edit", [{"stageOverrides": {"0": {"devices": "0,1"}}}, {"model": "other"}])
def test_the_last_good_spec_moves_off_a_cordoned_node_while_an_edit_is_invalid_or_has_no_room(edit):
    world = settled(pipeline(count=1, on=["cuda"]), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.edit(**edit, placement={"accelerators": [{"platform": "npu"}]})
    cordon(world, "a")
    assert (world.step(), evictable(world)) == (["+thinker@b"], [])
    assert world.settle() == ["-thinker@a"]


def test_a_lone_gateway_gets_a_second_pod_and_can_be_evicted_once_that_is_ready():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    (old,) = world.seen.gateway_pods
    cordon(world, "z")
    world.step()
    assert not may_evict(world, old)
    world.settle()
    world.wait(600)
    assert (drain(world, world.seen.gateway_pods)[0].name, releases(world)) == (old.name, [])
    world.settle()
    assert ([pod.node for pod in world.seen.gateway_pods], evictable(world)) == (["a"], [])


def test_a_pipeline_stays_up_to_date_while_its_gateway_gets_a_further_pod():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    cordon(world, "z")
    world.step()
    assert world.seen.of_kind("Deployment")[0]["spec"]["replicas"] == 2
    assert world.reason("UpToDate") == "Complete"


def test_a_gateway_with_nowhere_to_go_holds_the_drain_for_the_same_time():
    world = settled(pipeline(count=1), node("a", {GPU: 1}))
    cordon(world, "a")
    world.settle()
    assert (evictable(world), world.findings["Degraded"].message.count("holds a drain")) == ([], 2)
    assert (world.wait(600), evictable(world)) == ([], ["gateway", "thinker"])


def test_a_gateway_whose_further_pod_is_rejected_says_that_it_holds_the_drain():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    (deployment,) = world.seen.of_kind("Deployment")
    deployment["status"]["conditions"] = [
        {"type": "ReplicaFailure", "status": "True", "message": "No quota."}
    ]
    cordon(world, "z")
    world.step()
    assert "holds a drain of z" in world.findings["Degraded"].message


def test_a_timeout_of_zero_removes_the_budgets_and_restarts_nothing():
    world = settled(pipeline(), node("a", {GPU: 2}))
    gateway = copy.deepcopy(world.seen.of_kind("Deployment"))
    world.edit(rollout={"nodeDrainTimeoutSeconds": 0})
    assert (world.settle(), budgets(world), world.seen.of_kind("Deployment")) == ([], [], gateway)


def test_a_suspended_pipeline_and_a_retired_revision_have_no_budgets():
    world = settled(pipeline(), node("a", {GPU: 4}))
    world.edit(model="other")
    world.settle()
    selected = [each["spec"]["selector"]["matchLabels"][names.REVISION] for each in budgets(world)]
    assert selected == [world.served] * 3
    world.edit(suspend=True)
    world.step()
    assert budgets(world) == []


def test_the_one_budget_that_release_0_1_made_for_all_stages_gives_way_with_no_gap():
    def check(_):
        assert "voice" not in evictable(world)

    world = settled(pipeline(sizing=PAIR), node("a", {GPU: 3}))
    for budget in budgets(world):
        world.delete(budget)
    selector = {"matchLabels": names.labels("demo") | {names.COMPONENT: "stage"}}
    metadata = {"name": "demo-stages", "labels": names.labels("demo")}
    spec = {"selector": selector, "minAvailable": 3}
    world.server.put({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})
    world.server.refusal = check
    assert (world.step(), evictable(world)) == ([], ["thinker", "thinker"])


def test_after_a_rollback_release_0_1_keeps_only_the_budget_that_has_the_name_of_one_of_its_own():
    """It deletes each budget whose revision label names no running revision."""
    world = settled(pipeline(), node("a", {GPU: 2}))
    kept = [each for each in budgets(world) if kube.label(each, names.REVISION) in ("", world.served)]
    assert [kube.name_of(each) for each in kept] == [f"demo-gateway-{world.served}"]


def test_a_replica_moves_off_a_cordoned_node_though_admission_rejects_every_change_to_its_pod():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("b", {GPU: 1}))
    (old,) = world.seen.pods
    world.server.refusal = lambda body: body["metadata"].get("uid") == old.uid and "Denied by policy."
    cordon(world, "a")
    assert world.step() == ["+thinker@b"]
    assert "Denied by policy" in world.findings["Degraded"].message
    assert (world.settle(), world.reason("Degraded")) == (["-thinker@a"], "Healthy")


def test_budgets_belong_to_the_release_and_none_is_made_once_its_rights_are_gone(monkeypatch):
    async def forbidden(kind, *place):
        if kind == "ClusterRole":
            raise ApiError("forbidden", 403)
        return await get(kind, *place)

    world = settled(pipeline(), node("a", {GPU: 2}))
    assert {kube.controller_reference(each)["kind"] for each in budgets(world)} == {"OmniPipeline"}
    role = world.server.put({"kind": "ClusterRole", "metadata": {"name": names.OPERATOR_ROLE}})
    world.step()
    owners = [[owner["uid"] for owner in each["metadata"]["ownerReferences"]] for each in budgets(world)]
    assert owners == [[role["metadata"]["uid"]]] * 3

    for body in (role, *budgets(world)):
        world.delete(body)
    get = world.server.get
    monkeypatch.setattr(world.server, "get", forbidden)
    world.step()
    assert (budgets(world), world.reason("Degraded")) == ([], "CreateRefused")


def test_only_the_budgets_of_pipelines_that_are_gone_are_deleted():
    world = settled(pipeline(), node("a", {GPU: 2}))
    for pipelines, left in (({("default", "demo")}, 3), ({("default", "other"), ("other", "demo")}, 0)):
        asyncio.run(disruption_budgets.delete_orphans(world.server, "", pipelines))
        assert len(budgets(world)) == left
