"""Converts between the memory that a device reports and its rated size.

An "80 GB" H100 reports 79.6 GiB, and a "24 GB" L4 reports 22.5 GiB.
"""

import math
from decimal import Decimal

MIB = 1 << 20
GIB = 1 << 30
GB = 10**9
MAX_DEVICE_MEMORY = 4096 * GIB

_MIN_DEVICE_MEMORY = 512 * MIB
_LEFT_BY_ECC = 15 / 16


def is_device_memory(bytes_: int | Decimal | None) -> bool:
    """Return whether a device could have that much memory. Any other figure is in the wrong unit."""
    return bytes_ is not None and _MIN_DEVICE_MEMORY <= bytes_ <= MAX_DEVICE_MEMORY


def gigabytes(bytes_: int) -> int:
    """Return the rated gigabytes of a device that reports so many bytes."""
    if bytes_ % GIB == 0:
        return bytes_ // GIB
    is_whole_decimal_gigabytes = -bytes_ % GB < MIB
    if is_whole_decimal_gigabytes:
        return math.ceil(bytes_ / GB)
    before_ecc = bytes_ / _LEFT_BY_ECC / GIB
    is_nearly_multiple_of_eight = -before_ecc % 8 < before_ecc / 1000
    if is_nearly_multiple_of_eight:
        return math.ceil(before_ecc)
    return math.ceil(bytes_ / GIB)


def format_size(bytes_: int) -> str:
    """Return the rated size for a message, such as "80 GB"."""
    if bytes_ >= GB:
        return f"{gigabytes(bytes_)} GB"
    megabytes = bytes_ // 10**6 if bytes_ % 10**6 == 0 else math.ceil(bytes_ / MIB)
    return f"{megabytes} MB"
