"""Video and sound that is damaged, too large, or not what it claims to be."""

import dataclasses
import io
import random
import wave

import av
import numpy as np
import pytest

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import decode, encode, files, limits
from tests.support.media import samples

FRAMES, SOUND = samples.noise(8, 32, 32, 3), samples.tone(2.5, 16_000)
WEBM = {"format": "webm", "codec": "libvpx"}
FILES = {
    "mp4, index last": lambda: samples.movie(FRAMES),
    "mp4, fragments": lambda: samples.movie(FRAMES, movflags="frag_every_frame+empty_moov+skip_trailer"),
    "webm": lambda: samples.movie(FRAMES, **WEBM),
    "webm, no duration": lambda: samples.movie(FRAMES, **WEBM, sink=samples.Pipe, live="1"),
    "gif": lambda: samples.movie(FRAMES, "gif", "gif", pix_fmt="rgb8"),
    "wav": lambda: samples.recording(SOUND, rate=16_000),
    "mp3": lambda: samples.recording(SOUND, "mp3", "libmp3lame", 16_000),
    "flac": lambda: samples.recording(SOUND, "flac", "flac", 16_000),
    "ogg": lambda: samples.recording(SOUND[:, :24_000], "ogg", "libopus"),
}


def read(data, kind=None):
    chunk = files.attach(data, kind, "reference")
    if chunk.meta["kind"] == "audio":
        return decode.sound(chunk, 8000, 1)
    return decode.image(chunk) if chunk.meta["kind"] == "image" else decode.video(chunk).frames


def refusal(call, *arguments, **options):
    with pytest.raises(RequestError) as caught:
        call(*arguments, **options)
    assert caught.value.param == "reference"
    return f"{caught.value.status} {caught.value.message}"


def probe(data, kind=None):
    return files.attach(data, kind, "reference")


@pytest.mark.parametrize("name", FILES)
def test_an_upload_that_broke_off_is_rejected_by_the_probe(name):
    data = FILES[name]()
    probe(data)
    for kept in (0.3, 0.6, 0.85):
        assert "cut short" in refusal(probe, data[: int(len(data) * kept)])


def silence(channels):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * channels * 800))
    return file.getvalue()


@pytest.mark.parametrize("channels", [9, 64])
def test_channels_that_cannot_be_mixed_are_named_as_the_cause(channels):
    cause = f"400 The audio's {channels} channels cannot be mixed down; send at most 8."
    assert refusal(read, silence(channels)) == cause


@pytest.mark.parametrize("channels", [8, 16])
def test_many_channels_in_a_known_layout_are_mixed(channels):
    assert read(silence(channels)).shape == (1, 800)


@pytest.mark.parametrize("name", FILES)
def test_damage_gives_a_rejection_or_the_whole_length(name):
    data, chance = FILES[name](), random.Random(0)
    whole = read(data).shape
    for _ in range(6):
        at = chance.randrange(len(data) // 4, len(data) * 3 // 4)
        try:
            result = read(data[:at] + chance.randbytes(200) + data[at + 200 :])
        except RequestError:
            continue
        assert result.shape == whole


def test_an_mp4_with_its_index_first_is_rejected_even_if_cut_between_frames(tmp_path):
    with encode.Mp4Writer(tmp_path / "clip.mp4", 24) as mp4:
        mp4.add_frames(FRAMES)
        mp4.finish()
    with av.open(tmp_path / "clip.mp4") as file:
        starts = [packet.pos for packet in file.demux() if packet.size]
    for start in starts:
        assert "cut short" in refusal(probe, (tmp_path / "clip.mp4").read_bytes()[:start])


def test_a_frame_that_does_not_decode_is_named():
    data = samples.movie(FRAMES // 16)
    with av.open(io.BytesIO(data)) as file:
        at = max(packet.pos + packet.size // 2 for packet in file.demux() if packet.size)
    chunk = probe(data[:at] + bytes(100) + data[at + 100 :])
    assert refusal(decode.video, chunk).startswith("400 The file is cut short or damaged (")


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile '{}'\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip.mp4").write_bytes(samples.movie(FRAMES))
    assert "400 The file cannot be read" in refusal(probe, playlist.format("clip.mp4").encode())


def test_an_absurd_sample_rate_is_rejected():
    data = FILES["wav"]()
    chunk = probe(data[:24] + (2**30 + 1).to_bytes(4, "little") + data[28:])
    assert "claims 1,073,741,825 samples a second" in refusal(decode.sound, chunk, 8000, 1)


def test_the_wrong_kind_of_file_is_rejected():
    assert refusal(probe, FILES["wav"](), "video") == "400 The file has no video track."
    assert refusal(probe, FILES["webm"](), "audio") == "400 The file has no audio track."
    assert "send one of: png" in refusal(probe, FILES["webm"](), "image")
    assert "send one of: mp4" in refusal(probe, b"<html>Not found</html>")


def test_a_long_video_is_rejected_though_it_states_no_duration():
    data = samples.movie(FRAMES[:2], **WEBM, times=[0, 181], sink=samples.Pipe, live="1")
    assert refusal(probe, data) == "413 A video may last at most 180 seconds."


@pytest.mark.parametrize(
    ("limit", "most", "name"),
    [("FRAMES", 7, "webm"), ("FRAME_PIXELS", 1023, "webm"), ("AUDIO_SECONDS", 1, "wav")],
)
def test_limits_hold_in_the_probe_and_again_in_decoding(limit, most, name, monkeypatch):
    chunk = probe(data := FILES[name]())
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(maximum=most))
    wanted = f"413 {getattr(limits, limit).error('').message}"
    assert refusal(probe, data) == wanted
    assert (
        refusal(decode.sound, chunk, 8000, 1) if name == "wav" else refusal(decode.video, chunk)
    ) == wanted


def test_a_stream_that_grows_midway_is_scaled_and_held_to_the_limit(monkeypatch):
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        track = output.add_stream("mjpeg", 1, width=32, height=32, pix_fmt="yuvj420p")
        for second, side in enumerate([32] * 8 + [64]):
            packet = av.Packet(samples.still(samples.card(side, side), "jpeg"))
            packet.stream, packet.time_base, packet.pts, packet.dts = track, 1, second, second
            output.mux(packet)
    assert read(file.getvalue()).shape == (9, 32, 32, 3)
    monkeypatch.setattr(limits, "FRAME_PIXELS", limits.FRAME_PIXELS._replace(maximum=32 * 32))
    assert refusal(decode.video, probe(file.getvalue())).startswith("413 A video's frames")


def test_4k_is_decoded_only_if_it_is_scaled_down():
    chunk = probe(samples.movie(FRAMES[:2], fps=1))
    chunk = dataclasses.replace(chunk, meta=chunk.meta | {"width": 3840, "height": 2160, "fps": 60})
    assert "once decoded" in refusal(decode.video, chunk)
    assert decode.video(chunk, fps=24, size=(32, 18)).frames.shape == (48, 18, 32, 3)


def test_there_is_a_limit_on_files_and_on_their_size():
    files.check_count(32, "reference")
    assert refusal(files.check_count, 33, "reference") == "413 A request may hold at most 32 files."
    assert refusal(probe, np.zeros((250 << 20) + 1, np.uint8).data).startswith("413 A file may take")


@pytest.mark.parametrize("name", ["mp4, index last", "webm", "webm, no duration"])
def test_joined_videos_are_rejected_and_not_read_in_part(name):
    assert "is 2 files joined end to end" in refusal(probe, FILES[name]() * 2)


def test_there_is_a_limit_on_joined_files():
    assert "joined from at most 4,096 files" in refusal(probe, silence(1) * 4097)
