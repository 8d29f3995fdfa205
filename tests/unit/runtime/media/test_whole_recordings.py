"""Uploads that were joined, tagged or padded reach the transcriber whole, or get a 400 with the cause."""

import functools
import io
import random
import struct

import av
import numpy as np
import pytest

from omnistage_runtime.chunks import Chunk
from tests.doubles import engines
from tests.support.media.samples import Pipe, tone
from tests.support.runtime import fake_pipelines

pytestmark = pytest.mark.timeout(60)

# The muxer, the codec, where it is written, and the muxer's options.
FORMATS = {
    "mp3": ("mp3", "libmp3lame", io.BytesIO, {}),
    "streamed mp3": ("mp3", "libmp3lame", Pipe, {}),
    "aac": ("adts", "aac", Pipe, {}),
    "flac": ("flac", "flac", io.BytesIO, {}),
    "streamed flac": ("flac", "flac", Pipe, {}),
    "ogg": ("ogg", "libopus", Pipe, {}),
    "wav": ("wav", "pcm_s16le", io.BytesIO, {}),
    "streamed wav": ("wav", "pcm_s16le", Pipe, {}),
    "rf64": ("wav", "pcm_s16le", io.BytesIO, {"rf64": "always"}),
    "aiff": ("aiff", "pcm_s16be", io.BytesIO, {}),
    "m4a": ("ipod", "aac", io.BytesIO, {}),
    "Safari's mp4": ("mp4", "aac", Pipe, {"movflags": "frag_keyframe+empty_moov"}),
    "webm": ("webm", "libopus", io.BytesIO, {}),
    "Chrome's webm": ("webm", "libopus", Pipe, {"live": "1"}),
}
LOW, HIGH = 400, 900

COVER = random.Random(0).randbytes(3000)
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
ID3V2 = b"ID3\3\0\0\0\0\x08\0" + b"APIC" + (1014).to_bytes(4) + b"\0\0" + COVER[:1014]
_APE_ITEM = struct.pack("<II", len(COVER), 2) + b"Cover\0" + COVER
_APE_EDGE = b"APETAGEX" + struct.pack("<III", 2000, len(_APE_ITEM) + 32, 1)
APE = _APE_EDGE + struct.pack("<I8x", 0xA << 28) + _APE_ITEM + _APE_EDGE + struct.pack("<I8x", 0x8 << 28)


class Tuner(engines.Double):
    """Transcribes a clip as the pitch in the middle of each of its seconds, and keeps its length."""

    async def generate(self, params, inputs):
        async for clip in inputs:
            samples = clip.tensors["audio"]
            self.seconds = len(samples) / 16_000
            middles = [samples[at : at + 1600] for at in range(8000, len(samples) - 1600, 16_000)]
            yield Chunk(" ".join(str(10 * np.abs(np.fft.rfft(part)).argmax()) for part in middles))


@pytest.fixture
async def ear(serve):
    manifest = fake_pipelines.manifest(("ear",))
    manifest["spec"]["topology"]["stages"][0]["engine"] = f"{__name__}.Tuner"
    return await serve(manifest)


def write(format, tracks, rate=24_000, channels=1):
    """A track is its seconds, its pitch, its language and whether it is the default."""
    muxer, codec, sink, options = FORMATS[format]
    layout = {1: "mono", 2: "stereo"}[channels]
    with av.open(data := sink(), "w", muxer, container_options=options) as file:
        streams = [file.add_stream(codec, rate, layout=layout) for _ in tracks]
        for stream, (_, _, language, is_default) in zip(streams, tracks, strict=True):
            stream.metadata.update({"language": language} if language else {})
            stream.disposition = av.stream.Disposition.default.value if is_default else 0
        for stream, (seconds, hertz, _, _) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(tone(seconds, rate, [hertz] * channels), "fltp", layout)
            frame.sample_rate, frame.pts = rate, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
    return data.getvalue()


@functools.cache
def recording(format, seconds, hertz, **shape):
    return write(format, [(seconds, hertz, None, True)], **shape)


async def upload(ear, data):
    return await ear.http.post("/v1/audio/transcriptions", data={"model": "doubles"}, files={"file": data})


async def assert_hears(ear, data, *pitches):
    response = await upload(ear, data)
    assert response.status_code == 200, response.text
    assert response.json()["text"] == " ".join(map(str, pitches))
    assert ear.engine("ear").seconds == pytest.approx(len(pitches) + 0.1, abs=0.15)


async def rejection(ear, data):
    response = await upload(ear, data)
    assert (response.status_code, response.json().get("error", {}).get("param")) == (400, "file")
    return response.json()["error"]["message"]


@pytest.mark.parametrize("format", FORMATS)
async def test_joined_files_are_decoded_one_after_the_other(ear, format):
    first = recording(format, 1, LOW)
    await assert_hears(ear, first + recording(format, 2, HIGH), LOW, HIGH, HIGH)
    await assert_hears(ear, first + recording(format, 2, HIGH, rate=48_000, channels=2), LOW, HIGH, HIGH)
    await assert_hears(ear, first + recording("wav", 2, HIGH), LOW, HIGH, HIGH)
    await assert_hears(ear, recording("mp3", 2, HIGH) + first, HIGH, HIGH, LOW)


@pytest.mark.parametrize(("first", "second"), [("flac", "aac"), ("streamed wav", "mp3")])
async def test_frames_are_found_after_a_file_that_states_no_size(ear, first, second):
    await assert_hears(ear, recording(first, 1, LOW) + recording(second, 2, HIGH), LOW, HIGH, HIGH)


@pytest.mark.parametrize("format", FORMATS)
async def test_tags_and_padding_are_passed_over(ear, format):
    first, second = recording(format, 1, LOW), recording(format, 2, HIGH)
    for extra in (bytes(4096), b"\r\n", ID3V1, ID3V2, APE + ID3V1):
        await assert_hears(ear, first + extra, LOW)
        await assert_hears(ear, extra + first, LOW)
        await assert_hears(ear, first + extra + second, LOW, HIGH, HIGH)


@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac", "wav"])
async def test_the_gateways_own_speech_can_be_joined_and_transcribed(pipeline, format):
    speech = {"input": "word " * 10, "response_format": format}
    data = (await pipeline.http.post("/v1/audio/speech", json=speech)).content
    response = await upload(pipeline, data * 3)
    assert response.status_code == 200, response.text
    assert float(response.json()["text"].split()[0]) == pytest.approx(3.1, abs=0.2)


@pytest.mark.parametrize("format", [name for name in FORMATS if not name.startswith("streamed")])
async def test_a_joined_file_that_is_cut_short_is_rejected(ear, format):
    first, second = recording(format, 1, LOW), recording(format, 2, HIGH)
    assert "cut short" in await rejection(ear, first + second[: len(second) * 2 // 3 + 1])


async def test_an_ogg_page_with_one_wrong_byte_is_not_dropped(ear):
    data = bytearray(recording("ogg", 2, HIGH))
    data[-len(data) // 4] ^= 1
    assert "fails its checksum" in await rejection(ear, bytes(data))


async def test_a_wav_is_decoded_whole_if_only_its_data_chunk_is_understated(ear):
    data = recording("wav", 2, HIGH)
    at = data.index(b"data") + 4
    await assert_hears(ear, data[:at] + (48_000).to_bytes(4, "little") + data[at + 4 :], HIGH, HIGH)


async def test_chunks_after_a_wavs_audio_are_not_decoded(ear):
    data = recording("wav", 1, LOW) + b"iXML" + (48_000).to_bytes(4, "little") + COVER * 16
    for stated in (len(data) - 8, 0):
        await assert_hears(ear, b"RIFF" + stated.to_bytes(4, "little") + data[8:], LOW)


async def test_a_frame_that_does_not_decode_is_silent(ear):
    data = bytearray(recording("aac", 2, HIGH))
    with av.open(io.BytesIO(data)) as file:
        at = [packet.pos for packet in file.demux()][3]
    data[at + 7 : at + 40] = COVER[:33]
    await assert_hears(ear, bytes(data), HIGH, HIGH)


async def test_untagged_frames_after_a_streamed_wav_are_not_taken_for_samples(ear):
    joined = recording("streamed wav", 1, LOW) + recording("aac", 2, HIGH)
    assert "MP3 or AAC is joined to it" in await rejection(ear, joined)


async def test_zeros_after_a_wav_that_states_its_length_are_not_audio(ear):
    await assert_hears(ear, recording("wav", 1, LOW) + bytes(100_000), LOW)


async def test_a_radio_capture_may_begin_and_break_off_in_mid_frame(ear):
    first, second = recording("streamed mp3", 1, LOW), recording("streamed mp3", 2, HIGH)
    await assert_hears(ear, first[70:-30] + second[70:-30], LOW, HIGH, HIGH)


@pytest.mark.parametrize("format", ["streamed mp3", "aac"])
async def test_a_stream_with_no_length_is_rejected_if_much_of_it_is_not_audio(ear, format):
    data = recording(format, 2, HIGH)
    half = len(data) // 2
    assert f"from byte {len(data):,} on is not audio" in await rejection(ear, data + COVER)
    assert "is not audio" in await rejection(ear, data[:half] + COVER + data[half:])


async def test_of_translations_the_default_is_decoded_and_other_tracks_are_not_dropped(ear):
    await assert_hears(ear, write("webm", [(1, LOW, "deu", False), (1, HIGH, "eng", True)]), HIGH)
    for language in (None, "eng"):
        call = write("m4a", [(1, LOW, language, True), (1, HIGH, language, False)])
        assert "has 2 audio tracks" in await rejection(ear, call)


async def test_a_later_slice_of_a_browsers_recording_is_named(ear):
    data = recording("Safari's mp4", 1, LOW)
    assert "later slice of a recording" in await rejection(ear, data[data.index(b"moof") - 4 :])


async def test_only_audio_formats_are_offered_for_a_recording(ear):
    offered = (await rejection(ear, b"<html>Not found</html>")).partition("send one of: ")[2]
    assert "mp3" in offered
    assert "gif" not in offered
