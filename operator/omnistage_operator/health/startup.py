"""Explains why a pod has no container yet: a scheduling gate, or a sandbox or a volume that failed.

A pod's status says only `ContainerCreating` about the last two. The kubelet reports their causes as events.
"""

import re
from collections.abc import Iterable, Mapping

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.capacity import usage
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod

_SANDBOX_EVENT = "FailedCreatePodSandBox"
_VOLUME_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
_CLAIM_EVENT = "FailedPrepareDynamicResources"
# The kubelet's summary of volumes that are not mounted. An event about one of them has the cause.
_MOUNT_SUMMARY = "Unable to attach or mount volumes"
# These parts differ between retries, and would cause a new write of the status for each retry.
_RETRY_DETAILS = re.compile(r'^\(combined from similar events\): | "[0-9a-f]{64}"')


def is_creating(pod: Json) -> bool:
    """Return whether the kubelet has yet to report that the pod has its sandbox and its volumes."""
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    states = [container.get("state", {}) for container in containers]
    if any("running" in state for state in states):
        return False
    if kube.condition(pod, "PodReadyToStartContainers").get("status") == "True":
        return False
    reasons = {state.get("waiting", {}).get("reason") for state in states}
    return bool(reasons & {"ContainerCreating", "PodInitializing"})


def failure_events(events: Iterable[Json], pod_uids: set[str]) -> dict[str, Json]:
    """Return, by pod uid, the event that best explains why each of these pods has no container."""
    failures = [event for event in events if _pod_uid(event) in pod_uids and _is_failure(event)]
    failures.sort(key=lambda event: (not event["message"].startswith(_MOUNT_SUMMARY), _time(event)))
    return {_pod_uid(event): event for event in failures}


def unresolved(failures: Mapping[str, Json], events: Iterable[Json]) -> dict[str, Json]:
    """Return the failures that no `Pulling` event has followed.

    An event remains after its cause is fixed, and a kubelet may not update a pod's status during a long pull.
    A kubelet pulls an image only after the sandbox and the volumes are ready, so a pull shows that the
    failure has ended.
    """
    pulls = sorted((event for event in events if event.get("reason") == "Pulling"), key=_time)
    pulled_at = {_pod_uid(pull): _time(pull) for pull in pulls}
    return {uid: failure for uid, failure in failures.items() if pulled_at.get(uid, "") < _time(failure)}


def event_issue(pod: ObservedPod, event: Json) -> Issue:
    """Return the issue that one of `failure_events` reports."""
    cause = _RETRY_DETAILS.sub("", event["message"])
    quoted = issues.quote(cause)
    if event["reason"] == _SANDBOX_EVENT:
        message = f"The node {pod.node} cannot create the sandbox of the pod {pod.name}: {quoted}"
        return Issue(Reason.SANDBOX_FAILED, f"{message} {_sandbox_remedy(pod, cause)}")
    if event["reason"] == _CLAIM_EVENT or issues.is_secret_missing(cause):
        return issues.cannot_start(pod.name, cause)
    message = f"The node {pod.node} cannot attach or mount a volume of the pod {pod.name}: {quoted}"
    return Issue(Reason.VOLUME_FAILED, f"{message} The pod starts once the volume is available.")


def gate_issue(pod: ObservedPod) -> Issue | None:
    """Return the issue of a pod that the scheduler may not consider yet."""
    gates = [gate["name"] for gate in pod.body.get("spec", {}).get("schedulingGates", [])]
    if not gates:
        return None
    noun = "gate" if len(gates) == 1 else "gates"
    message = f"The pod {pod.name} is held by the scheduling {noun} {issues.join_words(gates)}."
    if usage.is_gated_by_kueue(pod.body):
        remedy = "Kueue has not admitted it: see its Workload and its LocalQueue."
        if pod.stage:
            remedy += f" To have all stages admitted together, give the pipeline the label {names.QUEUE}."
    else:
        remedy = "It is scheduled once whoever set a gate has removed it."
    return Issue(Reason.SCHEDULING_GATED, f"{message} {remedy}")


def _sandbox_remedy(pod: ObservedPod, cause: str) -> str:
    runtime_class = pod.body["spec"].get("runtimeClassName")
    if runtime_class and re.search("no runtime for|runtime ?handler|RuntimeClass", cause, re.IGNORECASE):
        return (
            f"Configure the handler of the RuntimeClass {runtime_class} in that node's container runtime, "
            "or set runtimeClassName only for the platforms that have it."
        )
    return "Check that node's container runtime and network plugin."


def _is_failure(event: Json) -> bool:
    # A busy kubelet often times out once while it fills its cache of a new ConfigMap or Secret.
    is_cache_miss = "failed to sync" in event.get("message", "") and (event.get("count") or 1) == 1
    return event.get("reason") in (_SANDBOX_EVENT, _CLAIM_EVENT, *_VOLUME_EVENTS) and not is_cache_miss


def _pod_uid(event: Json) -> str:
    return str(event["involvedObject"].get("uid"))


def _time(event: Json) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
