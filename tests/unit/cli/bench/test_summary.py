"""From recordings to latencies, gaps and rates, and from those to the printed tables."""

import random

import pytest

from omnistage.bench import load_generator, report, summary, text
from omnistage.bench.recording import AudioArrival, Recording
from omnistage.bench.summary import FailedRequest, GapSummary, Percentiles, RequestSample
from omnistage_runtime.gateway.observability import playback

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
