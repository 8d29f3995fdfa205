"""Recordings as people have them: each is heard whole, or refused with the cause."""

import asyncio
import functools
import io
import tracemalloc

import av
import numpy as np
import pytest

from omnistage_runtime.chunks import INPUT_SAMPLE_RATE
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native import audio
from omnistage_runtime.media import audio as media_audio
from tests.support.runtime.payloads import silence, wav

SECONDS = 2
HERTZ = 440

# The muxer, codec, sample rate and layout.
KINDS = {
    "flac": ("flac", "flac", 96_000, "stereo"),
    "mp3": ("mp3", "libmp3lame", 22_050, "stereo"),
    "mpga": ("mp2", "mp2", 32_000, "mono"),
    "mpeg": ("mpeg", "mp2", 44_100, "stereo"),
    "mp4": ("mp4", "aac", 16_000, "stereo"),
    "m4a": ("ipod", "alac", 11_025, "mono"),
    "ogg": ("ogg", "libopus", 8000, "mono"),
    "webm": ("webm", "libopus", 48_000, "stereo"),
    "wav": ("wav", "pcm_s24le", 192_000, "stereo"),
    "wav of floats": ("wav", "pcm_f32le", 44_101, "stereo"),
    "wav from a telephone": ("wav", "pcm_mulaw", 8000, "mono"),
    "aiff": ("aiff", "pcm_s16be", 8000, "mono"),
}
# They state no length, so only a cut inside a frame could show.
ENDLESS = ("mpga", "mpeg")


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def tone(rate):
    return np.sin(2 * np.pi * HERTZ * np.arange(SECONDS * rate) / rate) / 2


@functools.cache
def recording(muxer, codec, rate, layout, sink=io.BytesIO, title=None, **options):
    with av.open(data := sink(), "w", muxer, container_options=options) as file:
        if title:
            file.metadata["title"] = title
        track = file.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(
            np.float32([tone(rate)] * track.codec_context.channels), "fltp", layout
        )
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*track.encode(frame), *track.encode(None)])
    return data.getvalue()


def load(data, param, **limits):
    return asyncio.run(audio.load(data, param, **limits))


def assert_is_heard_whole(data, seconds=SECONDS):
    sound = load(data, "file").tensors["audio"]
    assert len(sound) / INPUT_SAMPLE_RATE == pytest.approx(seconds + 0.05, abs=0.1)
    assert np.abs(np.fft.rfft(sound)).argmax() * INPUT_SAMPLE_RATE / len(sound) == pytest.approx(HERTZ, abs=2)
    assert np.sqrt(2 * np.mean(sound**2)) == pytest.approx(0.5, rel=0.1)


def refusal(data, status=400, **limits):
    with pytest.raises(RequestError) as raised:
        load(data, "file", **limits)
    assert (raised.value.status, raised.value.param) == (status, "file")
    return raised.value.message


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_decoded_whole_and_a_part_of_it_is_rejected(kind):
    data = recording(*KINDS[kind])
    assert_is_heard_whole(data)
    for share in () if kind in ENDLESS else (0.5, 0.9):
        assert "cut short" in refusal(data[: int(len(data) * share)])


@pytest.mark.parametrize("kind", ["flac", "mp3", "mp4", "ogg", "webm", "mpeg"])
def test_a_file_with_a_hole_in_it_is_rejected(kind):
    data = bytearray(recording(*KINDS[kind]))
    quarter = len(data) // 4
    data[2 * quarter : 3 * quarter] = bytes(quarter)
    assert "damaged" in refusal(bytes(data))


@pytest.mark.parametrize("kind", ["wav from a telephone", "flac", "mp3", "ogg", "webm"])
def test_a_live_recording_needs_no_length(kind):
    assert_is_heard_whole(recording(*KINDS[kind], Pipe))


@pytest.mark.parametrize("kind", ["wav from a telephone", "flac", "mp4", "webm"])
def test_a_tag_that_is_not_utf_8_does_no_harm(kind):
    data = recording(*KINDS[kind], title="caf?")
    assert b"caf?" in data
    assert_is_heard_whole(data.replace(b"caf?", "café".encode("latin-1")))


def test_browsers_recordings_are_decoded():
    assert_is_heard_whole(recording(*KINDS["mp4"], Pipe, movflags="frag_keyframe+empty_moov"))
    # Chrome ends each slice of a recording after the first byte of the next block.
    assert_is_heard_whole(recording(*KINDS["webm"], Pipe, live="1") + b"\xa3")


def test_a_wav_is_decoded_whole_with_many_channels_or_a_header_that_was_never_finalized():
    pcm = np.int16(tone(8000) * 2**15)
    for channels in (3, 6, 8):
        assert_is_heard_whole(wav(pcm.repeat(channels).tobytes(), 8000, channels))
    for stated in (0, 800):
        assert_is_heard_whole(wav(pcm[:stated].tobytes(), 8000) + pcm[stated:].tobytes())


def test_what_is_no_recording_is_rejected(tmp_path):
    (tmp_path / "a.wav").write_bytes(silence(1))
    assert "send one of" in refusal(f"ffconcat version 1.0\nfile {tmp_path / 'a.wav'}\n".encode())
    assert "send one of" in refusal(b"<html>Not found</html>")
    assert "CAF is not supported" in refusal(recording("caf", "alac", 8000, "mono"))
    assert "transport stream is not supported" in refusal(recording("mpegts", "aac", 8000, "mono"))
    assert "AVI is not supported" in refusal(recording("avi", "libmp3lame", 8000, "mono"))
    assert "is empty" in refusal(silence(0))


def test_a_long_recording_is_held_only_once():
    data = silence(120)
    tracemalloc.start()
    try:
        size = load(data, "file").tensors["audio"].nbytes
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size
    finally:
        tracemalloc.stop()


def test_a_long_file_is_rejected_before_it_is_decoded(monkeypatch):
    monkeypatch.delattr(media_audio, "decode")
    assert "at most 1,800 seconds" in refusal(silence(1802, rate=100), 413)
    assert "at most 30 minutes" in refusal(recording(*KINDS["webm"], Pipe), 413, max_seconds=1)
