"""The manifests in deploy/, with the tiny model, through the official client."""

import json

import openai
import pytest

from hack.demo import conversation
from tests.support.diffusion import checkpoints, diffusion_stages
from tests.support.diffusion.diffusion_stages import distance, pixels, plain
from tests.support.runtime import commands

pytestmark = pytest.mark.models

PROMPT = diffusion_stages.ASKED["prompt"]
ASKED = {"model": "image", "prompt": PROMPT, "size": "96x64", "extra_body": {"seed": 7}}
SMOLLM2 = {
    "dtype": "float32",
    "enforce_eager": True,
    "distributed_executor_backend": "uni",
    "gpu_memory_utilization": 0.1,
    "kv_cache_memory_bytes": 128 << 20,
    "max_model_len": 512,
    "default_sampling_params": {"max_tokens": 24, "temperature": 0.8},
}


async def test_generations(serve):
    client = (await serve(diffusion_stages.shipped("image"))).client
    assert (await client.models.retrieve("image")).tasks == ["image"]
    answer = await client.images.generate(**ASKED, n=2)
    for image, seed in zip(answer.data, (7, 8), strict=True):
        assert distance(pixels(image), plain("klein", num_inference_steps=4, seed=seed)) <= 1
        assert image.revised_prompt is None
    with pytest.raises(openai.BadRequestError, match="This pipeline takes a prompt") as refusal:
        await client.images.edit(**ASKED, image=("a.png", diffusion_stages.png(diffusion_stages.photo())))
    assert refusal.value.param == "image"


async def test_edits(serve):
    client = (await serve(diffusion_stages.shipped("image-edit"))).client
    assert (await client.models.list()).data[0].tasks == ["image", "edit"]
    photos = [diffusion_stages.photo(), diffusion_stages.photo(64, 80, seed=1)]
    answer = await client.images.edit(
        **ASKED, image=[("a.png", diffusion_stages.png(each)) for each in photos]
    )
    assert distance(pixels(answer.data[0]), plain("klein", num_inference_steps=4, image=photos)) == 0


@pytest.mark.filterwarnings("ignore:The Sora API")
async def test_seconds_become_frames_and_beat_a_default_for_those(serve):
    defaults = {"fps": 2, "num_frames": 5, "num_inference_steps": 1}
    manifest = diffusion_stages.manifest(
        checkpoints.path("wan"), gives="video", encoder={"default_sampling_params": defaults}
    )
    videos = (await serve(manifest)).client.videos
    video = await videos.create_and_poll(prompt=PROMPT, seconds="4", size="32x32", poll_interval_ms=20)
    assert (video.status, video.num_frames, video.seconds) == ("completed", 9, "4.5")
    for fields, param, words in [
        ({"num_frames": 8}, "num_frames", "it can make 9"),
        ({"num_frames": 5, "seconds": 4}, "num_frames", "4 seconds are 9 frames"),
        ({"extra_params": {"num_frames": 40_001}}, "num_frames", "4096"),
        ({"extra_params": {"n": 2}}, "n", "one video"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words) as refusal:
            await videos.create(prompt=PROMPT, extra_body=fields)
        assert refusal.value.param == param


async def test_a_prompt_builder_may_replace_the_prompt(serve):
    manifest = diffusion_stages.manifest(checkpoints.path("z_image"))
    manifest["spec"]["topology"]["stages"][0] |= {
        "custom_process_input_func": "tests.doubles.processors.for_diffusion",
        "sampling_constraints": {"num_inference_steps": 2},
    }
    client = (await serve(manifest)).client
    (image,) = (
        await client.images.generate(**ASKED | {"extra_body": {"seed": 7, "num_inference_steps": 9}})
    ).data
    assert image.revised_prompt == "a cat"
    assert (
        distance(pixels(image), plain("z_image", prompt="a cat", num_inference_steps=2, guidance_scale=0))
        == 0
    )


@pytest.mark.slow
def test_a_language_model_rewrites_the_prompt(tmp_path):
    manifest = diffusion_stages.shipped("image-rewrite")
    spec = manifest["spec"]
    del spec["stages"]
    spec["placement"] = {"accelerators": [{"platform": "cpu"}]}
    spec["topology"]["stages"][0]["model"] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    spec["deploy"]["stages"][0] |= SMOLLM2
    (tmp_path / "image.json").write_text(json.dumps(manifest))
    with (
        commands.run(tmp_path, "image.json", "--platform=cpu") as command,
        conversation.connect(command.url(600)) as client,
    ):
        first, again = (client.images.generate(**ASKED) for _ in range(2))
        pair = client.images.generate(**ASKED, n=2)
        with pytest.raises(openai.BadRequestError) as refusal:
            client.images.generate(**ASKED | {"prompt": "fox " * 600})
    revised = first.data[0].revised_prompt
    assert revised not in (None, PROMPT)
    assert (again.data, refusal.value.param) == (first.data, "prompt")
    assert [image.revised_prompt for image in pair.data] == [revised] * 2
    assert 0 < first.usage.output_tokens <= 24
    assert distance(pixels(first.data[0]), plain("klein", prompt=revised, num_inference_steps=4)) <= 1
