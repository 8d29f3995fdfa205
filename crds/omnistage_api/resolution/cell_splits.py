"""Which divisions of a cell into pods cannot work, and the one pod that stands in when no layout is named."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api.contract import cell_connectors
from omnistage_api.resolution import cell_edges, cell_links, edges, grouping, sizing
from omnistage_api.resolution.cell_edges import Edge
from omnistage_api.resolution.cell_links import Link, Shape
from omnistage_api.resolution.sizing import Stage
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

_PORTS = 65536
_PORTS_OF_A_REPLICA = 1024
_PORTS_IN_USE = 228  # Of those: KV starts at 100, with 16 for each of eight tensor ranks.


class Trouble(NamedTuple):
    stages: Sequence[Stage]
    reason: str
    remedy: str


def laid_out(spec: PipelineSpec, entry: Accelerator) -> PipelineSpec:
    """The spec with the layout that it gets on this entry."""
    return _in_one_pod(spec) if fallback(spec, entry) else spec


def fallback(spec: PipelineSpec, entry: Accelerator) -> Trouble | None:
    """Why the stages share one pod on this entry, though nobody asked for that."""
    if spec.placement.layout or not (found := _as_written(spec, entry)):
        return None
    return None if _as_written(_in_one_pod(spec), entry) else found[0]


def troubles(spec: PipelineSpec, entry: Accelerator) -> list[Trouble]:
    found = _as_written(spec, entry)
    return [] if found and fallback(spec, entry) else found


def _in_one_pod(spec: PipelineSpec) -> PipelineSpec:
    return spec.model_copy(update={"placement": spec.placement.model_copy(update={"layout": "SinglePod"})})


def _shape(spec: PipelineSpec, pods: Shape) -> list[tuple[int, ...]]:
    """Under SharedClaim, stages that share devices still have a pod each."""
    if spec.placement.layout == "SharedClaim":
        return [(stage_id,) for pod in pods for stage_id in pod]
    return [tuple(pod) for pod in pods]


def _as_written(spec: PipelineSpec, entry: Accelerator) -> list[Trouble]:
    sized, rdma = sizing.placed(spec, entry), cell_edges.has_rdma(spec)
    groups = [([stage.id for stage in pod.stages], pod.replicas) for pod in grouping.pods(spec, entry)]
    # A third copy of a pod tells nothing that the second does not.
    pods = _shape(spec, [ids for ids, copies in groups for _ in range(min(copies, 2))])
    all_edges = cell_edges.of(spec, entry, sized)
    return [
        *_uploads(sized.stages[0], pods),
        *_native_kv(all_edges, pods),
        *_unfit(all_edges, pods),
        *(found for link in cell_links.of(all_edges, pods, rdma) for found in _link(link, pods, rdma)),
    ]


def _uploads(first: Stage, pods: Shape) -> Iterator[Trouble]:
    """The head writes a reference video to its own /tmp, and hands a diffusion stage the path."""
    reads_files = (first.topology.execution_type, first.topology.final_output_type) == ("diffusion", "video")
    if reads_files and sum(first.id in pod for pod in pods) > 1:
        reason = f"replicas of {first.name} in other pods cannot read the files that are uploaded to the head"
        yield Trouble([first], reason, "use spec.replicas in place of num_replicas")


def _native_kv(all_edges: Sequence[Edge], pods: Shape) -> Iterator[Trouble]:
    for edge in all_edges:
        if edges.native_kv(edge.sender, edge.receiver) and cell_links.crosses(edge, pods):
            reason = "vLLM-Omni sets up kv_transfer_config only for stages that one process starts"
            yield _apart(edge, reason, "use omni_kv_config")


def _unfit(all_edges: Sequence[Edge], pods: Shape) -> Iterator[Trouble]:
    for chain in cell_edges.chains(all_edges):
        crossing = [edge for edge in chain if cell_links.crosses(edge, pods)]
        if crossing and (reason := cell_links.unfitness(chain)):
            yield _apart(crossing[0], reason, "name only NixlConnector, or no network connector")


def _link(link: Link, pods: Shape, rdma: bool) -> Iterator[Trouble]:
    if not cell_links.crosses(link.edge, pods):
        return
    if confinement := cell_connectors.confinement(link.connector, link.extra, rdma):
        yield _apart(link.edge, *confinement)
    if cell_connectors.traits_of(link.connector).listens:
        yield from _ports(link.edge, link.extra["zmq_port"])


def _ports(edge: Edge, base: object) -> Iterator[Trouble]:
    """Upstream numbers a sender's port by its replica, stage and tensor rank, and by nothing else."""
    sender = edge.sender
    kinds = ("data", "pipeline") if edges.omni_kv(sender, edge.receiver) else ("data",)
    for key in (f"{kind}_parallel_size" for kind in kinds):
        if sender.topology.execution_type != "diffusion" and sender.parallel_size(key) > 1:
            reason = f"with a {key} above 1, the senders in {sender.name} would share a port"
            yield _apart(edge, reason, "use num_replicas or tensor_parallel_size")
    if isinstance(base, int) and sender.replicas > (most := _replicas_with_ports(base)):
        reason = f"from zmq_port {base} there are ports for {most} replicas of {sender.name}"
        yield _apart(edge, reason, "lower num_replicas and raise spec.replicas")


def _replicas_with_ports(base: int) -> int:
    return max(_PORTS - base - _PORTS_IN_USE, -1) // _PORTS_OF_A_REPLICA + 1


def _apart(edge: Edge, reason: str, remedy: str) -> Trouble:
    ends = edge.sender, edge.receiver
    return Trouble(ends, f"{ends[0].name} and {ends[1].name} cannot be in different pods: {reason}", remedy)
