"""Makes a stage fit to serve: checks what is quick to check, then loads the model and warms it up."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from omnistage_api import Json, wiring
from omnistage_api.contract import processor_names
from omnistage_api.v1alpha1 import topology
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime import current_request, warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import endpoints
from omnistage_runtime.engines import Context, Engine
from omnistage_runtime.engines import registry as engines
from omnistage_runtime.errors import StartError
from omnistage_runtime.processors import Model
from omnistage_runtime.processors import registry as processors


@dataclass(frozen=True)
class LoadedStage:
    graph: wiring.Graph
    model: Model
    engine: Engine
    processors: processors.StageProcessors

    @property
    def stage(self) -> wiring.GraphStage:
        return self.model.stage


def load(
    graph: wiring.Graph,
    settings: wiring.StageSettings,
    progress: Callable[[str], None],
    timeouts: Timeouts | None = None,
) -> LoadedStage:
    stage = graph.stages[settings.stage_id]
    outgoing = [
        graph.stages[n].connector(stage.stage_id) for n in topology.targets(graph.stages, stage.stage_id)
    ]
    endpoints.check([*map(stage.connector, stage.input_sources), *outgoing])
    found = processors.find(graph, stage)
    progress(f"importing the engine {stage.engine_name}")
    engine = engines.find(stage)(Context(stage, settings, progress, graph, timeouts or Timeouts()))
    try:
        config = _portable(engine.model_config) if _is_read(graph, stage) else {}
    except (TypeError, ValueError, OverflowError, msgspec.ValidationError) as error:
        engine.close()
        raise StartError(
            f"Processors need the model_config of the engine {stage.engine_name} as a JSON object: {error}."
        ) from None
    return LoadedStage(graph, Model(stage, config), engine, found)


def _is_read(graph: wiring.Graph, stage: wiring.GraphStage) -> bool:
    """Whether a processor can see the stage's config. If none can, the engine may keep anything there."""
    producers = (
        processor_names.output_processor(graph.stages[n], graph.async_chunk) for n in stage.input_sources
    )
    return bool(processor_names.named_in(stage)) or any(producers)


def _portable(config: object) -> Json:
    """As a feeder will get it. One that a link cannot carry must not wait for a request to show that."""
    carried = msgspec.msgpack.encode(json.loads(json.dumps(config)))
    return msgspec.msgpack.decode(carried, type=dict[str, Any])


async def warm_up(engine: Engine) -> None:
    """Rehearsals go straight to the engine, so that no check, processor, link or metric sees them."""
    rehearsals = engine.rehearsals()
    if rehearsals:
        engine.context.report("warming up")
    async with asyncio.TaskGroup() as tasks:
        for number, (params, chunks) in enumerate(rehearsals):
            with current_request.serving(warmup.request_id(number)):
                tasks.create_task(_rehearse(engine, params, chunks))


async def _rehearse(engine: Engine, params: Json, chunks: Sequence[Chunk]) -> None:
    async def inputs() -> AsyncIterator[Chunk]:
        for chunk in chunks:
            yield chunk

    async for _ in engine.generate(params, inputs()):
        pass
