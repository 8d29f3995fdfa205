"""Opens video and audio files with FFmpeg, and measures their tracks. FFmpeg may open nothing else."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import limits, mp4_index, splitting
from omnistage_runtime.media.splitting import MediaFile

# Without these options, FFmpeg also opens playlists, which can name URLs and local files.
READ_OPTIONS = {
    "format_whitelist": "wav,mp3,flac,ogg,mov,matroska,aac,mpeg,aiff,gif",
    "protocol_whitelist": "none",
}
# FFmpeg decodes a few frames as it opens a file. This bounds their memory until our own limits apply.
DECODER_OPTIONS = {"max_pixels": str(limits.IMAGE_PIXELS.maximum)}
# These options keep FFmpeg from decoding any video frame, where none is needed.
_NO_PICTURES = {"max_pixels": "1"}
# PyAV 18 fails on a tag that is not UTF-8 unless it gets this argument. PyAV 19 neither fails nor takes it.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_FORMATS = {"video": "mp4, mov, webm, mkv, gif", "audio": "wav, mp3, flac, ogg, m4a, aac, aiff, webm"}
_UNREADABLE = {
    rb"#!AMR": "AMR is not supported",
    rb"\x30\x26\xb2\x75": "Windows Media is not supported",
    rb"caff": "CAF is not supported",
    rb"RIFF....AVI ": "AVI is not supported",
    rb"G.{187}G.{187}G": "an MPEG transport stream is not supported",
    rb"....(moof|styp)|.?\x43\xb6\x75|OggS": "it is a later slice of a recording, with no header",
}


class TrackExtent(NamedTuple):
    """How many packets a track has, and the seconds at which they start and end."""

    packets: int
    start: float
    end: float


class _MemoryFile:
    """A file in memory for PyAV to read. `BytesIO` would copy it."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def read(self, size: int) -> bytes:
        piece = bytes(self._data[self._position : self._position + size])
        self._position += len(piece)
        return piece

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: len(self._data)}[whence]
        self._position = max(0, origin + offset)
        return self._position

    def tell(self) -> int:
        return self._position


@contextlib.contextmanager
def open_media(
    source: MediaFile, param: str, kind: str | None, headers_only: bool = False
) -> Iterator[InputContainer]:
    """Open a file. FFmpeg's errors within the `with` block become a 400.

    `kind` is the kind of media that the request's field takes. Opening a video decodes the start of each of
    its tracks, unless `headers_only` is set.
    """
    if source.format in ("MP4", None):
        mp4_index.check(source.data, param)
    unbounded = {"ignore_length": "1"} if splitting.is_open_ended_wav(source.data) else {}
    try:
        file = av.open(
            _MemoryFile(source.data),
            "r",
            source.demuxer,
            options=DECODER_OPTIONS if kind == "video" and not headers_only else _NO_PICTURES,
            container_options=READ_OPTIONS | unbounded,
            **_LENIENT_TAGS,
        )
    except (av.FFmpegError, ValueError):
        raise _unreadable_file_error(source, param, kind) from None
    try:
        with file:
            yield file
    except (av.FFmpegError, ValueError) as error:
        raise damaged_file_error(getattr(error, "strerror", None) or str(error), param) from None


def _unreadable_file_error(source: MediaFile, param: str, kind: str | None) -> RequestError:
    if source.format:
        return damaged_file_error(f"its {source.format} header cannot be read", param)
    causes = (cause for magic, cause in _UNREADABLE.items() if re.match(magic, source.data, re.DOTALL))
    cause = next(causes, "it is of another format, or its start is missing")
    formats = _FORMATS[kind] if kind else "; or of: ".join(_FORMATS.values())
    return RequestError(f"The file cannot be read ({cause}); send one of: {formats}.", param=param)


def damaged_file_error(cause: str, param: str) -> RequestError:
    """Return the 400 error for a file that is truncated or corrupt."""
    return RequestError(f"The file is cut short or damaged ({cause}).", param=param)


def video_tracks(file: InputContainer) -> list[av.VideoStream]:
    """Return the video tracks. FFmpeg also lists cover art as a video track, and that is left out."""
    return [track for track in file.streams.video if not track.disposition & Disposition.attached_pic]


def first_decodable(tracks: Sequence[Stream], kind: str, param: str) -> Stream:
    """Return the first track that FFmpeg has a decoder for. Raise `RequestError` if there is none."""
    if not tracks:
        raise RequestError(f"The file has no {kind} track.", param=param)
    for track in tracks:
        if track.codec_context is not None:
            return track
    raise RequestError(f"The file's {kind} codec is not supported.", param=param)


def measure(
    file: InputContainer, track: Stream, seconds: limits.MediaLimit, packets: limits.MediaLimit, param: str
) -> TrackExtent:
    """Measure a track by its packets, without decoding. A header may state no duration, or a false one."""
    count = 0
    start = math.inf
    end = -math.inf
    for packet in file.demux(track):
        bulk.checkpoint()
        if packet.size and not packet.is_discard:
            count += 1
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None:
                start = min(start, float(timestamp * packet.time_base))
                end = max(end, float((timestamp + (packet.duration or 0)) * packet.time_base))
            packets.check(count, param)
            # Codecs add padding, so a clip at the limit measures a little more.
            seconds.check(end - start - 0.5, param)
    if start > end:
        raise RequestError(f"The file's {track.type} track is empty.", param=param)
    return TrackExtent(count, start, end)
