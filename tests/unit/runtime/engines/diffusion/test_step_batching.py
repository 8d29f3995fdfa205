"""Requests share the denoiser: in batches, with progress, and with no harm to each other."""

import asyncio
import contextlib
import threading
import weakref

import prometheus_client
import pytest

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import decode, files
from tests.support.diffusion import checkpoints, diffusion_stages
from tests.support.diffusion.diffusion_stages import distance, images, plain
from tests.support.diffusion.step_gate import Gate
from tests.support.runtime.waits import TIMEOUT_SECONDS, until

pytestmark = pytest.mark.models


@pytest.fixture
def gated(serve):
    async def gated(model="klein", **keys):
        pipeline = await serve(diffusion_stages.manifest(checkpoints.path(model), denoiser=keys))
        return pipeline, Gate(pipeline.engine("denoiser"))

    return gated


async def together(pipeline, gate, first, *others):
    """The others come while the first is in its first step."""
    tasks = [asyncio.create_task(images(pipeline, **first))]
    await gate.holding(1)
    for asked in others:
        tasks.append(asyncio.create_task(images(pipeline, **asked)))
        await gate.holding(len(tasks))
    return tasks


def passes():
    labels = {"stage": "denoiser"}
    return prometheus_client.REGISTRY.get_sample_value("omnistage_diffusion_batch_size_count", labels) or 0


@pytest.mark.parametrize(("model", "unguided"), [("klein", {}), ("z_image", {"guidance_scale": 0})])
async def test_requests_join_a_batch_at_any_step_and_keep_their_own_pixels(gated, model, unguided):
    before = passes()
    pipeline, gate = await gated(model)
    assert passes() == before, "the warm-up was counted"
    asked = [{}, {"prompt": "A boat. " * 9, "num_inference_steps": 4}, {"seed": 1}, {"width": 64}]
    tasks = await together(pipeline, gate, *asked)
    gate.let()
    for (made,), each in zip(await asyncio.gather(*tasks), asked, strict=True):
        assert distance(made, plain(model, **each, **unguided)) <= 1
    # The one of another size has the device to itself, once those that came before it are done.
    assert gate.sizes == [1, 3, 3, 2, 1, 1, 1, 1]
    assert passes() == before + 8


async def test_edits_whose_images_lie_differently_share_no_batch(gated):
    pipeline, gate = await gated()
    photos = [
        diffusion_stages.photo(96, 64),
        diffusion_stages.photo(64, 96),
        diffusion_stages.photo(96, 64, seed=1),
    ]
    edits = [{"files": [files.attach(diffusion_stages.png(each), "image", "image")]} for each in photos]
    tasks = await together(pipeline, gate, *edits)
    gate.let()
    for (made,), photo in zip(await asyncio.gather(*tasks), photos, strict=True):
        assert distance(made, plain("klein", image=photo)) <= 1
    assert gate.sizes == [1, 2, 2, 1, 1, 1, 1]


async def test_the_images_of_one_request_are_encoded_once_and_batched_up_to_the_limit(gated):
    pipeline, gate = await gated(max_num_seqs=2)
    encoded = []
    pipeline.engine("encoder").model.pipeline.text_encoder.register_forward_hook(lambda *_: encoded.append(1))
    task = asyncio.create_task(images(pipeline, n=3))
    await gate.holding(2)
    gate.let()
    assert max(map(distance, await task, [plain("klein", seed=seed) for seed in (7, 8, 9)])) <= 1
    assert (len(encoded), max(gate.sizes), sum(gate.sizes)) == (1, 2, 9)


async def test_an_abort_stops_at_the_next_step_and_leaves_its_batch(gated):
    pipeline, gate = await gated()
    doomed, kept = await together(pipeline, gate, {"num_inference_steps": 200}, {"seed": 1})
    gate.let(1)
    await until(lambda: len(gate.sizes) == 2)
    doomed.cancel()
    await until(lambda: "denoiser" in pipeline.ended("aborted"))
    gate.let()
    assert distance((await kept)[0], plain("klein", seed=1)) <= 1
    assert gate.sizes == [1, 2, 1, 1]


async def test_an_abort_while_waiting_costs_no_pass(gated):
    pipeline, gate = await gated()
    kept, doomed = await together(pipeline, gate, {}, {"width": 64})
    gate.let(1)
    await until(lambda: len(gate.sizes) == 2)
    doomed.cancel()
    await until(lambda: "denoiser" in pipeline.ended("aborted"))
    gate.let()
    await kept
    await gate.holding(0)
    assert gate.sizes == [1, 1, 1]


async def test_a_request_that_breaks_its_batch_fails_alone(gated):
    pipeline, gate = await gated()
    kept, doomed = await together(pipeline, gate, {}, {"seed": 1})
    gate.let(1)
    await until(lambda: len(gate.sizes) == 2)
    poison, held, live = [], weakref.WeakSet(), []

    def fault(latents):
        live.append(len(held))
        poison.extend(latents[1:])
        if any(row.equal(poison[0]) for row in latents):
            held.add(activations := latents.clone())
            raise MemoryError(len(activations))

    gate.fault = fault
    gate.let()
    with pytest.raises(RequestError, match="denoiser failed with MemoryError"):
        await doomed
    assert distance((await kept)[0], plain("klein")) == 0
    assert live == [0] * 4, "a failed pass still held its memory during a later one"


async def test_a_full_queue_is_a_429_until_there_is_capacity(gated, monkeypatch):
    monkeypatch.setattr("omnistage_runtime.engines.diffusion.engine.MAX_WAITING", 0)
    pipeline, gate = await gated(max_num_seqs=1)
    (first,) = await together(pipeline, gate, {})
    await until(lambda: pipeline.ended("finished") == {"encoder": 1})
    with pytest.raises(RequestError, match="requests waiting") as refusal:
        await images(pipeline)
    assert refusal.value.status == 429
    gate.let()
    await first
    await until(lambda: not pipeline.active())
    assert len(await images(pipeline)) == 1


async def test_an_aborted_request_keeps_its_place_until_its_files_are_decoded(serve, monkeypatch):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("klein")))
    decoding, release, real = [], threading.Event(), decode.image

    def slowly(file):
        decoding.append(file)
        assert release.wait(TIMEOUT_SECONDS)
        return real(file)

    monkeypatch.setattr(decode, "image", slowly)
    edit = [files.attach(diffusion_stages.png(diffusion_stages.photo()), "image", "image")]
    doomed = asyncio.create_task(images(pipeline, edit))
    await until(lambda: decoding)
    doomed.cancel()
    await until(lambda: "decoder" in pipeline.ended("aborted"))
    kept = asyncio.create_task(images(pipeline, edit))
    await asyncio.sleep(0.3)
    at_once = len(decoding)
    release.set()
    assert (at_once, len(await kept)) == (1, 1)


async def test_a_failed_device_stops_the_stage(gated):
    import torch

    def fault(_):
        raise torch.AcceleratorError("an illegal memory access")

    pipeline, gate = await gated()
    pipeline.engine("denoiser").check()
    gate.fault = fault
    gate.let()
    with pytest.raises(RequestError, match="engine of the stage denoiser died"):
        await images(pipeline)
    with pytest.raises(RuntimeError, match="the device has failed: an illegal"):
        pipeline.engine("denoiser").check()


async def test_an_abort_stops_a_pipeline_that_has_no_batches(serve):
    pipeline = await serve(
        diffusion_stages.manifest(checkpoints.path("stable_diffusion"), diffusion_stages.WHOLE)
    )
    gate = Gate(pipeline.engine("encoder"))
    doomed = asyncio.create_task(images(pipeline, num_inference_steps=200))
    await gate.holding(1)
    doomed.cancel()
    await until(lambda: pipeline.ended("aborted"))
    gate.let()
    await gate.holding(0)
    assert len(gate.sizes) == 1


async def test_progress_comes_with_each_step_and_while_a_request_queues(gated, monkeypatch):
    pipeline, gate = await gated(max_num_seqs=1)
    async with contextlib.aclosing(diffusion_stages.outputs(pipeline, num_inference_steps=4)) as running:
        for share in (0.25, 0.5, 0.75):
            gate.let(1)
            assert (await anext(running)).chunk.meta == {"progress": share}

        monkeypatch.setattr("omnistage_runtime.engines.diffusion.progress.REPEAT_SECONDS", 0.01)
        async with contextlib.aclosing(diffusion_stages.outputs(pipeline)) as queued:
            await anext(queued)
            await until(lambda: pipeline.ended("finished") == {"encoder": 2})
            assert {(await anext(queued)).chunk.meta["progress"] for _ in range(100)} == {0}
        gate.let()
        *_, last, image = [output.chunk async for output in running]
    assert (last.meta, list(image.tensors)) == ({"progress": 1}, ["image"])
