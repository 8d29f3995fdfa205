"""A stage's part in resuming a request."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.processors import contract
from omnistage_runtime.resuming import EmittedChunks, Past, StreamCursor, Way
from omnistage_runtime.stage.loading import LoadedStage


class StageResumption:
    """One stage's part in making one request resumable.

    It decides how the stage can resume the request, attaches the necessary marks to the output, and starts
    the engine from an earlier attempt's progress.
    """

    def __init__(self, announcement: messages.Announce, loaded: LoadedStage) -> None:
        self._announcement = announcement
        self._loaded = loaded
        way_or_reason = _find_way(announcement, loaded) if announcement.resumable else ""
        self.way = way_or_reason if isinstance(way_or_reason, Way) else None
        self.not_resumable_reason = "" if isinstance(way_or_reason, Way) else way_or_reason
        self.emitted = EmittedChunks(announcement.emitted)
        """The chunks that the stage produced in earlier attempts, if it resumes by CONTINUE."""
        mark = announcement.mark
        input_position = mark.after if mark and self.way is Way.SEEK else mark
        self._cursor = StreamCursor(loaded.stage.model_stage, input_position)

    def configure_senders(
        self,
        to_targets: list[streams.StreamSender],
        to_gateway: streams.StreamSender,
        dependencies: messages.Dependencies,
    ) -> None:
        """Make the request's streams carry the marks and the dependencies that resuming needs."""
        for sender in (*to_targets, to_gateway):
            sender.dependencies = dependencies
        if self.way is Way.CONTINUE:
            to_gateway.marker = lambda _: self._cursor.position
            to_gateway.journaled = True
            return
        # An engine can resume at only one position, so its marks are sent only if it has one reader.
        to_readers = [*to_targets, to_gateway] if self._announcement.emit else to_targets
        if self.way is Way.SEEK and len(to_readers) == 1 and not self._loaded.processors.producer:
            to_readers[0].marker = lambda chunk: chunk.mark

    def track_input(self, inputs: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        """Return the engine's input, checked against what an earlier attempt read."""
        if self.way is Way.SEEK:
            return self._skip_repeated(inputs)
        if self.way is Way.CONTINUE:
            return self._check_repeated(inputs)
        return inputs

    def generate(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        """Start the engine on the request, from where an earlier attempt stopped if there was one."""
        engine = self._loaded.engine
        params = self._announcement.params
        if self.emitted:
            return engine.take_up(params, inputs, Past(self.emitted))
        if self._announcement.mark:
            return engine.take_up(params, inputs, Past(self.emitted, self._announcement.mark))
        return engine.generate(params, inputs)

    async def _skip_repeated(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        """Yield only the new chunks, each with its position as its mark."""
        has_one_source = len(self._announcement.input_sources) == 1
        async for chunk in inputs:
            if self._cursor.advance(chunk, chunk.mark if has_one_source else None):
                yield Chunk(chunk.text, chunk.tensors, chunk.meta, chunk.source, mark=self._cursor.position)
        self._cursor.check_end()

    async def _check_repeated(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        """Yield every input chunk, and check that its text is the same as in the earlier attempt.

        The chunks that the stage has already emitted were a response to that text. Tensors are not checked,
        because the values in a KV cache vary with the hardware.
        """
        async for chunk in inputs:
            if chunk.text and chunk.source != messages.GATEWAY:
                self._cursor.advance(Chunk(chunk.text), None)
            yield chunk
        self._cursor.check_end()


def _find_way(announcement: messages.Announce, loaded: LoadedStage) -> Way | str:
    """Return how the stage can resume this request, or the reason why it cannot.

    A reason completes a sentence that starts with the stage's name.
    """
    for processor in filter(None, loaded.processors):
        if not contract.is_repeatable(processor.function):
            return f"has the processor {processor.name}, which is not marked as repeatable"
    way = loaded.engine.resumption(announcement.params)
    if isinstance(way, Way) and _overrides_only_generate(type(loaded.engine)):
        return "has an engine that overrides generate, and not resumption"
    if way is Way.SEEK and loaded.processors.builder:
        return "has a prompt builder, in whose input its engine cannot seek"
    return way


@functools.cache
def _overrides_only_generate(engine_class: type) -> bool:
    """Return whether the class overrides `generate`, but inherits `resumption` from a base class.

    The inherited `resumption` then describes different code, and cannot be trusted.
    """
    for base in engine_class.__mro__:
        if "resumption" in vars(base):
            return False
        if "generate" in vars(base):
            break
    return True
