"""How the serving benchmarks compute delays and gaps from a response."""

import numpy as np
import pytest

from benchmarks.serving import clients, noop_engines, uploads
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.native import audio
from tests.support.runtime.payloads import stream


async def test_a_chunk_s_delay_runs_until_its_last_byte(monkeypatch):
    times = iter([1_000_000_000, 2_000_000_000])
    monkeypatch.setattr(noop_engines.time, "monotonic_ns", lambda: next(times))
    codes = noop_engines.Source(None).generate({}, stream([Chunk(noop_engines.request(2)["input"])]))
    pcm = b"".join(
        [audio.AudioEncoder("pcm").add(chunk) async for chunk in noop_engines.Voice(None).generate({}, codes)]
    )
    response = clients.TimedResponse(0, [(1.5, pcm[:959]), (2.25, pcm[959:960]), (2.5, pcm[960:])])
    assert np.array_equal(noop_engines.timings(response, 2), [[1, 2], [2.25, 2.5]])
    with pytest.raises(RuntimeError, match="2 chunks came where 3"):
        noop_engines.timings(response, 3)


@pytest.mark.parametrize(("second_piece_at", "gaps"), [(2.04, 0), (2.06, 1)])
def test_a_gap_is_audio_that_comes_after_the_buffer_has_run_out(second_piece_at, gaps):
    one_second = bytes(12_000)
    assert uploads.gaps(clients.TimedResponse(0, [(1, one_second), (second_piece_at, one_second)])) == gaps
