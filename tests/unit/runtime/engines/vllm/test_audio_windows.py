"""Cutting a long recording, and reading the times that Whisper writes."""

import numpy as np
import pytest

from omnistage_runtime.chunks import INPUT_SAMPLE_RATE
from omnistage_runtime.engines.vllm import whisper
from omnistage_runtime.engines.vllm.audio_windows import AudioWindow

END, UNTIMED = 200, 300


def test_a_recording_is_cut_in_its_pauses_and_loses_no_sample():
    sound = np.random.default_rng(0).uniform(-1, 1, 90 * INPUT_SAMPLE_RATE + 1)
    for pause in (10, 24.5, 51):
        sound[int(pause * INPUT_SAMPLE_RATE) :][: INPUT_SAMPLE_RATE // 4] /= 100
    windows = AudioWindow(sound).split(30)
    assert [window.start for window in windows[:3]] == pytest.approx([0, 24.625, 51.125], abs=0.03)
    assert [window.seconds <= 30 for window in windows] == [True] * 4
    assert windows[-1].start + windows[-1].seconds == pytest.approx(len(sound) / INPUT_SAMPLE_RATE, abs=1e-9)
    np.testing.assert_array_equal(np.concatenate([window.samples for window in windows]), sound)


def test_no_scrap_is_left_at_the_end():
    fading = np.linspace(1, 0, 30 * INPUT_SAMPLE_RATE + 1)
    assert AudioWindow(fading).split(30)[1].seconds > 2


def test_a_transcript_that_never_ends_is_tried_in_shorter_windows_then_hotter_and_then_no_more():
    pending, kept = [AudioWindow(np.ones(20 * INPUT_SAMPLE_RATE))], []
    while pending:
        window = pending.pop(0)
        pending[:0] = (retries := window.retries(temperature=0))
        kept += [] if retries else [window]
    assert [window.temperature for window in kept] == [0.8, 0.8]
    assert (kept[1].start, kept[1].start + kept[1].seconds) == pytest.approx((kept[0].seconds, 20))


class Letters:
    def convert_tokens_to_ids(self, _):
        return END, END + 1, UNTIMED

    def decode(self, tokens):
        return bytes(tokens).decode()


@pytest.mark.parametrize(
    ("written", "segments", "breaks_off"),
    [
        ([0.5, "a", 2, 2, "b", 4], [(30.5, 32, "a"), (32, 34, "b")], False),
        ([0, "a", 2, 3], [(30, 32, "a")], True),
        ([0, "a", 2, 2, "b"], [(30, 32, "a"), (32, 40, "b")], False),
        (["a"], [(30, 40, "a")], False),
        ([5, "a", 3, 3, "b", 29], [(35, 35, "a"), (35, 40, "b")], False),
        ([], [], False),
    ],
    ids=["whole", "broken off", "no last time", "no times", "out of order", "empty"],
)
def test_every_word_is_in_a_segment_within_its_window(written, segments, breaks_off):
    tokens = [ord(each) if isinstance(each, str) else UNTIMED + 1 + int(each * 50) for each in written]
    steps, vocabulary = (
        [whisper.ScoredToken(token, -1) for token in [*tokens, END]],
        whisper.WhisperVocabulary(Letters()),
    )
    found = vocabulary.segments(steps, offset=30, seconds=10)
    assert [(each["start"], each["end"], each["text"]) for each in found] == segments
    assert vocabulary.ends_with_open_segment(steps) == breaks_off
