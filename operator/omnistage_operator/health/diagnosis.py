"""Explains why a pod is not ready, from its status, so that the pipeline's status can name the cause."""

import re
from collections.abc import Iterator, Sequence

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.capacity import admission
from omnistage_operator.health import node_rejections, startup
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod, ObservedReplica, ObservedState

_IMAGE_ERRORS = {
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
}
_CONTAINER_ERRORS = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
_EXIT_SIGKILL = 128 + 9
# Each attempt of a ReplicaSet names another pod, so the name is removed to keep the message stable.
_POD_NAME_PREFIX = re.compile(r'^(?:pods|Pod) "[^"]*" is (?:forbidden|invalid): ')


def ranked_issues(observed: ObservedState, revision: str) -> list[Issue]:
    """Return the issues of this revision, of the serving revision and of the gateways, in that order.

    Startup timeouts come last, because a pod that ran out of time may have waited for a pod with a real
    fault.
    """
    all_issues = [
        *revision_issues(observed, {revision}),
        *revision_issues(observed, {observed.served_revision} - {revision}),
        *observed.gateway_health.issues,
    ]
    return sorted(all_issues, key=lambda issue: issue.reason == Reason.STARTUP_TIMEOUT)


def revision_issues(observed: ObservedState, revisions: set[str | None]) -> Iterator[Issue]:
    """Yield at most one issue for each pod of these revisions, and one for each of their Deployments."""
    for pod in (*observed.pods, *observed.gateway_pods):
        if not pod.live or pod.ready or pod.revision not in revisions:
            continue
        if issue := _pod_issue(pod, observed.failure_events.get(pod.uid)):
            yield issue
    for revision in sorted(filter(None, revisions)):
        pods = [pod for pod in observed.gateway_pods if pod.revision == revision and not pod.terminating]
        for deployment in observed.of_kind("Deployment", revision):
            if issue := _replica_failure_issue(deployment) or _kubelet_rejection_issue(deployment, pods):
                yield issue


def is_failing(replica: ObservedReplica) -> bool:
    """Return whether a pod of the replica is not ready because of a fault, as opposed to starting."""
    return any(_pod_issue(pod, None) for pod in replica.pods if not pod.ready)


def last_termination(container_status: Json) -> Json | None:
    """Return how the container last terminated, whether or not it has been restarted since."""
    states = (container_status.get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), None)


def is_failure(termination: Json) -> bool:
    """Return whether the container itself failed.

    It did not if it exited because another member of its cell failed.
    """
    if termination.get("reason") == "OOMKilled":
        return True
    return termination["exitCode"] not in (0, wiring.EXIT_CELL_BROKEN)


def termination_issue(pod: ObservedPod, container: str, termination: Json) -> Issue:
    """Return the issue that a container's exit code and termination message describe, with its remedy."""
    exit_code = termination["exitCode"]
    cause, log_mark, _ = termination.get("message", "").partition(wiring.LOG_MARK)
    detail = f" {issues.quote(cause, keep_start=bool(log_mark))}" if cause else ""
    if termination.get("reason") == "OOMKilled":
        return _out_of_memory_issue(pod, container, "was OOMKilled")
    # When the kernel kills a child of the launcher, the container runtime may not notice why.
    if exit_code == _EXIT_SIGKILL and "killed by SIGKILL" in cause:
        return _out_of_memory_issue(pod, container, "was most likely OOMKilled")
    if exit_code == wiring.EXIT_NO_MODEL:
        return Issue(Reason.MODEL_UNAVAILABLE, f"The pod {pod.name} has no model.{detail}")
    if exit_code == wiring.EXIT_STALLED:
        remedy = "If one step may take that long, raise spec.timeouts.stallSeconds."
        return Issue(Reason.STALLED, f"The pod {pod.name} stopped making progress.{detail} {remedy}")
    if exit_code == wiring.EXIT_WRONG_IMAGE:
        return Issue(
            Reason.IMAGE_MISMATCH, f"The image of the pod {pod.name} does not suit the plan.{detail}"
        )
    if exit_code == wiring.EXIT_STOPPED_EARLY:
        remedy = "Raise spec.startupTimeoutSeconds, or keep downloads in spec.modelCache."
        return Issue(
            Reason.STARTUP_TIMEOUT, f"The startup probe stopped the pod {pod.name}.{detail} {remedy}"
        )
    if "out of memory" in cause.lower():
        remedy = "Lower gpu_memory_utilization or max_model_len, or use a larger device."
        return Issue(Reason.OUT_OF_MEMORY, f"The pod {pod.name} ran out of device memory.{detail} {remedy}")
    logs = f"`kubectl logs -n {pod.body['metadata']['namespace']} {pod.name} -c {container} --previous`"
    where = "status.failures" if log_mark else logs
    return Issue(
        Reason.POD_FAILED, f"The pod {pod.name} exited with status {exit_code}.{detail} See {where}."
    )


def _replica_failure_issue(deployment: Json) -> Issue | None:
    """Return why the API server rejects the gateway's pods.

    Such pods never exist, so the cause is read from the Deployment.
    """
    failure = kube.condition(deployment, "ReplicaFailure")
    if failure.get("status") != "True":
        return None
    return issues.create_rejected("the gateway's pod", _POD_NAME_PREFIX.sub("", failure["message"]))


def _kubelet_rejection_issue(deployment: Json, pods: Sequence[ObservedPod]) -> Issue | None:
    """Return why a kubelet rejected the gateway's latest pod.

    Failed pods stay until they are garbage collected, so a failed pod counts only until a kubelet admits a
    later pod.
    """
    if sum(pod.ready for pod in pods) >= deployment["spec"]["replicas"]:
        return None
    seen_by_kubelet = [pod for pod in pods if pod.ended or pod.status.get("containerStatuses")]
    if not seen_by_kubelet:
        return None
    latest = max(seen_by_kubelet, key=lambda pod: (pod.body["metadata"]["creationTimestamp"], pod.live))
    if latest.live:
        return None
    cause = issues.quote(node_rejections.rejection_message(latest))
    return Issue(Reason.NODE_REFUSED, f"The kubelet of {latest.node} rejected the gateway's pod: {cause}")


def _pod_issue(pod: ObservedPod, failure_event: Json | None) -> Issue | None:
    if failure_event:
        return startup.event_issue(pod, failure_event)
    if issue := startup.gate_issue(pod):
        return issue
    # An unschedulable stage pod is placed again, as `node_rejections` decides.
    if pod.unschedulable and not pod.stage:
        return Issue(Reason.NO_ROOM, f"No node can take the gateway: {issues.quote(pod.unschedulable)}")
    statuses = [*pod.status.get("initContainerStatuses", []), *pod.status.get("containerStatuses", [])]
    container_issues = (_container_issue(pod, status) for status in statuses if not status["ready"])
    return next(filter(None, container_issues), None)


def _container_issue(pod: ObservedPod, status: Json) -> Issue | None:
    waiting = status.get("state", {}).get("waiting", {})
    if waiting.get("reason") in _IMAGE_ERRORS:
        is_stage = status["name"] == "stage"
        helm_value = kube.annotation(pod.body, names.IMAGE_VALUE) if is_stage else "images.omnistage"
        return Issue(
            Reason.IMAGE_UNAVAILABLE,
            f"The image {status['image']} cannot be pulled for the pod {pod.name}. Push it, or correct "
            f"the manifest or the Helm value {helm_value}. A private registry needs images.pullSecrets.",
        )
    if waiting.get("reason") in _CONTAINER_ERRORS:
        return issues.cannot_start(pod.name, waiting.get("message", waiting["reason"]))
    termination = last_termination(status)
    if termination is None:
        return None
    if waiting.get("reason") == "CrashLoopBackOff":
        reason, cause = termination_issue(pod, status["name"], termination)
        count = status.get("restartCount", 0)
        return Issue(reason, f"{cause} It is in a crash loop, with a growing backoff (restarts: {count}).")
    return termination_issue(pod, status["name"], termination) if is_failure(termination) else None


def _out_of_memory_issue(pod: ObservedPod, container_name: str, verdict: str) -> Issue:
    containers = admission.containers(pod.body["spec"])
    (container,) = (container for container in containers if container["name"] == container_name)
    limit = container.get("resources", {}).get("limits", {}).get("memory")
    remedy = f"Raise its memory limit of {limit}." if limit else "Request more memory for it."
    return Issue(Reason.OUT_OF_MEMORY, f"The pod {pod.name} {verdict}: it ran out of memory. {remedy}")
