"""Runs a stage's producer between its engine and one outgoing edge."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import streams
from omnistage_runtime.processors import Context
from omnistage_runtime.processors.registry import Processor


class ProcessedEdge:
    """An outgoing edge with a processor.

    `send` gives the engine's chunks to the processor, and `run` sends the processor's output downstream.
    """

    def __init__(self, processor: Processor, context: Context, sender: streams.StreamSender) -> None:
        self._processor = processor
        self._context = context
        self._sender = sender
        # It holds one chunk, so that the receiver's backpressure reaches the engine through the processor.
        self._queue: asyncio.Queue[Chunk | None] = asyncio.Queue(1)
        self._ended = False

    async def send(self, chunk: Chunk) -> None:
        await self._queue.put(chunk)

    async def end(self) -> None:
        await self._queue.put(None)

    async def run(self) -> None:
        async with contextlib.aclosing(
            self._processor.run(self._context, self._engine_chunks())
        ) as processed:
            async for chunk in processed:
                await self._sender.send(chunk)
        # A processor may stop reading early, which must not block the other edges.
        async for _ in self._engine_chunks():
            pass

    async def _engine_chunks(self) -> AsyncIterator[Chunk]:
        while not self._ended:
            chunk = await self._queue.get()
            if chunk is None:
                self._ended = True
            else:
                yield chunk
