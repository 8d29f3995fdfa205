"""Kueue and other schedulers, on a real control plane. Set OMNISTAGE_KUEUE to replace the double by Kueue."""

import json

import pytest

from omnistage_operator import kube, names
from tests.support.kube import name, uid
from tests.support.kueue import installations
from tests.support.kueue.queues import API_VERSION, cluster_queue, flavor, local_queue, queued, training_job
from tests.support.objects import GPU, NPU, gpus, node, pipeline, taint

pytestmark = pytest.mark.control_plane

HOSTNAME = "kubernetes.io/hostname"


@pytest.fixture(scope="module")
def kueue(cluster, http, operator, tmp_path_factory):
    """The first test that needs Kueue installs it, while the operator runs."""
    kueue = installations.for_cluster(cluster, http, tmp_path_factory.mktemp("kueue"))
    yield kueue
    kueue.uninstall()


@pytest.fixture
def team(space, kueue):
    """A namespace with the LocalQueue `team`."""
    kueue.install()
    space.kubectl("label", "namespace", space.name, "kueue=managed")
    space.apply(flavor("any"), flavor("gpu"), local_queue())
    yield space
    space.clear()
    space.kubectl(
        "delete", "workloads,localqueues,clusterqueues,resourceflavors,topologies,admissionchecks", "--all"
    )


def workloads(space):
    return space.list("workloads", "omnistage.io/pipeline=demo")


def is_true(workload, condition):
    return kube.condition(workload, condition).get("status") == "True"


def is_training(space):
    return any(name(body) == "training" and is_true(body, "Admitted") for body in space.list("workloads"))


def set_status(space, target, status):
    space.kubectl(
        "patch", target, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )


def test_with_the_label_no_pod_starts_until_kueue_is_installed_and_has_admitted_it(space, add_nodes, request):
    spot = {"pool": "spot"}
    add_nodes(node("plain", {GPU: 2}), node("spot", {GPU: 8}, spot, taints=[taint("spot")]))
    space.apply(queued(pipeline(on=["cuda"])))
    space.condition("Placed", "KueueMissing", words="No new stage pod")

    request.getfixturevalue("team")
    tolerations = [{"key": "spot", "operator": "Exists"}]
    space.apply(flavor("spot", nodeLabels=spot, tolerations=tolerations), cluster_queue({GPU: {"spot": 1}}))
    space.condition("Placed", "WaitingForAdmission", words="insufficient")
    assert space.list("pods") == []

    space.apply(cluster_queue({GPU: {"spot": 2}}))
    space.condition("Ready", "Serving")
    assert [pod["spec"]["nodeName"] for pod in space.pods()] == ["spot"] * 2
    space.until(lambda: [is_true(workload, "PodsReady") for workload in workloads(space)] == [True])


def test_an_evicted_pipeline_holds_its_quota_until_it_has_drained_and_keeps_its_age(
    team, add_nodes, kubelets
):
    add_nodes(node("a", {GPU: 8}))
    team.apply(cluster_queue({GPU: {"gpu": 2}}))
    pods = team.serve(queued(pipeline(on=["cuda"])))
    (workload,) = workloads(team)

    kubelets.draining.add(name(pods["voice"]))
    team.apply(training_job(GPU, 1, priority=1))
    team.condition("Ready", "Evicted", words="Preempted to accommodate")
    team.until(lambda: [name(pod) for pod in team.list("pods")] == [name(pods["voice"])])
    assert not is_training(team)
    kubelets.draining.clear()
    team.until(lambda: is_training(team))
    team.condition("Placed", "WaitingForAdmission", words="insufficient")

    team.kubectl("delete", "workload/training")
    team.condition("Ready", "Serving")
    assert list(map(uid, workloads(team))) == [uid(workload)]

    for active, reason in ((False, "WaitingForAdmission"), (True, "Serving")):
        team.kubectl(
            "patch",
            "workload",
            name(workload),
            "--type=merge",
            "-p",
            json.dumps({"spec": {"active": active}}),
        )
        team.condition("Ready", reason)
    assert list(map(uid, workloads(team))) == [uid(workload)]


@pytest.mark.slow
def test_scaling_and_rollouts_have_quota_and_a_stage_at_zero_gives_its_own_back(team, add_nodes):
    add_nodes(node("a", {GPU: 8}))
    team.apply(cluster_queue({GPU: {"gpu": 3}}))
    team.serve(queued(pipeline(on=["cuda"])))
    team.kubectl("scale", "omnistage/demo-thinker", "--replicas=3")
    team.condition("Degraded", "WaitingForAdmission", words="insufficient")
    assert len(team.pods()) == 3
    team.kubectl("scale", "omnistage/demo-thinker", "--replicas=1")
    team.until(lambda: len(workloads(team)) == 1)

    old = team.by_stage()
    new = team.serve(queued(pipeline(on=["cuda"], model="other", rollout={"whenNoRoom": "Replace"})))
    assert set(map(uid, old.values())).isdisjoint(map(uid, new.values()))

    team.apply(training_job(GPU, 2))
    team.kubectl("scale", "omnistage/demo-voice", "--replicas=0")
    team.until(lambda: is_training(team))
    assert list(map(uid, team.pods())) == [uid(new["thinker"])]
    team.kubectl("scale", "omnistage/demo-thinker", "--replicas=0")
    team.until(lambda: not workloads(team))


@pytest.mark.slow
def test_the_first_vendor_with_quota_is_taken_on_a_flavor_that_suits_the_stages(team, add_nodes):
    add_nodes(
        node("ascend", {NPU: 8}),
        gpus("l4", "L4", 8, {"card": "l4"}),
        gpus("h100", "H100", 8, {"card": "h100"}),
    )
    team.apply(flavor("npu"), *(flavor(card, nodeLabels={"card": card}) for card in ("l4", "h100")))
    team.apply(cluster_queue({NPU: {"npu": 2}, GPU: {"l4": 8, "h100": 8}}))
    on = ["npu", {"platform": "cuda", "products": ["H100"]}]
    for key, expected in (("first", "ascend"), ("demo", "h100")):
        pods = team.serve(queued(pipeline(key, on=on)))
        assert {pod["spec"]["nodeName"] for pod in pods.values()} == {expected}
    assert len(workloads(team)) == 1


def test_pods_obey_a_topology_assignment_and_the_updates_of_an_admission_check(team, add_nodes):
    add_nodes(*(node(host, {GPU: 2}, {"pool": "racked", HOSTNAME: host}) for host in ("host-a", "host-b")))
    header = {"apiVersion": API_VERSION, "metadata": {"name": "only"}}
    team.apply(
        header | {"kind": "Topology", "spec": {"levels": [{"nodeLabel": HOSTNAME}]}},
        header | {"kind": "AdmissionCheck", "spec": {"controllerName": "test"}},
        flavor("racked", nodeLabels={"pool": "racked"}, topologyName="only"),
    )
    active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
    set_status(
        team, "admissioncheck/only", {"conditions": [active | {"lastTransitionTime": "2030-01-01T00:00:00Z"}]}
    )
    queue = cluster_queue(
        {GPU: {"racked": 2}}, admissionChecksStrategy={"admissionChecks": [{"name": "only"}]}
    )
    # Kueue assigns a topology only if every flavor of the queue has one.
    standard, devices = queue["spec"]["resourceGroups"]
    devices["coveredResources"] += standard["coveredResources"]
    devices["flavors"][0]["resources"] += standard["flavors"][0]["resources"]
    queue["spec"]["resourceGroups"] = [devices]
    team.apply(queue, queued(pipeline(count=1, on=["cuda"])))
    team.condition("Placed", "WaitingForAdmission", words="admission by only")

    (workload,) = workloads(team)
    (assignment,) = workload["status"]["admission"]["podSetAssignments"]
    update = {"name": assignment["name"], "annotations": {"example.test/ticket": "7"}}
    (check,) = workload["status"]["admissionChecks"]
    set_status(
        team,
        f"workload/{name(workload)}",
        {"admissionChecks": [check | {"state": "Ready", "podSetUpdates": [update]}]},
    )
    team.condition("Ready", "Serving")
    (pod,) = team.pods()
    assert kube.annotation(pod, "example.test/ticket") == "7"
    (host,) = assignment["topologyAssignment"]["slices"][0]["valuesPerLevel"]
    assert pod["spec"]["nodeSelector"][HOSTNAME] == pod["spec"]["nodeName"] == host["universal"]


def test_a_namespace_with_a_default_queue_does_not_charge_a_pod_twice(team, add_nodes, kueue):
    add_nodes(node("a", {GPU: 8}))
    team.apply(cluster_queue({GPU: {"gpu": 8}}), local_queue("default"))
    kueue.stop()
    kueue.start(knows_omnistage=False)
    team.apply(queued(pipeline(on=["cuda"])))
    team.condition("Placed", "CreateRefused", words="integrations.externalFrameworks")
    assert team.pods() == []

    kueue.stop()
    kueue.start()
    team.until(lambda: [pod["status"]["phase"] for pod in team.pods()] == ["Running"] * 2)
    assert [name(body) for body in team.list("workloads") if GPU in json.dumps(body)] == list(
        map(name, workloads(team))
    )

    team.apply(cluster_queue({GPU: {"gpu": 2}}), pipeline("unlabelled", on=["cuda"]))
    team.condition(
        "Degraded", "SchedulingGated", "unlabelled", words=f"give the pipeline the label {names.QUEUE}"
    )


def test_the_operator_outlives_the_removal_of_kueue(space, add_nodes, kueue):
    add_nodes(node("a", {GPU: 2}))
    kueue.install()
    space.apply(queued(pipeline()))
    space.condition("Placed", "WaitingForAdmission")
    kueue.uninstall()
    space.condition("Placed", "KueueMissing")
    space.serve(pipeline("unlabelled"))


@pytest.mark.parametrize(
    ("scheduler", "metadata"),
    [
        ("volcano", {"annotations": {"scheduling.volcano.sh/queue-name": "speech"}}),
        ("kai-scheduler", {"labels": {"kai.scheduler/queue": "speech"}}),
    ],
)
def test_another_scheduler_gets_pinned_pods_and_binds_them(space, add_nodes, scheduler, metadata):
    add_nodes(node("a", {GPU: 2}))
    space.apply(pipeline(podTemplate={"metadata": metadata, "spec": {"schedulerName": scheduler}}))
    space.condition("Placed", "Placed")
    space.apply(pipeline("later", count=1))
    space.condition("Placed", "NoRoom", "later")
    for pod in space.pods():
        ((field, values),) = metadata.items()
        assert values.items() <= pod["metadata"][field].items()
        assert (pod["spec"]["schedulerName"], pod["spec"].get("nodeName")) == (scheduler, None)
        binding = {"metadata": {"name": name(pod)}, "target": {"name": kube.annotation(pod, names.NODE)}}
        path = f"/api/v1/namespaces/{space.name}/pods/{name(pod)}/binding"
        space.http.post(path, json=binding).raise_for_status()
    space.condition("Ready", "Serving")
