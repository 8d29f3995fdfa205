"""A stage pod, as far as it is the same on every node. `replicas` adds its devices and its pin."""

from collections.abc import Set
from decimal import Decimal

from omnistage_api import Json, quantities, wiring
from omnistage_api.platforms import Platform
from omnistage_api.resolution import stage_groups
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec, Resources, StageOptions
from omnistage_operator import names, revisions
from omnistage_operator.capacity import amounts
from omnistage_operator.podspec import common, estimates, resources, runtimes

MODELS_DIR = "/models"
_PASSWD = "/etc/passwd"

_PLATFORM_LAYERS: dict[Platform, Json] = {
    # CUDA images ask for every GPU, and get them all on a node whose default runtime is NVIDIA's.
    "cpu": common.stage_container(env=common.env_vars({"NVIDIA_VISIBLE_DEVICES": "void"})),
    "npu": {
        "spec": {
            # Ascend's device files belong to this group.
            "securityContext": {"supplementalGroups": [1000]},
            # Its compiler writes kernel_meta into the working directory.
            "containers": [{"name": "stage", "workingDir": "/tmp"}],
        }
    },
}


def build(
    revision: revisions.Revision,
    entry: Accelerator,
    group: stage_groups.StageGroup,
    image: str,
    unreported: Set[str],
) -> list[resources.SizedPod]:
    """Return the pods of one of the group's copies.

    They get no default request for an `unreported` resource: kube-scheduler takes a node to have none of it.
    """
    apart = group.devices and revisions.shares_claims(revision.pipeline.spec)
    contents = [wiring.UnitSettings(stages=[each]) for each in group.unit.stages] if apart else [group.unit]
    labels = revision.labels("stage") | {names.PLATFORM: entry.platform}
    pods = []
    for turn, unit in enumerate(contents, start=1):
        name = revision.graph.stages[unit.stages[0].stage_id].model_stage
        annotations = {
            names.STAGE: name,
            names.DEVICES: str(group.devices),
            names.IMAGE_VALUE: f"images.{runtimes.for_pipeline(revision.resolved).images}.{entry.platform}",
            names.UNIT: unit.model_dump_json(),
        }
        ours = {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"restartPolicy": "Always"},
        }
        pod = common.merge_layers([*_layers(revision, entry, image, unit, turn), ours])
        if entry.platform == "npu" and group.devices > 1:
            pod = _with_account(pod, common.run_as_ids(revision))
        needs = estimates.for_stage(group, unit, pod)
        needs = {name: need for name, need in needs.items() if name not in unreported}
        pod = _with_pooled_defaults(revision, unit, pod, needs)
        pods.append(resources.fill_in(pod, "stage", needs, revision.settings.admission))
    return pods


def _options(revision: revisions.Revision, unit: wiring.UnitSettings) -> list[StageOptions]:
    stages = (revision.graph.stages[each.stage_id] for each in unit.stages)
    return [revision.pipeline.spec.options(stage.model_stage) for stage in stages]


def _with_pooled_defaults(
    revision: revisions.Revision,
    unit: wiring.UnitSettings,
    pod: Json,
    needs: dict[str, estimates.ResourceEstimate],
) -> Json:
    """Where only some stages of a container request a resource, add the others' share of the default."""
    written = [each.resources for each in _options(revision, unit)]
    pooled = _total(written).get("requests", {})
    actual = common.container(pod, "stage")["resources"]
    requests = {}
    for name, need in needs.items():
        silent = sum(name not in each.limits | each.requests for each in written)
        overridden = name not in pooled or actual["requests"][name] != pooled[name]
        if silent and not overridden and name not in actual.get("limits", {}):
            total = amounts.parse(pooled)[name] + estimates.rounded_fraction(
                name, need.request, silent / len(written)
            )
            requests[name] = amounts.format_exact(name, total)
    if not requests:
        return pod
    return common.merge_layers([pod, common.stage_container(resources={"requests": requests})])


def _with_account(pod: Json, identity: dict[str, int]) -> Json:
    """HCCL, which links Ascend chips, does not start for a user that /etc/passwd lacks."""
    stage = common.container(pod, "stage")
    user = (pod["spec"].get("securityContext", {}) | stage.get("securityContext", {})).get("runAsUser")
    mounted = any(each["mountPath"] == _PASSWD for each in stage.get("volumeMounts", []))
    if user != identity["runAsUser"] or mounted:
        return pod
    group = identity.get("runAsGroup", 0)
    accounts = f"root:x:0:0::/root:/bin/sh\nomnistage:x:{user}:{group}::/tmp:/bin/sh\n"
    file = {"path": "passwd", "fieldRef": {"fieldPath": f"metadata.annotations['{names.PASSWD}']"}}
    mount = {"name": "passwd", "mountPath": _PASSWD, "subPath": "passwd", "readOnly": True}
    layer = common.stage_container(volumeMounts=[mount])
    layer["spec"]["volumes"] = [{"name": "passwd", "downwardAPI": {"items": [file]}}]
    return common.merge_layers([pod, layer, {"metadata": {"annotations": {names.PASSWD: accounts}}}])


def _layers(
    revision: revisions.Revision, entry: Accelerator, image: str, unit: wiring.UnitSettings, turn: int
) -> list[Json]:
    spec, stage_ids = revision.pipeline.spec, tuple(each.stage_id for each in unit.stages)
    options = _options(revision, unit)
    runtime = runtimes.for_pipeline(revision.resolved)
    for_videos = spec.timeouts.video_drain_seconds if runtime.holds_videos(revision, stage_ids) else 0
    return [
        common.base_pod(revision, "stage", image, runtime.command, ["--host=$(POD_IP)"]),
        common.grace_period(max(spec.timeouts.drain_seconds, for_videos)),
        _launcher(revision),
        *runtime.layers(revision, stage_ids, turn),
        _models(spec),
        common.stage_container(resources=_total([each.resources for each in options])),
        _PLATFORM_LAYERS.get(entry.platform, {}),
        revision.settings.stage_pod_template,
        revision.settings.platform_pod_templates.get(entry.platform, {}),
        spec.pod_template,
        entry.pod_template,
        *(each.pod_template for each in options),
    ]


def _launcher(revision: revisions.Revision) -> Json:
    unit = {"path": wiring.UNIT_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{names.UNIT}']"}}
    layer = common.stage_container(
        env=[common.field_env_var("POD_IP", "status.podIP")],
        volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}],
    )
    layer["spec"]["automountServiceAccountToken"] = False
    layer["spec"]["volumes"] = [
        common.config_volume(revision, {"downwardAPI": {"items": [unit]}}),
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    return layer


def _models(spec: PipelineSpec) -> Json:
    cache, token = spec.model_cache, spec.hub_token_secret
    offline = {"HF_HUB_OFFLINE": "1"} if cache.offline else {}
    env = common.env_vars({"HF_HUB_CACHE": f"{MODELS_DIR}/hub"} | offline)
    if token:
        env.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": token.model_dump()}})
    source: Json = {"persistentVolumeClaim": {"claimName": cache.claim_name}}
    layer = common.stage_container(env=env, volumeMounts=[{"name": "models", "mountPath": MODELS_DIR}])
    layer["spec"]["volumes"] = [{"name": "models"} | (source if cache.claim_name else {"emptyDir": {}})]
    return layer


def _total(stages: list[Resources]) -> Json:
    """Stages that share a container pool their resources. One with no limit lifts the container's."""
    if len(stages) == 1:
        return stages[0].model_dump(exclude_defaults=True)
    limits = {
        name: total
        for name, total in _sum([stage.limits for stage in stages]).items()
        if name not in amounts.STANDARD or all(name in stage.limits for stage in stages)
    }
    requests = _sum([stage.limits | stage.requests for stage in stages])
    return Resources(requests=requests, limits=limits).model_dump(exclude_defaults=True)


def _sum(amounts: list[dict[str, str]]) -> dict[str, str]:
    totals: dict[str, Decimal] = {}
    for each in amounts:
        for name, amount in each.items():
            totals[name] = totals.get(name, 0) + quantities.parse(amount)
    return {name: f"{total.normalize():f}" for name, total in totals.items()}
