"""What a diffusion stage says of its own work."""

import asyncio

import pytest

from tests.support.diffusion import checkpoints, support
from tests.support.runtime.waits import until
from tests.unit.runtime.engines.diffusion.test_step_batching import Gate

pytestmark = pytest.mark.models


async def test_only_the_stage_with_the_queue_is_busy_and_blocks_are_progress(serve):
    pipeline = await serve(support.manifest(checkpoints.path("klein"), denoiser={"max_num_seqs": 1}))
    encoder, denoiser, decoder = engines = [pipeline.engine(name) for name in support.SPLIT]
    gate, before = Gate(denoiser), [engine.steps for engine in engines]
    asking = asyncio.gather(*(support.images(pipeline, num_inference_steps=1) for _ in range(3)))
    await until(lambda: denoiser.meter.waiting == 2 and not encoder.meter.busy)
    assert (denoiser.meter.busy, decoder.meter.busy, decoder.meter.waiting) == (1, 0, 0)
    gate.let()
    await asking
    assert [engine.meter.busy for engine in engines] == [0, 0, 0]
    assert all(engine.steps - steps > 2 * 3 for engine, steps in zip(engines, before, strict=True))
