"""Opens video and sound files with FFmpeg, which is kept from opening anything else, and measures them."""

import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import cuts, limits

# Left to itself, FFmpeg also opens playlists, which can name URLs and local files.
READ_OPTIONS = {
    "format_whitelist": "wav,mp3,flac,ogg,mov,matroska,aac,mpeg,aiff,gif",
    "protocol_whitelist": "none",
}
# FFmpeg decodes a few frames as it opens a file. This bounds their memory until our own limits apply.
DECODER_OPTIONS = {"max_pixels": str(limits.IMAGE_PIXELS.most)}
# PyAV 18 fails on a tag that is not UTF-8 unless it gets this argument. PyAV 19 neither fails nor takes it.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_KNOWN = "mp4, mov, webm, mkv, gif, wav, mp3, flac, ogg, m4a"


class Extent(NamedTuple):
    packets: int
    start: float
    end: float


@contextlib.contextmanager
def reading(data: bytes, param: str) -> Iterator[InputContainer]:
    """FFmpeg's errors within the block become a 400."""
    cuts.check(data, param)
    unbounded = {"ignore_length": "1"} if cuts.outgrows_header(data) else {}
    try:
        file = av.open(
            io.BytesIO(data),
            "r",
            options=DECODER_OPTIONS,
            container_options=READ_OPTIONS | unbounded,
            **_LENIENT_TAGS,
        )
    except (av.FFmpegError, ValueError):
        message = f"The file cannot be read (cut short, damaged or of another format); send one of: {_KNOWN}."
        raise RequestError(message, param=param) from None
    try:
        with file:
            yield file
    except (av.FFmpegError, ValueError) as error:
        raise damaged(getattr(error, "strerror", None) or str(error), param) from None


def damaged(cause: str, param: str) -> RequestError:
    return RequestError(f"The file is cut short or damaged ({cause}).", param=param)


def videos(file: InputContainer) -> list[av.VideoStream]:
    """A song's cover is a video track too, to FFmpeg."""
    return [track for track in file.streams.video if not track.disposition & Disposition.attached_pic]


def first(tracks: list[av.VideoStream] | tuple[av.AudioStream, ...], kind: str, param: str) -> Stream:
    if not tracks:
        raise RequestError(f"The file has no {kind} track.", param=param)
    for track in tracks:
        if track.codec_context is not None:
            return track
    raise RequestError(f"The file's {kind} codec is not supported.", param=param)


def measure(
    file: InputContainer, track: Stream, seconds: limits.Limit, packets: limits.Limit, param: str
) -> Extent:
    """Counts packets, with no decoding: a header may give no duration, or a false one."""
    count, start, end = 0, math.inf, -math.inf
    for packet in file.demux(track):
        if packet.size and not packet.is_discard:
            count += 1
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None:
                start = min(start, float(stamp * packet.time_base))
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            packets.check(count, param)
            seconds.check(
                end - start - 0.5, param
            )  # Codecs pad, so a clip at the limit measures a little more.
    if start > end:
        raise RequestError(f"The file's {track.type} track is empty.", param=param)
    return Extent(count, start, end)
