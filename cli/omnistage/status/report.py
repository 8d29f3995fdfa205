"""What `omnistage status -o json` prints, from what was gathered."""

import json
from collections import Counter

from omnistage import pipeline_status
from omnistage.status.collection import PipelineSnapshot
from omnistage_api import Json, loader, wiring
from omnistage_api.contract import native_connectors
from omnistage_api.contract.load import StageLoad
from omnistage_api.errors import ManifestError
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator import kube, names
from omnistage_operator.autoscaling import load_metrics, scaling_inputs, scrape_targets
from omnistage_operator.autoscaling.load_metrics import LoadMetrics
from omnistage_operator.observed import ObservedPod, ObservedState

_USUAL_WAIT = Autoscaling.model_fields["queue_wait_seconds"].default


def of(found: PipelineSnapshot) -> Json:
    pipeline, graph = found.pipeline, _graph(found)
    status, measured = pipeline.get("status", {}), load_metrics.by_stage(found.measured)
    owners = scrape_targets.stages(pipeline, found.seen)
    in_cells = bool(graph and graph.runtime != "native")
    stages: list[Json] = [
        _stage(stage, found.seen, owners, in_cells)
        | {"load": None if in_cells else _load(measured.get(stage.stage_id))}
        for stage in (graph.stages if graph else ())
    ]
    named: dict[int, str] = (
        {0: _most_loaded(found)} if in_cells else {stage["id"]: stage["name"] for stage in stages}
    )
    notes = []
    if not status.get("conditions"):
        notes.append("It has no status yet. Is the operator running?")
    elif not pipeline_status.is_observed(pipeline):
        notes.append(f"These conditions are out of date. {pipeline_status.NOT_OBSERVED}")
    return {
        "name": kube.name_of(pipeline),
        "namespace": pipeline["metadata"]["namespace"],
        "runtime": graph.runtime if graph else None,
        "revision": status.get("revision"),
        "suspended": bool(pipeline["spec"].get("suspend")),
        "url": status.get("url"),
        "conditions": status.get("conditions", []),
        "omniStages": [_owner(each, found) for each in owners],
        "stages": stages,
        "cellLoad": _load(measured.get(0)) if in_cells else None,
        "bottleneck": _bottleneck(measured, named, owners),
        "pods": [_pod(pod) for pod in sorted(found.seen.pods, key=lambda pod: pod.stage_ids)],
        "gateways": [_gateway(pod, found) for pod in scrape_targets.gateway_pods(pipeline, found.seen)],
        "warnings": status.get("warnings", []),
        "notes": list(dict.fromkeys([*notes, *found.notes])),
    }


def _graph(found: PipelineSnapshot) -> wiring.Graph | None:
    """That of the revision which serves. If there is none, that of the spec, if it is valid."""
    for record in (
        found.seen.of_kind("ConfigMap", found.seen.served_revision) if found.seen.served_revision else ()
    ):
        if written := record.get("data", {}).get(wiring.GRAPH_FILE):
            return wiring.Graph.model_validate_json(written)
    try:
        return resolve(loader.parse(found.pipeline).spec).graph
    except ManifestError:
        return None


def _most_loaded(found: PipelineSnapshot) -> str:
    """The stage that most heads name as their most loaded."""
    named = Counter(each.stage for each in found.last.values() if isinstance(each, StageLoad))
    return next((name for name, _ in named.most_common() if name), "the cell")


def _owner(stage: Json, found: PipelineSnapshot) -> Json:
    return {
        "name": kube.name_of(stage),
        "replicas": stage["spec"]["replicas"],
        "readyReplicas": sum(each.ready for each in scrape_targets.replicas(stage, found.seen)),
        "autoscaling": scaling_inputs.policy(stage).model_dump()
        if stage["spec"].get("autoscaling")
        else None,
        "horizontalPodAutoscaler": scaling_inputs.competing_hpa(stage, found.hpas),
    }


def _owner_of(stage_id: int, owners: list[Json]) -> Json | None:
    return next((each for each in owners if stage_id in each["spec"]["stageIds"]), None)


def _stage(stage: wiring.GraphStage, seen: ObservedState, owners: list[Json], in_cells: bool) -> Json:
    owner, connector = _owner_of(stage.stage_id, owners), _in_cell if in_cells else _native
    return {
        "id": stage.stage_id,
        "name": stage.model_stage,
        "omniStage": kube.name_of(owner) if owner else None,
        "inputs": [{"from": n, "connector": connector(n, stage, seen)} for n in stage.input_sources],
        "output": stage.final_output_type,
    }


def _pods_of(stage: wiring.GraphStage, seen: ObservedState) -> list[ObservedPod]:
    return [
        pod
        for pod in seen.pods
        if seen.served_revision in (None, pod.revision) and stage.stage_id in pod.stage_ids
    ]


def _native(source: int, stage: wiring.GraphStage, seen: ObservedState) -> str | None:
    """With none named, it depends on where the two ends are."""
    found = (
        native_connectors.SHARED_MEMORY if source in p.stage_ids else native_connectors.TCP
        for p in _pods_of(stage, seen)
    )
    return stage.connector(source).name or next(found, None)


def _in_cell(source: int, stage: wiring.GraphStage, seen: ObservedState) -> str | None:
    """As the deploy file that the receiver's pod was given has it."""
    for pod in _pods_of(stage, seen):
        deploy = json.loads(kube.annotation(pod.body, names.UNIT))["deploy"]
        entry = next(each for each in deploy["stages"] if each["stage_id"] == stage.stage_id)
        alias = entry.get("input_connectors", {}).get(f"from_stage_{source}")
        return str(deploy["connectors"][alias]["name"]) if alias else None
    return None


def _load(measured: LoadMetrics | None) -> Json | None:
    if not measured:
        return None
    offered = measured.admitted + measured.rejected
    shown = {
        "replicas": measured.replicas,
        "busy": measured.busy / measured.replicas,
        "open": measured.open,
        "requestsPerSecond": measured.admitted,
        "waitSeconds": measured.wait,
        "refused": measured.rejected / offered if offered else 0,
        "late": measured.late_chunks / measured.chunks if measured.chunks else 0,
        "seconds": measured.seconds,
    }
    return {key: round(value, 3) for key, value in shown.items()} | {
        "heldUp": load_metrics.is_blocked_by_neighbour(measured)
    }


def _bottleneck(
    measured: dict[int | None, LoadMetrics], named: dict[int, str], owners: list[Json]
) -> Json | None:
    """Of the stages that are short of replicas, the one that is shortest."""
    short = []
    for stage_id, name in named.items():
        if each := measured.get(stage_id):
            owner = _owner_of(stage_id, owners)
            scaled = owner and owner["spec"].get("autoscaling")
            limit = scaling_inputs.policy(owner).queue_wait_seconds if owner and scaled else _USUAL_WAIT
            # A longer wait than the samples are apart cannot show.
            if strain := load_metrics.saturation(each, min(limit, each.seconds / 2)):
                short.append((strain.needed_replicas / each.replicas, name, strain.why))
    return {"stage": max(short)[1], "why": max(short)[2]} if short else None


def _pod(pod: ObservedPod) -> Json:
    held = {"stageIds": pod.stage_ids, "platform": pod.platform, "resource": pod.resource or None}
    return _any_pod(pod) | held | {"stage": pod.stage, "devices": pod.devices}


def _gateway(pod: ObservedPod, found: PipelineSnapshot) -> Json:
    answer = found.gateways.get(scrape_targets.for_gateway(pod), "")
    return _any_pod(pod) | {"open": None if isinstance(answer, str) else answer.open}


def _any_pod(pod: ObservedPod) -> Json:
    containers = pod.status.get("containerStatuses") or []
    waiting = (each["state"]["waiting"].get("reason") for each in containers if "waiting" in each["state"])
    phase = pod.status.get("phase", "Pending")
    unready = next(filter(None, waiting), "Starting" if phase == "Running" else phase)
    return {
        "name": pod.name,
        "revision": pod.revision,
        "node": pod.node or None,
        "state": "Stopping" if pod.terminating else "Ready" if pod.ready else unready,
        "restarts": sum(each.get("restartCount", 0) for each in containers),
    }
