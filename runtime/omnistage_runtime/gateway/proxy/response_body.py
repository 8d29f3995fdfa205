"""Reads a cell's response in pieces that are safe to pass on.

This is no iterator, because a loop's variable would keep each stream's last piece alive while it waits for
the next, and over a thousand streams that is most of the gateway's memory.
"""

import aiohttp

from omnistage_runtime.gateway.http import media_types
from omnistage_runtime.gateway.memory.buffers import CountedBuffer
from omnistage_runtime.gateway.proxy.pool import Cell

_EVENT_END = b"\n\n"
# The piece, what aiohttp has read ahead, and what waits to be written to the client.
_COPIES = 3


class ResponseBody:
    """The body of a cell's response. What is held of it counts against the memory budget."""

    def __init__(self, cell: Cell, answer: aiohttp.ClientResponse) -> None:
        self.events = answer.content_type == media_types.EVENT_STREAM
        self.piece = b""
        self._cell, self._content = cell, answer.content
        self._unfinished = bytearray()
        self._memory = CountedBuffer(_COPIES)
        self._collected = 0

    async def wait_for_piece(self) -> bool:
        """Wait until there is a piece, or the body has ended. Raises CellError if it is cut short."""
        while not self.piece:
            self._count()
            try:
                self.piece = await self._content.readany()
            except aiohttp.ClientError as error:
                raise self._cell.lost_error() from error
            self._count()
            if not self.piece:
                self.piece, self._unfinished = bytes(self._unfinished), bytearray()
                break
            if self.events:
                self._hold_back()
        return bool(self.piece)

    def take(self) -> bytes:
        piece, self.piece = self.piece, b""
        return piece

    async def read_all(self) -> bytes:
        pieces = []
        while await self.wait_for_piece():
            self._collected += len(self.piece)
            pieces.append(self.take())
        return b"".join(pieces)

    def _count(self) -> None:
        self._memory.resize(self._collected + len(self._unfinished) + len(self.piece))

    def _hold_back(self) -> None:
        """No client can use half an event, and it would garble an error event that came after it."""
        held = self._unfinished
        searched = max(len(held) - 1, 0)
        held += self.take()
        if (last := held.rfind(_EVENT_END, searched)) >= 0:
            end = last + len(_EVENT_END)
            self.piece, self._unfinished = bytes(held[:end]), held[end:]
