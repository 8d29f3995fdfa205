"""Builds the report of `omnistage status` from a snapshot. Its keys are the output of `-o json`."""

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

_DEFAULT_QUEUE_WAIT_SECONDS: float = Autoscaling.model_fields["queue_wait_seconds"].default
# A cell is measured as a whole, by its head, which runs this stage.
_HEAD_STAGE_ID = 0


def build(snapshot: PipelineSnapshot) -> Json:
    pipeline = snapshot.pipeline
    state = snapshot.state
    status = pipeline.get("status", {})
    graph = _graph(snapshot)
    runs_cells = bool(graph and graph.runtime != "native")
    omni_stages = scrape_targets.stages(pipeline, state)
    metrics = load_metrics.by_stage(snapshot.stage_metrics)

    stages = []
    for stage in graph.stages if graph else ():
        entry = _stage(stage, state, omni_stages, runs_cells)
        entry["load"] = None if runs_cells else _load(metrics.get(stage.stage_id))
        stages.append(entry)
    if runs_cells:
        stage_names = {_HEAD_STAGE_ID: _most_loaded_cell_stage(snapshot)}
    else:
        stage_names = {entry["id"]: entry["name"] for entry in stages}

    return {
        "name": kube.name_of(pipeline),
        "namespace": pipeline["metadata"]["namespace"],
        "runtime": graph.runtime if graph else None,
        "revision": status.get("revision"),
        "suspended": bool(pipeline["spec"].get("suspend")),
        "url": status.get("url"),
        "conditions": status.get("conditions", []),
        "queue": status.get("queue"),
        "preemption": status.get("preemption"),
        "omniStages": [_omni_stage(omni_stage, snapshot) for omni_stage in omni_stages],
        "stages": stages,
        "cellLoad": _load(metrics.get(_HEAD_STAGE_ID)) if runs_cells else None,
        "bottleneck": _bottleneck(metrics, stage_names, omni_stages),
        "pods": [_stage_pod(pod) for pod in sorted(state.pods, key=lambda pod: pod.stage_ids)],
        "gateways": [_gateway_pod(pod, snapshot) for pod in scrape_targets.gateway_pods(pipeline, state)],
        "warnings": status.get("warnings", []),
        "notes": _notes(snapshot),
    }


def _notes(snapshot: PipelineSnapshot) -> list[str]:
    notes = []
    if not snapshot.pipeline.get("status", {}).get("conditions"):
        notes.append("It has no status yet. Is the operator running?")
    elif not pipeline_status.is_observed(snapshot.pipeline):
        notes.append(f"These conditions are out of date. {pipeline_status.NOT_OBSERVED}")
    return list(dict.fromkeys([*notes, *snapshot.notes]))


def _graph(snapshot: PipelineSnapshot) -> wiring.Graph | None:
    """Return the graph of the served revision, or else that of the spec, or None if the spec is invalid."""
    state = snapshot.state
    if state.served_revision:
        for config_map in state.of_kind("ConfigMap", state.served_revision):
            if text := config_map.get("data", {}).get(wiring.GRAPH_FILE):
                return wiring.Graph.model_validate_json(text)
    try:
        return resolve(loader.parse(snapshot.pipeline).spec).graph
    except ManifestError:
        return None


def _most_loaded_cell_stage(snapshot: PipelineSnapshot) -> str:
    """Return the stage that the most heads report as their most loaded."""
    counts = Counter(load.stage for load in snapshot.stage_loads.values() if isinstance(load, StageLoad))
    return next((name for name, _ in counts.most_common() if name), "the cell")


def _omni_stage(omni_stage: Json, snapshot: PipelineSnapshot) -> Json:
    is_autoscaled = omni_stage["spec"].get("autoscaling")
    return {
        "name": kube.name_of(omni_stage),
        "replicas": omni_stage["spec"]["replicas"],
        "readyReplicas": sum(
            replica.ready for replica in scrape_targets.replicas(omni_stage, snapshot.state)
        ),
        "autoscaling": scaling_inputs.policy(omni_stage).model_dump() if is_autoscaled else None,
        "horizontalPodAutoscaler": scaling_inputs.competing_hpa(omni_stage, snapshot.hpas),
    }


def _omni_stage_of(stage_id: int, omni_stages: list[Json]) -> Json | None:
    return next((body for body in omni_stages if stage_id in body["spec"]["stageIds"]), None)


def _stage(stage: wiring.GraphStage, state: ObservedState, omni_stages: list[Json], runs_cells: bool) -> Json:
    omni_stage = _omni_stage_of(stage.stage_id, omni_stages)
    pods = [
        pod
        for pod in state.pods
        if state.served_revision in (None, pod.revision) and stage.stage_id in pod.stage_ids
    ]
    connector = _cell_connector if runs_cells else _native_connector
    inputs = [{"from": source, "connector": connector(source, stage, pods)} for source in stage.input_sources]
    return {
        "id": stage.stage_id,
        "name": stage.model_stage,
        "omniStage": kube.name_of(omni_stage) if omni_stage else None,
        "inputs": inputs,
        "output": stage.final_output_type,
    }


def _native_connector(source: int, stage: wiring.GraphStage, pods: list[ObservedPod]) -> str | None:
    """Return the connector of an edge. If the spec names none, it depends on whether the ends share a pod."""
    if name := stage.connector(source).name:
        return name
    if not pods:
        return None
    return native_connectors.SHARED_MEMORY if source in pods[0].stage_ids else native_connectors.TCP


def _cell_connector(source: int, stage: wiring.GraphStage, pods: list[ObservedPod]) -> str | None:
    """Return the connector of an edge, from the deploy file that the downstream stage's pod was given."""
    if not pods:
        return None
    deploy = json.loads(kube.annotation(pods[0].body, names.UNIT))["deploy"]
    entry = next(entry for entry in deploy["stages"] if entry["stage_id"] == stage.stage_id)
    alias = entry.get("input_connectors", {}).get(f"from_stage_{source}")
    return str(deploy["connectors"][alias]["name"]) if alias else None


def _load(metrics: LoadMetrics | None) -> Json | None:
    if not metrics:
        return None
    offered = metrics.admitted + metrics.rejected
    figures = {
        "replicas": metrics.replicas,
        "busy": metrics.busy / metrics.replicas,
        "open": metrics.in_flight,
        "requestsPerSecond": metrics.admitted,
        "waitSeconds": metrics.wait,
        "refused": metrics.rejected / offered if offered else 0,
        "late": metrics.late_chunks / metrics.chunks if metrics.chunks else 0,
        "seconds": metrics.seconds,
    }
    rounded: Json = {key: round(value, 3) for key, value in figures.items()}
    return rounded | {"heldUp": load_metrics.is_blocked_by_neighbour(metrics)}


def _bottleneck(
    by_stage: dict[int | None, LoadMetrics], stage_names: dict[int, str], omni_stages: list[Json]
) -> Json | None:
    """Return the saturated stage with the highest ratio of needed to current replicas, if there is any."""
    saturated = []
    for stage_id, name in stage_names.items():
        metrics = by_stage.get(stage_id)
        if not metrics:
            continue
        # A wait that is longer than the time between the samples cannot be measured.
        wait_limit = min(_queue_wait_limit(_omni_stage_of(stage_id, omni_stages)), metrics.seconds / 2)
        if saturation := load_metrics.saturation(metrics, wait_limit):
            saturated.append((saturation.needed_replicas / metrics.replicas, name, saturation.why))
    if not saturated:
        return None
    _, name, why = max(saturated)
    return {"stage": name, "why": why}


def _queue_wait_limit(omni_stage: Json | None) -> float:
    if omni_stage and omni_stage["spec"].get("autoscaling"):
        return scaling_inputs.policy(omni_stage).queue_wait_seconds
    return _DEFAULT_QUEUE_WAIT_SECONDS


def _stage_pod(pod: ObservedPod) -> Json:
    return _pod(pod) | {
        "stageIds": pod.stage_ids,
        "platform": pod.platform,
        "resource": pod.resource or None,
        "stage": pod.stage,
        "devices": pod.devices,
    }


def _gateway_pod(pod: ObservedPod, snapshot: PipelineSnapshot) -> Json:
    load = snapshot.gateway_loads.get(scrape_targets.for_gateway(pod), "")
    return _pod(pod) | {"open": None if isinstance(load, str) else load.open}


def _pod(pod: ObservedPod) -> Json:
    containers = pod.status.get("containerStatuses") or []
    return {
        "name": pod.name,
        "revision": pod.revision,
        "node": pod.node or None,
        "state": _pod_state(pod, containers),
        "restarts": sum(container.get("restartCount", 0) for container in containers),
    }


def _pod_state(pod: ObservedPod, containers: list[Json]) -> str:
    if pod.terminating:
        return "Stopping"
    if pod.ready:
        return "Ready"
    for container in containers:
        if reason := container["state"].get("waiting", {}).get("reason"):
            return str(reason)
    phase: str = pod.status.get("phase", "Pending")
    return "Starting" if phase == "Running" else phase
