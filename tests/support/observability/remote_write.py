"""The body of a Prometheus remote write: a protobuf message, in a Snappy block that compresses nothing."""

import struct

# The NaN by which Prometheus knows that a series has ended.
_STALE = struct.pack("<Q", 0x7FF0000000000002)


def encode(series):
    """Each series is its labels, and its values by the second. None ends it."""
    message = b"".join(_field(1, _series(labels, samples)) for labels, samples in series)
    return _varint(len(message)) + struct.pack("<BI", 63 << 2, len(message) - 1) + message


def _series(labels, samples):
    named = [_field(1, _field(1, key.encode()) + _field(2, labels[key].encode())) for key in sorted(labels)]
    return b"".join([*named, *(_field(2, _sample(*each)) for each in samples.items())])


def _sample(second, value):
    return (
        b"\x09" + (_STALE if value is None else struct.pack("<d", value)) + b"\x10" + _varint(second * 1000)
    )


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
