"""Code2Wav on one thread: four requests at batch 1 and at batch 4 (the best of three rounds)"""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data import decoders
from omnistage_api import Json
from omnistage_runtime.engines import code2wav
from tests.code2wav import tiny_snac

REQUESTS, ROUNDS = 4, 3


def measure() -> Iterator[Json]:
    yield _compare("Piper", "piper_code2wav", decoders.piper_voice(), [24, 48, 96, 96])
    with tempfile.TemporaryDirectory() as folder:
        snac = tiny_snac.write(Path(folder), **tiny_snac.SNAC_24KHZ)
        yield _compare("SNAC 24 kHz, full size, random weights", "snac_code2wav", snac, [8, 8])


def _compare(codec: str, engine: str, model: Path, chunks: list[int]) -> Json:
    """A ramp keeps the windows the same on both sides."""
    with (
        decoders.load(engine, model, {"codec_chunk_ramp": chunks, "decode_batch_max_size": 1}) as single,
        decoders.load(
            engine, model, {"codec_chunk_ramp": chunks, "decode_batch_max_size": REQUESTS}
        ) as batched,
    ):
        rounds = [
            [asyncio.run(_time(each, sum(chunks))) for each in (single, batched)] for _ in range(ROUNDS)
        ]
    alone, together = map(min, zip(*rounds, strict=True))
    return {
        "Codec": codec,
        "Sound (s)": round(REQUESTS * sum(chunks) * single.codec.layout.frame_seconds, 1),
        "Batch 1 (s)": round(alone, 2),
        "Batch 4 (s)": round(together, 2),
        "Speed-up": f"{alone / together:.2f}x",
    }


async def _time(engine: code2wav.Code2Wav, frames: int) -> float:
    began = time.perf_counter()
    await asyncio.gather(*(decoders.listen(engine, frames) for _ in range(REQUESTS)))
    return time.perf_counter() - began
