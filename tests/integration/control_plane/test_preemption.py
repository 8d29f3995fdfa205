"""Preemption and defragmentation beside the real kube-scheduler, which must evict no pipeline's pod."""

import pytest

from tests.support.kube import name, uid
from tests.support.objects import GPU, node, pipeline, tenant

pytestmark = pytest.mark.control_plane


@pytest.fixture
def urgent(space):
    """Returns a pipeline of high priority, with one stage of so many GPUs."""
    space.kubectl("create", "priorityclass", space.name, "--value=1000")
    return lambda gpus: wanting("urgent", gpus, priorityClassName=space.name)


def wanting(pipeline_name, gpus, **spec):
    return pipeline(pipeline_name, 1, {0: {"tensor_parallel_size": gpus}}, on=["cuda"], **spec)


def add_foreign_pod(space, node_name):
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce-")
    space.apply(tenant("foreign", node_name, {GPU: 1}))


def evicted_by_kube_scheduler(space):
    """Return the names of the pods about which kube-scheduler has posted that it preempted them."""
    events = (event for event in space.list("events") if event["reason"] == "Preempted")
    return [event["involvedObject"]["name"] for event in events if event["involvedObject"]["kind"] == "Pod"]


def test_a_victim_drains_before_the_preemptor_has_a_pod_and_returns_after_it(
    space, add_nodes, kubelets, urgent
):
    add_nodes(node("a", {GPU: 2}))
    victims = space.serve(pipeline(on=["cuda"]))
    kubelets.draining.add(name(victims["voice"]))
    space.apply(urgent(2))
    space.until(lambda: not space.pods())
    assert "urgent" in space.until(lambda: space.status().get("preemption"))["message"]
    queue = space.status("urgent")["queue"]
    assert (queue["waitingFor"], [found["node"] for found in queue["reservations"]]) == ("Preemption", ["a"])
    assert not space.pods("urgent")

    kubelets.draining.clear()
    space.condition("Ready", "Serving", "urgent")
    assert "queue" not in space.status("urgent")
    space.kubectl("delete", "omnipipeline/urgent")
    space.condition("Ready", "Serving")
    space.until(lambda: not space.status().keys() & {"queue", "preemption"})
    assert evicted_by_kube_scheduler(space) == []


@pytest.mark.parametrize("gpus", [1, 2], ids=["alone", "with a pipeline"])
def test_kube_scheduler_evicts_a_foreign_pod_and_no_pod_of_a_pipeline(space, add_nodes, urgent, gpus):
    """By age alone, kube-scheduler would evict the pipeline's pod, which is the younger."""
    add_nodes(node("a", {GPU: 2}))
    add_foreign_pod(space, "a")
    space.kubectl("create", "priorityclass", f"{space.name}-medium", "--value=10")
    before = space.serve(wanting("demo", 1, priorityClassName=f"{space.name}-medium"))
    space.serve(urgent(gpus))
    assert space.until(lambda: evicted_by_kube_scheduler(space)) == ["foreign"]
    assert list(map(uid, space.pods())) == ([uid(before["thinker"])] if gpus == 1 else [])


def test_a_preemptor_that_admission_rejects_evicts_nothing(space, add_nodes, urgent):
    add_nodes(node("a", {GPU: 1}))
    before = space.serve(wanting("demo", 1))
    manifest = urgent(1)
    manifest["spec"]["podTemplate"] = {"spec": {"volumes": [{"name": "host", "hostPath": {"path": "/tmp"}}]}}
    space.apply(manifest)
    space.condition("Degraded", "CreateRefused", "urgent", "Pod Security")
    assert list(map(uid, space.pods())) == [uid(before["thinker"])]
    assert "preemption" not in space.status()


def test_a_replica_is_moved_only_once_its_successor_is_ready(space, add_nodes, kubelets):
    add_nodes(node("a", {GPU: 2}))
    before = space.serve(wanting("demo", 1))
    kubelets.loading.add("b")
    add_nodes(node("b", {GPU: 1}))
    space.apply(wanting("large", 2))
    space.until(lambda: "b" in [pod["spec"].get("nodeName") for pod in space.pods()])
    assert space.status("large")["queue"]["waitingFor"] == "Moves"
    assert uid(before["thinker"]) in map(uid, space.pods())

    kubelets.loading.clear()
    space.condition("Ready", "Serving", "large")
    assert [pod["spec"]["nodeName"] for pod in space.pods()] == ["b"]
