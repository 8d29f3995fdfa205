"""Drains, lost nodes and restarts, against the real Eviction API and the disruption controller."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from omnistage.main import main
from tests.support.control_plane import installation
from tests.support.control_plane.evictions import evict
from tests.support.kube import name, uid
from tests.support.objects import GPU, cells, node, pipeline

pytestmark = pytest.mark.control_plane


def budgets(space):
    return json.loads(space.kubectl("get", "pdb", "--output=json"))["items"]


@contextlib.contextmanager
def stopped(operator):
    operator.stop()
    try:
        yield
    finally:
        operator.start()


def counted(space):
    """Wait until the disruption controller has seen every budget and ready pod."""

    def caught_up():
        found = budgets(space)
        ready = sum(pod["status"]["phase"] == "Running" for pod in space.list("pods"))
        heeded = all(
            budget["status"].get("observedGeneration") == budget["metadata"]["generation"] for budget in found
        )
        return heeded and sum(budget["status"]["currentHealthy"] for budget in found) == ready

    space.until(caught_up)


@pytest.mark.parametrize(
    "manifest", [pipeline(), pytest.param(cells(), marks=pytest.mark.slow)], ids=["native", "cells"]
)
def test_a_last_replica_cannot_be_evicted_before_its_replacement_is_ready(
    space, add_nodes, kubelets, manifest
):
    add_nodes(node("a", {GPU: 2}))
    space.serve(manifest)
    old = space.list("pods")
    counted(space)
    assert [evict(space, pod) for pod in old] == [False] * 3

    kubelets.loading.add("b")
    add_nodes(node("b", {GPU: 2}))
    space.kubectl("cordon", "a")
    space.until(lambda: sum(pod["spec"].get("nodeName") == "b" for pod in space.list("pods")) == 3)
    counted(space)
    assert [evict(space, pod) for pod in old] == [False] * 3

    kubelets.loading.clear()
    (gateway,) = (pod for pod in old if "gateway" in name(pod))
    space.until(lambda: evict(space, gateway) and len(space.list("pods")) == 4)
    space.kubectl("drain", "a", "--delete-emptydir-data", "--timeout=60s")
    space.until(lambda: [pod["spec"].get("nodeName") for pod in space.list("pods")] == ["b"] * 3)
    assert {"Serving"} == {
        condition["reason"] for condition in space.status()["conditions"] if condition["type"] == "Ready"
    }
    assert (len(space.events("Serving")), space.events("NoRoom")) == (1, [])


def test_with_no_operator_a_drain_leaves_one_whole_replica_and_after_an_uninstall_none(
    space, add_nodes, operator
):
    def evicted(pipeline_name):
        """The evictions come all at once, as from `kubectl drain`."""
        pods = space.list("pods", f"omnistage.io/pipeline={pipeline_name}")
        with ThreadPoolExecutor(len(pods)) as pool:
            answers = list(pool.map(lambda pod: evict(space, pod, dry_run=False), pods))
        gone = [pod["metadata"] for pod, answer in zip(pods, answers, strict=True) if answer]
        return sorted(
            metadata.get("annotations", {}).get("omnistage.io/stage", "gateway") for metadata in gone
        )

    add_nodes(node("a", {GPU: 8}))
    space.serve(pipeline(sizing={0: {"num_replicas": 3}}, gateway={"replicas": 2}))
    space.serve(cells(replicas=2) | {"metadata": {"name": "cells"}})
    counted(space)
    operator.stop()
    try:
        space.kubectl("cordon", "a")
        assert evicted("demo") == ["gateway", "thinker", "thinker"]
        assert evicted("cells") in (["code2wav"], ["qwen3_tts"])

        space.cluster.helm("uninstall", "omnistage", "--namespace=omnistage")
        space.until(lambda: not budgets(space))
        space.kubectl("drain", "a", "--delete-emptydir-data", "--timeout=60s")
    finally:
        installation.install(space.cluster)
        # The account is a new one, so the kubeconfig must be written again.
        installation.Operator(space.cluster, operator.kubeconfig.parent)
        operator.start()


def test_the_budgets_of_release_0_1_are_replaced_and_a_deleted_pipeline_leaves_none(
    space, add_nodes, operator
):
    add_nodes(node("a", {GPU: 3}))
    space.serve(pipeline(count=1, sizing={0: {"num_replicas": 2}}))
    space.serve(pipeline("other", count=1))
    pods = space.list("pods", "omnistage.io/pipeline=demo")
    with stopped(operator):
        space.kubectl("delete", "pdb", "--selector=omnistage.io/pipeline=demo")
        old = "\n".join(map(json.dumps, closed_budgets(space)))
        space.kubectl("apply", "--server-side", "--field-manager=omnistage", "--filename=-", input=old)
        space.kubectl("delete", "omnipipeline/other")

    def owners():
        return [
            [owner["kind"] for owner in budget["metadata"]["ownerReferences"]] for budget in budgets(space)
        ]

    space.until(lambda: owners() == [["ClusterRole"]] * 2 and len(space.list("pods")) == 3)
    counted(space)
    assert [evict(space, pod) for pod in pods] == ["gateway" not in name(pod) for pod in pods]
    assert [*map(uid, space.list("pods"))] == [*map(uid, pods)]
    space.kubectl("delete", "omnipipeline/demo")
    space.until(lambda: not budgets(space))


def closed_budgets(space):
    """Release 0.1 gave the pipeline one budget for all of its stage pods, and one for its gateway."""
    (deployment,) = space.list("deployments", "omnistage.io/pipeline=demo")
    labels = {"app.kubernetes.io/managed-by": "omnistage", "omnistage.io/pipeline": "demo"}
    stages = labels | {"app.kubernetes.io/component": "stage"}
    gateways = deployment["metadata"]["labels"]
    owned = {"ownerReferences": deployment["metadata"]["ownerReferences"]}
    for budget, own, selected, count in (
        ("demo-stages", labels, stages, 2),
        (name(deployment), gateways, gateways, 1),
    ):
        yield {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": budget, "labels": own} | owned,
            "spec": {"selector": {"matchLabels": selected}, "minAvailable": count},
        }


@pytest.mark.slow
def test_a_drain_with_no_room_for_replacements_is_held_and_then_ends(space, add_nodes):
    add_nodes(node("a", {GPU: 2}))
    space.serve(pipeline())
    space.kubectl("cordon", "a")
    space.condition("Degraded", "NoRoom", words="blocks a drain of a until")
    assert not any(evict(space, pod) for pod in space.list("pods") if pod["spec"].get("nodeName"))
    space.apply(pipeline(rollout={"nodeDrainTimeoutSeconds": 10}))
    space.kubectl("drain", "a", "--delete-emptydir-data", "--timeout=60s")
    assert "a is cordoned" in space.condition("Ready", "NoRoom")
    space.kubectl("uncordon", "a")
    space.condition("Ready", "Serving")


@pytest.mark.slow
def test_a_lost_node_s_pods_are_replaced_though_no_kubelet_confirms_their_end(space, add_nodes, kubelets):
    add_nodes(node("a", {GPU: 1}))
    space.serve(pipeline(count=1, placement={"lostNodeSeconds": 0}))
    kubelets.draining |= {name(pod) for pod in space.list("pods")}
    add_nodes(node("b", {GPU: 1}))
    space.kubectl("taint", "node", "a", "node.kubernetes.io/unreachable:NoSchedule")
    silent = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    space.kubectl("patch", "node/a", "--subresource=status", "--patch", silent)
    space.until(lambda: [pod["spec"].get("nodeName") for pod in space.list("pods")] == ["b", "b"])
    space.condition("Progressing", "Complete")


def test_restart_says_why_it_must_wait_and_rolls_once_there_is_room(space, add_nodes, monkeypatch, capsys):
    def restart(pipeline_name="demo"):
        return main(["restart", pipeline_name, "-n", space.name]), "".join(capsys.readouterr())

    monkeypatch.setattr("kubernetes.aio.config.KUBE_CONFIG_DEFAULT_LOCATION", str(space.cluster.kubeconfig))
    monkeypatch.setattr(
        "kubernetes.aio.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", str(space.cluster.kubeconfig)
    )
    add_nodes(node("a", {GPU: 1}))
    (old,) = space.serve(pipeline(count=1)).values()
    status, words = restart("absent")
    assert (status, "There is no OmniPipeline absent" in words) == (2, True)
    status, words = restart()
    assert (status, "set spec.rollout.whenNoRoom: Replace" in words) == (3, True)

    add_nodes(node("b", {GPU: 2}))
    status, words = restart()
    assert (status, words.startswith("demo is restarting.")) == (0, True)
    space.condition("Progressing", "Complete")
    assert uid(old) not in map(uid, space.pods())

    space.apply(pipeline(count=1, sizing={0: {"devices": "0,1"}}))
    space.condition("Accepted", "InvalidSpec")
    status, words = restart()
    assert (status, "its spec is invalid: spec.deploy" in words) == (2, True)


@pytest.mark.slow
def test_a_change_that_never_turns_ready_is_rolled_back_and_suspend_frees_the_devices(
    space, add_nodes, kubelets
):
    add_nodes(node("a", {GPU: 1}))
    rollout = {"whenNoRoom": "Replace", "deadlineSeconds": 10}
    space.serve(pipeline(count=1, rollout=rollout))
    good = space.status()["revision"]
    kubelets.loading.add("a")
    space.apply(pipeline(count=1, model="slow", rollout=rollout))
    assert "was not ready within 10 s" in space.condition("Degraded", "RolledBack")
    space.until(
        lambda: [pod["metadata"]["labels"]["omnistage.io/revision"] for pod in space.pods()] == [good]
    )
    kubelets.loading.clear()
    space.condition("Ready", "Serving")

    space.apply(pipeline(count=1, suspend=True))
    space.condition("Ready", "Suspended")
    space.until(lambda: not space.list("pods"))
    space.serve(pipeline(count=1))
    assert space.status()["revision"] == good
