"""Keeps the stages' outputs for a response that is not streamed, while the request may still start over."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec
import numpy as np

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import packing
from omnistage_runtime.gateway.memory.spool import Spool

_BATCH_BYTES = 64 << 10
_LENGTH_BYTES = 4

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, str, Json, list[packing.TensorLayout]]).decode


class OutputBuffer:
    """A queue of serialized chunks, in batches.

    The newest batch is in memory, and the others are in a spool.
    """

    def __init__(self) -> None:
        self._spool: Spool | None = None
        self._batches: list[range] = []
        self._last_batch = bytearray()

    async def add(self, stage_id: int, chunk: Chunk) -> None:
        tensors = packing.pack(chunk.tensors, copy=False)
        header = _encode((stage_id, chunk.text, chunk.meta, tensors.layouts))
        self._last_batch += len(header).to_bytes(_LENGTH_BYTES) + header
        if len(self._last_batch) + tensors.size < _BATCH_BYTES:
            self._last_batch += b"".join(tensors.parts)
            return
        self._spool = self._spool or Spool()
        self._batches.append(await self._spool.append([bytes(self._last_batch), *tensors.parts]))
        self._last_batch.clear()

    def clear(self) -> None:
        self._batches.clear()
        self._last_batch.clear()

    async def chunks(self) -> AsyncGenerator[tuple[int, Chunk], None]:
        """Yield each chunk with its stage, in order."""
        for span in self._batches:
            assert self._spool
            for record in _records(await self._spool.read(span)):
                yield record
            # The reader may process the chunks without ever yielding to the event loop.
            await asyncio.sleep(0)
        for record in _records(bytes(self._last_batch)):
            yield record


def _records(batch: bytes) -> list[tuple[int, Chunk]]:
    records = []
    rest = memoryview(batch)
    while rest:
        header_end = _LENGTH_BYTES + int.from_bytes(rest[:_LENGTH_BYTES])
        stage_id, text, meta, layouts = _decode(rest[_LENGTH_BYTES:header_end])
        end = header_end + packing.packed_size(layouts)
        tensors = packing.unpack(layouts, np.frombuffer(rest[header_end:end], np.uint8))
        records.append((stage_id, Chunk(text, tensors=tensors, meta=meta, source=stage_id)))
        rest = rest[end:]
    return records
