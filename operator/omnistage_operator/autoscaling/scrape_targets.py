"""Finds the pods and ports from which a pipeline's load is scraped.

Anyone may copy a label, so a pod counts only if its owner reference leads to the pipeline.
"""

from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_operator import kube, names
from omnistage_operator.observed import ObservedPod, ObservedReplica, ObservedState

_STAGE_PORT_PREFIX = "metrics-"


class ScrapeTarget(NamedTuple):
    """One process that serves `/load`.

    After a restart it is a new target, because its counters start at 0.
    """

    pod: str
    instance: tuple[str, int]
    """The pod's uid and its number of container restarts."""
    address: str
    port: int
    stage_id: int | None = None
    """None for a gateway. A cell's head reports for all the cell's stages, as stage 0."""


def stages(pipeline: Json, observed: ObservedState) -> list[Json]:
    """Return the pipeline's OmniStages that are not being deleted, in the order of their stage ids."""
    current = [
        stage
        for stage in observed.of_kind("OmniStage")
        if kube.is_owned(stage, pipeline) and not kube.is_terminating(stage)
    ]
    return sorted(current, key=lambda stage: list(stage["spec"]["stageIds"]))


def replicas(stage: Json, observed: ObservedState) -> list[ObservedReplica]:
    """Return the replicas whose pods the OmniStage owns."""
    return [
        replica
        for replica in observed.replicas
        if replica.pods and all(kube.is_owned(pod.body, stage) for pod in replica.pods)
    ]


def for_replica(replica: ObservedReplica) -> list[ScrapeTarget]:
    """Return a target for each stage in the replica that has a metrics port."""
    targets = []
    for pod in replica.pods:
        for name, port in _ports(pod).items():
            stage_id = name.removeprefix(_STAGE_PORT_PREFIX)
            if name.startswith(_STAGE_PORT_PREFIX) and stage_id.isdecimal():
                targets.append(_target(pod, port, int(stage_id)))
    return targets


def for_stage(stage: Json, observed: ObservedState) -> list[ScrapeTarget]:
    """Return the targets of an OmniStage's ready replicas."""
    ready = [replica for replica in replicas(stage, observed) if replica.ready]
    return [target for replica in ready for target in for_replica(replica)]


def gateway_pods(pipeline: Json, observed: ObservedState) -> list[ObservedPod]:
    """Return the gateway pods that belong to a ReplicaSet of one of the pipeline's Deployments."""

    def is_owned(pod: ObservedPod) -> bool:
        owner = kube.controller_reference(pod.body)
        deployment = names.child(kube.name_of(pipeline), "gateway", pod.revision)
        return owner.get("kind") == "ReplicaSet" and owner.get("name", "").rpartition("-")[0] == deployment

    return list(filter(is_owned, observed.gateway_pods))


def for_gateway(pod: ObservedPod) -> ScrapeTarget:
    return _target(pod, _ports(pod).get("metrics", wiring.GATEWAY_METRICS_PORT))


def _target(pod: ObservedPod, port: int, stage_id: int | None = None) -> ScrapeTarget:
    restarts = sum(status.get("restartCount", 0) for status in pod.status.get("containerStatuses") or ())
    return ScrapeTarget(pod.name, (pod.uid, restarts), pod.status.get("podIP", ""), port, stage_id)


def _ports(pod: ObservedPod) -> dict[str, int]:
    """Return the main container's ports by name. A sidecar may have a port named `metrics` too."""
    return {
        port.get("name", ""): port["containerPort"]
        for container in pod.body["spec"]["containers"]
        if container["name"] in ("stage", "gateway")
        for port in container.get("ports") or ()
    }
