"""Placement against the real kube-scheduler, which binds or rejects each pod."""

import random
from collections import Counter

import pytest

from tests.support.kube import Namespace, name
from tests.support.objects import GPU, dra_slice, gpus, node, pipeline, tenant

pytestmark = pytest.mark.control_plane


def reasons(space, type_):
    listed = {
        name(body): body.get("status", {}).get("conditions", []) for body in space.list("omnipipelines")
    }
    return {
        key: next((c["reason"] for c in found if c["type"] == type_), None) for key, found in listed.items()
    }


def test_thirty_pipelines_at_once_each_hold_all_of_their_devices_or_none(space, add_nodes):
    add_nodes(*(gpus(f"n{index}", "H100", 8) for index in range(5)))
    dice = random.Random(30)
    widths = {
        f"p{index}": [dice.choice([1, 1, 2, 4]) for _ in range(dice.randint(1, 3))] for index in range(30)
    }
    space.apply(
        *(
            pipeline(key, len(sizes), {n: {"tensor_parallel_size": size} for n, size in enumerate(sizes)})
            for key, sizes in widths.items()
        )
    )
    space.until(lambda: set(reasons(space, "Ready").values()) == {"Serving", "NoRoom"})
    used = Counter()
    for key, reason in reasons(space, "Ready").items():
        pods = space.list("pods", f"omnistage.io/pipeline={key}")
        assert len(pods) == (len(widths[key]) + 1 if reason == "Serving" else 0)
        for pod in space.pods(key):
            used[pod["spec"]["nodeName"]] += int(pod["spec"]["containers"][0]["resources"]["limits"][GPU])
    assert used == {f"n{index}": 8 for index in range(5)}
    assert space.events("NodeRefused") == space.events("PodDeleted") == []


def test_a_foreign_pod_that_takes_a_reserved_device_causes_a_new_plan(space, add_nodes):
    add_nodes(node("a", {GPU: 2}), node("b", {GPU: 3}))
    # The gate holds the race open between Omnistage's reservation and the scheduler's binding.
    gated = {"spec": {"schedulingGates": [{"name": "test"}]}}
    space.apply(pipeline(stages=[{"name": "voice", "podTemplate": gated}]))
    pinned = space.until(lambda: space.by_stage().get("voice"))
    assert pinned["metadata"]["annotations"]["omnistage.io/node"] == "a"
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce-")
    space.apply(tenant("intruder", "a", {GPU: 1}))

    def ungated_on():
        pod = space.by_stage().get("voice")
        if pod and pod["spec"].get("schedulingGates"):
            space.kubectl(
                "patch", "pod", name(pod), "--type=merge", "-p", '{"spec": {"schedulingGates": []}}'
            )
        return pod and pod["spec"].get("nodeName")

    assert space.until(ungated_on) == "b"
    space.condition("Ready", "Serving")
    assert "Insufficient nvidia.com/gpu" in space.events("NodeRefused")[0]


def test_capacity_goes_to_the_highest_priority_and_then_to_the_oldest(space, add_nodes):
    space.kubectl("create", "priorityclass", "urgent", "--value=1000")
    for key, options in (("old", {}), ("new", {}), ("urgent", {"priorityClassName": "urgent"})):
        space.apply(pipeline(key, count=1, **options))
        space.condition("Placed", "NoRoom", key)
    for index, key in enumerate(["urgent", "old", "new"]):
        add_nodes(node(f"n{index}", {GPU: 1}))
        space.condition("Placed", "Placed", key)
        assert list(reasons(space, "Placed").values()).count("Placed") == index + 1


def test_a_shared_claim_is_allocated_once_for_both_pods_and_goes_with_them(space, add_nodes):
    add_nodes(node("a"))
    selectors = [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]
    device_class = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "gpu.nvidia.com"},
    }
    space.apply(device_class | {"spec": {"selectors": selectors}}, dra_slice("a", "L4", "H100"))
    placement = {"layout": "SharedClaim", "accelerators": [{"platform": "cuda", "products": ["H100"]}]}
    pods = space.serve(pipeline(sizing={0: {"devices": "0"}, 1: {"devices": "0"}}, placement=placement))
    (claim,) = space.list("resourceclaims")
    assert [result["device"] for result in claim["status"]["allocation"]["devices"]["results"]] == ["gpu-1"]
    assert {user["name"] for user in claim["status"]["reservedFor"]} == set(map(name, pods.values()))

    space.serve(pipeline("small", count=1))
    space.apply(pipeline("late", count=1))
    assert "a has 0 free" in space.condition("Placed", "NoRoom", "late")
    space.kubectl("delete", "omnipipeline/demo")
    space.condition("Ready", "Serving", "late")
    assert name(claim) not in map(name, space.list("resourceclaims"))


def test_provision_leaves_pods_for_an_autoscaler_and_releases_a_partial_set(space, add_nodes):
    def cloud(node_name):
        labels = {"cloud.google.com/gke-accelerator": "nvidia-l4", "kubernetes.io/arch": "amd64"}
        # Unlike a pinned pod, an unpinned one cannot leave out a request for what its node does not report.
        return node(node_name, {GPU: 1, "ephemeral-storage": "100Gi"}, labels)

    on_l4 = [{"platform": "cuda", "products": ["L4"]}]
    space.apply(
        pipeline(placement={"whenFull": "Provision", "provisionTimeoutSeconds": 5, "accelerators": on_l4})
    )
    space.condition("Placed", "Provisioning")
    space.until(
        lambda: (
            [c["reason"] for pod in space.pods() for c in pod["status"].get("conditions", [])]
            == ["Unschedulable"] * 2
        )
    )
    add_nodes(cloud("first"))
    space.until(lambda: any("capacity for every stage" in message for message in space.events("PodDeleted")))
    space.condition("Placed", "NoRoom", words="Only some stages got a node within 5 s")
    add_nodes(cloud("second"))
    space.condition("Ready", "Serving")


def test_a_pipeline_that_must_free_its_quota_to_roll_keeps_its_devices_meanwhile(space, add_nodes, kubelets):
    add_nodes(node("a", {GPU: 2}))
    space.kubectl("create", "quota", "exact", f"--hard=requests.{GPU}=2")
    space.until(lambda: space.list("resourcequotas")[0].get("status"))
    old = space.serve(pipeline())
    rival = Namespace(space.cluster, space.http, f"{space.name}-rival", space.patience)
    rival.apply(pipeline(count=1))
    rival.condition("Placed", "NoRoom")
    kubelets.draining.add(name(old["voice"]))
    space.apply(pipeline(model="other", rollout={"whenNoRoom": "Replace"}))
    space.until(lambda: name(old["thinker"]) not in map(name, space.list("pods")))
    rival.apply(pipeline(count=1, model="asks-again"))
    rival.condition("Placed", "NoRoom")
    kubelets.draining.clear()
    space.condition("Progressing", "Complete")
    rival.clear()
