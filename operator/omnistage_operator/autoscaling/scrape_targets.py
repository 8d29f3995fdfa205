"""Which pods are asked for a pipeline's load. Anyone may copy a label, so a pod counts only by its owner."""

from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_operator import kube, names
from omnistage_operator.observed import ObservedPod, ObservedReplica, ObservedState


class ScrapeTarget(NamedTuple):
    """One process that serves /load. Once restarted it is another, as its totals begin again."""

    pod: str
    life: tuple[str, int]
    address: str
    port: int
    stage_id: int | None = None
    """A cell's head speaks for all its stages, as stage 0."""


def stages(pipeline: Json, observed: ObservedState) -> list[Json]:
    """The pipeline's OmniStages, in the order of their first stages."""
    own = (each for each in observed.of_kind("OmniStage") if kube.is_owned(each, pipeline))
    return sorted((each for each in own if not kube.is_terminating(each)), key=_stage_ids)


def replicas(stage: Json, observed: ObservedState) -> list[ObservedReplica]:
    return [
        each
        for each in observed.replicas
        if each.pods and all(kube.is_owned(p.body, stage) for p in each.pods)
    ]


def for_replica(replica: ObservedReplica) -> list[ScrapeTarget]:
    return [
        _source(pod, port, int(stage_id))
        for pod in replica.pods
        for name, port in _ports(pod).items()
        if (stage_id := name.removeprefix("metrics-")) != name and stage_id.isdecimal()
    ]


def for_stage(stage: Json, observed: ObservedState) -> list[ScrapeTarget]:
    return [source for each in replicas(stage, observed) if each.ready for source in for_replica(each)]


def gateway_pods(pipeline: Json, observed: ObservedState) -> list[ObservedPod]:
    def is_own(pod: ObservedPod) -> bool:
        owner = kube.controller_reference(pod.body)
        deployment = names.child(kube.name_of(pipeline), "gateway", pod.revision)
        return (owner.get("kind"), owner.get("name", "").rpartition("-")[0]) == ("ReplicaSet", deployment)

    return list(filter(is_own, observed.gateway_pods))


def for_gateway(pod: ObservedPod) -> ScrapeTarget:
    return _source(pod, _ports(pod).get("metrics", wiring.GATEWAY_METRICS_PORT))


def _source(pod: ObservedPod, port: int, stage_id: int | None = None) -> ScrapeTarget:
    restarts = sum(each.get("restartCount", 0) for each in pod.status.get("containerStatuses") or ())
    return ScrapeTarget(pod.name, (pod.uid, restarts), pod.status.get("podIP", ""), port, stage_id)


def _ports(pod: ObservedPod) -> dict[str, int]:
    """Not those of a sidecar, which may well have `metrics` too."""
    ours = (each for each in pod.body["spec"]["containers"] if each["name"] in ("stage", "gateway"))
    return {port.get("name", ""): port["containerPort"] for each in ours for port in each.get("ports") or ()}


def _stage_ids(stage: Json) -> list[int]:
    return list(stage["spec"]["stageIds"])
