"""Frame headers of MP3 and raw AAC (ADTS), which have no container: a file is only a run of frames."""

import functools
import re
from typing import NamedTuple

SYNC = rb"\xff[\xe2-\xe7\xf0-\xff]"

# The bits of a header also occur by chance in other data. This many consecutive frames do not.
_FRAMES_IN_RUN = 4
_MPEG1_SAMPLE_RATES = (44_100, 48_000, 32_000)
# Kilobits a second for the indexes 1 to 14, by whether the version is MPEG-1 and by the layer.
_BIT_RATES = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_ADTS_HEADER_BYTES = 7
_LENGTH_TAG = re.compile(rb"(?:Xing|Info)\0\0\0")
_LENGTH_TAG_WITHIN_BYTES = 48


class FrameHeader(NamedTuple):
    """The header of one MP3 or AAC frame."""

    demuxer: str
    settings: int
    """The bits that stay the same throughout one file, such as the sample rate's."""
    size: int


def header(data: bytes, at: int) -> FrameHeader | None:
    """Return the header of the frame at this offset, or None if there is none."""
    bits = int.from_bytes(data[at : at + 6])
    if bits >> 37 != 0x7FF:
        return None
    if (bits >> 32) & 0x16 != 0x10:
        return _mpeg_header(bits >> 24)
    size = (bits >> 5) & 0x1FFF
    return FrameHeader("aac", bits >> 22, size) if size > _ADTS_HEADER_BYTES else None


def starts_run(data: bytes, at: int) -> bool:
    """Return whether several frames of one kind follow each other from this offset."""
    first = header(data, at)
    for _ in range(_FRAMES_IN_RUN):
        frame = header(data, at)
        if first is None or frame is None or frame.settings != first.settings:
            return False
        at += frame.size
    return True


def ends_at(data: bytes, at: int, end: int) -> bool:
    """Return whether a run of frames starts at this offset, and its last frame ends at `end`."""
    if not starts_run(data, at):
        return False
    while at < end and (frame := header(data, at)):
        at += frame.size
    return at == end


def states_length(data: bytes | memoryview, at: int) -> bool:
    """Return whether this MP3 frame is a Xing or Info header, which starts a file and states its length."""
    return _LENGTH_TAG.search(data, at, at + _LENGTH_TAG_WITHIN_BYTES) is not None


@functools.cache
def _mpeg_header(bits: int) -> FrameHeader | None:
    version = (bits >> 11) & 3
    layer = 4 - ((bits >> 9) & 3)
    bit_rate_index = (bits >> 4) & 15
    sample_rate_index = (bits >> 2) & 3
    padding = (bits >> 1) & 1
    if version == 1 or layer == 4 or bit_rate_index in (0, 15) or sample_rate_index == 3:
        return None
    is_mpeg1 = version == 3
    bit_rate = 1000 * _BIT_RATES[is_mpeg1, layer][bit_rate_index - 1]
    sample_rate = _MPEG1_SAMPLE_RATES[sample_rate_index] // {3: 1, 2: 2, 0: 4}[version]
    if layer == 1:
        size = 4 * (12 * bit_rate // sample_rate + padding)
    else:
        size = (144 if is_mpeg1 or layer == 2 else 72) * bit_rate // sample_rate + padding
    return FrameHeader("mp3", bits & 0xFFFE0C, size)
