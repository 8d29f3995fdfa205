"""Omnistage's own runtime. Its stages scale one by one, and only the gateway needs to find them."""

import json
from collections.abc import Iterator, Sequence

from omnistage_api import Json, wiring
from omnistage_api.contract import routes
from omnistage_api.resolved import ResolvedPipeline
from omnistage_operator import kube, names
from omnistage_operator.podspec import common
from omnistage_operator.podspec.runtimes.interface import Groups
from omnistage_operator.revisions import Revision


class NativeRuntime:
    mixes_vendors = True
    in_cells = False
    images = "runtime"
    command = ["omnistage", "stage"]
    sized_by = frozenset({"rdma_resource", "timeouts", "tracing"})

    def layers(self, revision: Revision, stage_ids: tuple[int, ...], turn: int) -> list[Json]:
        ports = [
            {"name": f"{prefix}{stage_id}", "containerPort": port(stage_id)}
            for stage_id in stage_ids
            for prefix, port in ((wiring.LINK_PORT_PREFIX, wiring.link_port), ("metrics-", wiring.http_port))
        ]
        # vLLM's processes all run in this pod, and their sockets take any caller.
        env = common.env_vars({"VLLM_HOST_IP": "127.0.0.1"})
        # Stages start in turn and open their ports once warm, so the last one speaks for them all.
        last = wiring.http_port(stage_ids[-1])
        seconds = revision.pipeline.spec.startup_timeout_seconds * turn
        layers = [common.stage_container(env=env, ports=ports), common.stage_probes(last, seconds, "/health")]
        return [*layers, *_rdma(revision, stage_ids)]

    def links(self, revision: Revision, name: str, pods: Sequence[Json], groups: Groups) -> list[Json]:
        """Several pods share a claim. Each awaits the name of the one before, which resolves once ready."""
        if len(pods) == 1:
            return [{}]
        service, layers = revision.name(revision.id), []
        for before, pod in zip([None, *pods], pods, strict=False):
            unit = json.loads(kube.annotation(pod, names.UNIT))
            if before:
                unit["after"] = f"{kube.name_of(before)}.{service}"
            spec = {"hostname": kube.name_of(pod), "subdomain": service}
            layers.append({"metadata": {"annotations": {names.UNIT: json.dumps(unit)}}, "spec": spec})
        return layers

    def services(self, revision: Revision) -> list[Json]:
        ids = (stage.stage_id for stage in revision.graph.stages)
        ports = {f"{wiring.LINK_PORT_PREFIX}{stage_id}": wiring.link_port(stage_id) for stage_id in ids}
        return [common.headless_service(revision, revision.name(revision.id), ports)]

    def holds_videos(self, revision: Revision, stage_ids: tuple[int, ...]) -> bool:
        return not set(routes.find(revision.graph.stages).videos).isdisjoint(stage_ids)

    def changes(self, resolved: ResolvedPipeline, groups: Groups) -> list[str]:
        return []


def _rdma(revision: Revision, stage_ids: tuple[int, ...]) -> Iterator[Json]:
    """Only a pod at an end of an RDMA edge takes a device, so the others may run on any node."""
    resource = revision.pipeline.spec.rdma_resource
    if resource and any(
        stage.connector(source).settings.get("protocol") == "rdma"
        for stage in revision.graph.stages
        for source in stage.input_sources
        if source in stage_ids or stage.stage_id in stage_ids
    ):
        yield common.stage_container(resources={"limits": {resource: "1"}})
