"""Code2Wav engines in this process, on one thread each, and listeners that time what they give."""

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
from omnistage_runtime.stage import loading


class Heard(NamedTuple):
    first_sound: float
    gaps: int


def piper_voice() -> Path:
    return min(paths.hub_cache().glob("models--rhasspy--piper-voices/snapshots/*/en/en_US/ljspeech/medium"))


def load(engine: str, model: Path, extra: Json) -> contextlib.closing[code2wav.Code2Wav]:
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


async def listen(engine: code2wav.Code2Wav, frames: int) -> Heard:
    """Play one utterance of random codes from its first sound on, with no buffer but what has come."""
    began, first_sound, dry_at, gaps = time.monotonic(), 0.0, 0.0, 0
    async for chunk in engine.generate({}, _codes(engine.codec.layout, frames)):
        now = time.monotonic() - began
        gaps += 0 < dry_at < now
        first_sound = first_sound or now
        dry_at = max(dry_at, now) + len(chunk.tensors["audio"]) / chunk.meta["sample_rate"]
    return Heard(first_sound, gaps)


async def _codes(layout: code2wav.Layout, frames: int) -> AsyncIterator[Chunk]:
    rng, shape = np.random.default_rng(0), (frames, layout.frame_codes)
    size = layout.codebook_size
    yield Chunk(tensors={"codes": rng.integers(size, size=shape) if size else rng.normal(size=shape)})
