"""The metrics of first audio, real-time factor and underruns, on a fake clock."""

import io
import wave

import numpy as np
import pytest

from omnistage_runtime import chunks
from omnistage_runtime.gateway.observability import request_context
from omnistage_runtime.gateway.observability.request_metrics import RequestMetrics
from omnistage_runtime.gateway.proxy import audio_metrics

GAPS = "omnistage_audio_underruns_total"
SILENCE = "omnistage_audio_underrun_seconds_total"
STREAMS = "omnistage_audio_streams_total"
FACTOR = "omnistage_audio_real_time_factor_sum"
FIRST = "omnistage_first_output_seconds_sum", "speech", "audio"


class Clock:
    now = 0

    def __call__(self):
        return self.now


def play(timeline, streamed=True, finished=True):
    """Each entry is when a chunk comes, the seconds that it holds, and perhaps when the client takes it."""
    with request_context.recording("id", "POST", {}) as context:
        metrics = RequestMetrics("speech", 0, clock := Clock())
        for at, seconds, *taken in timeline:
            clock.now = at
            metrics.record_output("audio", chunks.audio(np.zeros(round(seconds * 8000)), 8000))
            if streamed:
                context.status = 200
            clock.now = max([at, *taken])
            metrics.record_sent()
        metrics.close(finished)


def test_audio_that_stays_ahead_of_its_listener_has_no_gap(metric_increase):
    play([(0.1, 0), (0.5, 1), (1.4, 1), (2.52, 2)])
    assert (metric_increase(GAPS), metric_increase(STREAMS, "smooth"), metric_increase(STREAMS, "gaps")) == (
        0,
        1,
        0,
    )
    assert metric_increase(*FIRST) == pytest.approx(0.5)
    assert metric_increase(FACTOR) == pytest.approx(2.52 / 4)
    assert metric_increase("omnistage_audio_seconds_total") == pytest.approx(4)


def test_a_small_first_chunk_leaves_a_gap_though_the_whole_is_faster_than_real_time(metric_increase):
    play([(0.2, 0.1), (1, 9.9)])
    assert (metric_increase(GAPS), metric_increase(STREAMS, "gaps")) == (1, 1)
    assert metric_increase(SILENCE) == pytest.approx(0.7)
    assert metric_increase(FACTOR) == pytest.approx(0.1)


def test_playback_starts_again_after_a_gap_so_one_delay_counts_once(metric_increase):
    play([(0, 1), (3, 1), (4, 1), (5, 1), (8, 1)])
    assert metric_increase(GAPS) == 2
    assert metric_increase(SILENCE) == pytest.approx(4)


def test_a_response_that_is_sent_whole_has_no_underrun(metric_increase):
    play([(0, 1), (6, 1)], streamed=False)
    assert (metric_increase(GAPS), metric_increase(STREAMS, "smooth"), metric_increase(STREAMS, "gaps")) == (
        0,
        0,
        0,
    )
    assert metric_increase(FACTOR) == pytest.approx(3)


def test_a_client_that_stops_reading_is_not_an_underrun(metric_increase):
    play([(0, 1, 60), (60.1, 1), (60.2, 1)])
    assert (metric_increase(GAPS), metric_increase(STREAMS, "smooth")) == (0, 1)


def test_a_stream_that_was_given_up_counts_its_gaps_but_has_no_factor(metric_increase):
    play([(0, 1), (2, 1)], finished=False)
    assert (metric_increase(STREAMS, "gaps"), metric_increase("omnistage_audio_real_time_factor_count")) == (
        1,
        0,
    )


def header():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
    return file.getvalue()


SECOND = bytes(16_000)
TEXT = b'data: {"modality":"text","choices":[{"delta":{"content":"\\"modality\\":\\"audio\\""}}]}\n\n'


@pytest.mark.parametrize(
    ("content_type", "pieces", "first", "gaps", "seconds"),
    [
        ("audio/wav", {0: header(), 1: SECOND, 4: SECOND}, 1, 1, 2),
        ("audio/wav", {1: header() + SECOND, 2: SECOND}, 1, 0, 2),
        ("audio/pcm", {1: SECOND, 4: SECOND}, 1, 0, 0),
        ("text/event-stream", {1: TEXT, 2: b'data: {"modality":"audio"}\n\n'}, 2, 0, 0),
        ("text/event-stream", {3: b'data: {"type": "speech.audio.delta"}\n\n'}, 3, 0, 0),
        ("video/mp4", {1: SECOND}, 0, 0, 0),
    ],
    ids=["wav", "wav in one piece", "pcm", "chat", "speech events", "video"],
)
async def test_what_a_proxy_can_tell(metric_increase, content_type, pieces, first, gaps, seconds):
    written = []

    async def write(piece):
        written.append(piece)

    with request_context.recording("id", "POST", {}) as context:
        context.status = 200
        audio = audio_metrics.AudioStreamMetrics(
            metrics := RequestMetrics("speech", 0, clock := Clock()), content_type
        )
        for clock.now, piece in pieces.items():
            await audio.relay(piece, write)
        metrics.close(True)
    assert written == list(pieces.values())
    measured = (
        metric_increase(*FIRST),
        metric_increase(GAPS),
        metric_increase("omnistage_audio_seconds_total"),
    )
    assert measured == pytest.approx((first, gaps, seconds))
