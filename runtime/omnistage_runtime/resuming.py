"""What an engine needs so that another replica can resume its requests.

When a stage is lost, the gateway announces the whole request again, and tells each stage how much it had
already produced. Any chunk that is produced a second time is checked against the first version.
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
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[str, Json]).decode


class Way(enum.Enum):
    """The method by which an engine resumes a request."""

    REPEAT = "repeat"
    """`generate` is run again from the start. The same input must give the same chunks, at little cost."""
    CONTINUE = "continue"
    """The gateway keeps the text and meta of every chunk, and `take_up` continues after them."""
    SEEK = "seek"
    """Chunks have a `mark`, and `take_up` continues from the last mark that reached the client."""


class EmittedChunks:
    """The chunks that an engine has produced so far, without their tensors.

    They are kept as encoded bytes, because a long stream has very many chunks.
    """

    def __init__(self, packed: bytes = b"") -> None:
        self.packed = bytearray(packed)

    def add(self, chunk: Chunk) -> None:
        record = _encode((chunk.text, chunk.meta))
        self.packed += len(record).to_bytes(_LENGTH_BYTES) + record

    def __bool__(self) -> bool:
        return bool(self.packed)

    def __iter__(self) -> Iterator[Chunk]:
        stop = 0
        while stop + _LENGTH_BYTES < len(self.packed):
            start = stop + _LENGTH_BYTES
            stop = start + int.from_bytes(self.packed[stop:start])
            text, meta = _decode(self.packed[start:stop])
            yield Chunk(text, meta=meta)


class Past(NamedTuple):
    """The progress that a request made on an earlier replica. It is an argument of `Engine.take_up`."""

    said: EmittedChunks
    """The emitted chunks: those that the engine has already produced. It is set for CONTINUE."""
    mark: Mark = _START
    """For SEEK: the position from which to continue. The input begins after `mark.after`."""

    @property
    def state(self) -> Json:
        """The engine's own state at `mark`. It is empty at the start of a stream."""
        return self.mark.state or {}


class MismatchError(RequestError):
    """A resumed stream differs from what was received before the stage was lost."""

    def __init__(self, stage: str) -> None:
        cause = f"what the stage {stage} got or made the second time differs from the first"
        super().__init__(f"The request lost a stage, and cannot be resumed: {cause}.", 500, code=MISMATCH)


def seed() -> int:
    """Return a random seed that is the same in every attempt at the current request."""
    request = current_request.get_id()
    if not request:
        return secrets.randbits(63)
    return int.from_bytes(hashlib.sha256(request.encode()).digest()[:8]) >> 1


class StreamCursor:
    """A reader's position in a stream: the sender's last mark, and a count and checksum of later chunks.

    A sender resumes at its last mark, or at the beginning if it sent no mark. So the chunks after that point
    arrive a second time. The cursor recognizes them by their count, and verifies them by their checksum.
    """

    def __init__(self, stage: str, reached: Mark | None = None) -> None:
        """`reached` is the position at which an earlier attempt stopped."""
        self._stage = stage
        self._reached = reached or _START
        self._last_mark = self._reached
        self._chunks = 0
        self._digest = 0

    @property
    def position(self) -> Mark:
        """The furthest position that this attempt or an earlier attempt has reached."""
        if self._chunks < self._reached.chunks:
            return self._reached
        return Mark(self._last_mark.state, self._last_mark.after, chunks=self._chunks, digest=self._digest)

    def advance(self, chunk: Chunk, mark: Mark | None) -> bool:
        """Move past a chunk, and return whether it is new. Raises MismatchError if repeated chunks differ."""
        if mark:
            self.check_end()
            self._last_mark = mark
            self._reached = _START
            self._chunks = 0
            self._digest = 0
            return True
        self._chunks += 1
        self._digest = zlib.crc32(chunk.text.encode(), self._digest)
        for tensor in chunk.tensors.values():
            self._digest = zlib.crc32(tensor.ravel().view(np.uint8).data, self._digest)
        if self._chunks == self._reached.chunks and self._digest != self._reached.digest:
            raise MismatchError(self._stage)
        return self._chunks > self._reached.chunks

    def check_end(self) -> None:
        """Raise MismatchError if fewer chunks have arrived than in the earlier attempt."""
        if self._chunks < self._reached.chunks:
            raise MismatchError(self._stage)
