"""Media files as cameras, browsers and editors write them, made in memory."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

SOUND_CODECS = {"mp4": "aac", "mov": "pcm_s16le", "webm": "libopus"}
QUADRANTS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)


class Pipe(io.BytesIO):
    """A muxer that cannot seek leaves lengths and durations open, as a browser's recorder does."""

    def seekable(self):
        return False


def card(width=64, height=48):
    """Four colours, so that every turn and mirroring looks different."""
    return QUADRANTS[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def corners(pixels):
    height, width = pixels.shape[:2]
    return pixels[[height // 4, -height // 4]][:, [width // 4, -width // 4]].astype(int)


def greys(count, width=64, height=48):
    """Frame i has the value 4i, which `numbers` reads back."""
    return np.broadcast_to(
        np.arange(0, 4 * count, 4, np.uint8)[:, None, None, None], (count, height, width, 3)
    )


def numbers(frames):
    return np.round(frames.mean(axis=(1, 2, 3)) / 4).astype(int).tolist()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def tone(seconds, rate=48_000, hertz=(440,)):
    return 0.5 * np.sin(2 * np.pi * np.outer(hertz, np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def still(picture, format="png", **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(file, format, **options)
    return file.getvalue()


def recording(samples, format="wav", codec="pcm_s16le", rate=48_000, sink=io.BytesIO):
    with av.open(file := sink(), "w", format) as output:
        _write_sound(output, output.add_stream(codec, rate, layout=_layout(samples)), samples, 0)
    return file.getvalue()


def movie(
    frames,
    format="mp4",
    codec="libx264",
    *,
    fps=24,
    times=None,
    sound=None,
    sound_start=0,
    rate=48_000,
    pix_fmt="yuv420p",
    colours=None,
    prepare=lambda track: None,
    sink=io.BytesIO,
    **options,
):
    """`times` are in seconds, and `colours` are arguments of `VideoFrame.reformat`."""
    with av.open(file := sink(), "w", format, container_options=options) as output:
        track = output.add_stream(codec, fps, {"crf": "10"} if codec.startswith("lib") else {})
        encoder = track.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames[0].shape[:2], pix_fmt
        tick = track.codec_context.time_base = Fraction(1, 1000) if times else 1 / Fraction(fps)
        prepare(track)
        if sound is not None:
            audio = output.add_stream(SOUND_CODECS[format], rate, layout=_layout(sound))
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=pix_fmt, **colours or {})
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, tick
            output.mux(track.encode(frame))
        output.mux(track.encode(None))
        if sound is not None:
            _write_sound(output, audio, sound, sound_start)
    return file.getvalue()


def _layout(samples):
    return {1: "mono", 2: "stereo", 6: "5.1"}[len(samples)]


def _write_sound(output, track, samples, start):
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", _layout(samples))
    frame.sample_rate, frame.pts, frame.time_base = (
        track.codec_context.sample_rate,
        round(start * track.codec_context.sample_rate),
        Fraction(1, track.codec_context.sample_rate),
    )
    output.mux(track.encode(frame))
    output.mux(track.encode(None))
