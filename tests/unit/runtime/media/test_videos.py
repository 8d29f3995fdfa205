"""Video and sound as people have them."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc
from PIL import Image

from omnistage_runtime.media import decode, files
from tests.support.media import samples

CARD = samples.card()
MOVIES = {
    "mp4, index last": {},
    "mp4, fragments": {"movflags": "frag_keyframe+empty_moov", "sink": samples.Pipe},
    "mov": {"format": "mov", "codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "mkv": {"format": "matroska"},
    "webm, no duration": {"format": "webm", "codec": "libvpx", "sink": samples.Pipe, "live": "1"},
    "10 bits": {"pix_fmt": "yuv420p10le"},
}
RECORDINGS = {
    "wav": {},
    "wav, streamed": {"sink": samples.Pipe},
    "mp3": {"format": "mp3", "codec": "libmp3lame"},
    "mp3, streamed": {"format": "mp3", "codec": "libmp3lame", "sink": samples.Pipe},
    "flac": {"format": "flac", "codec": "flac"},
    "ogg": {"format": "ogg", "codec": "libopus"},
    "m4a": {"format": "mp4", "codec": "aac"},
    "webm": {"format": "webm", "codec": "libopus", "sink": samples.Pipe},
}


def read(data, **options):
    return decode.video(files.attach(data, "video", "video"), **options)


@pytest.mark.parametrize("name", MOVIES)
def test_every_frame_comes_once(name):
    chunk = files.attach(samples.movie(samples.greys(15), fps=30, **MOVIES[name]), None, "video")
    wanted = {"kind": "video", "width": 64, "height": 48, "frames": 15, "fps": 30, "sound": False}
    assert {key: chunk.meta[key] for key in wanted} == wanted
    assert chunk.meta["seconds"] == pytest.approx(0.5, abs=0.002)
    frames, fps, sound = decode.video(chunk, sample_rate=16_000)
    assert (samples.numbers(frames), fps, sound) == (list(range(15)), 30, None)


def test_an_animated_gif_is_a_video_with_its_own_timing():
    first, *rest = map(Image.fromarray, samples.greys(3, 33, 21))
    data = samples.still(first, "gif", save_all=True, append_images=rest, duration=[100, 300, 200])
    frames = decode.video(files.attach(data, None, "video"), fps=10).frames
    assert (frames.shape[1:], samples.numbers(frames)) == ((21, 33, 3), [0, 1, 1, 1, 2, 2])


def test_a_variable_rate_keeps_its_timing():
    data = samples.movie(samples.greys(5), fps=10, times=[0, 0.1, 0.5, 0.52, 0.8])
    assert samples.numbers(read(data, fps=10).frames)[:9] == [0, 1, 1, 1, 1, 3, 3, 3, 4]


@pytest.mark.parametrize("fps", [10, 25, Fraction(30000, 1001), 60])
def test_frames_are_sampled_as_by_ffmpegs_own_filter(fps):
    data = samples.movie(samples.greys(30), fps=fps)
    with av.open(io.BytesIO(data)) as file:
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(file.streams.video[0]), graph.add("fps", "24"), graph.add("buffersink")
        )
        for frame in [*file.decode(video=0), None]:
            graph.push(frame)
        wanted = [graph.pull().to_ndarray(format="rgb24") for _ in range(round(30 * 24 / fps))]
    assert samples.numbers(read(data, fps=24).frames) == samples.numbers(np.stack(wanted))
    assert samples.numbers(read(data, fps=24, max_frames=7).frames) == samples.numbers(np.stack(wanted[:7]))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phones_video_comes_upright(degrees, mirrored):
    """The matrix turns the stored picture counter-clockwise, and then mirrors it."""
    stored = np.rot90(CARD[:, ::-1] if mirrored else CARD, -degrees // 90)
    data = samples.movie(
        [stored] * 2, prepare=lambda track: track.set_display_rotation(degrees, hflip=mirrored)
    )
    for size, shape in ((None, (2, 48, 64, 3)), ((33, 21), (2, 21, 33, 3))):
        frames = read(data, size=size).frames
        assert frames.shape == shape
        np.testing.assert_allclose(samples.corners(frames[1]), samples.QUADRANTS, atol=5)


def test_wide_pixels_become_square():
    def widen(track):
        track.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert read(samples.movie([CARD], prepare=widen)).frames.shape == (1, 48, 96, 3)


@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1), ("BT2020", 9)])
def test_the_colour_matrix_and_range_are_heeded(matrix, tag, color_range):
    def label(track):
        track.codec_context.colorspace, track.codec_context.color_range = tag, color_range

    colours = {"dst_colorspace": matrix, "dst_color_range": color_range}
    data = samples.movie([CARD], "webm", "libvpx-vp9", colours=colours, prepare=label)
    np.testing.assert_allclose(samples.corners(read(data).frames[0]), samples.QUADRANTS, atol=3)


@pytest.mark.slow
def test_a_phones_hdr_video_is_not_washed_out():
    def label(track):
        codec = track.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc = (
            9,
            ColorPrimaries.BT2020,
            ColorTrc.ARIB_STD_B67,
        )

    hdr = {"dst_colorspace": "BT2020", "dst_color_primaries": "BT2020", "dst_color_trc": "ARIB_STD_B67"}
    data = samples.movie([CARD], pix_fmt="yuv420p10le", colours=hdr, prepare=label)
    with av.open(io.BytesIO(data)) as file:
        naive = samples.corners(next(file.decode(video=0)).to_ndarray(format="rgb24"))
    assert np.abs(naive - samples.QUADRANTS).max() > 40
    np.testing.assert_allclose(samples.corners(read(data).frames[0]), samples.QUADRANTS, atol=25)


@pytest.mark.parametrize(("video_start", "sound_start"), [(0, 0), (0, 0.2), (0.2, 0)])
def test_a_videos_audio_starts_with_its_first_frame(video_start, sound_start):
    sound = np.concatenate([np.zeros((1, 14_400), np.float32), samples.tone(0.6)], axis=1)
    times = [video_start + index / 10 for index in range(10)]
    data = samples.movie(samples.greys(10), fps=10, times=times, sound=sound, sound_start=sound_start)
    heard = read(data, sample_rate=16_000, max_frames=6).sound
    assert heard.shape == (2, 9600)
    onset = np.argmax(np.abs(heard[0]) > 0.2) / 16_000
    assert onset == pytest.approx(0.3 + sound_start - video_start, abs=0.003)


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_keeps_its_length_pitch_and_sides(name):
    chunk = files.attach(
        samples.recording(samples.tone(0.5, hertz=(440, 880)), **RECORDINGS[name]), None, "audio"
    )
    assert (chunk.meta["kind"], chunk.meta["seconds"]) == ("audio", pytest.approx(0.5, abs=0.06))
    sound = decode.sound(chunk, 32_000, 2)
    assert (sound.dtype, sound.shape[1]) == (np.float32, pytest.approx(16_000, abs=1800))
    assert np.abs(np.fft.rfft(sound, 32_000)).argmax(axis=1).tolist() == pytest.approx([440, 880], abs=1)


@pytest.mark.parametrize(("stored", "asked"), [(1, 2), (2, 1), (6, 2)])
def test_mixing_channels_keeps_the_level(stored, asked):
    chunk = files.attach(samples.recording(samples.tone(0.2, hertz=[440] * stored)), "audio", "audio")
    sound = decode.sound(chunk, 16_000, asked, seconds=0.1)
    assert sound.shape == (asked, 1600)
    assert sound.max(axis=1) == pytest.approx([0.5] * asked, abs=0.01)
