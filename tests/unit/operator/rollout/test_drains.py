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
from tests.support.operator.simulated_cluster import settled

pytestmark = pytest.mark.processes

PAIR = {0: {"num_replicas": 2}}
MARKS = {
    "cordon": {},
    "karpenter": {"taints": [taint("karpenter.sh/disrupted")]},
    "eks": {"taints": [taint("eks.amazonaws.com/nodegroup", value="unschedulable")]},
}


def budgets(simulation):
    return simulation.observed.of_kind("PodDisruptionBudget")


def releases(simulation):
    return [text for _, text in simulation.server.events if "may be evicted" in text]


def test_with_no_operator_only_a_replica_that_has_a_ready_sibling_can_be_evicted():
    simulation = settled(
        pipeline(sizing={0: {"num_replicas": 3}}, gateway={"replicas": 2}), node("a", {GPU: 4})
    )
    evicted = drain(simulation, [*simulation.observed.pods, *simulation.observed.gateway_pods])
    assert [pod.stage or "gateway" for pod in evicted] == ["thinker", "thinker", "gateway"]
    assert simulation.observed.is_available(simulation.served)


def test_a_sibling_that_is_not_ready_does_not_count():
    simulation = settled(pipeline(count=1, sizing=PAIR), node("a", {GPU: 2}))
    simulation.observed.pods[0].body["status"] = ended(1)
    assert [may_evict(simulation, pod) for pod in simulation.observed.pods] == [True, False]


def test_a_replica_of_another_revision_is_no_sibling():
    simulation = settled(pipeline(count=1), node("a", {GPU: 2}))
    simulation.edit(model="other")
    simulation.step()
    simulation.start()
    assert (sum(pod.ready for pod in simulation.observed.pods), evictable(simulation)) == (2, [])


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_no_order_of_evictions_takes_a_pod_from_every_cell(count):
    start = settled(cells(replicas=count), node("a", {GPU: 2 * count}))
    assert len([stage for stage in evictable(start) if stage != "gateway"]) == (2 * count if count > 1 else 0)
    for seed in range(20):
        simulation = copy.deepcopy(start)
        drain(simulation, random.Random(seed).sample(simulation.observed.pods, 2 * count))
        assert any(cell.ready for cell in simulation.observed.replicas), seed


def test_the_last_whole_cell_is_kept_at_every_write_while_an_evicted_one_is_replaced():
    def check(_):
        assert not any(may_evict(simulation, pod) for pod in last.pods)

    simulation = settled(cells(replicas=2), node("a", {GPU: 6}))
    first, last = simulation.observed.replicas
    assert drain(simulation, first.pods[:1])
    simulation.server.refusal = check
    assert "+code2wav@a" in simulation.step()
    half_ready = next(pod for pod in simulation.observed.pods if pod.live and not pod.ready)
    half_ready.body["status"] = last.pods[0].status
    check(None)
    simulation.server.refusal = lambda _: None
    simulation.settle()
    assert all(may_evict(simulation, pod) for pod in last.pods)


@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
def test_a_last_replica_on_a_cordoned_node_is_kept_until_its_replacement_is_ready(mark):
    simulation = settled(pipeline(), node("a", {GPU: 2}), node("b", {GPU: 2}))
    assert evictable(simulation) == []
    cordon(simulation, "a", **mark)
    assert (simulation.step(), evictable(simulation)) == (["+thinker@b", "+voice@b"], [])
    assert (simulation.settle(), simulation.reason("Progressing")) == (["-thinker@a", "-voice@a"], "Complete")
    assert not {"NoRoom"} & {reason for reason, _ in simulation.server.events}


def test_with_no_capacity_a_last_replica_blocks_the_drain_for_less_than_eks_waits_and_says_so():
    simulation = settled(pipeline(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    cordon(simulation, "a")
    assert (simulation.settle(), evictable(simulation), simulation.reason("Ready")) == ([], [], "Serving")
    message = simulation.conditions["Degraded"].message
    assert "blocks a drain of a until 2030-01-01T00:10:00Z" in message
    assert "a is cordoned" in message
    simulation.wait(599)
    assert (evictable(simulation), releases(simulation), simulation.result.needs_polling) == ([], [], True)
    simulation.wait(1)
    simulation.settle()
    assert (evictable(simulation), len(releases(simulation)), simulation.result.needs_polling) == (
        ["thinker"],
        1,
        False,
    )
    assert "blocks a drain" not in simulation.conditions["Degraded"].message


def test_capacity_that_appears_during_the_wait_is_used():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    cordon(simulation, "a")
    simulation.settle()
    simulation.wait(300)
    simulation.objects.append(node("b", {GPU: 1}))
    assert (simulation.step(), evictable(simulation)) == (["+thinker@b"], [])
    assert (simulation.settle(), simulation.reason("Degraded"), releases(simulation)) == (
        ["-thinker@a"],
        "Healthy",
        [],
    )


def test_the_wait_is_apart_from_the_rollout_deadline_and_outlasts_a_restart_of_the_operator():
    rollout = {"deadlineSeconds": 10, "nodeDrainTimeoutSeconds": 60}
    simulation = settled(pipeline(count=1, rollout=rollout), node("a", {GPU: 1}), node("b", {GPU: 1}))
    simulation.sick = lambda pod: ended(1) if pod.stage and pod.node == "b" else None
    cordon(simulation, "a")
    assert (simulation.settle() + simulation.wait(59), evictable(simulation)) == (["+thinker@b"], [])
    simulation.memory = reconciler.ReconcileMemory()
    assert (simulation.wait(1), evictable(simulation)) == ([], ["thinker"])


def test_lifting_the_cordon_protects_the_pod_again_and_the_next_drain_waits_anew():
    def watch(_):
        offered.update(evictable(simulation))

    simulation, offered = settled(pipeline(), node("a", {GPU: 1}), node("b", {GPU: 1})), set()
    simulation.server.refusal = watch
    cordon(simulation, "a")
    simulation.step()
    simulation.wait(600)
    cordon(simulation, "a", unschedulable=False)
    assert (simulation.settle(), evictable(simulation), simulation.reason("Degraded")) == ([], [], "Healthy")
    assert offered == {"thinker"}
    cordon(simulation, "a")
    assert (simulation.step(), evictable(simulation)) == ([], [])


@pytest.mark.parametrize("stamp", ["soon", "2030-01-01T00:00:00", "2999-01-01T00:00:00Z"])
def test_an_edited_time_of_cordon_starts_the_wait_again(stamp):
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    cordon(simulation, "a")
    simulation.observed.pods[0].body["metadata"]["annotations"][names.CORDONED_AT] = stamp
    assert (simulation.step(), evictable(simulation)) == ([], [])
    assert (simulation.wait(600), evictable(simulation)) == ([], ["thinker"])


def test_a_cell_with_one_member_on_a_cordoned_node_is_released_and_moved_whole():
    simulation = settled(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}), node("z"))
    cordon(simulation, "b")
    assert (simulation.settle(), evictable(simulation)) == ([], [])
    assert (simulation.wait(600), evictable(simulation), len(releases(simulation))) == (
        [],
        ["code2wav", "qwen3_tts"],
        1,
    )
    simulation.objects.append(node("c", {GPU: 2}))
    assert (simulation.settle(), simulation.failures) == (
        ["+qwen3_tts@c", "+code2wav@c", "-qwen3_tts@a", "-code2wav@b"],
        [],
    )
    assert evictable(simulation) == []


@pytest.mark.parametrize("edit", [{"stageOverrides": {"0": {"devices": "0,1"}}}, {"model": "other"}])
def test_the_last_known_good_spec_moves_off_a_cordoned_node_while_an_edit_is_invalid_or_has_no_capacity(edit):
    simulation = settled(pipeline(count=1, on=["cuda"]), node("a", {GPU: 1}), node("b", {GPU: 1}))
    simulation.edit(**edit, placement={"accelerators": [{"platform": "npu"}]})
    cordon(simulation, "a")
    assert (simulation.step(), evictable(simulation)) == (["+thinker@b"], [])
    assert simulation.settle() == ["-thinker@a"]


def test_a_lone_gateway_gets_a_second_pod_and_can_be_evicted_once_that_is_ready():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    (old,) = simulation.observed.gateway_pods
    cordon(simulation, "z")
    simulation.step()
    assert not may_evict(simulation, old)
    simulation.settle()
    simulation.wait(600)
    assert (drain(simulation, simulation.observed.gateway_pods)[0].name, releases(simulation)) == (
        old.name,
        [],
    )
    simulation.settle()
    assert ([pod.node for pod in simulation.observed.gateway_pods], evictable(simulation)) == (["a"], [])


def test_a_pipeline_stays_up_to_date_while_its_gateway_gets_a_further_pod():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    cordon(simulation, "z")
    simulation.step()
    assert simulation.observed.of_kind("Deployment")[0]["spec"]["replicas"] == 2
    assert simulation.reason("UpToDate") == "Complete"


def test_a_gateway_with_nowhere_to_go_blocks_the_drain_for_the_same_time():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}))
    cordon(simulation, "a")
    simulation.settle()
    assert (evictable(simulation), simulation.conditions["Degraded"].message.count("blocks a drain")) == (
        [],
        2,
    )
    assert (simulation.wait(600), evictable(simulation)) == ([], ["gateway", "thinker"])


def test_a_gateway_whose_further_pod_is_rejected_says_that_it_blocks_the_drain():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("z"))
    (deployment,) = simulation.observed.of_kind("Deployment")
    deployment["status"]["conditions"] = [
        {"type": "ReplicaFailure", "status": "True", "message": "No quota."}
    ]
    cordon(simulation, "z")
    simulation.step()
    assert "blocks a drain of z" in simulation.conditions["Degraded"].message


def test_a_timeout_of_zero_removes_the_budgets_and_restarts_nothing():
    simulation = settled(pipeline(), node("a", {GPU: 2}))
    gateway = copy.deepcopy(simulation.observed.of_kind("Deployment"))
    simulation.edit(rollout={"nodeDrainTimeoutSeconds": 0})
    assert (simulation.settle(), budgets(simulation), simulation.observed.of_kind("Deployment")) == (
        [],
        [],
        gateway,
    )


def test_a_suspended_pipeline_and_a_retired_revision_have_no_budgets():
    simulation = settled(pipeline(), node("a", {GPU: 4}))
    simulation.edit(model="other")
    simulation.settle()
    selected = [budget["spec"]["selector"]["matchLabels"][names.REVISION] for budget in budgets(simulation)]
    assert selected == [simulation.served] * 3
    simulation.edit(suspend=True)
    simulation.step()
    assert budgets(simulation) == []


def test_the_one_budget_that_release_0_1_made_for_all_stages_is_replaced_with_no_gap():
    def check(_):
        assert "voice" not in evictable(simulation)

    simulation = settled(pipeline(sizing=PAIR), node("a", {GPU: 3}))
    for budget in budgets(simulation):
        simulation.delete(budget)
    selector = {"matchLabels": names.labels("demo") | {names.COMPONENT: "stage"}}
    metadata = {"name": "demo-stages", "labels": names.labels("demo")}
    spec = {"selector": selector, "minAvailable": 3}
    simulation.server.put({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})
    simulation.server.refusal = check
    assert (simulation.step(), evictable(simulation)) == ([], ["thinker", "thinker"])


def test_after_a_rollback_release_0_1_keeps_only_the_budget_that_has_the_name_of_one_of_its_own():
    """It deletes budget budget whose revision label names no running revision."""
    simulation = settled(pipeline(), node("a", {GPU: 2}))
    kept = [
        budget
        for budget in budgets(simulation)
        if kube.label(budget, names.REVISION) in ("", simulation.served)
    ]
    assert [kube.name_of(budget) for budget in kept] == [f"demo-gateway-{simulation.served}"]


def test_a_replica_moves_off_a_cordoned_node_though_admission_rejects_every_change_to_its_pod():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("b", {GPU: 1}))
    (old,) = simulation.observed.pods
    simulation.server.refusal = lambda body: body["metadata"].get("uid") == old.uid and "Denied by policy."
    cordon(simulation, "a")
    assert simulation.step() == ["+thinker@b"]
    assert "Denied by policy" in simulation.conditions["Degraded"].message
    assert (simulation.settle(), simulation.reason("Degraded")) == (["-thinker@a"], "Healthy")


def test_budgets_belong_to_the_release_and_none_is_made_once_its_rights_are_gone(monkeypatch):
    async def forbidden(kind, *place):
        if kind == "ClusterRole":
            raise ApiError("forbidden", 403)
        return await get(kind, *place)

    simulation = settled(pipeline(), node("a", {GPU: 2}))
    assert {kube.controller_reference(budget)["kind"] for budget in budgets(simulation)} == {"OmniPipeline"}
    role = simulation.server.put({"kind": "ClusterRole", "metadata": {"name": names.OPERATOR_ROLE}})
    simulation.step()
    owners = [
        [owner["uid"] for owner in budget["metadata"]["ownerReferences"]] for budget in budgets(simulation)
    ]
    assert owners == [[role["metadata"]["uid"]]] * 3

    for body in (role, *budgets(simulation)):
        simulation.delete(body)
    get = simulation.server.get
    monkeypatch.setattr(simulation.server, "get", forbidden)
    simulation.step()
    assert (budgets(simulation), simulation.reason("Degraded")) == ([], "CreateRefused")


def test_only_the_budgets_of_pipelines_that_are_gone_are_deleted():
    simulation = settled(pipeline(), node("a", {GPU: 2}))
    for pipelines, left in (({("default", "demo")}, 3), ({("default", "other"), ("other", "demo")}, 0)):
        asyncio.run(disruption_budgets.delete_orphans(simulation.server, "", pipelines))
        assert len(budgets(simulation)) == left
