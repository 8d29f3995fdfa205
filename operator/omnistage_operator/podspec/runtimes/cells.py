"""The pods of a cell, which run vLLM-Omni's own images.

An init container copies Omnistage's launcher into each pod. The workers of a cell connect to its head.
"""

from collections.abc import Sequence

from omnistage_api import Json
from omnistage_api.cells import plan
from omnistage_api.contract import cell_member
from omnistage_api.resolved import ResolvedPipeline
from omnistage_operator import kube, names
from omnistage_operator.podspec import common
from omnistage_operator.podspec.runtimes.interface import Groups
from omnistage_operator.revisions import Revision

_LAUNCHER = "launcher"
_HEARTBEAT_PORT_NAME = "lifeline"


class CellPods:
    """`RuntimePods` for the `vllm-omni` runtime, whose replicas are whole vLLM-Omni servers."""

    mixes_vendors = False
    images_key = "vllmOmni"
    command = ["python3", cell_member.LAUNCHER_DIR]
    sizing_fields = frozenset({"deploy", "stage_overrides", "rdma_resource", "voices", "timeouts", "tracing"})

    def pod_layers(self, revision: Revision, stage_ids: tuple[int, ...], turn: int) -> list[Json]:
        spec = revision.pipeline.spec
        layers = [
            _launcher_layer(revision),
            common.stage_probes(cell_member.STATUS_PORT, spec.startup_timeout_seconds, "/live"),
            # A cell that drains must leave the gateway's endpoints at once.
            common.stage_container(readinessProbe={"periodSeconds": 2, "failureThreshold": 2}),
        ]
        if spec.rdma_resource:
            layers.append(common.stage_container(resources={"limits": {spec.rdma_resource: "1"}}))
        may_be_head = 0 in stage_ids
        if spec.voices and may_be_head:
            layers.append(_voices_layer(spec.voices.claim_name))
        return layers

    def peer_layers(self, revision: Revision, name: str, pods: Sequence[Json], groups: Groups) -> list[Json]:
        service = _heads_service_name(revision)
        head_address = f"{kube.name_of(pods[0])}.{service}"
        members = plan.members(revision.resolved, name, head_address, groups)
        layers = []
        for pod, member in zip(pods, members, strict=True):
            settings = {"metadata": {"annotations": {names.UNIT: member.model_dump_json()}}}
            head = _head_layer(kube.name_of(pod), service) if member.index == 0 else {}
            layers.append(common.merge_layers([settings, head]))
        return layers

    def services(self, revision: Revision) -> list[Json]:
        """Return one Service for gateways to find ready heads, and one for workers to find their head."""
        api_port = {cell_member.API_PORT_NAME: cell_member.API_PORT}
        for_gateway = common.headless_service(revision, revision.name(revision.id), api_port)
        heartbeat_port = {_HEARTBEAT_PORT_NAME: cell_member.HEARTBEAT_PORT}
        for_workers = common.headless_service(revision, _heads_service_name(revision), heartbeat_port)
        # A head is not ready until its workers have joined, so its name must resolve before that.
        for_workers["spec"]["publishNotReadyAddresses"] = True
        return [for_gateway, for_workers]

    def runs_video_jobs(self, revision: Revision, stage_ids: tuple[int, ...]) -> bool:
        """Return whether the pipeline has a diffusion stage, whichever stages this pod runs.

        Only the model may decide whether such a stage makes videos. Every member of a cell waits for the
        head, which holds the video jobs.
        """
        return any(stage.execution_type == "diffusion" for stage in revision.graph.stages)

    def deploy_changes(self, resolved: ResolvedPipeline, groups: Groups) -> list[str]:
        return plan.changes(resolved, groups)


def _heads_service_name(revision: Revision) -> str:
    return revision.name(revision.id, "heads")


def _head_layer(hostname: str, service: str) -> Json:
    ports = [
        {"name": cell_member.API_PORT_NAME, "containerPort": cell_member.API_PORT},
        {"name": _HEARTBEAT_PORT_NAME, "containerPort": cell_member.HEARTBEAT_PORT},
        {"name": "metrics-0", "containerPort": cell_member.STATUS_PORT},
    ]
    layer = common.stage_container(ports=ports)
    layer["spec"] |= {"hostname": hostname, "subdomain": service}
    return layer


def _launcher_layer(revision: Revision) -> Json:
    mount = {"name": _LAUNCHER, "mountPath": cell_member.LAUNCHER_DIR}
    init_container = {
        "name": _LAUNCHER,
        "image": revision.settings.images.omnistage,
        "command": ["omnistage", "launcher-copy", cell_member.LAUNCHER_DIR],
        "volumeMounts": [mount],
        **common.RESTRICTED_CONTAINER,
    }
    layer = common.stage_container(volumeMounts=[mount | {"readOnly": True}])
    layer["spec"] |= {"initContainers": [init_container], "volumes": [{"name": _LAUNCHER, "emptyDir": {}}]}
    return layer


def _voices_layer(claim_name: str) -> Json:
    layer = common.stage_container(volumeMounts=[{"name": "voices", "mountPath": cell_member.VOICES_DIR}])
    layer["spec"]["volumes"] = [{"name": "voices", "persistentVolumeClaim": {"claimName": claim_name}}]
    return layer
