"""The sound of a file, be it a recording or a video's track."""

import itertools
import re
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import containers, limits

_LAYOUTS = {1: "mono", 2: "stereo"}
# These state their duration, but no lengths for `cuts`. By how many seconds it may exceed the sound's.
_SLACK = {"aiff": 0.001, "flac": 0.001, "mp3": 0.1}
_LONGEST_MP3_FRAME = 1441
# Far outside these, a resampler takes seconds and gigabytes to set up.
_RATES = range(1000, 768_001)
# Up to this many, FFmpeg knows where each channel belongs. Of larger counts it knows only a few.
_MOST_CHANNELS = 8


def probe(data: bytes, param: str) -> Json:
    with containers.reading(data, param) as file:
        track = containers.first(file.streams.audio, "audio", param)
        extent = containers.measure(file, track, limits.AUDIO_SECONDS, limits.PACKETS, param)
    _check_length(data, extent.end - extent.start, param)
    return {"seconds": extent.end - extent.start}


def decode(
    data: bytes, param: str, rate: int, channels: int, seconds: float | None, start: float | None = None
) -> NDArray[np.float32]:
    """`start` is the first sample's time on the file's clock. Until the track begins, there is silence."""
    # It grows in place, so a long recording in mono is held only once.
    heard = bytearray()
    count, late = 0, 0
    with containers.reading(data, param) as file:
        for frame in _resampled(file, rate, channels, param):
            if not count and start is not None and frame.time is not None:
                late = round((frame.time - start) * rate)
            heard += frame.to_ndarray().T.tobytes()
            count += frame.samples
            limits.AUDIO_SECONDS.check((count + abs(late)) / rate - 1, param)
            if seconds is not None and count + late >= seconds * rate:
                break
        else:
            _check_length(data, count / rate, param)
    if not count:
        raise RequestError("The audio holds no sound.", param=param)
    samples = np.frombuffer(heard, np.float32).reshape(count, -1).T
    for at in range(0, count, rate):
        np.nan_to_num(samples[:, at : at + rate], copy=False, posinf=1, neginf=-1)
    if late > 0:
        samples = np.pad(samples, ((0, 0), (late, 0)))
    samples = samples[:, max(-late, 0) :][:, : None if seconds is None else int(seconds * rate)]
    return np.ascontiguousarray(samples if len(samples) == channels else samples.repeat(channels, axis=0))


def _resampled(file: InputContainer, rate: int, channels: int, param: str) -> Iterator[av.AudioFrame]:
    track = containers.first(file.streams.audio, "audio", param)
    assert isinstance(track, av.AudioStream)
    if track.codec_context.name == "flac":
        track.codec_context.options = {"err_detect": "crccheck+explode"}
    # Mono stays mono here, since FFmpeg would spread it over two channels at 3 dB less. And it would let a
    # downmix of floats exceed 1.
    layout = _LAYOUTS[1 if track.codec_context.channels == 1 else channels]
    # Files that were joined may differ in rate or channels.
    runs = itertools.groupby(file.decode(track), lambda each: (each.sample_rate, each.layout.name))
    for (stored_rate, _), frames in runs:
        if stored_rate not in _RATES:
            raise containers.damaged(f"it claims {stored_rate:,} samples a second", param)
        resampler = av.AudioResampler("fltp", layout, rate, options={"rematrix_maxval": "1"})
        for frame in itertools.chain(frames, [None]):
            yield from _mixed(resampler, frame, param)


def _mixed(resampler: av.AudioResampler, frame: av.AudioFrame | None, param: str) -> list[av.AudioFrame]:
    try:
        return resampler.resample(frame)
    except (av.FFmpegError, ValueError):
        if frame is None or (count := frame.layout.nb_channels) <= _MOST_CHANNELS:
            raise
        message = f"The audio's {count} channels cannot be mixed down; send at most {_MOST_CHANNELS}."
        raise RequestError(message, param=param) from None


def _check_length(data: bytes, seconds: float, param: str) -> None:
    with containers.reading(data, param) as file:
        stated = (file.duration or 0) / av.time_base
        if seconds < stated - _SLACK.get(file.format.name, stated) and not _is_estimated(file, data):
            raise containers.damaged(f"it holds {seconds:.2f} of its {stated:.2f} seconds", param)


def _is_estimated(file: InputContainer, data: bytes) -> bool:
    """FFmpeg guesses an MP3's duration from its size, unless a header comes before the first frame."""
    at = next(file.demux(audio=0)).pos or 0
    before = data[max(0, at - _LONGEST_MP3_FRAME) : at]
    return file.format.name == "mp3" and not re.search(b"Xing|Info", before)
