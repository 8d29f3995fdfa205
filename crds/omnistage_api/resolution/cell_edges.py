"""What each edge of a cell carries, which connector its deploy spec gives it, and who chose that."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json, catalogue
from omnistage_api.contract.cell_connectors import SHARED_MEMORY
from omnistage_api.resolution import edges, merging, sources
from omnistage_api.resolution.sizing import Sized, Stage
from omnistage_api.v1alpha1.deploy import Deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec


class Edge(NamedTuple):
    sender: Stage
    receiver: Stage
    wired: bool
    connector: str
    extra: Json
    chosen: bool
    """Whether that is a network connector which the user asked for, and did not merely inherit."""
    used: bool
    """False if all that passes goes through the head. Wiring such an edge would make its receiver wait."""
    feeds_diffusion: bool

    @property
    def title(self) -> str:
        return f"from {self.sender.name} to {self.receiver.name}"


def of(spec: PipelineSpec, entry: Accelerator, sized: Sized) -> list[Edge]:
    return [_edge(spec, entry, sized, *ends) for ends in itertools.pairwise(sized.stages)]


def _edge(spec: PipelineSpec, entry: Accelerator, sized: Sized, sender: Stage, receiver: Stage) -> Edge:
    known = sources.catalogued(spec)
    # As upstream, the sender's end wins.
    connector = next(iter(edges.connectors(sized, sender, receiver)), {})
    name = connector.get("name") or SHARED_MEMORY
    wired = bool(connector) or (sender.id, receiver.id) in sized.listed_edges
    payload = bool(known and sender.id in known.payload_senders)
    return Edge(
        sender,
        receiver,
        wired,
        name,
        connector.get("extra") or {},
        chosen=name != SHARED_MEMORY and not _is_inherited(spec, entry, edges.references(sender, receiver)),
        used=wired or payload or edges.omni_kv(sender, receiver) or _may_stream(known, sized, sender),
        feeds_diffusion=payload and receiver.topology.execution_type == "diffusion",
    )


def _may_stream(known: catalogue.Pipeline | None, sized: Sized, sender: Stage) -> bool:
    if known:
        return sender.async_chunk and sender.id in known.chunk_senders
    # With no topology to ask, go by upstream's files: they leave unwired the edges before the first that
    # needs a connector, or else all of them. A diffusion stage's output goes to the head.
    wired = [ends[1].id for ends in edges.pairs(sized) if edges.references(*ends)]
    return sender.id >= min(wired, default=0) and sender.topology.execution_type != "diffusion"


def _is_inherited(spec: PipelineSpec, entry: Accelerator, aliases: list[str | Json]) -> bool:
    """Whether it comes untouched from the pipeline's own file, which assumes an RDMA network."""
    known = sources.catalogued(spec)
    if not known or not known.deploy or has_rdma(spec):
        return False
    shipped = merging.with_shipped_base({"base_config": known.deploy}, catalogue.for_spec(spec)).get(
        "connectors", {}
    )
    written = [*_mentioned(spec.deploy), *_mentioned(entry.deploy)]
    return all(isinstance(alias, str) and alias in shipped and alias not in written for alias in aliases)


def _mentioned(layer: Deploy) -> Iterator[str | Json]:
    yield from layer.connectors
    for stage in layer.stages:
        yield from (stage.input_connectors | stage.output_connectors).values()


def has_rdma(spec: PipelineSpec) -> bool:
    return bool(spec.rdma_resource) or any(asks_for_rdma(spec, stage.name) for stage in spec.stages)


def asks_for_rdma(spec: PipelineSpec, stage_name: str) -> bool:
    resources = spec.options(stage_name).resources
    return any(name.startswith("rdma/") for name in (*resources.requests, *resources.limits))


def chains(all_edges: Sequence[Edge]) -> Iterator[list[Edge]]:
    """Runs of edges that must have one connector, since a stage has only one for both of its sides."""
    for used, run in itertools.groupby(all_edges, lambda edge: edge.used):
        if used:
            yield list(run)
