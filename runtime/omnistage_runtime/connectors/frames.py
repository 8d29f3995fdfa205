"""The wire format: a 4-byte length, a typed MessagePack header, then each tensor's raw bytes.

Nothing is unpickled, and sizes are checked before anything is read into memory.
"""

import asyncio
import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from omnistage_runtime.chunks import Tensors
from omnistage_runtime.connectors.messages import Message
from omnistage_runtime.errors import RequestError

MAX_HEADER_BYTES = 64 << 20
MAX_TENSOR_BYTES = 256 << 20

_DTYPES = frozenset(np.dtype(code).newbyteorder("<").str for code in "?bBhHiIqQefdFD")


class FrameError(ConnectionError):
    """The peer sent something that is not a frame, so nothing after it can be trusted."""


class Frame(NamedTuple):
    message: Message
    tensors: Tensors


class _Layout(NamedTuple):
    name: str
    dtype: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(max_length=16)]


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(tuple[Message, list[_Layout]])


def encode(message: Message, tensors: Tensors) -> bytes:
    layouts = [_Layout(name, array.dtype.str, list(array.shape)) for name, array in tensors.items()]
    header = _encoder.encode((message, layouts))
    try:
        _check(len(header), layouts)
    except FrameError as error:
        raise RequestError(f"A chunk cannot be sent: {error}.", 500) from None
    return b"".join([len(header).to_bytes(4), header, *(array.tobytes() for array in tensors.values())])


async def read(reader: asyncio.StreamReader) -> Frame:
    length = int.from_bytes(await reader.readexactly(4))
    _check(length, [])
    try:
        message, layouts = _decoder.decode(await reader.readexactly(length))
        _check(length, layouts)
        tensors = {
            layout.name: np.frombuffer(await reader.readexactly(_size(layout)), layout.dtype).reshape(
                layout.shape
            )
            for layout in layouts
        }
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FrameError(f"malformed header: {error}") from None
    return Frame(message, tensors)


def _size(layout: _Layout) -> int:
    return math.prod(layout.shape) * np.dtype(layout.dtype).itemsize


def _check(header_bytes: int, layouts: list[_Layout]) -> None:
    if header_bytes > MAX_HEADER_BYTES:
        raise FrameError(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
    for layout in layouts:
        if layout.dtype not in _DTYPES:
            raise FrameError(f"tensor {layout.name!r} has the unsupported type {layout.dtype!r}")
    if sum(map(_size, layouts)) > MAX_TENSOR_BYTES:
        raise FrameError(f"its tensors are over {MAX_TENSOR_BYTES >> 20} MiB")
