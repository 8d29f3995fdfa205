"""Counts the packets that an MP4's index claims, before FFmpeg opens the file.

FFmpeg allocates about 40 bytes for each packet as it opens a file, and a tiny index can claim any number.
"""

from collections.abc import Iterator

from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import limits

# Enough for half an hour with a fragment for each packet.
_BOXES = limits.MediaLimit(1_000_000, "An MP4 file may hold at most {} boxes.")
_PARENTS = {b"moov", b"trak", b"mdia", b"minf", b"stbl", b"moof", b"traf"}
# FFmpeg reads no deeper.
_MAX_DEPTH = 10
# Where each of these boxes has its count of samples.
_COUNT_OFFSETS = {b"stsz": 8, b"stz2": 8, b"trun": 4}
# Uncompressed audio is indexed in runs of about this many samples.
_PCM_SAMPLES_IN_A_PACKET = 1024


def check(file: memoryview, param: str) -> None:
    """Raise `RequestError` if all tracks together claim more packets than a file may hold."""
    packets = 0
    is_audio = False
    is_pcm = False
    for count, (name, content) in enumerate(_boxes(file), 1):
        _BOXES.check(count, param)
        if name == b"cmov":
            raise RequestError("A QuickTime file with a compressed index is not supported.", param=param)
        if name in (b"trak", b"traf"):
            is_audio = False
            is_pcm = False
        elif name == b"hdlr":
            is_audio = is_audio or bytes(content[8:12]) == b"soun"
        elif name == b"stts":
            is_pcm = is_audio and _is_one_tick_a_sample(content)
        elif name in _COUNT_OFFSETS:
            samples = _number(content, _COUNT_OFFSETS[name])
            packets += samples // _PCM_SAMPLES_IN_A_PACKET if is_pcm else samples
            limits.PACKETS.check(packets, param)


def _boxes(parent: memoryview, depth: int = 0) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name and the content of each box.

    A size of 0 means that the box extends to the end. A size of 1 means that a 64-bit size follows.
    """
    at = 0
    while at + 8 <= len(parent):
        bulk.checkpoint()
        size = _number(parent, at) or len(parent) - at
        header = 8
        if size == 1:
            size = int.from_bytes(parent[at + 8 : at + 16])
            header = 16
        if size < header:
            return
        name = bytes(parent[at + 4 : at + 8])
        content = parent[at + header : at + size]
        yield name, content
        if name in _PARENTS and depth < _MAX_DEPTH:
            yield from _boxes(content, depth + 1)
        at += size


def _is_one_tick_a_sample(durations: memoryview) -> bool:
    return _number(durations, 4) == 1 and _number(durations, 12) == 1


def _number(content: memoryview, at: int) -> int:
    return int.from_bytes(content[at : at + 4])
