"""Whether an image is whole, by the lengths and end marks that its format states.

Decoders show as much of an image as they get, so an upload that broke off would pass. These checks decode
nothing. `splitting` does the same for audio and video.
"""

import re
from collections.abc import Callable

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import limits, splitting

_STEPS = range(limits.PACKETS.maximum)


def check(data: bytes, param: str) -> None:
    if not data:
        raise RequestError("The file is empty.", param=param)
    if data[4:8] == b"ftyp":
        splitting.split(data, param)  # AVIF has MP4's layout.
    for name, (magic, is_whole) in _FORMATS.items():
        if re.match(magic, data, re.DOTALL) and not is_whole(data):
            raise RequestError(
                f"The {name} file is cut short or damaged: its parts do not add up.", param=param
            )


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
    # Some writers count the header's 8 bytes too, and some a last byte of padding that they leave out.
    "WebP": (b"RIFF....WEBP", lambda data: int.from_bytes(data[4:8], "little") <= len(data) + 1),
    "JPEG": (b"\xff\xd8\xff", _jpeg),
    "PNG": (b"\x89PNG", lambda data: b"\0\0\0\0IEND" in data),
    "BMP": (b"BM", lambda data: int.from_bytes(data[2:6], "little") <= len(data)),
    "GIF": (b"GIF8[79]a", _gif),
}
