"""Splits an upload into the audio or video files that it holds, and checks that each is complete.

People join recordings with `cat`, and tag editors and downloads add bytes around them. FFmpeg expects a
single file. Depending on the format, it stops where two files are joined, fails there, or continues with the
first file's sample rate. It also does not notice that a file is truncated. So this module finds each file by
the lengths that its format states, with no decoding, and FFmpeg gets the files one at a time.

A *signature* is the magic bytes with which a container, a metadata tag or an audio frame begins.
"""

import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import elementary, limits

_EBML = b"\x1a\x45\xdf\xa3"
# The ids of Matroska's elements.
_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675
_BLOCK = 0xA3
# A WAV recorder that cannot seek leaves a length of 0, or of about 2 or 4 GiB.
_UNKNOWN_WAV_LENGTH = 0x7FFF0000
_MAX_WAV_CHUNKS = 100
_LAST_FRAMES_BYTES = 8192
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# About this many bytes that are neither audio nor a tag are ignored, as partial frames where files were
# joined.
_JUNK_BYTES = 2048
# A regex search holds the GIL, so it covers only one window of this size at a time. Windows overlap by at
# least the length of any match.
_WINDOW_BYTES = 128 << 10
_OVERLAP_BYTES = 32


class MediaFile(NamedTuple):
    """One whole file of an upload."""

    data: memoryview
    format: str | None
    """The format's name, for errors. None if the format is unknown here, and FFmpeg must detect it."""
    demuxer: str | None = None
    """FFmpeg's demuxer. It is set only for a format that FFmpeg cannot detect in a short file."""


def split(data: bytes, param: str) -> list[MediaFile]:
    """Return at least one file. Raise `RequestError` if one is cut short or damaged."""
    if not data:
        raise RequestError("The file is empty.", param=param)
    if _UNSPLIT.match(data):
        return [MediaFile(memoryview(data), None)]
    return _Upload(data, param).files() or [MediaFile(memoryview(data), None)]


def is_open_ended_wav(data: memoryview) -> bool:
    """Return whether a WAV's audio goes on past its stated length, which its recorder never corrected."""
    if not re.match(_WAV, data, re.DOTALL):
        return False
    at = 12
    for _ in range(_MAX_WAV_CHUNKS):
        is_audio = bytes(data[at : at + 4]) == b"data"
        at += 8 + _riff_number(data, at + 4)
        if is_audio:
            next_chunk = _WAV_CHUNK.match(data, at)
            if next_chunk is None:
                return at + 1 < len(data)
            return next_chunk.end() + _riff_number(data, next_chunk.end()) > len(data)
        at += at % 2
    return False


def _riff_number(file: memoryview, at: int) -> int:
    return int.from_bytes(file[at : at + 4], "big" if bytes(file[:4]) == b"RIFX" else "little")


def _has_ogg_checksum(page: bytes) -> bool:
    """Return whether a page is intact. Ogg's CRC is zlib's with the bits of every byte reversed."""
    blanked = page[:22] + bytes(4) + page[26:]
    checksum = zlib.crc32(blanked.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum == int.from_bytes(page[22:26].translate(_REVERSED_BITS))


class _Upload:
    """Finds the files in the bytes of an upload.

    A method such as `wav_end` returns where the file that begins at `start` ends, or None if that file is
    damaged.
    """

    def __init__(self, data: bytes, param: str) -> None:
        self._data = data
        self._param = param
        self._step_count = 0

    def files(self) -> list[MediaFile]:
        found: list[MediaFile] = []
        junk_allowed = min(_JUNK_BYTES, len(self._data) // 16) + len(self._data) // 1000
        at = 0
        # Containers and tags may be followed by anything: phones append data of their own.
        between_frames = True
        while at < len(self._data):
            content = self._search(_NOT_PADDING, at)
            start = self._next_start(
                _ANY_SIGNATURE, at, content + junk_allowed + 1 if between_frames else None
            )
            if between_frames and content < start:
                junk_allowed -= start - at
            if junk_allowed < 0 and not found:
                return []
            if junk_allowed < 0:
                raise self._damaged(found[-1].format, f"the data from byte {at:,} on is not audio")
            if start == len(self._data):
                break
            at, file = self._read(start)
            between_frames = file is not None and file.demuxer is not None
            if file is not None:
                found.append(file)
                limits.JOINED_FILES.check(len(found), self._param)
        return found

    def _read(self, start: int) -> tuple[int, MediaFile | None]:
        """Return where the file or the tag at `start` ends, and the file."""
        if _TAG.match(self._data, start):
            return self._tag_end(start), None
        whole = memoryview(self._data)
        for name, (magic, find_end) in _CONTAINERS.items():
            if magic.match(self._data, start):
                end = find_end(self, start)
                if end is None:
                    raise self._damaged(name, "its parts do not add up")
                return end, MediaFile(whole[start:end], name)
        first = elementary.header(self._data, start)
        assert first is not None
        end = self._frames_end(start, first)
        return end, MediaFile(whole[start:end], first.demuxer.upper(), first.demuxer)

    def _damaged(self, name: str | None, cause: str) -> RequestError:
        return RequestError(f"The {name} file is cut short or damaged: {cause}.", param=self._param)

    def _count_step(self) -> None:
        """Count one step of parsing, so that a crafted file cannot cause unbounded work."""
        self._step_count += 1
        limits.PACKETS.check(self._step_count, self._param)
        bulk.checkpoint()

    def _search(self, pattern: re.Pattern[bytes], at: int, end: int | None = None) -> int:
        """Return where the first match begins, or else `end`."""
        end = len(self._data) if end is None else end
        for window in range(at, end, _WINDOW_BYTES):
            self._count_step()
            match = pattern.search(self._data, window, min(end, window + _WINDOW_BYTES + _OVERLAP_BYTES))
            if match:
                return match.start()
        return end

    def _next_start(self, signatures: re.Pattern[bytes], at: int, end: int | None = None) -> int:
        """Return where the next file or tag begins that has one of these signatures, or else `end`."""
        if signatures is _ANY_SIGNATURE and self._is_start(at):
            return at
        end = min(end or len(self._data), len(self._data))
        found_at = self._search(signatures, at, end)
        while found_at < end:
            start = found_at - 4 if self._data.startswith(b"ftyp", found_at) else found_at
            if start >= at and self._is_start(start):
                return start
            found_at = self._search(signatures, found_at + 1, end)
        return end

    def _is_start(self, at: int) -> bool:
        if _TAG.match(self._data, at) or elementary.starts_run(self._data, at):
            return True
        return any(magic.match(self._data, at) for magic, _ in _CONTAINERS.values())

    def _is_end(self, at: int) -> bool:
        """Return whether only padding lies between this offset and a file, a tag or the upload's end."""
        content = self._search(_NOT_PADDING, at)
        # An MP4 begins with zeros.
        starts = range(max(at, content - 4), content + 1)
        return content == len(self._data) or any(map(self._is_start, starts))

    def _number(self, at: int, width: int) -> int:
        return int.from_bytes(self._data[at : at + width])

    def _little_number(self, at: int) -> int:
        return int.from_bytes(self._data[at : at + 4], "little")

    def _tag_end(self, at: int) -> int:
        self._count_step()
        if self._data.startswith(b"ID3", at):
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(self._data[at + 6 : at + 10])))
            return at + 10 + size
        if self._data.startswith(b"APETAGEX", at):
            is_header = self._little_number(at + 20) & (1 << 29)
            return at + 32 + (self._little_number(at + 12) if is_header else 0)
        if self._data.startswith(b"LYRICSBEGIN", at):
            return at + len(b"LYRICSBEGIN")
        return at + 128

    def _frames_end(self, start: int, first: elementary.FrameHeader) -> int:
        at = start + first.size
        while (frame := elementary.header(self._data, at)) and frame.settings == first.settings:
            self._count_step()
            if elementary.states_length(self._data, at):
                break
            if at + frame.size > len(self._data):
                # An MP3 is often cut at any byte on purpose, to fit a size. A stated length is checked later.
                if frame.demuxer == "aac":
                    raise self._damaged("AAC", "its last frame is incomplete")
                break
            at += frame.size
        return at

    def mp4_end(self, start: int) -> int | None:
        at = start
        indexes: list[bytes] = []
        while True:
            self._count_step()
            name = self._data[at + 4 : at + 8]
            size = self._number(at, 4)
            if size == 1:
                size = self._number(at + 8, 8)
            if size == 0 and name == b"mdat":
                size = self._next_start(_CONTAINER_SIGNATURE, at + 8) - at
            if size < 8 or at + size > len(self._data) or (name == b"ftyp" and at > start):
                break
            if name in (b"moov", b"meta"):
                indexes.append(name)
            at += size
        if not indexes or indexes.count(b"moov") > 1:
            return None
        following = self._next_start(_CONTAINER_SIGNATURE, at)
        return at if self._search(_MP4_CONTENT, at, following) == following else None

    def matroska_end(self, start: int) -> int | None:
        at = start
        stated_end = None
        while stated_end is None or at < stated_end:
            self._count_step()
            if stated_end is None and at > start and self._ends_live_matroska(at):
                return at
            name, _, at = self._ebml_number(at)
            size, marker, at = self._ebml_number(at)
            # All ones stand for an unknown length, as in a live recording.
            length = 0 if size == 2 * marker - 1 else size - marker
            if not name or not size or at + length > (stated_end or len(self._data)):
                return None
            if name == _SEGMENT and length:
                stated_end = at + length
            elif name not in (_SEGMENT, _CLUSTER):
                at += length
        following = self._next_start(_CONTAINER_SIGNATURE, at)
        return at if self._search(_MATROSKA_CONTENT, at, following) == following else None

    def _ends_live_matroska(self, at: int) -> bool:
        if self._number(at, 1) != _BLOCK:
            return self._is_end(at)
        # Chrome ends each slice of a recording with the first byte of the next block.
        return at + 1 == len(self._data) or self._data.startswith(_EBML, at + 1)

    def _ebml_number(self, at: int) -> tuple[int, int, int]:
        """Return the number or 0, the bit in it that marks its width, and where it ends."""
        width = 9 - self._number(at, 1).bit_length()
        number = self._number(at, width) if width < 9 else 0
        return number, 1 << 7 * width, at + width

    def wav_end(self, start: int) -> int | None:
        following = self._next_start(_CONTAINER_SIGNATURE, start + 12)
        is_64_bit = self._data.startswith(b"ds64", start + 12)
        length = _riff_number(memoryview(self._data)[start:], 20 if is_64_bit else 4)
        # Some writers count the header's 8 bytes too, and some a last byte of padding that they leave out.
        if following - start + 1 < length < _UNKNOWN_WAV_LENGTH:
            return None
        if not 0 < length < _UNKNOWN_WAV_LENGTH:
            # If an MP3 follows, only its ID3 or other tag distinguishes it from more WAV samples.
            following = self._next_start(_CONTAINER_OR_TAG_SIGNATURE, start + 12, following)
        end = min(start + 8 + length, following)
        is_header_only = self._data.startswith(b"data", end - 8)
        if end < following and not is_header_only and (self._is_end(end) or self._is_start(end + 1)):
            return end
        if end < following and self._is_start(end):
            return end
        if (end < following or length >= _UNKNOWN_WAV_LENGTH) and self._ends_with_frames(start, following):
            raise self._damaged("WAV", "it states no length, and MP3 or AAC is joined to it; send each alone")
        return following

    def _ends_with_frames(self, start: int, end: int) -> bool:
        """Return whether a run of MP3 or AAC frames ends exactly at `end`.

        The exact end is required, because WAV samples can look like a short run of frames.
        """
        for sync in _SYNC.finditer(self._data, max(start, end - _LAST_FRAMES_BYTES), end):
            if elementary.ends_at(self._data, sync.start(), end):
                return True
        return False

    def aiff_end(self, start: int) -> int | None:
        following = self._next_start(_CONTAINER_SIGNATURE, start + 12)
        length = self._number(start + 4, 4)
        if length > following - start + 1:
            return None
        return min(start + 8 + length, following) if length else following

    def flac_end(self, start: int) -> int | None:
        at = start + 4
        is_last_block = False
        while not is_last_block:
            self._count_step()
            if at >= len(self._data):
                return None
            is_last_block = self._data[at] >= 0x80
            at += 4 + self._number(at + 1, 3)
        # Its frames state no lengths. The duration in its header is checked later.
        return self._next_start(_SIGNATURE_AFTER_FLAC, at)

    def ogg_end(self, start: int) -> int | None:
        at = start
        has_content = False
        while self._data.startswith(b"OggS", at):
            self._count_step()
            opens_stream = self._number(at + 5, 1) & 2
            if opens_stream and has_content:
                return at
            has_content = not opens_stream
            segments = self._number(at + 26, 1)
            end = at + 27 + segments + sum(self._data[at + 27 : at + 27 + segments])
            # FFmpeg would drop the page, and with it a second of audio.
            if end > len(self._data) or not _has_ogg_checksum(self._data[at:end]):
                raise self._damaged("Ogg", f"the page at byte {at:,} fails its checksum")
            at = end
        return at if self._is_end(at) else None


def _pattern(*alternatives: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(alternatives), re.DOTALL)


# Each signature begins with a literal byte, which makes a search for any of them quick.
_WAV = rb"RIF[FX]....WAVE|RF64....WAVE|BW64....WAVE"
_AIFF = rb"FORM....AIF[FC]"
_FLAC = rb"fLaC[\0\x80]\0\0\x22"
_OGG = rb"OggS\0\x02"
_MATROSKA = _EBML + rb".{1,8}\x42[\x82\x85\x86\x87\xf2\xf3\xf7]"
_CONTAINER_SIGNATURES = (rb"ftyp", _MATROSKA, _WAV, _AIFF, _FLAC, _OGG)
_TAG_SIGNATURES = (rb"ID3[\x02-\x04]\0[\0\x10\x40\x80\xc0][\0-\x7f]{4}", rb"APETAGEX", rb"LYRICSBEGIN")

_CONTAINERS: dict[str, tuple[re.Pattern[bytes], Callable[[_Upload, int], int | None]]] = {
    "MP4": (_pattern(rb"\0\0..ftyp", rb"\A....(moov|mdat|wide|free|skip)"), _Upload.mp4_end),
    "WebM or Matroska": (_pattern(_MATROSKA), _Upload.matroska_end),
    "WAV": (_pattern(_WAV), _Upload.wav_end),
    "AIFF": (_pattern(_AIFF), _Upload.aiff_end),
    "FLAC": (_pattern(_FLAC), _Upload.flac_end),
    "Ogg": (_pattern(_OGG), _Upload.ogg_end),
}
# The letters TAG of an ID3v1 tag also occur by chance, so they count only directly after a file or another
# tag.
_TAG = _pattern(*_TAG_SIGNATURES, b"TAG")
_CONTAINER_SIGNATURE = _pattern(*_CONTAINER_SIGNATURES)
_CONTAINER_OR_TAG_SIGNATURE = _pattern(*_CONTAINER_SIGNATURES, *_TAG_SIGNATURES)
# FLAC's own frames begin with 0xFFF8 or 0xFFF9.
_SIGNATURE_AFTER_FLAC = _pattern(
    *_CONTAINER_SIGNATURES, *_TAG_SIGNATURES, rb"\xff[\xe2-\xe7\xf0-\xf7\xfa-\xfd]"
)
_ANY_SIGNATURE = _pattern(*_CONTAINER_SIGNATURES, *_TAG_SIGNATURES, elementary.SYNC)
_SYNC = _pattern(elementary.SYNC)
_NOT_PADDING = _pattern(rb"[^\0\r\n ]")
_WAV_CHUNK = _pattern(rb"\0?[\w ]{4}")
_MP4_CONTENT = _pattern(b"moov", b"moof", b"mdat")
_MATROSKA_CONTENT = _pattern(_CLUSTER.to_bytes(4))
# FFmpeg gets these as they are: MPEG program streams and GIF.
_UNSPLIT = _pattern(rb"\0\0\x01\xba", b"GIF8")
