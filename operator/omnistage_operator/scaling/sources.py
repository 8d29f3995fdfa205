"""Which pods are asked for a pipeline's load. Anyone may copy a label, so a pod counts only by its owner."""

from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_operator import names, observed
from omnistage_operator.observed import Observed, Pod, Replica


class Source(NamedTuple):
    """One process that serves /load. Once restarted it is another, as its totals begin again."""

    pod: str
    life: tuple[str, int]
    address: str
    port: int
    stage_id: int | None = None
    """A cell's head speaks for all its stages, as stage 0."""


def stages(pipeline: Json, seen: Observed) -> list[Json]:
    """The pipeline's OmniStages, in the order of their first stages."""
    own = (each for each in seen.of_kind("OmniStage") if observed.is_owned(each, pipeline))
    return sorted((each for each in own if not observed.is_leaving(each)), key=_stage_ids)


def replicas(stage: Json, seen: Observed) -> list[Replica]:
    return [
        each
        for each in seen.replicas
        if each.pods and all(observed.is_owned(p.body, stage) for p in each.pods)
    ]


def of_replica(replica: Replica) -> list[Source]:
    return [
        _source(pod, port, int(stage_id))
        for pod in replica.pods
        for name, port in _ports(pod).items()
        if (stage_id := name.removeprefix("metrics-")) != name and stage_id.isdecimal()
    ]


def of_stage(stage: Json, seen: Observed) -> list[Source]:
    return [source for each in replicas(stage, seen) if each.ready for source in of_replica(each)]


def gateway_pods(pipeline: Json, seen: Observed) -> list[Pod]:
    def is_own(pod: Pod) -> bool:
        owner = observed.owner(pod.body)
        deployment = names.child(observed.name_of(pipeline), "gateway", pod.revision)
        return (owner.get("kind"), owner.get("name", "").rpartition("-")[0]) == ("ReplicaSet", deployment)

    return list(filter(is_own, seen.gateway_pods))


def of_gateway(pod: Pod) -> Source:
    return _source(pod, _ports(pod).get("metrics", wiring.GATEWAY_METRICS_PORT))


def _source(pod: Pod, port: int, stage_id: int | None = None) -> Source:
    restarts = sum(each.get("restartCount", 0) for each in pod.status.get("containerStatuses") or ())
    return Source(pod.name, (pod.uid, restarts), pod.status.get("podIP", ""), port, stage_id)


def _ports(pod: Pod) -> dict[str, int]:
    """Not those of a sidecar, which may well have `metrics` too."""
    ours = (each for each in pod.body["spec"]["containers"] if each["name"] in ("stage", "gateway"))
    return {port.get("name", ""): port["containerPort"] for each in ours for port in each.get("ports") or ()}


def _stage_ids(stage: Json) -> list[int]:
    return list(stage["spec"]["stageIds"])
