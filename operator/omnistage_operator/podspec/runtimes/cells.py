"""vLLM-Omni on its own images. An init container adds the launcher, and a cell's members dial its head."""

from collections.abc import Iterator, Sequence

from omnistage_api import Json
from omnistage_api.cells import plan
from omnistage_api.contract import cell_member
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_operator import kube, names
from omnistage_operator.podspec import common
from omnistage_operator.podspec.runtimes.interface import Groups
from omnistage_operator.revisions import Revision

_LAUNCHER = "launcher"
_LIFELINE = "lifeline"


class CellRuntime:
    """The runtime whose replicas are whole vLLM-Omni servers."""

    mixes_vendors = False
    in_cells = True
    images = "vllmOmni"
    command = ["python3", cell_member.LAUNCHER_DIR]
    sized_by = frozenset({"deploy", "stage_overrides", "rdma_resource", "voices", "timeouts", "tracing"})

    def layers(self, revision: Revision, stage_ids: tuple[int, ...], turn: int) -> list[Json]:
        spec = revision.pipeline.spec
        probes = common.stage_probes(cell_member.STATUS_PORT, spec.startup_timeout_seconds, "/live")
        # A cell that drains must leave the gateway's list at once.
        quick = common.stage_container(readinessProbe={"periodSeconds": 2, "failureThreshold": 2})
        return [_launcher(revision), probes, quick, *_extras(spec, may_lead=0 in stage_ids)]

    def links(self, revision: Revision, name: str, pods: Sequence[Json], groups: Groups) -> list[Json]:
        service = _heads(revision)
        members = plan.members(revision.resolved, name, f"{kube.name_of(pods[0])}.{service}", groups)
        layers = []
        for pod, each in zip(pods, members, strict=True):
            told = {"metadata": {"annotations": {names.UNIT: each.model_dump_json()}}}
            leading = _head(kube.name_of(pod), service) if each.index == 0 else {}
            layers.append(common.merge_layers([told, leading]))
        return layers

    def services(self, revision: Revision) -> list[Json]:
        """A head is not ready until its members have joined, so they need a name that resolves before."""
        api = {cell_member.API_PORT_NAME: cell_member.API_PORT}
        early = common.headless_service(revision, _heads(revision), {_LIFELINE: cell_member.HEARTBEAT_PORT})
        early["spec"]["publishNotReadyAddresses"] = True
        return [common.headless_service(revision, revision.name(revision.id), api), early]

    def holds_videos(self, revision: Revision, stage_ids: tuple[int, ...]) -> bool:
        """Every member waits for the head, whose model may decide what a diffusion stage gives."""
        return any(stage.execution_type == "diffusion" for stage in revision.graph.stages)

    def changes(self, resolved: ResolvedPipeline, groups: Groups) -> list[str]:
        return plan.changes(resolved, groups)


def _heads(revision: Revision) -> str:
    return revision.name(revision.id, "heads")


def _head(hostname: str, service: str) -> Json:
    ports = {
        cell_member.API_PORT_NAME: cell_member.API_PORT,
        _LIFELINE: cell_member.HEARTBEAT_PORT,
        "metrics-0": cell_member.STATUS_PORT,
    }
    layer = common.stage_container(ports=[{"name": name, "containerPort": n} for name, n in ports.items()])
    layer["spec"] |= {"hostname": hostname, "subdomain": service}
    return layer


def _launcher(revision: Revision) -> Json:
    mount = {"name": _LAUNCHER, "mountPath": cell_member.LAUNCHER_DIR}
    copying = {
        "name": _LAUNCHER,
        "image": revision.settings.images.omnistage,
        "command": ["omnistage", "launcher-copy", cell_member.LAUNCHER_DIR],
        "volumeMounts": [mount],
        **common.RESTRICTED_CONTAINER,
    }
    layer = common.stage_container(volumeMounts=[mount | {"readOnly": True}])
    layer["spec"] |= {"initContainers": [copying], "volumes": [{"name": _LAUNCHER, "emptyDir": {}}]}
    return layer


def _extras(spec: PipelineSpec, may_lead: bool) -> Iterator[Json]:
    if spec.rdma_resource:
        yield common.stage_container(resources={"limits": {spec.rdma_resource: "1"}})
    if spec.voices and may_lead:
        volume = {"name": "voices", "persistentVolumeClaim": {"claimName": spec.voices.claim_name}}
        yield {"spec": {"volumes": [volume]}}
        yield common.stage_container(volumeMounts=[{"name": "voices", "mountPath": cell_member.VOICES_DIR}])
