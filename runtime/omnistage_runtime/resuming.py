"""What an engine needs so that its streams outlive its pod.

When a stage is lost, the gateway announces the whole request again, and tells each stage how far it had
come. Nothing is taken on trust: whatever is made a second time is checked against the first.
"""

import enum
import hashlib
import secrets
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from omnistage_api import Json
from omnistage_runtime import current_request
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.errors import RequestError

MISMATCH = "resumption_mismatch"

_START = Mark(None)
_LENGTH_BYTES = 4
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(tuple[str, Json]).decode


class Way(enum.Enum):
    REPEAT = "repeat"
    """The same input gives the same chunks, and cheaply, so `generate` is run again."""
    CONTINUE = "continue"
    """The gateway keeps the text and meta of every chunk, and `take_up` goes on after them."""
    SEEK = "seek"
    """Chunks have a `mark`, and `take_up` goes on from the last one that was of use to the client."""


class EmittedChunks:
    """An engine's chunks so far, without tensors. They stay packed, since a long stream has very many."""

    def __init__(self, packed: bytes = b"") -> None:
        self.packed = bytearray(packed)

    def add(self, chunk: Chunk) -> None:
        record = _encode((chunk.text, chunk.meta))
        self.packed += len(record).to_bytes(_LENGTH_BYTES) + record

    def __bool__(self) -> bool:
        return bool(self.packed)

    def __iter__(self) -> Iterator[Chunk]:
        stop = 0
        while (start := stop + _LENGTH_BYTES) < len(self.packed):
            stop = start + int.from_bytes(self.packed[stop:start])
            text, meta = _decode(self.packed[start:stop])
            yield Chunk(text, meta=meta)


class Past(NamedTuple):
    said: EmittedChunks
    """For CONTINUE."""
    mark: Mark = _START
    """For SEEK. The input begins after `mark.after`."""

    @property
    def state(self) -> Json:
        return self.mark.state or {}


class MismatchError(RequestError):
    def __init__(self, stage: str) -> None:
        cause = f"what the stage {stage} got or made the second time differs from the first"
        super().__init__(f"The request lost a stage, and cannot be resumed: {cause}.", 500, code=MISMATCH)


def seed() -> int:
    """A number that is the same in every attempt at the request which this task serves."""
    if not (request := current_request.get_id()):
        return secrets.randbits(63)
    return int.from_bytes(hashlib.sha256(request.encode()).digest()[:8]) >> 1


class StreamCursor:
    """A reader's place in a stream: the sender's last mark, and a count and a checksum of the chunks since.

    A sender starts again at that mark, or with none at the beginning, so those chunks come a second time.
    """

    def __init__(self, stage: str, reached: Mark | None = None) -> None:
        self._stage, self._reached = stage, reached or _START
        self._base, self._chunks, self._digest = self._reached, 0, 0

    @property
    def place(self) -> Mark:
        if self._chunks < self._reached.chunks:
            return self._reached
        return Mark(self._base.state, self._base.after, self._chunks, self._digest)

    def advance(self, chunk: Chunk, mark: Mark | None) -> bool:
        """Whether the chunk is new."""
        if mark:
            self.check_end()
            self._base, self._reached, self._chunks, self._digest = mark, _START, 0, 0
            return True
        self._chunks += 1
        self._digest = zlib.crc32(chunk.text.encode(), self._digest)
        for tensor in chunk.tensors.values():
            self._digest = zlib.crc32(tensor.ravel().view(np.uint8).data, self._digest)
        if self._chunks == self._reached.chunks and self._digest != self._reached.digest:
            raise MismatchError(self._stage)
        return self._chunks > self._reached.chunks

    def check_end(self) -> None:
        if self._chunks < self._reached.chunks:
            raise MismatchError(self._stage)
