"""A stage pod: built once for each accelerator that it might use, then pinned to the node that was chosen."""

import math
from decimal import Decimal

from omnistage_api import Json, quantities, resolve, wiring
from omnistage_api.pipeline import Accelerator, PipelineSpec, Resources
from omnistage_api.platforms import Platform
from omnistage_operator import constraints, names, observed, revisions
from omnistage_operator.manifests import common

MODELS_DIR = "/models"

_STARTUP_PERIOD_SECONDS = 2
# Unlike an extended resource, these can be used without a limit.
_ELASTIC = ("cpu", "memory", "ephemeral-storage")


def _container(**fields: object) -> Json:
    return {"spec": {"containers": [{"name": "stage", **fields}]}}


_PLATFORM_LAYERS: dict[Platform, Json] = {
    # CUDA images ask for every GPU, and get them all on a node whose default runtime is NVIDIA's.
    "cpu": _container(env=common.variables({"NVIDIA_VISIBLE_DEVICES": "void"})),
    # Ascend's device files belong to this group.
    "npu": {"spec": {"securityContext": {"supplementalGroups": [1000]}}},
}


def build(
    revision: revisions.Revision,
    stage_ids: tuple[int, ...],
    entry: Accelerator,
    image: str,
    resource: str | None,
) -> Json:
    spec = revision.pipeline.spec
    unit, devices = resolve.unit(spec, stage_ids, entry.platform)
    options = [spec.options(resolve.stages(spec)[stage_id].model_stage) for stage_id in stage_ids]
    labels = {names.STAGE: revision.name(options[0].name), names.PLATFORM: entry.platform}
    annotations = {
        names.STAGE: options[0].name,
        names.SIZING: revisions.sizing(spec, stage_ids, entry),
        names.DEVICES: str(devices),
        names.UNIT: unit.model_dump_json(),
    }
    ours = {
        "metadata": {"labels": revision.labels("stage") | labels, "annotations": annotations},
        "spec": {"restartPolicy": "Always"},
    }
    return common.layered(
        [
            common.pod(revision, "stage", image, ["--host=$(POD_IP)"]),
            _launcher(revision),
            _ports_and_probes(stage_ids, spec.startup_timeout_seconds),
            _models(spec),
            _container(resources=_total([each.resources for each in options])),
            _PLATFORM_LAYERS.get(entry.platform, {}),
            revision.settings.stage_pod_template,
            spec.pod_template,
            entry.pod_template,
            *(each.pod_template for each in options),
            _devices(resource, devices) if resource else {},
            ours,
        ]
    )


def pin(pod: Json, node: str, name: str, stage: Json) -> Json:
    """The pod to create: a child of the OmniStage `stage`, which the scheduler can bind only to `node`."""
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = [
        term | {"matchFields": [*(term.get("matchFields") or []), here]}
        for term in constraints.required_terms(pod["spec"]) or [{}]
    ]
    metadata = {"name": name, "namespace": stage["metadata"]["namespace"], "annotations": {names.NODE: node}}
    owner = common.owned_by("OmniStage", observed.name_of(stage), stage["metadata"].get("uid", ""))
    affinity = {"nodeAffinity": {constraints.REQUIRED: {"nodeSelectorTerms": terms}}}
    head = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | owner}
    return common.layered([head, pod, {"spec": {"affinity": affinity}}])


def _launcher(revision: revisions.Revision) -> Json:
    unit = {"path": wiring.UNIT_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{names.UNIT}']"}}
    layer = _container(
        env=[
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            # vLLM's processes all run in this pod, and their sockets take any caller.
            *common.variables({"VLLM_HOST_IP": "127.0.0.1"}),
        ],
        volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}],
    )
    layer["spec"]["automountServiceAccountToken"] = False
    layer["spec"]["volumes"] = [
        common.config_volume(revision, {"downwardAPI": {"items": [unit]}}),
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    return layer


def _ports_and_probes(stage_ids: tuple[int, ...], startup_seconds: int) -> Json:
    ports = [
        {"name": f"{prefix}{stage_id}", "containerPort": port(stage_id)}
        for stage_id in stage_ids
        for prefix, port in ((wiring.LINK_PORT_PREFIX, wiring.link_port), ("metrics-", wiring.http_port))
    ]
    # Stages start in turn and open their ports once warm, so the last one speaks for them all.
    last = wiring.http_port(stage_ids[-1])
    tries = math.ceil(startup_seconds / _STARTUP_PERIOD_SECONDS) + 1
    return _container(
        ports=ports,
        startupProbe=common.probe("/health", last, _STARTUP_PERIOD_SECONDS, tries),
        readinessProbe=common.probe("/health", last, period=5, failures=3),
        livenessProbe=common.probe("/health", last, period=10, failures=12),
    )


def _models(spec: PipelineSpec) -> Json:
    cache, token = spec.model_cache, spec.hub_token_secret
    offline = {"HF_HUB_OFFLINE": "1"} if cache.offline else {}
    env = common.variables({"HF_HUB_CACHE": f"{MODELS_DIR}/hub"} | offline)
    if token:
        env.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": token.model_dump()}})
    source: Json = {"persistentVolumeClaim": {"claimName": cache.claim_name}}
    layer = _container(env=env, volumeMounts=[{"name": "models", "mountPath": MODELS_DIR}])
    layer["spec"]["volumes"] = [{"name": "models"} | (source if cache.claim_name else {"emptyDir": {}})]
    return layer


def _devices(resource: str, count: int) -> Json:
    layer = _container(resources={side: {resource: str(count)} for side in ("requests", "limits")})
    layer["spec"]["tolerations"] = [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]
    return layer


def _total(stages: list[Resources]) -> Json:
    """Stages that share a container pool their resources. One with no limit lifts the container's."""
    if len(stages) == 1:
        return stages[0].model_dump(exclude_defaults=True)
    limits = {
        name: total
        for name, total in _sum([stage.limits for stage in stages]).items()
        if name not in _ELASTIC or all(name in stage.limits for stage in stages)
    }
    requests = _sum([stage.limits | stage.requests for stage in stages])
    return Resources(requests=requests, limits=limits).model_dump(exclude_defaults=True)


def _sum(amounts: list[dict[str, str]]) -> dict[str, str]:
    totals: dict[str, Decimal] = {}
    for each in amounts:
        for name, amount in each.items():
            totals[name] = totals.get(name, 0) + quantities.parse(amount)
    return {name: f"{total.normalize():f}" for name, total in totals.items()}
