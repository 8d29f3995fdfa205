"""The wire format: a 4-byte length, a typed MessagePack header, then small tensors' raw bytes.

Nothing is unpickled, and sizes are checked before memory is taken.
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
# Tensors up to this size follow their header. Larger ones go as a parcel.
INLINE_BYTES = 256 << 10


class FrameError(ConnectionError):
    """The peer sent something that is not a frame, so nothing after it can be trusted."""


class Frame(NamedTuple):
    message: Message
    tensors: Tensors


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(tuple[Message | AnyControlMessage, list[TensorLayout], int | None])


def encode(
    message: Message | AnyControlMessage, layouts: Sequence[TensorLayout] = (), parcel: int | None = None
) -> bytes:
    try:
        header = _encoder.encode((message, layouts, parcel))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise RequestError(f"A chunk cannot be sent: {error}.", 500) from None
    if len(header) > MAX_HEADER_BYTES:
        if isinstance(message, Announce | CreateVideo):
            raise RequestError(f"The request's text is larger than {MAX_HEADER_BYTES >> 20} MiB.", 413)
        raise RequestError(f"A chunk cannot be sent: its header is over {MAX_HEADER_BYTES >> 20} MiB.", 500)
    return len(header).to_bytes(PREFIX_BYTES) + header


def header_size(prefix: memoryview) -> int:
    if (size := int.from_bytes(prefix)) > MAX_HEADER_BYTES:
        raise FrameError(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
    return size


def decode(header: memoryview) -> tuple[Message | AnyControlMessage, list[TensorLayout], int | None]:
    """The message, its tensors' layouts, and the parcel that holds them unless they follow."""
    try:
        return _decoder.decode(header)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FrameError(f"malformed header: {error}") from None
