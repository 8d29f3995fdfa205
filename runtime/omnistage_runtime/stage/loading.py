"""Prepares a stage to serve: it makes the quick checks first, and then loads the model and warms it up."""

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
    """A stage's engine and processors, with its model loaded."""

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
    """Load the stage, or raise StartError. `progress` is called with messages for the user."""
    stage = graph.stages[settings.stage_id]
    targets = topology.targets(graph.stages, stage.stage_id)
    outgoing = [graph.stages[target].connector(stage.stage_id) for target in targets]
    endpoints.check([*map(stage.connector, stage.input_sources), *outgoing])
    stage_processors = processors.find(graph, stage)
    progress(f"importing the engine {stage.engine_name}")
    engine_class = engines.find(stage)
    engine = engine_class(Context(stage, settings, progress, graph, timeouts or Timeouts()))
    try:
        config = _as_sent_to_peers(engine.model_config) if _is_config_used(graph, stage) else {}
    except (TypeError, ValueError, OverflowError, msgspec.ValidationError) as error:
        engine.close()
        raise StartError(
            f"Processors need the model_config of the engine {stage.engine_name} as a JSON object: {error}."
        ) from None
    return LoadedStage(graph, Model(stage, config), engine, stage_processors)


def _is_config_used(graph: wiring.Graph, stage: wiring.GraphStage) -> bool:
    """Return whether any processor can read `model_config`. If not, the config need not be valid JSON."""
    producers = (
        processor_names.output_processor(graph.stages[source], graph.async_chunk)
        for source in stage.input_sources
    )
    return bool(processor_names.named_in(stage)) or any(producers)


def _as_sent_to_peers(config: object) -> Json:
    """Return the config as an upstream stage will receive it.

    A config that cannot be sent then fails at startup.
    """
    encoded = msgspec.msgpack.encode(json.loads(json.dumps(config)))
    return msgspec.msgpack.decode(encoded, type=dict[str, Any])


async def warm_up(engine: Engine) -> None:
    """Run the warm-up requests directly on the engine, so that no check, processor or metric sees them."""
    requests = engine.rehearsals()
    if requests:
        engine.context.report("warming up")
    async with asyncio.TaskGroup() as tasks:
        for number, (params, chunks) in enumerate(requests):
            with current_request.serving(warmup.request_id(number)):
                tasks.create_task(_run_warmup_request(engine, params, chunks))


async def _run_warmup_request(engine: Engine, params: Json, chunks: Sequence[Chunk]) -> None:
    async def inputs() -> AsyncIterator[Chunk]:
        for chunk in chunks:
            yield chunk

    async for _ in engine.generate(params, inputs()):
        pass
