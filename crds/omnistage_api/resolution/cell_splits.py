"""Finds what keeps a cell from being split into pods, and falls back to one pod if the spec has no layout."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api.contract import cell_connectors
from omnistage_api.resolution import cell_edges, cell_links, edges, grouping
from omnistage_api.resolution.cell_edges import CellEdge
from omnistage_api.resolution.cell_links import CellLink, StagesByPod
from omnistage_api.resolution.sizing import PipelineSizing, SizedStage
from omnistage_api.resolution.sources import Sources
from omnistage_api.v1alpha1.pipeline import Accelerator, Layout

_PORT_COUNT = 65536
_PORTS_PER_REPLICA = 1024
# Of a replica's ports, those for KV transfer start at 100, with 16 for each of eight tensor ranks.
_PORTS_USED_PER_REPLICA = 228


class SplitConflict(NamedTuple):
    """One reason why some stages of a cell cannot be in different pods."""

    stages: Sequence[SizedStage]
    reason: str
    remedy: str


class CellLayout(NamedTuple):
    """The layout that a cell gets on one accelerator entry."""

    layout: Layout | None
    conflicts: Sequence[SplitConflict] = ()
    """Why the cell cannot run with that layout."""
    fallback_cause: SplitConflict | None = None
    """Why the stages share one pod, if the spec did not ask for that."""


def choose_layout(
    sources: Sources, entry: Accelerator, sized: PipelineSizing, stages_to_group: Sequence[SizedStage]
) -> CellLayout:
    """Return the spec's layout. If the spec has none, and only a single pod can work, return `SinglePod`."""
    all_edges = cell_edges.find(sources, entry, sized)
    rdma = cell_edges.has_rdma(sources.spec)

    def conflicts_with(layout: Layout | None) -> list[SplitConflict]:
        pods = _stages_by_pod(sources, layout, stages_to_group)
        return list(_conflicts(sized.stages[0], all_edges, pods, rdma))

    written = sources.spec.placement.layout
    conflicts = conflicts_with(written)
    if conflicts and written is None and not conflicts_with("SinglePod"):
        return CellLayout("SinglePod", fallback_cause=conflicts[0])
    return CellLayout(written, conflicts)


def _stages_by_pod(sources: Sources, layout: Layout | None, stages: Sequence[SizedStage]) -> StagesByPod:
    pods = []
    for shape in grouping.pod_shapes(sources, layout, stages):
        # A third copy of a pod causes no conflict that the second does not.
        pods += [[stage.id for stage in shape.stages]] * min(shape.replicas, 2)
    if layout == "SharedClaim":
        # Stages that share devices through a claim still have a pod each.
        return [[stage_id] for pod in pods for stage_id in pod]
    return pods


def _conflicts(
    first_stage: SizedStage, all_edges: Sequence[CellEdge], pods: StagesByPod, rdma: bool
) -> Iterator[SplitConflict]:
    yield from _uploaded_files(first_stage, pods)
    yield from _vllm_kv_transfers(all_edges, pods)
    yield from _unsuitable_connectors(all_edges, pods)
    for link in cell_links.choose(all_edges, pods, rdma):
        if cell_links.crosses_pods(link.edge, pods):
            yield from _link_between_pods(link, rdma)


def _uploaded_files(first: SizedStage, pods: StagesByPod) -> Iterator[SplitConflict]:
    """Yield a conflict if a first stage that generates video has replicas outside the head's pod.

    The head writes a reference video to its own /tmp, and passes only the path to a diffusion stage.
    """
    reads_files = first.is_diffusion and first.topology.final_output_type == "video"
    if reads_files and sum(first.id in pod for pod in pods) > 1:
        reason = f"replicas of {first.name} in other pods cannot read the files that are uploaded to the head"
        yield SplitConflict([first], reason, "use spec.replicas in place of num_replicas")


def _vllm_kv_transfers(all_edges: Sequence[CellEdge], pods: StagesByPod) -> Iterator[SplitConflict]:
    for edge in all_edges:
        if edges.has_vllm_kv(edge.sender, edge.receiver) and cell_links.crosses_pods(edge, pods):
            reason = "vLLM-Omni sets up kv_transfer_config only for stages that one process starts"
            yield _edge_conflict(edge, reason, "use omni_kv_config")


def _unsuitable_connectors(all_edges: Sequence[CellEdge], pods: StagesByPod) -> Iterator[SplitConflict]:
    for chain in cell_edges.chains(all_edges):
        crossing = [edge for edge in chain if cell_links.crosses_pods(edge, pods)]
        reason = cell_links.why_unsuitable(chain)
        if crossing and reason:
            yield _edge_conflict(crossing[0], reason, "name only NixlConnector, or no network connector")


def _link_between_pods(link: CellLink, rdma: bool) -> Iterator[SplitConflict]:
    if local_only := cell_connectors.why_local_only(link.connector, link.extra, rdma):
        reason, remedy = local_only
        yield _edge_conflict(link.edge, reason, remedy)
    if cell_connectors.traits_of(link.connector).listens:
        yield from _port_conflicts(link.edge, link.extra["zmq_port"])


def _port_conflicts(edge: CellEdge, base_port: object) -> Iterator[SplitConflict]:
    """Yield a conflict if two senders would get the same port, or if the ports would run out.

    vLLM-Omni derives a sender's port only from its replica, its stage and its tensor rank.
    """
    sender = edge.sender
    keys = ["data_parallel_size"]
    if edges.has_omni_kv(sender, edge.receiver):
        keys.append("pipeline_parallel_size")
    for key in keys:
        if not sender.is_diffusion and sender.parallel_size(key) > 1:
            reason = f"with a {key} above 1, the senders in {sender.name} would share a port"
            yield _edge_conflict(edge, reason, "use num_replicas or tensor_parallel_size")
    if isinstance(base_port, int):
        max_replicas = _max_replicas(base_port)
        if sender.replicas > max_replicas:
            reason = f"from zmq_port {base_port} there are ports for {max_replicas} replicas of {sender.name}"
            yield _edge_conflict(edge, reason, "lower num_replicas and raise spec.replicas")


def _max_replicas(base_port: int) -> int:
    return max(_PORT_COUNT - base_port - _PORTS_USED_PER_REPLICA, -1) // _PORTS_PER_REPLICA + 1


def _edge_conflict(edge: CellEdge, reason: str, remedy: str) -> SplitConflict:
    subject = f"{edge.sender.name} and {edge.receiver.name} cannot be in different pods"
    return SplitConflict([edge.sender, edge.receiver], f"{subject}: {reason}", remedy)
