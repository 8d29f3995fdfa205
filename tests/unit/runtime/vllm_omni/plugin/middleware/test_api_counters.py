"""Which audio chunks the head counts as late."""

import pytest

from omnistage_runtime.vllm_omni.plugin.middleware import api_counters


@pytest.mark.parametrize(
    ("arrivals", "late"),
    [([0, 0.5, 1, 1.5], 0), ([0, 3, 6, 9], 3), ([0, 0.1, 0.2, 3], 0)],
    ids=["a short first chunk", "slower than sound", "a pause within the slack"],
)
def test_a_chunk_is_late_only_if_the_cell_is_slower_than_its_client(arrivals, late):
    counts = api_counters.ApiCounters()
    counts.record_playback(arrivals, [16, 400, 400, 400], samples_per_second=100)
    assert (counts.audio_chunks, counts.late_audio_chunks) == (3, late)
