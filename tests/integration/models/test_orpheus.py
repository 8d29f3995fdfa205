"""deploy/orpheus.yaml on tiny random weights, against transformers and SNAC's own whole decode."""

import asyncio
import contextlib
import json
import os
import types
from unittest import mock

import numpy as np
import openai
import pytest
import yaml

from hack import paths
from omnistage_api import wiring
from omnistage_runtime.connectors import handshake
from omnistage_runtime.engines import Context
from omnistage_runtime.errors import StartError
from tests.support.code2wav import tiny_snac
from tests.support.orpheus import tiny_orpheus as tiny
from tests.support.runtime import commands, faults, in_process

pytestmark = pytest.mark.models

SENTENCES = ["Hello <laugh> there.", "How are you?"]
NOISE_SEED = 7
ON_A_CPU = {
    "dtype": "float32",
    "enforce_eager": True,
    "distributed_executor_backend": "uni",
    "gpu_memory_utilization": 0.1,
    "kv_cache_memory_bytes": 32 << 20,
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orpheus")
    tiny.write(folder / "talker")
    tiny_snac.write(folder / "snac", codebook_size=tiny.CODEBOOK_SIZE)
    return folder


def manifest(models):
    document = yaml.safe_load((paths.ROOT / "deploy/orpheus.yaml").read_text())
    spec = document["spec"]
    spec["model"], spec["topology"]["stages"][1]["model"] = str(models / "talker"), str(models / "snac")
    spec["placement"] = {"accelerators": [{"platform": "cpu"}]}
    talker, code2wav = spec["deploy"]["stages"]
    talker |= ON_A_CPU
    talker["default_sampling_params"]["temperature"] = 0
    code2wav |= {"noise_seed": NOISE_SEED, "admission": False}
    return document


@pytest.fixture(scope="module")
def url(models):
    (models / "orpheus.json").write_text(json.dumps(manifest(models)))
    with commands.run(models, "orpheus.json", "--platform=cpu") as command:
        yield command.url(600)


def whole_decode(models, frames):
    """The library's own decode, which draws the noise that the stage's seed stands for."""
    import snac
    import torch

    from omnistage_runtime.engines.snac import codec

    model, copy = (snac.SNAC.from_pretrained(str(models / "snac")) for _ in range(2))
    tables = codec.SnacCodec(copy, torch.device("cpu"), NOISE_SEED, graphs=False).noise.values()
    noise = [table[: len(frames)].reshape(1, 1, -1) for table in tables]
    levels = [torch.tensor(frames[:, places]).reshape(1, -1) for places in ([0], [1, 4], [2, 3, 5, 6])]
    with mock.patch("torch.randn", side_effect=noise), torch.inference_mode():
        return model.decode(levels).flatten().numpy()


def expected(models, voice):
    talker, tokenizer, sounds = tiny.load(models / "talker"), tiny.tokenizer(), []
    ending = [tiny.END_TEXT, tiny.END_HUMAN, tiny.START_AI, tiny.START_SPEECH]
    for sentence in SENTENCES:
        said = tiny.say(talker, [tiny.START_HUMAN, *tokenizer.encode(f"{voice}: {sentence}"), *ending])
        frames = (np.array(said[:-1]).reshape(tiny.FRAMES, 7) - tiny.FIRST_CODE) % tiny.CODEBOOK_SIZE
        sounds.append(whole_decode(models, frames))
    return np.concatenate(sounds)


def speak(client, **options):
    fields = {"voice": "alloy", "input": " ".join(SENTENCES), "response_format": "pcm"} | options
    return client.audio.speech.create(model="orpheus", **fields)


def distance(reply, sound):
    return np.abs(np.frombuffer(reply.content, "<i2") / 2**15 - sound).max()


async def test_two_voices_side_by_side_are_the_whole_decode_of_their_tokens(url, models):
    async with in_process.client(url) as client:
        default, leo = await asyncio.gather(speak(client), speak(client, voice="leo"))
    as_tara = expected(models, "tara")
    assert distance(default, as_tara) < 1e-4
    assert distance(leo, expected(models, "leo")) < 1e-4
    assert distance(leo, as_tara) > 0.01


async def test_markup_does_not_reach_the_model(url, models):
    async with in_process.client(url) as client:
        reply = await speak(client, input="<think>Hmm.</think><p>Hello <laugh> there.</p>How <b>are</b> you?")
    assert distance(reply, expected(models, "tara")) < 1e-4


async def test_usage_counts_every_sentence(url):
    async with in_process.client(url) as client:
        reply = await speak(client, stream_format="sse")
    usage = json.loads(reply.text.rpartition("data: ")[2])["usage"]
    assert usage["input_tokens"] == sum(len(f"tara: {sentence}") + 6 for sentence in SENTENCES)
    assert usage["output_tokens"] == len(SENTENCES) * (tiny.FRAMES * 7 + 1)


async def test_what_the_model_cannot_support_is_rejected(url):
    async with in_process.client(url) as client:
        for options, words in [({"voice": "tarah"}, "did you mean 'tara'"), ({"speed": 2}, "only as 1")]:
            with pytest.raises(openai.BadRequestError, match=words) as raised:
                await speak(client, **options)
            assert raised.value.param in options


async def test_one_payload_gives_the_same_sound_as_chunks(models):
    document = manifest(models)
    document["spec"]["deploy"]["async_chunk"] = False
    document["spec"]["topology"]["stages"][0]["engine"] = "tests.support.orpheus.tiny_orpheus.Talker"
    (models / "token").write_text("secret")
    pipeline = in_process.Pipeline(document, handshake.Membership("r1", models / "token"))
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(pipeline.close)
        for name in ("talker", "code2wav"):
            await pipeline.add(name)
        assert distance(await speak(pipeline.client), expected(models, "tara")) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("builder", "voices", "words"),
    [(None, ["tara"], "needs a prompt builder"), ("orpheus_prompt", "tara", "must be a list of names")],
)
def test_a_talker_that_could_not_serve_does_not_load(builder, voices, words):
    from omnistage_runtime.engines.vllm import tokens

    stage = types.SimpleNamespace(custom_process_input_func=builder)
    settings = wiring.StageSettings(stage_id=0, platform="cpu", engine_args={"voices": voices})
    with pytest.raises(StartError, match=words):
        tokens.TokensEngine(Context(stage, settings, print))


@pytest.mark.slow
async def test_speech_is_the_same_though_the_talker_and_the_decoder_die(models):
    (models / "token").write_text("secret")
    pipeline = in_process.Pipeline(manifest(models), handshake.Membership("r1", models / "token"))
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(pipeline.close)
        stack.enter_context(mock.patch.dict(os.environ, commands._ENV))
        for name in ("talker", "code2wav"):
            stack.callback((await pipeline.add(name)).engine.close)
        sound = expected(models, "tara")
        for name, points in (("talker", [10, 60, 100, 130]), ("code2wav", [1, 3])):
            async with faults.killing(pipeline, name, points):
                assert distance(await speak(pipeline.client), sound) < 1e-4
