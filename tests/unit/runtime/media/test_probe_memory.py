"""A small file cannot make FFmpeg take much memory as it opens it."""

import io
import struct

import av
import numpy as np
import pytest

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import containers, files, limits, splitting
from tests.support.media import samples

FRAMES = samples.noise(2, 32, 32, 3)


def overwritten(data, box, offset, *numbers):
    at = data.index(box) + 4 + offset
    return data[:at] + struct.pack(f">{len(numbers)}I", *numbers) + data[at + 4 * len(numbers) :]


def assert_too_many_packets(data, kind):
    with pytest.raises(RequestError, match="at most 1,000,000 packets") as caught:
        files.attach(data, kind, "file")
    assert caught.value.status == 413


def test_an_index_that_claims_too_many_packets_is_rejected():
    data = samples.recording(samples.tone(0.2), "ipod", "aac")
    assert_too_many_packets(overwritten(data, b"stsz", 4, 1, limits.PACKETS.maximum + 1), "audio")


def test_a_fragment_that_claims_too_many_packets_is_rejected():
    data = samples.movie(FRAMES, movflags="frag_keyframe+empty_moov")
    assert_too_many_packets(overwritten(data, b"trun", 0, 0, limits.PACKETS.maximum + 1), "video")


def test_the_samples_of_uncompressed_audio_are_not_packets():
    data = samples.recording(np.zeros((1, 22 * 48_000), np.float32), "mov")
    assert files.attach(data, "audio", "file").meta["seconds"] == pytest.approx(22)


@pytest.mark.parametrize(("kind", "is_decoded"), [("video", True), ("audio", False)])
def test_no_picture_is_decoded_for_a_video_s_audio(kind, is_decoded):
    (source,) = splitting.split(samples.movie(FRAMES, "webm", "libvpx", sound=samples.tone(0.1)), "file")
    with containers.open_media(source, "file", kind) as file:
        # WebM does not state a pixel format, so only a decoder can have found it.
        assert (file.streams.video[0].codec_context.pix_fmt is not None) == is_decoded


def test_the_tracks_of_a_video_are_limited_together(monkeypatch):
    def movie(tracks):
        with av.open(io.BytesIO(samples.movie(FRAMES))) as source:
            packets = [packet for packet in source.demux() if packet.size]
            with av.open(data := io.BytesIO(), "w", "mp4") as output:
                copies = [output.add_stream_from_template(source.streams[0]) for _ in range(tracks)]
                for packet in packets:
                    for copy in copies:
                        packet.stream = copy
                        output.mux(packet)
        return data.getvalue()

    monkeypatch.setattr(limits, "TRACK_PIXELS", limits.TRACK_PIXELS._replace(maximum=2 * 32 * 32))
    assert files.attach(movie(2), "video", "file").meta["width"] == 32
    with pytest.raises(RequestError, match="pixels a frame together"):
        files.attach(movie(3), "video", "file")
