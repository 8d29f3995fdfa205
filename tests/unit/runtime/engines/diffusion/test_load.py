"""What a diffusion stage says of its own work."""

import asyncio

import pytest

from tests.support.diffusion import checkpoints, diffusion_stages
from tests.support.diffusion.step_gate import Gate
from tests.support.runtime.waits import until

pytestmark = pytest.mark.models


async def test_only_the_stage_with_the_queue_is_busy_and_blocks_are_progress(serve):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("klein"), denoiser={"max_num_seqs": 1}))
    encoder, denoiser, decoder = engines = [pipeline.engine(name) for name in diffusion_stages.SPLIT]
    gate, before = Gate(denoiser), [engine.steps for engine in engines]
    asking = asyncio.gather(*(diffusion_stages.images(pipeline, num_inference_steps=1) for _ in range(3)))
    await until(lambda: denoiser.meter.waiting == 2 and not encoder.meter.busy)
    assert (denoiser.meter.busy, decoder.meter.busy, decoder.meter.waiting) == (1, 0, 0)
    gate.let()
    await asking
    assert [engine.meter.busy for engine in engines] == [0, 0, 0]
    assert all(engine.steps - steps > 2 * 3 for engine, steps in zip(engines, before, strict=True))
