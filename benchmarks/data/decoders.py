"""Loads Code2Wav engines in this process, on one thread each, and simulates clients that play the audio."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hack import paths
from omnistage_api import Json, wiring
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Context, code2wav, registry
from omnistage_runtime.gateway.observability import playback
from omnistage_runtime.stage import loading


class Playback(NamedTuple):
    """What one client measured: the seconds to its first audio, and the number of gaps."""

    first_audio: float
    gaps: int


def piper_voice() -> Path:
    return min(paths.hub_cache().glob("models--rhasspy--piper-voices/snapshots/*/en/en_US/ljspeech/medium"))


def load(engine: str, model: Path, extra: Json) -> contextlib.closing[code2wav.Code2Wav]:
    """Load and warm up an engine, whose input edge has the settings `extra`."""
    stage = wiring.GraphStage(
        stage_id=1,
        model_stage="code2wav",
        execution_type="llm_generation",
        engine=engine,
        input_type="codes",
        model=str(model),
        model_revision="main",
        edge=extra,
    )
    loaded = registry.find(stage)(
        Context(stage, wiring.StageSettings(stage_id=1, platform="cpu"), lambda _: None)
    )
    assert isinstance(loaded, code2wav.Code2Wav)
    asyncio.run(loading.warm_up(loaded))
    return contextlib.closing(loaded)


async def play(engine: code2wav.Code2Wav, frames: int) -> Playback:
    """Decode one utterance of random codes, and play it from its first audio on, with no initial buffer."""
    began = time.monotonic()
    buffer = playback.PlaybackBuffer(0)
    first_audio = 0.0
    gaps = 0
    async for chunk in engine.generate({}, _codes(engine.codec.layout, frames)):
        now = time.monotonic() - began
        first_audio = first_audio or now
        if buffer.add(len(chunk.tensors["audio"]) / chunk.meta["sample_rate"], now) is not None:
            gaps += 1
    return Playback(first_audio, gaps)


async def _codes(layout: code2wav.Layout, frames: int) -> AsyncIterator[Chunk]:
    rng = np.random.default_rng(0)
    shape = (frames, layout.frame_codes)
    size = layout.codebook_size
    yield Chunk(tensors={"codes": rng.integers(size, size=shape) if size else rng.normal(size=shape)})
