"""What each edge of a cell carries, its connector in the deploy spec, and whether the user chose it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.catalogue import CataloguePipeline
from omnistage_api.contract.cell_connectors import SHARED_MEMORY
from omnistage_api.resolution import edges, merging
from omnistage_api.resolution.sizing import PipelineSizing, SizedStage
from omnistage_api.resolution.sources import Sources
from omnistage_api.v1alpha1.deploy import Deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec


class CellEdge(NamedTuple):
    """The edge between two consecutive stages of a cell, as the deploy spec describes it."""

    sender: SizedStage
    receiver: SizedStage
    is_declared: bool
    """Whether the deploy spec gives the edge a connector, or lists the edge in `edges`."""
    connector: str
    extra: Json
    is_user_choice: bool
    """Whether the connector is a network connector that the user asked for, and did not only inherit."""
    needs_connector: bool
    """False if all of the edge's data passes through the head. A connector would then make the receiver
    wait."""
    feeds_diffusion: bool
    """Whether the edge carries a payload into a diffusion stage."""

    @property
    def title(self) -> str:
        return f"from {self.sender.name} to {self.receiver.name}"


def find(sources: Sources, entry: Accelerator, sized: PipelineSizing) -> list[CellEdge]:
    """Return the edges of a cell that runs on this entry, in the order of their stages."""
    return [_edge(sources, entry, sized, *ends) for ends in itertools.pairwise(sized.stages)]


def chains(all_edges: Sequence[CellEdge]) -> Iterator[list[CellEdge]]:
    """Yield each run of consecutive edges that need a connector.

    The edges of a run must use the same connector, because a stage has one connector for both directions.
    """
    for needs_connector, run in itertools.groupby(all_edges, lambda edge: edge.needs_connector):
        if needs_connector:
            yield list(run)


def has_rdma(spec: PipelineSpec) -> bool:
    """Return whether any pod of the cell gets an RDMA device."""
    return bool(spec.rdma_resource) or any(requests_rdma(spec, stage.name) for stage in spec.stages)


def requests_rdma(spec: PipelineSpec, stage_name: str) -> bool:
    """Return whether the stage's own `resources` include an RDMA device."""
    resources = spec.options(stage_name).resources
    return any(name.startswith("rdma/") for name in (*resources.requests, *resources.limits))


def _edge(
    sources: Sources, entry: Accelerator, sized: PipelineSizing, sender: SizedStage, receiver: SizedStage
) -> CellEdge:
    known = sources.catalogue_pipeline
    connector = edges.connector(sized, sender, receiver)
    name = connector.get("name") or SHARED_MEMORY
    is_declared = bool(connector) or (sender.id, receiver.id) in sized.listed_edges
    sends_payload = bool(known and sender.id in known.payload_senders)
    references = edges.references(sender, receiver)
    return CellEdge(
        sender=sender,
        receiver=receiver,
        is_declared=is_declared,
        connector=name,
        extra=connector.get("extra") or {},
        is_user_choice=name != SHARED_MEMORY and not _is_inherited(sources, entry, references),
        needs_connector=(
            is_declared
            or sends_payload
            or edges.has_omni_kv(sender, receiver)
            or _may_stream(known, sized, sender)
        ),
        feeds_diffusion=sends_payload and receiver.is_diffusion,
    )


def _may_stream(known: CataloguePipeline | None, sized: PipelineSizing, sender: SizedStage) -> bool:
    if known:
        return sender.async_chunk and sender.id in known.chunk_senders
    # With no topology, follow the convention of vLLM-Omni's files. Such a file either declares no edge, or
    # declares the first edge that needs a connector and all later edges. A diffusion stage sends its output
    # to the head.
    declared = [receiver.id for source, receiver in edges.pairs(sized) if edges.references(source, receiver)]
    return sender.id >= min(declared, default=0) and not sender.is_diffusion


def _is_inherited(sources: Sources, entry: Accelerator, references: list[str | Json]) -> bool:
    """Return whether a connector comes unchanged from the pipeline's own file, which assumes RDMA."""
    known = sources.catalogue_pipeline
    if not known or not known.deploy or has_rdma(sources.spec):
        return False
    shipped_file = merging.with_shipped_base({"base_config": known.deploy}, sources.catalogue)
    shipped = shipped_file.get("connectors", {})
    written = [*_connectors_in(sources.spec.deploy), *_connectors_in(entry.deploy)]
    return all(isinstance(alias, str) and alias in shipped and alias not in written for alias in references)


def _connectors_in(layer: Deploy) -> Iterator[str | Json]:
    """Yield each connector that the layer defines or refers to."""
    yield from layer.connectors
    for stage in layer.stages:
        yield from (stage.input_connectors | stage.output_connectors).values()
