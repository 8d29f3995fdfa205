"""Pods that get no container: the status names the sandbox, volume, gate or admission check at fault."""

import pytest

from tests.support.objects import GPU, NPU, node, pipeline
from tests.support.operator.simulated_cluster import Simulation, serving

CREATING = {"name": "stage", "ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}
NO_HANDLER = (
    "Failed to create pod sandbox: rpc error: code = Unknown desc = unable to get OCI runtime for sandbox "
    '"{}": no runtime for "nvidia" is configured'
)
NO_DISK = 'AttachVolume.Attach failed for volume "pv-1" : rpc error: the disk is in another zone'
NO_CACHE = 'MountVolume.SetUp failed for volume "config" : failed to sync configmap cache: timed out'
either_pod = pytest.mark.parametrize("kind", ["pods", "gateway_pods"])


def creating(kind="pods"):
    """Return a world, and the body of a pod in it that has no container yet."""
    simulation = serving(2)
    pod = getattr(simulation.observed, kind)[0].body
    pod["status"] = {"phase": "Pending", "containerStatuses": [CREATING]}
    return simulation, pod


def post(simulation, pod, reason, message, second=0, count=1):
    event = {
        "kind": "Event",
        "metadata": {"name": f"event-{simulation.server.created}"},
        "involvedObject": {"kind": "Pod", "uid": pod["metadata"]["uid"]},
        "type": "Normal" if reason == "Pulling" else "Warning",
        "reason": reason,
        "message": message,
        "lastTimestamp": f"2030-01-01T00:00:{second:02}Z",
        "count": count,
    }
    simulation.server.put(event)


def degraded(simulation):
    simulation.step()
    return simulation.conditions["Degraded"]


@either_pod
@pytest.mark.parametrize(
    ("event", "message", "reason"),
    [
        ("FailedCreatePodSandBox", "failed to assign an IP address to container", "SandboxFailed"),
        ("FailedAttachVolume", NO_DISK, "VolumeFailed"),
        ("FailedMount", "hostPath type check failed: /models is not a directory", "VolumeFailed"),
        ("FailedMount", 'for volume "secret-files" : configmap "certs" not found', "VolumeFailed"),
        ("FailedMount", 'for volume "tls" : secret "certs" not found', "SecretMissing"),
        ("FailedMount", 'for volume "keys" : references non-existent secret key: keys', "SecretMissing"),
        ("FailedMount", NO_CACHE, "VolumeFailed"),
        ("FailedPrepareDynamicResources", "DRA driver gpu.nvidia.com is not registered", "PodFailed"),
    ],
)
def test_the_kubelet_s_event_is_quoted(kind, event, message, reason):
    simulation, pod = creating(kind)
    post(simulation, pod, event, message, count=2)
    found = degraded(simulation)
    assert (found.reason, simulation.reason("Ready")) == (reason, reason)
    assert message in found.message


def test_a_missing_runtime_handler_names_the_class_and_retries_cause_no_write():
    simulation, pod = creating()
    pod["spec"]["runtimeClassName"] = "nvidia"
    post(simulation, pod, "FailedCreatePodSandBox", NO_HANDLER.format("a" * 64))
    assert "Configure the handler of the RuntimeClass nvidia" in degraded(simulation).message
    post(
        simulation,
        pod,
        "FailedCreatePodSandBox",
        f"(combined from similar events): {NO_HANDLER.format('b' * 64)}",
        9,
    )
    before = simulation.status
    simulation.step()
    assert simulation.status == before


def test_the_cause_of_a_failed_attach_is_preferred_to_the_later_time_out():
    simulation, pod = creating()
    post(simulation, pod, "FailedAttachVolume", NO_DISK)
    post(simulation, pod, "FailedMount", "Unable to attach or mount volumes: timed out", 30)
    assert NO_DISK in degraded(simulation).message


def test_a_failure_that_has_passed_is_not_reported():
    simulation, pod = creating()
    post(simulation, pod, "FailedMount", NO_CACHE)
    assert degraded(simulation).reason == "Healthy"
    post(simulation, pod, "FailedAttachVolume", NO_DISK, 1)
    post(simulation, pod, "Pulling", "Pulling image", 2)
    assert degraded(simulation).reason == "Healthy"
    post(simulation, pod, "FailedAttachVolume", NO_DISK, 3)
    assert degraded(simulation).reason == "VolumeFailed"
    pod["status"]["conditions"] = [{"type": "PodReadyToStartContainers", "status": "True"}]
    assert degraded(simulation).reason == "Healthy"


@either_pod
@pytest.mark.parametrize(
    ("gate", "words"), [("kueue.x-k8s.io/admission", "Kueue has not admitted it"), ("a.test/hold", "removed")]
)
def test_a_scheduling_gate_is_named(kind, gate, words):
    simulation, pod = creating(kind)
    pod["spec"]["schedulingGates"] = [{"name": gate}]
    pod["status"] = {"phase": "Pending"}
    found = degraded(simulation)
    assert found.reason == "SchedulingGated"
    assert gate in found.message
    assert words in found.message


UNUSABLE = 'provider "anyuid": Forbidden: not usable by user or serviceaccount, ' * 9
REJECTIONS = {
    "maximum": (
        "forbidden: maximum memory usage per Container is 1Gi, but limit is 2Gi",
        "A LimitRange rejected",
    ),
    "default": (
        'invalid: spec.containers[0].resources.requests: Invalid value: "1Gi": must be less than or equal to '
        "memory limit of 512Mi",
        "the default of the namespace's LimitRange",
    ),
    "security": ('forbidden: violates PodSecurity "restricted:latest": hostPath', "Pod Security admission"),
    "scc": (
        f"forbidden: unable to validate against any security context constraint: [{UNUSABLE}"
        f"provider restricted-v2: .containers[0].runAsUser: Invalid value: 65532, {UNUSABLE}]",
        "(SCC) admission rejected",
    ),
}


@pytest.mark.parametrize("whose", ["stage", "gateway"])
@pytest.mark.parametrize("check", REJECTIONS)
def test_the_admission_check_that_rejects_a_pod_is_named(whose, check):
    cause, words = REJECTIONS[check]
    message = f'{"Pod" if check == "default" else "pods"} "demo-x7k2p" is {cause}'
    simulation = serving(2)
    if whose == "stage":
        simulation.server.refusal = lambda body: message if body["kind"] == "Pod" else None
        simulation.scale("demo-voice", 2)
        simulation.objects.append(node("b", {GPU: 1}))
    else:
        (deployment,) = simulation.observed.of_kind("Deployment")
        deployment["status"]["conditions"] = [
            {"type": "ReplicaFailure", "status": "True", "message": message}
        ]
    found = degraded(simulation)
    assert found.reason == "CreateRefused"
    assert words in found.message
    assert check != "scc" or "runAsUser: Invalid value: 65532" in found.message
    assert whose == "stage" or "x7k2p" not in found.message


def test_a_kubelet_s_rejection_of_the_gateway_is_reported_until_a_later_pod_is_admitted():
    simulation, pod = creating("gateway_pods")
    pod["status"] = {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: not enough cpu"}
    assert degraded(simulation)[1:] == (
        "NodeRefused",
        "The kubelet of a rejected the gateway's pod: OutOfcpu: Pod was rejected: not enough cpu.",
    )
    metadata = {"name": "later", "labels": pod["metadata"]["labels"]}
    later = simulation.server.put({"kind": "Pod", "metadata": metadata, "spec": pod["spec"]})
    assert degraded(simulation).reason == "NodeRefused"
    later["status"] = {"containerStatuses": [CREATING]}
    assert degraded(simulation).reason == "Healthy"


@pytest.mark.parametrize(("platform", "resource"), [("npu", NPU), ("cuda", GPU)])
def test_ascend_s_plugin_in_volcano_mode_is_recognised(platform, resource):
    simulation = Simulation(pipeline(count=1, on=[platform]), node("a", {resource: 8}))
    simulation.step()
    message = (
        "Pod was rejected: Allocate failed due to rpc error: desc = not get valid pod, which is unexpected"
    )
    rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    simulation.observed.pods[0].body["status"] = rejected
    found = degraded(simulation)
    assert found.reason == "NodeRefused"
    assert message in found.message
    assert ("-volcanoType=false" in found.message) == (platform == "npu")


@pytest.mark.parametrize("when_full", ["Wait", "Provision"])
def test_a_preempted_pod_is_reported_and_not_pinned_where_its_preemptor_goes(when_full):
    simulation = Simulation(
        pipeline(count=1, on=["cuda"], placement={"whenFull": when_full}), node("a", {GPU: 1})
    )
    simulation.settle()
    (victim,) = simulation.observed.pods
    target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    victim.body["status"] = {"conditions": [target | {"message": "default-scheduler: preempting"}]}
    simulation.delete(victim.body)
    assert "+thinker@a" not in simulation.step()
    simulation.finish_deleting()
    found = degraded(simulation)
    assert (found.reason, simulation.reason("Ready")) == ("Preempted", "Preempted")
    assert simulation.conditions["Progressing"].is_true == (when_full == "Provision")
    assert "The scheduler preempted the pod of thinker on a" in found.message
