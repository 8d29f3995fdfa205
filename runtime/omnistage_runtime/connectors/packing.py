"""A chunk's tensors as one run of bytes, each in C order and aligned, and the way back."""

import asyncio
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import ml_dtypes
import msgspec
import numpy as np
from numpy.typing import NDArray

from omnistage_runtime import tensors
from omnistage_runtime.chunks import Tensors
from omnistage_runtime.connectors.control_messages import Count
from omnistage_runtime.errors import RequestError

MAX_BYTES = 4 << 30

Bytes: TypeAlias = bytes | memoryview
TensorLayout: TypeAlias = tuple[str, str, tuple[Count, ...]]
"""A tensor's name, type and shape."""

_ALIGNMENT = 16
_MAX_DIMENSIONS = 32
_EXTRA_TYPES = [
    kind for kind in vars(ml_dtypes).values() if isinstance(kind, type) and issubclass(kind, np.generic)
]
_NAMES: dict[np.dtype[Any], str] = {
    **{(dtype := np.dtype(order + code)): dtype.str for order in "<>" for code in "?bBhHiIqQefdFD"},
    **{np.dtype(kind): kind.__name__ for kind in _EXTRA_TYPES},
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}


class PackedTensors(msgspec.Struct, frozen=True):
    layouts: list[TensorLayout]
    parts: list[Bytes]
    size: int

    def pieces(self, limit: int) -> Iterator[list[memoryview]]:
        """The parts, regrouped so that each piece but the last has `limit` bytes."""
        piece: list[memoryview] = []
        room = limit
        for part in (memoryview(each) for each in self.parts):
            while part:
                piece.append(part[:room])
                part, room = part[room:], room - len(piece[-1])
                if not room:
                    yield piece
                    piece, room = [], limit
        if piece:
            yield piece


def pack(named: Tensors, copy: bool = True) -> PackedTensors:
    """Without `copy`, the parts may be views of the tensors, which must stay as they are until sent."""
    layouts, arrays = [], []
    try:
        for name, tensor in named.items():
            arrays.append(array := tensor if type(tensor) is np.ndarray else tensors.to_numpy(tensor))
            layouts.append((name, _NAMES.get(array.dtype) or str(array.dtype), array.shape))
        size = packed_size(layouts)
    except (TypeError, ValueError) as error:
        raise RequestError(f"A chunk cannot be sent: {error}.", 500) from None
    parts: list[Bytes] = []
    for array in arrays:
        parts.append(array.tobytes() if copy else np.ascontiguousarray(array).ravel().view(np.uint8).data)
        if padding := -array.nbytes % _ALIGNMENT:
            parts.append(bytes(padding))
    return PackedTensors(layouts, parts, size)


async def pack_without_copy(named: Tensors) -> PackedTensors:
    """Pack with no copy. Gathering a strided tensor, or fetching one from a device, is left to a thread."""
    if all(isinstance(tensor, np.ndarray) and tensor.flags.c_contiguous for tensor in named.values()):
        return pack(named, copy=False)
    return await asyncio.to_thread(pack, named, copy=False)


def packed_size(layouts: Iterable[TensorLayout]) -> int:
    """The packed size. Both ends call this, so a sender never sends what would make its peer hang up."""
    size = 0
    for name, dtype, shape in layouts:
        if not isinstance(name, str):
            raise ValueError(f"the name of tensor {name!r} is not a string")
        if dtype not in _DTYPES:
            raise ValueError(f"tensor {name!r} has the unsupported type {dtype!r}")
        if len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"tensor {name!r} has over {_MAX_DIMENSIONS} dimensions")
        size += math.prod(shape) * _DTYPES[dtype].itemsize
        size += -size % _ALIGNMENT
    if size > MAX_BYTES:
        raise ValueError(f"its tensors are over {MAX_BYTES >> 30} GiB")
    return size


def unpack(layouts: Iterable[TensorLayout], memory: NDArray[np.uint8]) -> Tensors:
    """Read-only views, each of which keeps `memory` alive."""
    memory.setflags(write=False)
    named: Tensors = {}
    offset = 0
    for name, dtype, shape in layouts:
        named[name] = array = np.ndarray(shape, _DTYPES[dtype], memory, offset)
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
    return named


def gather(piece: Iterable[memoryview], target: memoryview) -> int:
    """Copy a piece to the start of `target`, and return its length."""
    length = 0
    for part in piece:
        target[length : length + len(part)] = part
        length += len(part)
    return length
