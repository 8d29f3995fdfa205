"""Converts a chunk's tensors to one run of bytes and back. Each tensor is in C order, and aligned."""

import asyncio
import itertools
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


def _dtype_names() -> dict[np.dtype[Any], str]:
    """Return the supported types, each with its name on the wire."""
    names: dict[np.dtype[Any], str] = {}
    for byte_order, code in itertools.product("<>", "?bBhHiIqQefdFD"):
        dtype = np.dtype(byte_order + code)
        names[dtype] = dtype.str
    for kind in vars(ml_dtypes).values():
        if isinstance(kind, type) and issubclass(kind, np.generic):
            names[np.dtype(kind)] = kind.__name__
    return names


_NAMES = _dtype_names()
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}


class PackedTensors(msgspec.Struct, frozen=True):
    """A chunk's tensors, ready to be sent: their layouts, and buffers that add up to `size` bytes."""

    layouts: list[TensorLayout]
    parts: list[Bytes]
    size: int

    def pieces(self, limit: int) -> Iterator[list[memoryview]]:
        """Yield the parts, regrouped so that each piece but the last has `limit` bytes."""
        piece: list[memoryview] = []
        remaining = limit
        for buffer in self.parts:
            part = memoryview(buffer)
            while part:
                piece.append(part[:remaining])
                part = part[remaining:]
                remaining -= len(piece[-1])
                if not remaining:
                    yield piece
                    piece = []
                    remaining = limit
        if piece:
            yield piece


def pack(named: Tensors, copy: bool = True) -> PackedTensors:
    """Pack the tensors. Without `copy`, the parts may be views, so the tensors must not change until sent."""
    layouts = []
    arrays = []
    try:
        for name, tensor in named.items():
            array = tensor if type(tensor) is np.ndarray else tensors.to_numpy(tensor)
            arrays.append(array)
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
    """Pack the tensors as views. A tensor that is strided or on a device must be copied, on a thread."""
    if all(isinstance(tensor, np.ndarray) and tensor.flags.c_contiguous for tensor in named.values()):
        return pack(named, copy=False)
    return await asyncio.to_thread(pack, named, copy=False)


def packed_size(layouts: Iterable[TensorLayout]) -> int:
    """Return the packed size, or raise ValueError for tensors that cannot be sent.

    Both ends call this, so a sender never sends what would make its peer close the connection.
    """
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
    """Return the tensors as read-only views, each of which keeps `memory` alive."""
    memory.setflags(write=False)
    named: Tensors = {}
    offset = 0
    for name, dtype, shape in layouts:
        array = np.ndarray(shape, _DTYPES[dtype], memory, offset)
        named[name] = array
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
    return named


def gather(piece: Iterable[memoryview], target: memoryview) -> int:
    """Copy a piece to the start of `target`, and return its length."""
    length = 0
    for part in piece:
        target[length : length + len(part)] = part
        length += len(part)
    return length
