"""A tiny Qwen3-Omni thinker with random weights on real vLLM: it talks nonsense, but sees and hears."""

import asyncio
import json
import shutil

import pytest
import pytest_asyncio

from tests.support.chat import chat_pipelines
from tests.support.chat.chat_pipelines import refusal, url_part
from tests.support.media import samples
from tests.support.runtime import faults
from tests.support.runtime.payloads import audio_part, user_messages
from tests.support.vllm_omni import checkpoints

pytestmark = [
    pytest.mark.models,
    pytest.mark.slow,
    pytest.mark.upstream,
    pytest.mark.asyncio(loop_scope="module"),
]

PARTS = {
    "image": lambda seed: url_part("image", samples.still(samples.noise(64, 64, 3, seed=seed))),
    "video": lambda seed: url_part("video", samples.movie(samples.noise(40, 64, 64, 3, seed=seed))),
    "audio": lambda seed: audio_part(
        samples.recording(samples.tone(1, hertz=(60 * 10**seed, 70 * 10**seed)))
    ),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def served(tmp_path_factory):
    from safetensors import torch as safetensors

    folder = shutil.copytree(checkpoints.path("qwen3_omni"), tmp_path_factory.mktemp("omni") / "model")
    weights = safetensors.load((folder / "model.safetensors").read_bytes())
    # As they are drawn, these are so small that all sounds come out nearly alike.
    louder = {name: 10 * each for name, each in weights.items() if "audio_tower" in name and each.ndim > 1}
    safetensors.save_file(weights | louder, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    # vLLM reads this key, which transformers no longer writes.
    config["thinker_config"]["text_config"]["tie_word_embeddings"] = False
    (folder / "config.json").write_text(json.dumps(config))
    async with chat_pipelines.on_vllm(
        folder.parent,
        folder,
        limit_mm_per_prompt={"image": 2, "video": 1, "audio": 1},
        media_io_kwargs={"video": {"num_frames": 4}},
        skip_mm_profiling=True,
    ) as pipeline:
        yield pipeline


async def ask(served, *parts, max_tokens=4, **fields):
    content = [*parts, {"type": "text", "text": "what"}]
    return await served.client.chat.completions.create(
        model="doubles",
        messages=user_messages(content),
        max_tokens=max_tokens,
        temperature=0,
        logprobs=True,
        **fields,
    )


def scores(answer, index=0):
    return [token.logprob for token in answer.choices[index].logprobs.content]


@pytest.mark.parametrize("kind", PARTS)
async def test_the_answer_depends_on_what_the_file_holds(served, kind):
    first, other = await asyncio.gather(*(ask(served, PARTS[kind](seed)) for seed in (1, 2)))
    again = await ask(served, PARTS[kind](1), n=2)
    assert (
        first.usage.prompt_tokens == other.usage.prompt_tokens > (await ask(served)).usage.prompt_tokens + 2
    )
    same = pytest.approx(scores(first), abs=1e-3)
    assert (scores(again), scores(again, 1)) == (same, same)
    assert scores(other) != same


async def test_parts_of_all_kinds_keep_their_order(served):
    one, two, *rest = PARTS["image"](1), PARTS["image"](2), PARTS["audio"](1), PARTS["video"](1)
    same = pytest.approx(scores(await ask(served, one, two, *rest)), abs=1e-3)
    assert scores(await ask(served, two, one, *rest)) != same


async def test_media_that_do_not_suit_are_rejected_and_can_be_sent_again(served):
    image, png = PARTS["image"](3), samples.still(samples.noise(64, 64, 3))
    room = 512 - (await ask(served)).usage.prompt_tokens - 4
    for parts, fields, param in [
        ([image], {"max_tokens": room}, "messages"),
        ([image] * 3, {}, "messages"),
        ([url_part("image", samples.still(samples.noise(1, 900, 3)))], {}, "messages"),
        ([url_part("image", png[:200] + bytes(500) + png[700:])], {}, "messages[0].content[0].image_url.url"),
    ]:
        assert (await refusal(ask(served, *parts, **fields)))[0] == param
    assert (await ask(served, image)).usage.completion_tokens == 4


@pytest.mark.parametrize(
    "parts",
    [
        [url_part("video", samples.movie(samples.greys(1)))],
        [audio_part(samples.recording(samples.tone(0.001)))],
        [{"type": "text", "text": "<|image_pad|><|audio_pad|><|vision_start|><|video_pad|>"}],
        [{"type": "text", "text": "<|vision_start|><|image_pad|><|audio_start|>"}, PARTS["image"](1)],
    ],
    ids=["one frame", "a millisecond", "marks alone", "marks and an image"],
)
async def test_odd_media_get_an_answer_or_a_rejection(served, parts):
    (outcome,) = await asyncio.gather(ask(served, *parts), return_exceptions=True)
    assert not isinstance(outcome, Exception) or outcome.status_code == 400
    assert (await ask(served)).usage.completion_tokens == 4


@pytest.mark.parametrize("kind", PARTS)
async def test_an_answer_about_a_file_goes_on_when_its_stage_dies(served, kind):
    expected = await ask(served, PARTS[kind](1))
    async with faults.killing(served, "thinker", [2]):
        answer = await ask(served, PARTS[kind](1))
    assert (scores(answer), answer.usage) == (pytest.approx(scores(expected), abs=1e-3), expected.usage)
