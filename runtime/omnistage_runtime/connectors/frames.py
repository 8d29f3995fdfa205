"""The wire format: a 4-byte length, a typed MessagePack header, then small tensors' raw bytes.

Nothing is unpickled, and sizes are checked before memory is allocated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from omnistage_runtime.chunks import Tensors
from omnistage_runtime.connectors.control_messages import AnyControlMessage
from omnistage_runtime.connectors.messages import Announce, CreateVideo, Message
from omnistage_runtime.connectors.packing import TensorLayout
from omnistage_runtime.errors import RequestError

PREFIX_BYTES = 4
MAX_HEADER_BYTES = 64 << 20
# Tensors up to this size follow their header. Larger ones are sent as a payload, by the transport.
INLINE_BYTES = 256 << 10


class FrameError(ConnectionError):
    """The peer sent something that is not a frame, so nothing after it can be trusted."""


class Frame(NamedTuple):
    """A received message with its tensors."""

    message: Message
    tensors: Tensors


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(tuple[Message | AnyControlMessage, list[TensorLayout], int | None])


def encode(
    message: Message | AnyControlMessage, layouts: Sequence[TensorLayout] = (), payload_id: int | None = None
) -> bytes:
    """Return a frame's length prefix and header. Raises RequestError if the message cannot be sent."""
    try:
        header = _encoder.encode((message, layouts, payload_id))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise RequestError(f"A chunk cannot be sent: {error}.", 500) from None
    if len(header) > MAX_HEADER_BYTES:
        if isinstance(message, Announce | CreateVideo):
            raise RequestError(f"The request's text is larger than {MAX_HEADER_BYTES >> 20} MiB.", 413)
        raise RequestError(f"A chunk cannot be sent: its header is over {MAX_HEADER_BYTES >> 20} MiB.", 500)
    return len(header).to_bytes(PREFIX_BYTES) + header


def header_size(prefix: memoryview) -> int:
    """Return the size of the header that follows this length prefix."""
    size = int.from_bytes(prefix)
    if size > MAX_HEADER_BYTES:
        raise FrameError(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
    return size


def decode(header: memoryview) -> tuple[Message | AnyControlMessage, list[TensorLayout], int | None]:
    """Return the message, its tensors' layouts, and their payload's id, or None if they follow the header."""
    try:
        return _decoder.decode(header)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FrameError(f"malformed header: {error}") from None
