"""Memory as people say it. An "80 GB" H100 reports 79.6 GiB, and a "24 GB" L4 reports 22.5."""

import math

MIB = 1 << 20
GIB = 1 << 30
GB = 10**9
# A device's memory lies between these, so a figure outside them is in the wrong unit.
SMALLEST = 512 * MIB
LARGEST = 4096 * GIB

_LEFT_BY_ECC = 15 / 16


def gigabytes(bytes_: int) -> int:
    """The number on the box of a device that reports so many bytes."""
    if bytes_ % GIB == 0:
        return bytes_ // GIB
    if -bytes_ % GB < MIB:
        return math.ceil(bytes_ / GB)
    fitted = bytes_ / _LEFT_BY_ECC / GIB
    if -fitted % 8 < fitted / 1000:
        return math.ceil(fitted)
    return math.ceil(bytes_ / GIB)


def format_size(bytes_: int) -> str:
    if bytes_ < GB:
        return f"{bytes_ // 10**6 if bytes_ % 10**6 == 0 else math.ceil(bytes_ / MIB)} MB"
    return f"{gigabytes(bytes_)} GB"
