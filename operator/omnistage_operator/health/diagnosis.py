"""Reads from a pod's status why it is not ready, so that nobody has to dig through the pods to learn it."""

import re
from collections.abc import Iterator, Sequence

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import names, observed, troubles
from omnistage_operator.health import refusals, startup
from omnistage_operator.observed import Observed, Pod, Replica
from omnistage_operator.troubles import Trouble

_NO_IMAGE = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"}
_CANNOT_START = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
_KILLED = 128 + 9
# Each try of a ReplicaSet names another pod.
_POD_NAME = re.compile(r'^(?:pods|Pod) "[^"]*" is (?:forbidden|invalid): ')


def ranked(seen: Observed, revision: str) -> list[Trouble]:
    """This revision's first. A pod that ran out of time may have been waiting for one with a real fault."""
    found = [*of(seen, {revision}), *of(seen, {seen.served} - {revision}), *seen.gateway_health.troubles]
    return sorted(found, key=lambda each: each.reason == Reason.STARTUP_TIMEOUT)


def of(seen: Observed, revisions: set[str | None]) -> Iterator[Trouble]:
    """At most one trouble for each pod of these revisions, and one for each of their gateways."""
    for pod in (*seen.pods, *seen.gateway_pods):
        suspect = pod.live and not pod.ready and pod.revision in revisions
        if suspect and (trouble := _of_pod(pod, seen.failure_events.get(pod.uid))):
            yield trouble
    for revision in sorted(filter(None, revisions)):
        for deployment in seen.of_kind("Deployment", revision):
            pods = [pod for pod in seen.gateway_pods if pod.revision == revision and not pod.leaving]
            if trouble := _of_replica_failure(deployment) or _of_rejected_gateway(deployment, pods):
                yield trouble


def is_failing(replica: Replica) -> bool:
    return any(_of_pod(pod, None) for pod in replica.pods if not pod.ready)


def _of_replica_failure(deployment: Json) -> Trouble | None:
    """A pod that the API server rejects never exists, so only its Deployment has the cause."""
    failure = observed.condition(deployment, "ReplicaFailure")
    if failure.get("status") != "True":
        return None
    return troubles.create_refused("the gateway's pod", _POD_NAME.sub("", failure["message"]))


def _of_rejected_gateway(deployment: Json, pods: Sequence[Pod]) -> Trouble | None:
    """Failed pods stay until they are collected, so one counts only until a kubelet admits a later one."""
    if sum(pod.ready for pod in pods) >= deployment["spec"]["replicas"]:
        return None
    answered = [pod for pod in pods if pod.ended or pod.status.get("containerStatuses")]
    latest = max(
        answered, key=lambda pod: (pod.body["metadata"]["creationTimestamp"], pod.live), default=None
    )
    if not latest or latest.live:
        return None
    cause = troubles.quote(refusals.complaint(latest))
    return Trouble(Reason.NODE_REFUSED, f"The kubelet of {latest.node} refused the gateway's pod: {cause}")


def _of_pod(pod: Pod, failure_event: Json | None) -> Trouble | None:
    if failure_event:
        return startup.of_event(pod, failure_event)
    if gated := startup.of_gates(pod):
        return gated
    if pod.unschedulable and not pod.stage:
        return Trouble(Reason.NO_ROOM, f"No node can take the gateway: {troubles.quote(pod.unschedulable)}")
    containers = [*pod.status.get("initContainerStatuses", []), *pod.status.get("containerStatuses", [])]
    return next(filter(None, (_of_container(pod, each) for each in containers if not each["ready"])), None)


def _of_container(pod: Pod, container: Json) -> Trouble | None:
    state = container.get("state", {})
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _NO_IMAGE:
        stage = container["name"] == "stage"
        value = observed.annotation(pod.body, names.IMAGE_VALUE) if stage else "images.omnistage"
        return Trouble(
            Reason.IMAGE_UNAVAILABLE,
            f"The image {container['image']} cannot be pulled for the pod {pod.name}. Push it, or correct "
            f"the manifest or the Helm value {value}. A private registry needs images.pullSecrets.",
        )
    if waiting.get("reason") in _CANNOT_START:
        return troubles.cannot_start(pod.name, waiting.get("message", waiting["reason"]))
    ending = last_ending(container)
    if ending and waiting.get("reason") == "CrashLoopBackOff":
        reason, cause = of_ending(pod, container["name"], ending)
        count = container.get("restartCount", 0)
        return Trouble(reason, f"{cause} It is in a crash loop, with ever longer pauses (restarts: {count}).")
    return of_ending(pod, container["name"], ending) if ending and is_fault(ending) else None


def last_ending(container: Json) -> Json | None:
    states = (container.get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), None)


def is_fault(ending: Json) -> bool:
    return ending["exitCode"] not in (0, wiring.EXIT_CELL_BROKEN) or ending.get("reason") == "OOMKilled"


def of_ending(pod: Pod, container: str, ending: Json) -> Trouble:
    status, (words, marked, _) = ending["exitCode"], ending.get("message", "").partition(wiring.LOG_MARK)
    said = f" {troubles.quote(words, keep_start=bool(marked))}" if words else ""
    # When the kernel kills a child of the launcher, the container runtime may not notice why.
    if ending.get("reason") == "OOMKilled" or (status == _KILLED and "killed by SIGKILL" in words):
        (own,) = (c for c in _containers(pod) if c["name"] == container)
        limit = own.get("resources", {}).get("limits", {}).get("memory")
        remedy = f"Raise its memory limit of {limit}." if limit else "Request more memory for it."
        verdict = "was OOMKilled" if ending.get("reason") == "OOMKilled" else "was most likely OOMKilled"
        return Trouble(Reason.OUT_OF_MEMORY, f"The pod {pod.name} {verdict}: it ran out of memory. {remedy}")
    if status == wiring.EXIT_NO_MODEL:
        return Trouble(Reason.MODEL_UNAVAILABLE, f"The pod {pod.name} has no model.{said}")
    if status == wiring.EXIT_STALLED:
        remedy = "If one step may take that long, raise spec.timeouts.stallSeconds."
        return Trouble(Reason.STALLED, f"The pod {pod.name} stopped making progress.{said} {remedy}")
    if status == wiring.EXIT_WRONG_IMAGE:
        return Trouble(
            Reason.IMAGE_MISMATCH, f"The image of the pod {pod.name} does not suit the plan.{said}"
        )
    if status == wiring.EXIT_STOPPED_EARLY:
        remedy = "Raise spec.startupTimeoutSeconds, or keep downloads in spec.modelCache."
        return Trouble(
            Reason.STARTUP_TIMEOUT, f"The start-up probe stopped the pod {pod.name}.{said} {remedy}"
        )
    if "out of memory" in words.lower():
        remedy = "Lower gpu_memory_utilization or max_model_len, or use a larger device."
        return Trouble(Reason.OUT_OF_MEMORY, f"The pod {pod.name} ran out of device memory.{said} {remedy}")
    logs = f"`kubectl logs -n {pod.body['metadata']['namespace']} {pod.name} -c {container} --previous`"
    where = "status.failures" if marked else logs
    return Trouble(Reason.POD_FAILED, f"The pod {pod.name} exited with status {status}.{said} See {where}.")


def _containers(pod: Pod) -> list[Json]:
    return [*pod.body["spec"].get("initContainers", []), *pod.body["spec"]["containers"]]
