"""Reads a cell's response in pieces that are safe to forward.

`ResponseBody` is not an iterator. A loop variable would keep each stream's last piece in memory while it
waits for the next, and with a thousand streams that is most of the gateway's memory.
"""

import aiohttp

from omnistage_runtime.gateway.http import media_types
from omnistage_runtime.gateway.memory.buffers import CountedBuffer
from omnistage_runtime.gateway.proxy.pool import Cell

_EVENT_END = b"\n\n"
# The copies are the piece, what aiohttp has read ahead, and what waits to be written to the client.
_COPIES = 3


class ResponseBody:
    """The body of a cell's response. The part that is in memory counts against the memory budget."""

    def __init__(self, cell: Cell, response: aiohttp.ClientResponse) -> None:
        self._is_event_stream = response.content_type == media_types.EVENT_STREAM
        self.piece = b""
        self._cell = cell
        self._content = response.content
        self._unfinished = bytearray()
        self._memory = CountedBuffer(_COPIES)
        self._collected_bytes = 0

    async def wait_for_piece(self) -> bool:
        """Wait until there is a piece, and return False at the end of the body.

        Raises CellUnavailableError if the body is truncated.
        """
        while not self.piece:
            self._update_reservation()
            try:
                self.piece = await self._content.readany()
            except aiohttp.ClientError as error:
                raise self._cell.lost_error() from error
            self._update_reservation()
            if not self.piece:
                self.piece = bytes(self._unfinished)
                self._unfinished = bytearray()
                break
            if self._is_event_stream:
                self._keep_unfinished_event()
        return bool(self.piece)

    def take(self) -> bytes:
        """Return the current piece, and keep no reference to it."""
        piece = self.piece
        self.piece = b""
        return piece

    async def read_all(self) -> bytes:
        pieces = []
        while await self.wait_for_piece():
            self._collected_bytes += len(self.piece)
            pieces.append(self.take())
        return b"".join(pieces)

    def _update_reservation(self) -> None:
        self._memory.resize(self._collected_bytes + len(self._unfinished) + len(self.piece))

    def _keep_unfinished_event(self) -> None:
        """Cut the piece after its last complete event. Half an event would corrupt a later error event."""
        pending = self._unfinished
        search_start = max(len(pending) - 1, 0)
        pending += self.take()
        last_end = pending.rfind(_EVENT_END, search_start)
        if last_end >= 0:
            end = last_end + len(_EVENT_END)
            self.piece = bytes(pending[:end])
            self._unfinished = pending[end:]
