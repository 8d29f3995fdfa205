"""Reads from a pod's status why it is not ready, so that nobody has to dig through the pods to learn it."""

import re
from collections.abc import Iterator, Sequence

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.health import node_rejections, startup
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod, ObservedReplica, ObservedState

_NO_IMAGE = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"}
_CANNOT_START = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
_KILLED = 128 + 9
# Each try of a ReplicaSet names another pod.
_POD_NAME = re.compile(r'^(?:pods|Pod) "[^"]*" is (?:forbidden|invalid): ')


def ranked_issues(observed: ObservedState, revision: str) -> list[Issue]:
    """This revision's first. A pod that ran out of time may have been waiting for one with a real fault."""
    found = [
        *revision_issues(observed, {revision}),
        *revision_issues(observed, {observed.served_revision} - {revision}),
        *observed.gateway_health.issues,
    ]
    return sorted(found, key=lambda each: each.reason == Reason.STARTUP_TIMEOUT)


def revision_issues(observed: ObservedState, revisions: set[str | None]) -> Iterator[Issue]:
    """At most one trouble for each pod of these revisions, and one for each of their gateways."""
    for pod in (*observed.pods, *observed.gateway_pods):
        suspect = pod.live and not pod.ready and pod.revision in revisions
        if suspect and (issue := _of_pod(pod, observed.failure_events.get(pod.uid))):
            yield issue
    for revision in sorted(filter(None, revisions)):
        for deployment in observed.of_kind("Deployment", revision):
            pods = [pod for pod in observed.gateway_pods if pod.revision == revision and not pod.terminating]
            if issue := _of_replica_failure(deployment) or _of_rejected_gateway(deployment, pods):
                yield issue


def is_failing(replica: ObservedReplica) -> bool:
    return any(_of_pod(pod, None) for pod in replica.pods if not pod.ready)


def _of_replica_failure(deployment: Json) -> Issue | None:
    """A pod that the API server rejects never exists, so only its Deployment has the cause."""
    failure = kube.condition(deployment, "ReplicaFailure")
    if failure.get("status") != "True":
        return None
    return issues.create_rejected("the gateway's pod", _POD_NAME.sub("", failure["message"]))


def _of_rejected_gateway(deployment: Json, pods: Sequence[ObservedPod]) -> Issue | None:
    """Failed pods stay until they are collected, so one counts only until a kubelet admits a later one."""
    if sum(pod.ready for pod in pods) >= deployment["spec"]["replicas"]:
        return None
    answered = [pod for pod in pods if pod.ended or pod.status.get("containerStatuses")]
    latest = max(
        answered, key=lambda pod: (pod.body["metadata"]["creationTimestamp"], pod.live), default=None
    )
    if not latest or latest.live:
        return None
    cause = issues.quote(node_rejections.rejection_message(latest))
    return Issue(Reason.NODE_REFUSED, f"The kubelet of {latest.node} refused the gateway's pod: {cause}")


def _of_pod(pod: ObservedPod, failure_event: Json | None) -> Issue | None:
    if failure_event:
        return startup.event_issue(pod, failure_event)
    if gated := startup.gate_issue(pod):
        return gated
    if pod.unschedulable and not pod.stage:
        return Issue(Reason.NO_ROOM, f"No node can take the gateway: {issues.quote(pod.unschedulable)}")
    containers = [*pod.status.get("initContainerStatuses", []), *pod.status.get("containerStatuses", [])]
    return next(filter(None, (_of_container(pod, each) for each in containers if not each["ready"])), None)


def _of_container(pod: ObservedPod, container: Json) -> Issue | None:
    state = container.get("state", {})
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _NO_IMAGE:
        stage = container["name"] == "stage"
        value = kube.annotation(pod.body, names.IMAGE_VALUE) if stage else "images.omnistage"
        return Issue(
            Reason.IMAGE_UNAVAILABLE,
            f"The image {container['image']} cannot be pulled for the pod {pod.name}. Push it, or correct "
            f"the manifest or the Helm value {value}. A private registry needs images.pullSecrets.",
        )
    if waiting.get("reason") in _CANNOT_START:
        return issues.cannot_start(pod.name, waiting.get("message", waiting["reason"]))
    ending = last_termination(container)
    if ending and waiting.get("reason") == "CrashLoopBackOff":
        reason, cause = termination_issue(pod, container["name"], ending)
        count = container.get("restartCount", 0)
        return Issue(reason, f"{cause} It is in a crash loop, with ever longer pauses (restarts: {count}).")
    return termination_issue(pod, container["name"], ending) if ending and is_failure(ending) else None


def last_termination(container: Json) -> Json | None:
    states = (container.get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), None)


def is_failure(ending: Json) -> bool:
    return ending["exitCode"] not in (0, wiring.EXIT_CELL_BROKEN) or ending.get("reason") == "OOMKilled"


def termination_issue(pod: ObservedPod, container: str, ending: Json) -> Issue:
    status, (words, marked, _) = ending["exitCode"], ending.get("message", "").partition(wiring.LOG_MARK)
    said = f" {issues.quote(words, keep_start=bool(marked))}" if words else ""
    # When the kernel kills a child of the launcher, the container runtime may not notice why.
    if ending.get("reason") == "OOMKilled" or (status == _KILLED and "killed by SIGKILL" in words):
        (own,) = (c for c in _containers(pod) if c["name"] == container)
        limit = own.get("resources", {}).get("limits", {}).get("memory")
        remedy = f"Raise its memory limit of {limit}." if limit else "Request more memory for it."
        verdict = "was OOMKilled" if ending.get("reason") == "OOMKilled" else "was most likely OOMKilled"
        return Issue(Reason.OUT_OF_MEMORY, f"The pod {pod.name} {verdict}: it ran out of memory. {remedy}")
    if status == wiring.EXIT_NO_MODEL:
        return Issue(Reason.MODEL_UNAVAILABLE, f"The pod {pod.name} has no model.{said}")
    if status == wiring.EXIT_STALLED:
        remedy = "If one step may take that long, raise spec.timeouts.stallSeconds."
        return Issue(Reason.STALLED, f"The pod {pod.name} stopped making progress.{said} {remedy}")
    if status == wiring.EXIT_WRONG_IMAGE:
        return Issue(Reason.IMAGE_MISMATCH, f"The image of the pod {pod.name} does not suit the plan.{said}")
    if status == wiring.EXIT_STOPPED_EARLY:
        remedy = "Raise spec.startupTimeoutSeconds, or keep downloads in spec.modelCache."
        return Issue(Reason.STARTUP_TIMEOUT, f"The start-up probe stopped the pod {pod.name}.{said} {remedy}")
    if "out of memory" in words.lower():
        remedy = "Lower gpu_memory_utilization or max_model_len, or use a larger device."
        return Issue(Reason.OUT_OF_MEMORY, f"The pod {pod.name} ran out of device memory.{said} {remedy}")
    logs = f"`kubectl logs -n {pod.body['metadata']['namespace']} {pod.name} -c {container} --previous`"
    where = "status.failures" if marked else logs
    return Issue(Reason.POD_FAILED, f"The pod {pod.name} exited with status {status}.{said} See {where}.")


def _containers(pod: ObservedPod) -> list[Json]:
    return [*pod.body["spec"].get("initContainers", []), *pod.body["spec"]["containers"]]
