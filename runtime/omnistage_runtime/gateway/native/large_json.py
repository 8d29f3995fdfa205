"""Writes a large JSON response in pieces.

Long arrays and base64 files are never built as Python lists or strings, and the whole body is never copied.
"""

import base64
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec

from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.memory.spool import Spool

_PIECE_BYTES = 128 << 10
# JSON always escapes this character, so it cannot occur anywhere else in a document.
_PLACEHOLDER = b"\0"


class EncodedArray:
    """A JSON array whose items are encoded as they are added, and counted against the memory budget."""

    def __init__(self) -> None:
        self._items = bytearray()

    def extend(self, items: Sequence[Any]) -> None:
        if items:
            encoded = msgspec.json.encode(items)[1:-1]
            # Reserve half as much again, because a small bytearray is moved as it grows, and leaves a gap in
            # the heap.
            budget.reserve(len(encoded) * 3 // 2)
            self._items += b"," + encoded if self._items else encoded

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        yield b"["
        for start in range(0, len(self._items), _PIECE_BYTES):
            yield bytes(self._items[start : start + _PIECE_BYTES])
        yield b"]"


class Base64String:
    """A JSON string that holds a spool's bytes, or a part of them."""

    def __init__(self, spool: Spool, span: range | None = None) -> None:
        self._spool = spool
        self._span = span

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        yield b'"'
        async for piece in self._spool.pieces(self._span):
            yield base64.b64encode(piece)
        yield b'"'


async def pieces(document: Any, prefix: bytes = b"", suffix: bytes = b"") -> AsyncGenerator[bytes, None]:
    """Encode a document that may hold `EncodedArray` and `Base64String` values, and yield it in pieces.

    A small document is yielded as one piece.
    """
    deferred: list[EncodedArray | Base64String] = []

    def defer(value: EncodedArray | Base64String) -> msgspec.Raw:
        deferred.append(value)
        return msgspec.Raw(_PLACEHOLDER)

    first, *others = msgspec.json.encode(document, enc_hook=defer).split(_PLACEHOLDER)
    pending = prefix + first
    for value, following in zip(deferred, others, strict=True):
        async for piece in value.pieces():
            pending += piece
            if len(pending) >= _PIECE_BYTES:
                yield pending
                pending = b""
        pending += following
    yield pending + suffix
