"""`omnistage bench` with no server: from recorded bytes and arrivals to figures, and from those to text."""

import base64
import json
import random
import struct

import pytest

from omnistage.bench import load_generator, report, summary, text, workload
from omnistage.bench.recording import AudioArrival, Recording, StreamRecorder
from omnistage.bench.summary import FailedRequest, GapSummary, Percentiles, RequestSample
from omnistage.generate import jobs, tasks
from omnistage_runtime.gateway.observability import playback
from tests.support.runtime.payloads import silence

# Sums of powers of two, which floats hold exactly.
SMOOTH = [AudioArrival(0.25, 1), AudioArrival(0.5, 1), AudioArrival(1, 2)]
STUTTER = [AudioArrival(1, 0.5), AudioArrival(2, 0.5), AudioArrival(2.5, 0.5), AudioArrival(4, 0.5)]
SAMPLES = [
    RequestSample(10, 11.5, Recording(1.5, SMOOTH, [0.125, 0.25, 0.625], 5, 24_000)),
    RequestSample(10, 10.001, FailedRequest("Full.", rejected=True)),
    RequestSample(11, 15, Recording(4, STUTTER, [0.5, 1.5], 3, 24_000)),
    RequestSample(11, 11.001, FailedRequest("Full.", rejected=True)),
    RequestSample(12, 18, FailedRequest("Cut.")),
]


@pytest.mark.parametrize(
    ("audio", "buffer", "gaps"),
    [
        (SMOOTH, 0, []),
        (STUTTER, 0, [0.5, 1]),
        (STUTTER, 0.25, [0.5, 1]),
        (STUTTER, 0.5, [1.5]),
        (STUTTER, 1.5, []),
        (STUTTER[:1], 0, []),
    ],
)
def test_a_gap_lasts_from_an_underrun_until_the_buffer_has_filled_again(audio, buffer, gaps):
    assert summary.gaps(audio, buffer) == gaps


def test_the_buffer_that_is_needed_is_the_least_with_no_gap():
    assert (summary.buffer_needed(SMOOTH), summary.buffer_needed(STUTTER)) == (0, 1.5)
    assert summary.gaps(STUTTER, 1.5 - 2**-10)


def test_the_gateway_s_metrics_count_the_same_gaps(monkeypatch):
    lengths, factors, dice, total = [], [], random.Random(1), 0
    monkeypatch.setattr(playback.metrics.UNDERRUN_SECONDS, "inc", lengths.append)
    monkeypatch.setattr(playback.metrics.REAL_TIME_FACTOR, "observe", factors.append)
    for _ in range(50):
        audio = [AudioArrival(at, dice.random() / 3) for at in sorted(dice.uniform(0, 3) for _ in range(20))]
        listener = playback.PlaybackTracker(0)
        for at, seconds in audio:
            listener.add_audio(seconds, at, playing=True)
        listener.close(finished=True, played=True)
        assert summary.gaps(audio, playback.BUFFER_SECONDS) == lengths
        found = summary.summarise([RequestSample(0, 4, Recording(4, audio))], 0)
        assert found.spreads["real_time_factor"].median == pytest.approx(factors.pop())
        total += len(lengths)
        lengths.clear()
    assert total > 50


@pytest.mark.parametrize(
    "spread",
    [
        Percentiles(1, 1, None, None, 1),
        Percentiles(9, 5, None, None, 9),
        Percentiles(10, 5.5, 9, None, 10),
        Percentiles(99, 50, 90, None, 99),
        Percentiles(100, 50.5, 90, 99, 100),
        Percentiles(1001, 501, 901, 991, 1001),
    ],
)
def test_a_percentile_needs_a_value_above_it(spread):
    assert summary.percentiles(range(spread.count, 0, -1)) == spread


def test_failed_requests_are_counted_apart_and_add_only_time():
    assert summary.summarise(SAMPLES, 0.25) == summary.LoadSummary(
        complete=2,
        refused=2,
        failed=1,
        refusals={"Full.": 2},
        failures={"Cut.": 1},
        seconds=8,
        requests_per_second=0.25,
        audio_seconds_per_second=0.75,
        tokens_per_second=1,
        sample_rates=[24_000],
        gaps=GapSummary(answers=1, count=2, seconds=1.5, longest_seconds=1),
        spreads={
            "first_audio_seconds": Percentiles(2, 0.625, None, None, 1),
            "real_time_factor": Percentiles(2, 1.125, None, None, 2),
            "buffer_needed_seconds": Percentiles(2, 0.75, None, None, 1.5),
            "first_token_seconds": Percentiles(2, 0.3125, None, None, 0.5),
            "token_seconds": Percentiles(2, 0.3125, None, None, 0.5),
            "request_seconds": Percentiles(2, 2.75, None, None, 4),
        },
    )


def test_what_was_not_measured_has_no_figure():
    missed = summary.summarise(SAMPLES[3:], 0)
    assert (missed.requests_per_second, missed.audio_seconds_per_second) == (0, None)
    assert (missed.gaps, missed.spreads) == (None, {})
    uncounted, at_once = Recording(1, text=[0.5, 1]), Recording(1, text=[1, 1], tokens=9)
    found = summary.summarise([RequestSample(0, 1, uncounted), RequestSample(0, 1, at_once)], 0)
    assert (found.tokens_per_second, list(found.spreads)) == (
        None,
        ["first_token_seconds", "request_seconds"],
    )


def test_the_tables_and_notes(capsys):
    warmup = load_generator.BenchPhase(2, 2, [RequestSample(0, 1, FailedRequest("Cold.")), SAMPLES[0]])
    level = report.level(warmup, load_generator.BenchPhase(2, 8, SAMPLES, client_cpu=0.9), 0.25)
    text.print_report(
        report.BenchReport("http://x/v1", "[m]", "spoken-chat", "p.txt", {"seed": 1}, 0.25, True, [level])
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line.strip("─ ")]
    assert lines == [
        "[m] at http://x/v1: spoken-chat, prompts from p.txt, seed=1, 24000 Hz",
        "Streams Complete Rejected Failed Requests/s Audio s/s Tokens/s",
        "2 2 2 1 0.25 0.75 1.00",
        "Complete responses Streams Median p90 p99 Max",
        "First audio (ms) 2 625 - - 1,000",
        "Real-time factor 2 1.125 - - 2.000",
        "Buffer needed (ms) 2 750 - - 1,500",
        "First token (ms) 2 312 - - 500",
        "Each later token (ms) 2 312.5 - - 500.0",
        "Whole request (ms) 2 2,750 - - 4,000",
        "Streams Gaps with a 250 ms buffer In responses Total (ms) Longest (ms)",
        "2 2 1 of 2 1,500 1,000",
        "p90 needs 10 complete responses, and p99 needs 100; --requests sets how many are sent.",
        "At 2 streams, 2 rejected: Full.",
        "At 2 streams, 1 failed: Cut.",
        "At 2 streams, 1 failed in the warm-up: Cold.",
        "At 2 streams, this command used 90% of a core, which may be the limit.",
        "Interrupted. Requests that were still open are left out, so the last rates may be low.",
    ]


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def speech(data):
    return b"event: speech.audio.delta\n" + event(type="speech.audio.delta", audio=encoded(data))


def chat(modality="text", reason=None, **delta):
    return event(modality=modality, choices=[{"delta": delta, "finish_reason": reason}])


def encoded(data):
    return base64.b64encode(data).decode()


def header(rate, channels=1, extra=b""):
    shape = struct.pack("<IHHIIHH", 16, 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + shape + extra + b"data\xff\xff\xff\xff"


def record(task, pieces, native=False):
    """The first piece comes at 1, the second at 2, and so on."""
    recorder = StreamRecorder(
        workload.build(task, jobs.ServedModel("m", native, [task]), None, [], {}).jobs[0]
    )
    for at, piece in enumerate(pieces, 1):
        recorder.feed(piece, at)
    return recorder.finish(99)


DONE, STOP, CLOSE = event(type="speech.audio.done"), chat(reason="stop"), b"data: [DONE]\n\n"
USAGE = event(choices=[], usage={"completion_tokens": 7})


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2)])
def test_speech_is_timed_at_its_own_rate_and_a_header_is_no_audio(rate, channels):
    second = bytes(2 * channels * rate)
    pieces = [speech(header(rate, channels)), b": alive\n\n", speech(second), speech(second * 2), DONE]
    assert record("speech", pieces) == Recording(99, [(3, 1), (4, 2)], [], None, rate)


def test_a_header_or_an_event_may_be_cut_anywhere():
    data = header(8000, extra=b"LIST\x04\0\0\0INFO") + bytes(4000)
    for cut in range(1, 56):
        assert record("speech", [speech(data[:cut]), speech(data[cut:]), DONE]).audio == [(2, 0.25)]
    stream = (speech(data) + DONE).replace(b"\n", b"\r\n")
    (arrival,) = record("speech", [bytes([byte]) for byte in stream]).audio
    assert arrival == (stream.index(b"}\r\n") + 3, 0.25)


def test_a_spoken_chat_of_either_runtime():
    start = [chat(role="assistant", content=""), chat(reasoning="Hm."), chat(content="Hi.")]
    native = [chat("audio", audio={"data": encoded(bytes(24_000))})] * 2
    assert record("spoken-chat", [*start, *native, STOP, USAGE, CLOSE], native=True) == Recording(
        99, [(4, 0.5), (5, 0.5)], [2, 3], 7, 24_000
    )
    files = [chat("audio", content=encoded(silence(seconds, 44_100))) for seconds in (0.5, 1)]
    assert record("spoken-chat", [*start, *files, chat("audio", "stop", content=""), CLOSE]) == Recording(
        99, [(4, 0.5), (5, 1)], [2, 3], None, 44_100
    )


@pytest.mark.parametrize(
    ("task", "pieces", "cause"),
    [
        ("speech", [speech(silence(0.1))], "ended before the response was complete"),
        ("speech", [speech(silence(0.1)), DONE[:-3]], "ended before the response was complete"),
        ("speech", [speech(silence(0.1)), event(error={"message": "It died."}), DONE], "It died."),
        ("speech", [speech(header(8000)), DONE], "has no audio"),
        ("speech", [speech(bytes(100)), DONE], "sample rate is unknown"),
        ("speech", [speech(header(0) + bytes(5000)), DONE], "sample rate is unknown"),
        ("speech", [event(type="speech.audio.delta", audio="?"), DONE], "not what the API defines"),
        ("chat", [chat(content="a"), CLOSE], "ended before the response was complete"),
        ("chat", [chat(content="a"), STOP], "ended before the response was complete"),
        ("chat", [chat(content="a"), chat(reason="abort"), CLOSE], "the reason 'abort'"),
        ("chat", [STOP, event(error="It died."), CLOSE], "It died."),
        ("chat", [b"data: <html>\n"], "not what the API defines: <html>"),
        ("spoken-chat", [chat(content="a"), STOP, CLOSE], "has no audio"),
        ("spoken-chat", [chat("audio", content=encoded(bytes(60))), STOP, CLOSE], "sample rate is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_a_complete_response_is_recorded(task, pieces, cause):
    with pytest.raises(tasks.BadResponseError, match=cause):
        record(task, pieces)
