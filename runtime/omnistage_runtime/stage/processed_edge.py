"""An outgoing edge that has a processor: the engine's chunks go in, and the processor's come out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import streams
from omnistage_runtime.processors import Context
from omnistage_runtime.processors.registry import Processor


class ProcessedEdge:
    def __init__(self, processor: Processor, context: Context, outlet: streams.StreamSender) -> None:
        self._processor, self._context, self._outlet = processor, context, outlet
        # Room for one, so that a target with no credit holds the engine back through the processor.
        self._queue: asyncio.Queue[Chunk | None] = asyncio.Queue(1)
        self._ended = False

    async def send(self, chunk: Chunk) -> None:
        await self._queue.put(chunk)

    async def end(self) -> None:
        await self._queue.put(None)

    async def run(self) -> None:
        async with contextlib.aclosing(self._processor.run(self._context, self._outputs())) as made:
            async for chunk in made:
                await self._outlet.send(chunk)
        # A processor may stop reading early, which must not hold up the other branches.
        async for _ in self._outputs():
            pass

    async def _outputs(self) -> AsyncIterator[Chunk]:
        while not self._ended:
            chunk = await self._queue.get()
            if chunk is None:
                self._ended = True
            else:
                yield chunk
