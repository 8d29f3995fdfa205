"""Probes and decodes audio: one recording, several concatenated ones, or a video's audio track."""

import itertools
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from omnistage_api import Json
from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import containers, elementary, limits, splitting

_LAYOUTS = {1: "mono", 2: "stereo"}
# By how many seconds a header's duration may exceed the audio's, in formats that `splitting` cannot check.
_DURATION_TOLERANCE = {"aiff": 0.001, "flac": 0.001, "mp3": 0.1}
# With a sample rate far outside this range, a resampler takes seconds and gigabytes to set up.
_PLAUSIBLE_RATES = range(1000, 768_001)
# FFmpeg knows the speaker layout for up to this many channels, and for only a few larger counts.
_MAX_CHANNELS = 8
# Cutting or concatenating MP3 or raw AAC corrupts a frame or two. Players skip such frames. Here they are
# replaced with silence.
_MAX_BAD_FRAMES = 3
# The resampler gives blocks of this many samples, since each block costs several calls.
_BLOCK_SAMPLES = 1 << 14


def probe(data: bytes, param: str) -> Json:
    """Return the duration of a recording, from its packets."""
    seconds = 0.0
    packets = 0
    for source in splitting.split(data, param):
        with containers.open_media(source, param, "audio") as file:
            track = _only_track(file, param)
            extent = containers.measure(file, track, limits.AUDIO_SECONDS, limits.PACKETS, param)
            _check_length(source, file, extent.end - extent.start, param)
        seconds += extent.end - extent.start
        packets += extent.packets
        limits.AUDIO_SECONDS.check(seconds - 0.5, param)
        limits.PACKETS.check(packets, param)
    return {"seconds": seconds}


def decode(
    data: bytes, param: str, rate: int, channels: int, seconds: float | None, start: float | None = None
) -> NDArray[np.float32]:
    """Return `[channels, samples]`, and no more than the first `seconds`.

    `start` is the first sample's time on the file's clock. Until the track begins, there is silence.
    """
    # A bytearray grows in place, so a long mono recording is in memory only once.
    decoded = bytearray()
    count = 0
    # The samples from `start` to the beginning of the track. It is negative if the track begins earlier.
    delay = 0
    for frame in _blocks(data, rate, channels, param):
        if not count and start is not None and frame.time is not None:
            delay = round((frame.time - start) * rate)
        block = np.nan_to_num(frame.to_ndarray(), posinf=1, neginf=-1)
        decoded += np.broadcast_to(block, (channels, frame.samples)).T.tobytes()
        count += frame.samples
        limits.AUDIO_SECONDS.check((count + abs(delay)) / rate - 1, param)
        if seconds is not None and count + delay >= seconds * rate:
            break
    if not count:
        raise RequestError("The audio has no samples.", param=param)
    samples = np.frombuffer(decoded, np.float32).reshape(count, channels).T
    if delay > 0:
        samples = np.pad(samples, ((0, 0), (delay, 0)))
    elif delay < 0:
        samples = samples[:, -delay:]
    if seconds is not None:
        samples = samples[:, : int(seconds * rate)]
    return np.ascontiguousarray(samples)


def _default_track(file: InputContainer, param: str) -> av.AudioStream:
    """Return the track that a player plays."""
    tracks = sorted(file.streams.audio, key=lambda track: not track.disposition & Disposition.default)
    track = containers.first_decodable(tracks, "audio", param)
    assert isinstance(track, av.AudioStream)
    return track


def _only_track(file: InputContainer, param: str) -> av.AudioStream:
    """Return the default track. Raise `RequestError` unless all other tracks are in other languages.

    A track in the same language may hold another speaker, whose words would be lost.
    """
    chosen = _default_track(file, param)
    # A track with no decoder is ignored. It is a phone's spatial audio, which duplicates the stereo track.
    others = [track for track in file.streams.audio if track is not chosen and track.codec_context]
    if any(track.language in (None, "und", chosen.language) for track in others):
        message = f"The file has {len(others) + 1} audio tracks; mix them into one, or send each alone."
        raise RequestError(message, param=param)
    return chosen


def _blocks(data: bytes, rate: int, channels: int, param: str) -> Iterator[av.AudioFrame]:
    """Yield all of the audio at this rate, in mono or with this many channels."""
    for source in splitting.split(data, param):
        with containers.open_media(source, param, "audio") as file:
            count = 0
            for block in _resampled(_frames(source, file, param), rate, channels, param):
                count += block.samples
                yield block
            _check_length(source, file, count / rate, param)


def _frames(source: splitting.MediaFile, file: InputContainer, param: str) -> Iterator[av.AudioFrame]:
    track = _default_track(file, param)
    decoder = track.codec_context
    if decoder.name == "flac":
        decoder.options = {"err_detect": "crccheck+explode"}
    bad_frames_allowed = _MAX_BAD_FRAMES if source.demuxer else 0
    frame = None
    for packet in file.demux(track):
        bulk.checkpoint()
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            bad_frames_allowed -= 1
            if bad_frames_allowed < 0:
                seconds = float((packet.pts or 0) * packet.time_base)
                raise containers.damaged_file_error(
                    f"its audio does not decode at {seconds:.1f} s", param
                ) from None
            frames = [_silence_like(frame)] if frame else []
        for frame in frames:
            yield frame


def _silence_like(frame: av.AudioFrame) -> av.AudioFrame:
    silence = av.AudioFrame.from_ndarray(
        np.zeros_like(frame.to_ndarray()), frame.format.name, frame.layout.name
    )
    silence.sample_rate = frame.sample_rate
    return silence


def _resampled(
    frames: Iterator[av.AudioFrame], rate: int, channels: int, param: str
) -> Iterator[av.AudioFrame]:
    # A broadcast changes its rate or its channels in mid-stream.
    runs = itertools.groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name))
    for (stored_rate, stored_layout), run in runs:
        if stored_rate not in _PLAUSIBLE_RATES:
            raise containers.damaged_file_error(f"it claims {stored_rate:,} samples a second", param)
        # Mono stays mono here, because FFmpeg would lower it by 3 dB when it copies it to two channels.
        # `rematrix_maxval` keeps a downmix of floats from exceeding 1.
        layout = _LAYOUTS[1 if av.AudioLayout(stored_layout).nb_channels == 1 else channels]
        resampler = av.AudioResampler("fltp", layout, rate, _BLOCK_SAMPLES, options={"rematrix_maxval": "1"})
        for frame in itertools.chain(run, [None]):
            yield from _mixed(resampler, frame, param)


def _mixed(resampler: av.AudioResampler, frame: av.AudioFrame | None, param: str) -> list[av.AudioFrame]:
    try:
        return resampler.resample(frame)
    except (av.FFmpegError, ValueError):
        count = frame.layout.nb_channels if frame else 0
        if count <= _MAX_CHANNELS:
            raise
        message = f"The audio's {count} channels cannot be mixed down; send at most {_MAX_CHANNELS}."
        raise RequestError(message, param=param) from None


def _check_length(source: splitting.MediaFile, file: InputContainer, seconds: float, param: str) -> None:
    """Raise `RequestError` if the audio is shorter than the file's header states."""
    if file.format.name == "mp3" and not elementary.states_length(source.data, 0):
        return  # FFmpeg has guessed the duration from the size.
    stated = (file.duration or 0) / av.time_base
    if seconds < stated - _DURATION_TOLERANCE.get(file.format.name, stated):
        raise containers.damaged_file_error(f"it holds {seconds:.2f} of its {stated:.2f} seconds", param)
