"""A stage pod, as far as it is the same on every node. `replicas` adds its devices and its pin."""

import math
from decimal import Decimal

from omnistage_api import Json, quantities, resolve, wiring
from omnistage_api.pipeline import Accelerator, PipelineSpec, Resources
from omnistage_api.platforms import Platform
from omnistage_operator import names, revisions
from omnistage_operator.manifests import common

MODELS_DIR = "/models"

_STARTUP_PERIOD_SECONDS = 2
# Unlike an extended resource, these can be used without a limit.
_ELASTIC = ("cpu", "memory", "ephemeral-storage")


def container(**fields: object) -> Json:
    return {"spec": {"containers": [{"name": "stage", **fields}]}}


_PLATFORM_LAYERS: dict[Platform, Json] = {
    # CUDA images ask for every GPU, and get them all on a node whose default runtime is NVIDIA's.
    "cpu": container(env=common.variables({"NVIDIA_VISIBLE_DEVICES": "void"})),
    # Ascend's device files belong to this group.
    "npu": {"spec": {"securityContext": {"supplementalGroups": [1000]}}},
}


def build(revision: revisions.Revision, entry: Accelerator, group: resolve.Group, image: str) -> list[Json]:
    """The pods of one of the group's replicas."""
    apart = group.devices and revisions.shares_claims(revision.pipeline.spec)
    contents = [wiring.Unit(stages=[each]) for each in group.unit.stages] if apart else [group.unit]
    lead = revision.graph.stages[group.stage_ids[0]].model_stage
    labels = revision.labels("stage") | {names.STAGE: revision.name(lead), names.PLATFORM: entry.platform}
    pods = []
    for turn, unit in enumerate(contents, start=1):
        name = revision.graph.stages[unit.stages[0].stage_id].model_stage
        annotations = {
            names.STAGE: name,
            names.DEVICES: str(group.devices),
            names.UNIT: unit.model_dump_json(),
        }
        ours = {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"restartPolicy": "Always"},
        }
        pods.append(common.layered([*_layers(revision, entry, image, unit, turn), ours]))
    return pods


def _layers(
    revision: revisions.Revision, entry: Accelerator, image: str, unit: wiring.Unit, turn: int
) -> list[Json]:
    """A pod that starts in its `turn` also needs the time of those before it."""
    spec, stage_ids = revision.pipeline.spec, tuple(each.stage_id for each in unit.stages)
    options = [spec.options(revision.graph.stages[stage_id].model_stage) for stage_id in stage_ids]
    return [
        common.pod(revision, "stage", image, ["--host=$(POD_IP)"]),
        _launcher(revision),
        _ports_and_probes(stage_ids, spec.startup_timeout_seconds * turn),
        _models(spec),
        container(resources=_total([each.resources for each in options])),
        _PLATFORM_LAYERS.get(entry.platform, {}),
        revision.settings.stage_pod_template,
        spec.pod_template,
        entry.pod_template,
        *(each.pod_template for each in options),
    ]


def _launcher(revision: revisions.Revision) -> Json:
    unit = {"path": wiring.UNIT_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{names.UNIT}']"}}
    layer = container(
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
    return container(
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
    layer = container(env=env, volumeMounts=[{"name": "models", "mountPath": MODELS_DIR}])
    layer["spec"]["volumes"] = [{"name": "models"} | (source if cache.claim_name else {"emptyDir": {}})]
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
