"""A job's side of resuming: it says how its stage can, leaves marks, and takes up from the gateway's."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.processors import contract
from omnistage_runtime.resuming import EmittedChunks, Past, StreamCursor, Way
from omnistage_runtime.stage.loading import LoadedStage


class StageResumption:
    def __init__(self, request: messages.Announce, loaded: LoadedStage) -> None:
        self._request, self._loaded = request, loaded
        found = _way(request, loaded) if request.resumable else ""
        self.way = found if isinstance(found, Way) else None
        self.not_resumable_reason = "" if isinstance(found, Way) else found
        self.said = EmittedChunks(request.said)
        reached = request.mark.after if request.mark and self.way is Way.SEEK else request.mark
        self._cursor = StreamCursor(loaded.stage.model_stage, reached)

    def mark(
        self,
        onward: list[streams.StreamSender],
        back: streams.StreamSender,
        dependencies: messages.Dependencies,
    ) -> None:
        """An engine can start again in only one place, so its marks go out only if it has one reader."""
        readers = [*onward, back] if self._request.emit else onward
        for outlet in (*onward, back):
            outlet.dependencies = dependencies
        if self.way is Way.CONTINUE:
            back.marker, back.journaled = lambda _: self._cursor.place, True
        elif self.way is Way.SEEK and len(readers) == 1 and not self._loaded.processors.producer:
            readers[0].marker = lambda chunk: chunk.mark

    def follow(self, inputs: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        """The input as the engine is to get it."""
        if self.way is Way.SEEK:
            return self._unread(inputs)
        return self._checked(inputs) if self.way is Way.CONTINUE else inputs

    def generate(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        engine, request = self._loaded.engine, self._request
        if self.said:
            return engine.take_up(request.params, inputs, Past(self.said))
        if request.mark:
            return engine.take_up(request.params, inputs, Past(self.said, request.mark))
        return engine.generate(request.params, inputs)

    async def _unread(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        sole = len(self._request.input_sources) == 1
        async for chunk in inputs:
            if self._cursor.advance(chunk, chunk.mark if sole else None):
                yield Chunk(chunk.text, chunk.tensors, chunk.meta, chunk.source, mark=self._cursor.place)
        self._cursor.check_end()

    async def _checked(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        """What was said must answer the same text. Tensors, such as a KV cache, vary with the hardware."""
        async for chunk in inputs:
            if chunk.text and chunk.source != messages.GATEWAY:
                self._cursor.advance(Chunk(chunk.text), None)
            yield chunk
        self._cursor.check_end()


@functools.cache
def _has_opted_in(engine: type) -> bool:
    """What a base class promises of its own `generate` does not hold for that of a subclass."""
    return "resumption" in next(
        own for each in engine.__mro__ if (own := vars(each)).keys() & {"generate", "resumption"}
    )


def _way(request: messages.Announce, loaded: LoadedStage) -> Way | str:
    for processor in filter(None, loaded.processors):
        if not contract.is_repeatable(processor.function):
            return f"has the processor {processor.name}, which is not marked as repeatable"
    way = loaded.engine.resumption(request.params)
    if isinstance(way, Way) and not _has_opted_in(type(loaded.engine)):
        return "has an engine that overrides generate, and not resumption"
    if way is Way.SEEK and loaded.processors.builder:
        return "has a prompt builder, in whose input its engine cannot seek"
    return way
