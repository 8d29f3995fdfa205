"""Builds what a stage pod has on every node. `manifests.replicas` adds its node and its devices."""

from collections.abc import Set
from decimal import Decimal

from omnistage_api import Json, quantities, wiring
from omnistage_api.platforms import Platform
from omnistage_api.resolution import stage_groups
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec, Resources, StageOptions
from omnistage_operator import names, revisions
from omnistage_operator.capacity import amounts
from omnistage_operator.podspec import common, estimates, resources, runtimes
from omnistage_operator.revisions import Revision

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
    revision: Revision, entry: Accelerator, group: stage_groups.StageGroup, image: str, unreported: Set[str]
) -> list[resources.SizedPod]:
    """Return the pods of one copy of the group: one pod, or one for each stage if they share a claim.

    They get no default request for an `unreported` resource, because kube-scheduler assumes that a node which
    reports no amount has none.
    """
    units = [group.unit]
    if group.devices and revisions.shares_claims(revision.pipeline.spec):
        units = [wiring.UnitSettings(stages=[stage]) for stage in group.unit.stages]
    pods = []
    for turn, unit in enumerate(units, start=1):
        layers = [*_layers(revision, entry, image, unit, turn), _fixed_layer(revision, entry, group, unit)]
        pod = common.merge_layers(layers)
        if entry.platform == "npu" and group.devices > 1:
            pod = _with_passwd_entry(pod, common.run_as_ids(revision))
        estimated = estimates.for_stage(group, unit, pod)
        needs = {name: need for name, need in estimated.items() if name not in unreported}
        pod = _with_default_shares(revision, unit, pod, needs)
        pods.append(resources.fill_in(pod, "stage", needs, revision.settings.admission))
    return pods


def _layers(
    revision: Revision, entry: Accelerator, image: str, unit: wiring.UnitSettings, turn: int
) -> list[Json]:
    """Return Omnistage's layers, then the chart's templates, and then the manifest's templates."""
    spec = revision.pipeline.spec
    stage_ids = tuple(stage.stage_id for stage in unit.stages)
    stage_options = _stage_options(revision, unit)
    runtime = runtimes.for_pipeline(revision.resolved)
    drain_seconds = spec.timeouts.drain_seconds
    if runtime.runs_video_jobs(revision, stage_ids):
        drain_seconds = max(drain_seconds, spec.timeouts.video_drain_seconds)
    return [
        common.base_pod(revision, "stage", image, runtime.command, ["--host=$(POD_IP)"]),
        common.grace_period(drain_seconds),
        _launcher_layer(revision),
        *runtime.pod_layers(revision, stage_ids, turn),
        _model_cache_layer(spec),
        common.stage_container(resources=_summed_resources([options.resources for options in stage_options])),
        _PLATFORM_LAYERS.get(entry.platform, {}),
        revision.settings.stage_pod_template,
        revision.settings.platform_pod_templates.get(entry.platform, {}),
        spec.pod_template,
        entry.pod_template,
        *(options.pod_template for options in stage_options),
    ]


def _fixed_layer(
    revision: Revision, entry: Accelerator, group: stage_groups.StageGroup, unit: wiring.UnitSettings
) -> Json:
    """Return the last layer, with what no template may override."""
    images_key = runtimes.for_pipeline(revision.resolved).images_key
    labels = revision.labels("stage") | {names.PLATFORM: entry.platform}
    annotations = {
        names.STAGE: revision.graph.stages[unit.stages[0].stage_id].model_stage,
        names.DEVICES: str(group.devices),
        names.IMAGE_VALUE: f"images.{images_key}.{entry.platform}",
        names.UNIT: unit.model_dump_json(),
    }
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": {"restartPolicy": "Always"}}


def _launcher_layer(revision: Revision) -> Json:
    """Return what the launcher needs: the pod's address, the stages' settings, and shared memory."""
    layer = common.stage_container(
        env=[common.field_env_var("POD_IP", "status.podIP")],
        volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}],
    )
    layer["spec"]["automountServiceAccountToken"] = False
    layer["spec"]["volumes"] = [
        common.config_volume(revision, _annotation_as_file(names.UNIT, wiring.UNIT_FILE)),
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    return layer


def _model_cache_layer(spec: PipelineSpec) -> Json:
    cache = spec.model_cache
    variables = {"HF_HUB_CACHE": f"{MODELS_DIR}/hub"}
    if cache.offline:
        variables["HF_HUB_OFFLINE"] = "1"
    env = common.env_vars(variables)
    if spec.hub_token_secret:
        env.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": spec.hub_token_secret.model_dump()}})
    source: Json = {"emptyDir": {}}
    if cache.claim_name:
        source = {"persistentVolumeClaim": {"claimName": cache.claim_name}}
    layer = common.stage_container(env=env, volumeMounts=[{"name": "models", "mountPath": MODELS_DIR}])
    layer["spec"]["volumes"] = [{"name": "models"} | source]
    return layer


def _with_passwd_entry(pod: Json, run_as: dict[str, int]) -> Json:
    """Return the pod with an /etc/passwd that lists its user, unless a template sets the user or the file.

    HCCL, which connects Ascend chips, does not start for a user that is not listed there.
    """
    container = common.container(pod, "stage")
    security_context = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    user = security_context.get("runAsUser")
    has_own_file = any(mount["mountPath"] == _PASSWD for mount in container.get("volumeMounts", []))
    if user != run_as["runAsUser"] or has_own_file:
        return pod
    group = run_as.get("runAsGroup", 0)
    accounts = f"root:x:0:0::/root:/bin/sh\nomnistage:x:{user}:{group}::/tmp:/bin/sh\n"
    mount = {"name": "passwd", "mountPath": _PASSWD, "subPath": "passwd", "readOnly": True}
    layer = common.stage_container(volumeMounts=[mount])
    layer["spec"]["volumes"] = [{"name": "passwd"} | _annotation_as_file(names.PASSWD, "passwd")]
    return common.merge_layers([pod, layer, {"metadata": {"annotations": {names.PASSWD: accounts}}}])


def _annotation_as_file(annotation: str, path: str) -> Json:
    """Return a volume source that gives one of the pod's annotations as a file."""
    item = {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
    return {"downwardAPI": {"items": [item]}}


def _stage_options(revision: Revision, unit: wiring.UnitSettings) -> list[StageOptions]:
    return [revision.stage_options(stage.stage_id) for stage in unit.stages]


def _with_default_shares(
    revision: Revision, unit: wiring.UnitSettings, pod: Json, needs: dict[str, estimates.ResourceEstimate]
) -> Json:
    """Where only some stages of a container request a resource, add the default share of the others."""
    written = [options.resources for options in _stage_options(revision, unit)]
    summed_requests = _summed_resources(written).get("requests", {})
    actual = common.container(pod, "stage")["resources"]
    requests = {}
    for name, need in needs.items():
        unset_count = sum(name not in stage.limits | stage.requests for stage in written)
        if not unset_count or name not in summed_requests:
            continue
        is_overridden = actual["requests"][name] != summed_requests[name]
        if is_overridden or name in actual.get("limits", {}):
            continue
        share = estimates.rounded_fraction(name, need.request, unset_count / len(written))
        requests[name] = amounts.format_exact(name, amounts.parse(summed_requests)[name] + share)
    if not requests:
        return pod
    return common.merge_layers([pod, common.stage_container(resources={"requests": requests})])


def _summed_resources(stages: list[Resources]) -> Json:
    """Return the summed resources of the stages that share a container.

    If one of them has no limit for CPU, memory or storage, the container has none.
    """
    if len(stages) == 1:
        return stages[0].model_dump(exclude_defaults=True)
    limits = {
        name: total
        for name, total in _sum([stage.limits for stage in stages]).items()
        if name not in amounts.STANDARD or all(name in stage.limits for stage in stages)
    }
    requests = _sum([stage.limits | stage.requests for stage in stages])
    return Resources(requests=requests, limits=limits).model_dump(exclude_defaults=True)


def _sum(resource_lists: list[dict[str, str]]) -> dict[str, str]:
    totals: dict[str, Decimal] = {}
    for resource_list in resource_lists:
        for name, quantity in resource_list.items():
            totals[name] = totals.get(name, 0) + quantities.parse(quantity)
    return {name: f"{total.normalize():f}" for name, total in totals.items()}
