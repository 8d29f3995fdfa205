"""A real Piper voice, cut in two and decoded in windows, against the voice as it was published."""

import contextlib

import numpy as np
import pytest

from hack import paths
from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Context, registry
from omnistage_runtime.errors import ModelUnavailableError, RequestError, StartError
from tests.support.api import manifests
from tests.support.code2wav import harness
from tests.support.runtime.payloads import stream

pytestmark = pytest.mark.models

ACOUSTIC, CODE2WAV = 2, 3
STEADY = {"noise_scale": 0, "noise_w_scale": 0}
TEXT = "The sky is blue because the air scatters short waves more than long ones."


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def context(stage_id, stage=None, **settings):
    (pipeline,) = loader.load((paths.ROOT / "deploy" / "voice.yaml").read_bytes())
    return Context(
        resolve(pipeline.spec).graph.stages[stage_id].model_copy(update=stage),
        manifests.settings(pipeline.spec, stage_id, "cpu").model_copy(update=settings),
        lambda _: None,
    )


async def generate(context, inputs, **params):
    with contextlib.closing(registry.find(context.stage)(context)) as engine:
        return [chunk async for chunk in engine.generate(params, stream(inputs))]


def joined(chunks):
    return np.concatenate([chunk.tensors["audio"] for chunk in chunks])


async def test_windows_sound_like_the_whole_voice_and_need_their_context_to():
    import piper

    from omnistage_runtime.engines import weights

    (file,) = weights.fetch(context(ACOUSTIC), ["*.onnx", "*.onnx.json"]).glob("*.onnx")
    (whole,) = piper.PiperVoice.load(file).synthesize(
        TEXT, piper.SynthesisConfig(normalize_audio=False, **STEADY)
    )
    codes = await generate(context(ACOUSTIC, default_sampling_params=STEADY), [Chunk(TEXT)])

    windows = await generate(context(CODE2WAV), codes)
    assert len(windows) > 3
    np.testing.assert_allclose(joined(windows), whole.audio_float_array, atol=1e-4)

    blind = await generate(context(CODE2WAV, {"edge": {"codec_right_context_frames": 0}}), codes)
    assert np.abs(joined(blind) - whole.audio_float_array).max() > 0.01


@pytest.mark.parametrize("seed", range(3))
async def test_streamed_and_batched_equals_the_whole_decode_for_any_mix_of_lengths(seed):
    rng = np.random.default_rng(seed)
    (spoken,) = await generate(context(ACOUSTIC, default_sampling_params=STEADY), [Chunk(TEXT)])
    edge_cases = rng.permutation([1, 2, 11, 23, 24, 25, 35, 36, 73]).reshape(3, 3)
    lengths = [*edge_cases, *rng.integers(1, 180, size=(3, 1))]
    requests = [[spoken.tensors["codes"][rng.integers(100) :][:n] for n in request] for request in lengths]
    ramp = [None, [1, 5, 30], None][seed]
    edge = {"decode_batch_max_size": 4, "codec_chunk_frames": [96, 40, 17][seed], "codec_chunk_ramp": ramp}
    stage = context(CODE2WAV, {"edge": edge})
    with contextlib.closing(registry.find(stage.stage)(stage)) as engine:
        shapes = await harness.check_streamed_equals_whole(engine, requests, rng)
        assert engine.codec.layout.context == (11, 11)
    assert max(shape.rows for shape in shapes) > 1


async def test_markup_is_not_read_out_but_multiplication_is():
    marked, plain, unmultiplied = (
        "## A **big** `list`\n***\n* See [[this]]\x01 one.\n2 * 3\n",
        "A big list\nSee this one.\n2 * 3\n",
        "2 3",
    )
    chunks = await generate(
        context(ACOUSTIC, default_sampling_params=STEADY), map(Chunk, (marked, plain, unmultiplied))
    )
    frames = [len(chunk.tensors["codes"]) for chunk in chunks]
    assert frames[:3] == frames[3:6]
    assert frames[5] > frames[6]


async def test_a_seed_repeats_the_sound_and_speed_divides_its_length():
    with contextlib.closing(registry.find(context(ACOUSTIC).stage)(context(ACOUSTIC))) as engine:

        async def codes(**params):
            (chunk,) = [each async for each in engine.generate(params, stream([Chunk(TEXT)]))]
            return chunk.tensors["codes"]

        usual = await codes(seed=-1)
        assert np.array_equal(usual, await codes(seed=-1))
        assert (
            len({each.tobytes() for each in (usual, await codes(seed=1), await codes(), await codes())}) == 4
        )
        for speed in (0.25, 4):
            assert len(await codes(seed=-1, speed=speed)) == pytest.approx(len(usual) / speed, abs=1)
        for language in ("english", "en", "en_US", "en-US"):
            engine.admit({"language": language})
        with pytest.raises(RequestError, match="use one of: English, en, en_US, Auto"):
            engine.admit({"language": "German"})


def test_espeak_neither_breaks_a_sentence_nor_drops_its_end():
    import piper

    from omnistage_runtime.engines.piper import phonemize, split_model

    config = piper.PiperConfig.from_dict(split_model.load(context(ACOUSTIC), "vocoder").config)

    def said(text):
        return ["".join(each) for each in phonemize.utterances(piper.PiperVoice(None, config), text)]

    (whole,) = said("Dr. Smith saw Fig. 2 with J. Doe of the U.S. Army.")
    assert whole.count(".") == 1
    assert said("Well... maybe\u2014not.") == said("Well, maybe, not.")
    for word, count in [("777777 ", 42), ("9", 300), ("漢", 300)]:
        (one,) = said(word)
        ending = one.split()[-1][-3:]
        assert " ".join(said(word * count)).count(ending) == count * one.count(ending)


@pytest.mark.parametrize(
    ("stage", "settings", "kind", "words"),
    [
        ({"edge": {"chunk_frames": 8}}, {}, StartError, "chunk_frames: unknown field.*codec_chunk_frames"),
        ({}, {"engine_args": {"num_threads": 0}}, StartError, "num_threads"),
        ({"model": str(paths.ROOT), "model_subdir": "hack"}, {}, ModelUnavailableError, "0 Piper voices"),
        ({"model_subdir": "xx"}, {}, ModelUnavailableError, "has no files in xx"),
    ],
    ids=["window", "argument", "no voice", "no folder"],
)
async def test_a_wrong_setting_is_named(stage, settings, kind, words):
    with pytest.raises(kind, match=words):
        await generate(context(CODE2WAV, stage, **settings), [])
