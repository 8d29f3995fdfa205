"""Builds the stage graph that every pod of a revision reads. Its content is part of the revision's hash."""

from omnistage_api import Json, wiring
from omnistage_api.contract import native_connectors
from omnistage_api.resolution import edges
from omnistage_api.resolution.sizing import PipelineSizing, SizedStage
from omnistage_api.resolution.sources import Sources


def build(sources: Sources, sized: PipelineSizing) -> wiring.Graph:
    """Return the graph. `sized` must have no overlay, since the graph is the same on every platform."""
    spec = sources.spec
    return wiring.Graph(
        served_model_name=spec.served_model_name or spec.model,
        async_chunk=sized.async_chunk,
        stages=[_graph_stage(sources, sized, stage) for stage in sized.stages],
        runtime=sources.runtime.name,
        keeps_voices=spec.voices is not None,
    )


def _graph_stage(sources: Sources, sized: PipelineSizing, stage: SizedStage) -> wiring.GraphStage:
    engine_settings: Json = {}
    connectors = {}
    for source in stage.topology.input_sources:
        written = edges.connector(sized, sized.stages[source], stage)
        connector, extra = _split_connector(sources, written)
        engine_settings |= extra
        if connector != wiring.EdgeConnector():
            connectors[str(source)] = connector
    model, revision = sources.model_and_revision(stage.topology)
    added = {"model": model, "model_revision": revision, "edge": engine_settings, "connectors": connectors}
    return wiring.GraphStage.model_validate(stage.topology.model_dump() | added)


def _split_connector(sources: Sources, written: Json) -> tuple[wiring.EdgeConnector, Json]:
    """Return the settings of Omnistage's connector, and the keys of `extra` that are for the engine."""
    if sources.runtime.has_own_connectors:
        return native_connectors.split_extra(written, rdma=sources.spec.rdma_resource is not None)
    return wiring.EdgeConnector(), written.get("extra") or {}
