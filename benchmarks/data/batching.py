"""Code2Wav on one thread: four requests at batch 1 and at batch 4"""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import comparison
from benchmarks.data import decoders
from omnistage_api import Json
from omnistage_runtime.engines import code2wav
from tests.support.code2wav import tiny_snac

REQUESTS = 4
ROUNDS = 4


def measure() -> Iterator[Json]:
    yield from _compare("Piper", "piper_code2wav", decoders.piper_voice(), [24, 48, 96, 96])
    with tempfile.TemporaryDirectory() as folder:
        snac = tiny_snac.write(Path(folder), **tiny_snac.SNAC_24KHZ)
        yield from _compare("SNAC 24 kHz, full size, random weights", "snac_code2wav", snac, [8, 8])


def _compare(codec: str, engine: str, model: Path, chunks: list[int]) -> Iterator[Json]:
    """Compare the two batch sizes. A fixed `codec_chunk_ramp` gives both the same windows."""
    with (
        decoders.load(engine, model, {"codec_chunk_ramp": chunks, "decode_batch_max_size": 1}) as single,
        decoders.load(
            engine, model, {"codec_chunk_ramp": chunks, "decode_batch_max_size": REQUESTS}
        ) as batched,
    ):
        measurements = comparison.alternate(
            {"Batch 1": single, "Batch 4": batched},
            ROUNDS,
            lambda side, _: {"seconds": asyncio.run(_time(side, sum(chunks)))},
        )
    audio_seconds = REQUESTS * sum(chunks) * single.codec.layout.frame_seconds
    return comparison.rows(f"{codec}, {audio_seconds:.1f} s of audio", measurements, {"seconds": None})


async def _time(engine: code2wav.Code2Wav, frames: int) -> float:
    began = time.perf_counter()
    await asyncio.gather(*(decoders.play(engine, frames) for _ in range(REQUESTS)))
    return time.perf_counter() - began
