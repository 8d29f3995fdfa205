"""Imports, checks and runs a stage's processors. An invalid one stops the stage before its model loads."""

import asyncio
import contextlib
import inspect
import logging
import pkgutil
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from omnistage_api import wiring
from omnistage_api.contract import processor_names
from omnistage_api.v1alpha1.topology import ProcessorKind
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError, StartError
from omnistage_runtime.processors import contract
from omnistage_runtime.prompts import ArPrompt, DiffusionPrompt

logger = logging.getLogger(__name__)

_PROMPT_TYPES = {"llm_ar": ArPrompt, "diffusion": DiffusionPrompt}


@dataclass(frozen=True)
class Processor:
    """A loaded processor of any kind, which is run as a function from chunks to chunks."""

    name: str
    function: Any
    output_type: type[Chunk]

    async def run(
        self, context: contract.Context, chunks: AsyncIterator[Chunk]
    ) -> AsyncGenerator[Chunk, None]:
        """Yield the processor's output. Any error fails the request, and the message names the processor."""
        subject = f"The processor {self.name} of {context.own.stage.model_stage}"
        generate = self._run_payload if contract.kind_of(self.function) == "payload" else self.function
        try:
            async with contextlib.aclosing(generate(context, chunks)) as outputs:
                async for output in outputs:
                    if not isinstance(output, self.output_type):
                        message = f"{subject} gave {type(output).__name__}, not {self.output_type.__name__}."
                        raise RequestError(message, 500, code="processor_failed")
                    yield output
        except RequestError:
            raise
        except Exception as error:
            logger.exception("%s failed on request %s", subject, context.request_id)
            message = f"{subject} failed with {type(error).__name__}; the stage's log has the details."
            raise RequestError(message, 500, code="processor_failed") from error

    async def _run_payload(
        self, context: contract.Context, chunks: AsyncIterator[Chunk]
    ) -> AsyncGenerator[Chunk, None]:
        outputs = [chunk async for chunk in chunks]
        yield await asyncio.to_thread(self._call, context, outputs)

    def _call(self, context: contract.Context, outputs: list[Chunk]) -> Any:
        try:
            return self.function(context, outputs)
        except StopIteration as error:
            # An asyncio future cannot hold a StopIteration, and would never complete.
            raise RuntimeError("the processor raised StopIteration") from error


class StageProcessors(NamedTuple):
    """A stage's prompt builder for its input, and its producer for its output."""

    builder: Processor | None = None
    producer: Processor | None = None


def find(graph: wiring.Graph, stage: wiring.GraphStage) -> StageProcessors:
    """Load the stage's processors. A producer that is unused with this `async_chunk` is validated too."""
    found = {kind: _load(stage, kind, name) for kind, name in processor_names.named_in(stage).items()}
    for problem in processor_names.warnings(graph.stages, stage, graph.async_chunk):
        logger.warning("%s", problem)
    producer = processor_names.output_processor(stage, graph.async_chunk)
    return StageProcessors(found.get("prompt"), found[producer] if producer else None)


def _load(stage: wiring.GraphStage, kind: ProcessorKind, name: str) -> Processor:
    subject = f"The processor {name}, named in {processor_names.FIELDS[kind]},"
    builtin = processor_names.BUILTIN.get(name)
    try:
        function = pkgutil.resolve_name(f"{__package__}.{builtin.path}" if builtin else name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise StartError(f"{subject} cannot be imported ({cause}); check the path, and the image.") from error
    if problem := _find_problem(function, kind):
        raise StartError(f"{subject} {problem}.")
    return Processor(name, function, _PROMPT_TYPES[stage.execution_type] if kind == "prompt" else Chunk)


def _find_problem(function: Any, kind: ProcessorKind) -> str | None:
    declared = contract.kind_of(function)
    if declared is None:
        return f"is not a processor; decorate it with @processors.{kind}"
    if declared != kind:
        return f"is of the kind {declared}, which belongs in {processor_names.FIELDS[declared]}"
    if kind != "payload" and not inspect.isasyncgenfunction(function):
        return "must be an `async def` that yields"
    lazy = inspect.isasyncgenfunction, inspect.iscoroutinefunction, inspect.isgeneratorfunction
    if kind == "payload" and any(test(function) for test in lazy):
        return "must be a plain `def` that returns one chunk"
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return f"must take (context, chunks), but takes {inspect.signature(function)}"
    return None
