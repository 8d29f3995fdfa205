"""Detects an image file that is cut short, by the lengths and end markers of its format.

Decoders show as much of an image as they get, so a truncated upload would otherwise be accepted. These checks
decode nothing. `splitting` does the same for audio and video.
"""

import re
from collections.abc import Callable

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import limits, splitting

_BOUNDED_LOOP = range(limits.PACKETS.maximum)


def check(data: bytes, param: str) -> None:
    """Raise `RequestError` if the image file is empty or truncated."""
    if not data:
        raise RequestError("The file is empty.", param=param)
    if data[4:8] == b"ftyp":
        splitting.split(data, param)  # AVIF has MP4's layout.
    for name, (magic, is_whole) in _FORMATS.items():
        if re.match(magic, data, re.DOTALL) and not is_whole(data):
            raise RequestError(
                f"The {name} file is cut short or damaged: its parts do not add up.", param=param
            )


def _is_whole_jpeg(data: bytes) -> bool:
    """Look for the end marker. Segments before the scan are skipped, as a thumbnail has its own marker."""
    offset = 2
    for _ in _BOUNDED_LOOP:
        if not re.match(rb"\xff[^\xda\xff]", data[offset : offset + 2]):
            break
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
    return data.find(b"\xff\xd9", offset) >= 0


def _is_whole_gif(data: bytes) -> bool:
    def palette_bytes(offset: int) -> int:
        flags = int.from_bytes(data[offset : offset + 1])
        return 6 << (flags & 7) if flags & 0x80 else 0

    offset = 13 + palette_bytes(10)
    in_block = False
    for _ in _BOUNDED_LOOP:
        if offset >= len(data) or not (in_block or data[offset] in b"!,"):
            return data[offset : offset + 1] == b";"
        if in_block:
            # A block is a chain of sub-blocks, and ends with an empty one.
            size = data[offset]
            offset += 1 + size
            in_block = size > 0
        else:
            is_extension = data.startswith(b"!", offset)
            offset += 2 if is_extension else 11 + palette_bytes(offset + 9)
            in_block = True
    return False


_FORMATS: dict[str, tuple[bytes, Callable[[bytes], bool]]] = {
    # Some writers count the header's 8 bytes too, and some a last byte of padding that they leave out.
    "WebP": (b"RIFF....WEBP", lambda data: int.from_bytes(data[4:8], "little") <= len(data) + 1),
    "JPEG": (b"\xff\xd8\xff", _is_whole_jpeg),
    "PNG": (b"\x89PNG", lambda data: b"\0\0\0\0IEND" in data),
    "BMP": (b"BM", lambda data: int.from_bytes(data[2:6], "little") <= len(data)),
    "GIF": (b"GIF8[79]a", _is_whole_gif),
}
