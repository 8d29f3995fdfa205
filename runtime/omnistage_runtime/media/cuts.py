"""Whether a file is whole, by the lengths that its format states.

FFmpeg takes the end of the data for the end of the clip, and skips what it cannot parse. So an upload that
broke off would pass for a shorter recording. These checks read lengths only, and decode nothing.
"""

import re
from collections.abc import Callable

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import limits

_SEGMENT, _CLUSTER, _BLOCK = 0x18538067, 0x1F43B675, 0xA3
# Recorders that cannot seek leave a length of 0, or of about 2 or 4 GiB.
_OPEN_LENGTH = 0x7FFF0000
_MP4_CONTENT = re.compile(b"moov|moof|mdat")
_STEPS = range(limits.PACKETS.most)


def check(data: bytes, param: str) -> None:
    if not data:
        raise RequestError("The file is empty.", param=param)
    for name, (magic, is_whole) in _FORMATS.items():
        if re.match(magic, data, re.DOTALL) and not is_whole(data):
            raise RequestError(
                f"The {name} file is cut short or damaged: its parts do not add up.", param=param
            )


def outgrows_header(data: bytes) -> bool:
    """Whether a WAV's sound goes on past its stated length: its recorder stopped before mending that."""
    end = 8 + int.from_bytes(data[4:8], "little")
    return data[8:12] == b"WAVE" and not re.match(rb"\0?(ID3|TAG|id3 |LIST|$)", data[end : end + 5])


def _mp4(data: bytes) -> bool:
    at, indexed = 0, False
    for _ in _STEPS:
        size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        indexed |= name in (b"moov", b"meta")
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16])
        if size == 0 and name == b"mdat":
            return indexed  # It runs to the file's end.
        if size < 8 or at + size > len(data):
            # Phones append data of their own, which is no box.
            return indexed and not _MP4_CONTENT.search(data, at)
        at += size
    return False


def _matroska(data: bytes) -> bool:
    at, end = 0, len(data)
    for _ in _STEPS:
        # Chrome ends each slice of a recording with the first byte of the next block.
        if at >= end or (at == end - 1 and data[at] == _BLOCK):
            return at <= end
        name, _, at = _ebml_number(data, at)
        size, marker, at = _ebml_number(data, at)
        if not name or not size:
            return False
        length = (
            0 if size == 2 * marker - 1 else size - marker
        )  # All ones: a live recording, of unknown length.
        if at + length > end:
            return False
        if name == _SEGMENT and length:
            end = at + length
        elif name not in (_SEGMENT, _CLUSTER):
            at += length
    return False


def _ebml_number(data: bytes, at: int) -> tuple[int, int, int]:
    """The number or 0, the bit in it that marks its width, and where it ends."""
    width = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    return int.from_bytes(data[at : at + width]) if width < 9 else 0, 1 << 7 * width, at + width


def _riff(data: bytes) -> bool:
    length = int.from_bytes(data[4:8], "little")
    # Some writers count the header's 8 bytes too, and some a last byte of padding that they leave out.
    return length <= len(data) + 1 or length >= _OPEN_LENGTH


def _ogg(data: bytes) -> bool:
    at = 0
    for _ in _STEPS:
        if not data.startswith(b"OggS", at):
            return at == len(data) or data.startswith(b"TAG", at)
        segments = int.from_bytes(data[at + 26 : at + 27])
        at += 27 + segments + sum(data[at + 27 : at + 27 + segments])
    return False


def _jpeg(data: bytes) -> bool:
    """The segments before the scan are skipped, since a thumbnail among them has an end mark of its own."""
    at = 2
    for _ in _STEPS:
        if not re.match(rb"\xff[^\xda\xff]", data[at : at + 2]):
            break
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return data.find(b"\xff\xd9", at) >= 0


def _gif(data: bytes) -> bool:
    def palette(at: int) -> int:
        flags = int.from_bytes(data[at : at + 1])
        return 6 << (flags & 7) if flags & 0x80 else 0

    at, in_block = 13 + palette(10), False
    for _ in _STEPS:
        if at >= len(data) or not (in_block or data[at] in b"!,"):
            return data[at : at + 1] == b";"
        if in_block:
            at, in_block = at + 1 + data[at], data[at] > 0
        else:
            at, in_block = at + (2 if data.startswith(b"!", at) else 11 + palette(at + 9)), True
    return False


_FORMATS: dict[str, tuple[bytes, Callable[[bytes], bool]]] = {
    "MP4": (b"....(ftyp|moov|mdat|wide)", _mp4),
    "WebM or Matroska": (b"\x1a\x45\xdf\xa3", _matroska),
    "WAV": (b"RIFF....WAVE", _riff),
    "WebP": (b"RIFF....WEBP", _riff),
    "Ogg": (b"OggS", _ogg),
    "JPEG": (b"\xff\xd8\xff", _jpeg),
    "PNG": (b"\x89PNG", lambda data: b"\0\0\0\0IEND" in data),
    "BMP": (b"BM", lambda data: int.from_bytes(data[2:6], "little") <= len(data)),
    "GIF": (b"GIF8[79]a", _gif),
}
