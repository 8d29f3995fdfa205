"""Normalizes the shapes of codec frames and token ids.

Models use different shapes, and codes that are read in the wrong shape decode to noise.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def frames(codes: ArrayLike) -> NDArray[Any]:
    """Return `[T, C]`, from one frame `[C]`, several `[T, C]`, or a batch of one such as `[1, 1, C]`."""
    array = np.asarray(codes)
    if array.ndim == 1:
        # With no codes there is no frame, rather than one frame of no codes.
        return array.reshape(min(len(array), 1), len(array))
    if array.ndim == 2:
        return array
    if array.ndim == 3 and len(array) == 1:
        return array[0, :, :]
    raise ValueError(f"codec frames have the shape [C], [T, C] or [1, T, C], not {list(array.shape)}")


def wrap(value: Any) -> list[Any]:
    """Return the items of a list or a tuple, no items for None, or else `[value]`. An array stays whole."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def flatten(value: Any) -> list[Any]:
    """Return every number in nested lists, tuples and arrays, in row-major order."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(plain, list | tuple):
        return wrap(plain)
    return [number for item in plain for number in flatten(item)]
