"""The pods of Omnistage's own runtime. Its stages scale separately, and only the gateway has to find them."""

import json
from collections.abc import Sequence

from omnistage_api import Json, wiring
from omnistage_api.contract import routes
from omnistage_api.resolved import ResolvedPipeline
from omnistage_operator import kube, names
from omnistage_operator.podspec import common
from omnistage_operator.podspec.runtimes.interface import Groups
from omnistage_operator.revisions import Revision


class NativePods:
    """`RuntimePods` for the native runtime."""

    mixes_vendors = True
    images_key = "runtime"
    command = ["omnistage", "stage"]
    sizing_fields = frozenset({"rdma_resource", "timeouts", "tracing"})

    def pod_layers(self, revision: Revision, stage_ids: tuple[int, ...], turn: int) -> list[Json]:
        spec = revision.pipeline.spec
        ports = []
        for stage_id in stage_ids:
            ports.append({"name": _link_port_name(stage_id), "containerPort": wiring.link_port(stage_id)})
            ports.append({"name": f"metrics-{stage_id}", "containerPort": wiring.http_port(stage_id)})
        # vLLM's processes all run in this pod, and their sockets accept any caller.
        env = common.env_vars({"VLLM_HOST_IP": "127.0.0.1"})
        # Stages start in order and open their ports after warming up, so the probes need to check only the
        # last one.
        probe_port = wiring.http_port(stage_ids[-1])
        layers = [
            common.stage_container(env=env, ports=ports),
            common.stage_probes(probe_port, spec.startup_timeout_seconds * turn, "/health"),
        ]
        # Only a pod at an end of an RDMA edge takes an RDMA device, so the others may run on any node.
        if spec.rdma_resource and _has_rdma_edge(revision.graph, stage_ids):
            layers.append(common.stage_container(resources={"limits": {spec.rdma_resource: "1"}}))
        return layers

    def peer_layers(self, revision: Revision, name: str, pods: Sequence[Json], groups: Groups) -> list[Json]:
        """Return the layers that make the pods of a replica start in order.

        A replica has several pods only if they share a ResourceClaim. Each pod waits for the DNS name of the
        pod before it, which resolves once that pod is ready.
        """
        if len(pods) == 1:
            return [{}]
        service = revision.name(revision.id)
        layers = []
        for index, pod in enumerate(pods):
            unit = json.loads(kube.annotation(pod, names.UNIT))
            if index > 0:
                unit["after"] = f"{kube.name_of(pods[index - 1])}.{service}"
            spec = {"hostname": kube.name_of(pod), "subdomain": service}
            layers.append({"metadata": {"annotations": {names.UNIT: json.dumps(unit)}}, "spec": spec})
        return layers

    def services(self, revision: Revision) -> list[Json]:
        stage_ids = (stage.stage_id for stage in revision.graph.stages)
        ports = {_link_port_name(stage_id): wiring.link_port(stage_id) for stage_id in stage_ids}
        return [common.headless_service(revision, revision.name(revision.id), ports)]

    def runs_video_jobs(self, revision: Revision, stage_ids: tuple[int, ...]) -> bool:
        return not set(routes.find(revision.graph.stages).videos).isdisjoint(stage_ids)

    def deploy_changes(self, resolved: ResolvedPipeline, groups: Groups) -> list[str]:
        return []


def _link_port_name(stage_id: int) -> str:
    return f"{wiring.LINK_PORT_PREFIX}{stage_id}"


def _has_rdma_edge(graph: wiring.Graph, stage_ids: tuple[int, ...]) -> bool:
    """Return whether one of these stages sends or receives on an edge that uses RDMA."""
    for stage in graph.stages:
        for source in stage.input_sources:
            is_own_edge = source in stage_ids or stage.stage_id in stage_ids
            if is_own_edge and stage.connector(source).settings.get("protocol") == "rdma":
                return True
    return False
