"""SNAC on tiny random weights, decoded in windows and batches, against the library's own whole decode."""

import functools
from unittest import mock

import numpy as np
import pytest

from omnistage_runtime.errors import ModelUnavailableError, StartError
from tests.support.code2wav import harness, tiny_snac
from tests.support.code2wav.harness import listen, utterance
from tests.support.code2wav.snac_reference import library, load, mix

pytestmark = pytest.mark.models
CODES = np.random.default_rng(0).integers(4096, size=(30, 7))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_snac.write(tmp_path_factory.mktemp("snac"))


async def sound(engine):
    return np.concatenate(await listen(engine, [utterance(CODES)]))


@pytest.mark.parametrize("extra", [{}, {"codec_chunk_ramp": [1, 2], "codec_chunk_frames": 5}])
async def test_streamed_and_batched_equals_the_library_s_whole_decode_with_the_noise_on(folder, extra):
    rng = np.random.default_rng(len(extra))
    with load(folder, extra | {"decode_batch_max_size": 4}, noise_seed=7) as engine:
        shapes = await harness.check_streamed_equals_whole(
            engine, mix(rng), rng, functools.partial(library, folder)
        )
        assert engine.model_config == tiny_snac.TINY
    assert max(shape.rows for shape in shapes) > 1


async def test_other_rates_and_codebooks_get_the_context_that_they_need(tmp_path):
    changes = {"decoder_rates": [3, 2], "vq_strides": [2, 1], "noise": False, "depthwise": False}
    rng, order = np.random.default_rng(0), [[0], [1, 2]]
    with load(tiny_snac.write(tmp_path, **changes), {"decode_batch_max_size": 0}) as engine:
        assert engine.codec.layout.context == (12, 12)
        reference = functools.partial(library, tmp_path, order=order)
        await harness.check_streamed_equals_whole(engine, mix(rng, width=3), rng, reference)


@pytest.mark.parametrize("side", ["left", "right"])
async def test_the_context_is_no_longer_than_it_must_be(folder, side):
    with load(folder, {f"codec_{side}_context_frames": 2}, noise_seed=7) as engine:
        assert engine.codec.layout.context == (3, 3)
        assert np.abs(await sound(engine) - harness.whole(engine.codec, [CODES])).max() > 1e-4


async def test_the_noise_follows_the_seed_and_is_fresh_without_one(folder):
    with load(folder, noise_seed=1) as one, load(folder, noise_seed=2) as two, load(folder) as free:
        np.testing.assert_allclose(await sound(one), await sound(one), atol=1e-4)
        assert np.abs(await sound(one) - await sound(two)).max() > 0.1
        # Two utterances draw the same noise once in 1024 times, so ask four.
        assert np.ptp([await sound(free) for _ in range(4)], axis=0).max() > 0.1


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"attn_window_size": 32, "encoder_dim": 4}, "attention"), ({"vq_strides": [4, 3]}, "vq_strides")],
)
def test_a_variant_that_windows_cannot_decode_is_rejected(tmp_path, changes, words):
    with pytest.raises(StartError, match=words):
        load(tiny_snac.write(tmp_path, **changes))


def test_a_folder_that_is_not_snac_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(ModelUnavailableError, match=r"no pytorch_model\.bin"):
        load(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(StartError, match=r"not a SNAC checkpoint.*model_type"):
        load(tmp_path)


def test_a_missing_accelerator_stops_the_stage(folder):
    with (
        mock.patch("torch.accelerator.current_accelerator", return_value=None),
        pytest.raises(StartError, match="no cuda device"),
    ):
        load(folder, platform="cuda")


def test_the_forward_pass_reads_no_value_back_as_graph_capture_demands(folder):
    """A meta tensor has a shape and no values."""
    import snac
    import torch

    from omnistage_runtime.engines.snac import codec as snac_codec

    codec = snac_codec.SnacCodec(snac.SNAC.from_pretrained(str(folder)), torch.device("meta"), None, False)
    codes = torch.zeros((2, 5, 7), dtype=torch.int64, device="meta")
    assert codec._forward(codes, codes.new_zeros(2)).shape == (2, 5 * 2048)
