"""SNAC on a device, with tiny random weights: its batches, and the graphs that CUDA and ROCm replay."""

import functools
from unittest import mock

import numpy as np
import pytest

from omnistage_runtime.engines import code2wav
from omnistage_runtime.engines.code2wav.shapes import GraphShapes
from omnistage_runtime.engines.code2wav.windows import WindowConfig
from tests.support.code2wav import harness, tiny_snac
from tests.support.code2wav.snac_reference import library, load, mix

EXTRA = {"decode_batch_max_size": 4}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_snac.write(tmp_path_factory.mktemp("snac"))


@pytest.fixture
def replays(torch):
    """Counts them, and lets them happen."""
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as spy:
        yield spy


def batch(rng, rows, frames):
    """Each row has codes of its own, and a place of its own in the noise."""
    codes = rng.integers(4096, size=(rows, frames, 7))
    return [code2wav.Excerpt(row, int(rng.integers(2000)), 0) for row in codes]


def assert_as_on_the_cpu(folder, batches, sounds):
    with load(folder, noise_seed=7) as reference:
        for excerpts, sound in zip(batches, sounds, strict=True):
            alone = [reference.codec.decode([excerpt])[0] for excerpt in excerpts]
            np.testing.assert_allclose(sound, alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("eager", [False, True], ids=["default", "enforce_eager"])
async def test_streams_that_share_batches_get_the_library_s_sound(folder, device, replays, eager):
    rng, reference = np.random.default_rng(0), functools.partial(library, folder)
    with load(folder, EXTRA, platform=device.type, noise_seed=7, enforce_eager=eager) as engine:
        assert {table.device.type for table in engine.codec.noise.values()} == {device.type}
        shapes = await harness.check_streamed_equals_whole(engine, mix(rng), rng, reference)
    assert max(shape.rows for shape in shapes) > 1
    assert replays.called == (device.type == "cuda" and not eager)


def test_every_fixed_shape_decodes_fresh_input_in_any_order(folder, device, replays):
    """The graphs share their memory, so a sound is looked at only after all of them have run, twice."""
    rng = np.random.default_rng(1)
    with load(folder, EXTRA, platform=device.type, noise_seed=7) as engine:
        shapes = GraphShapes.fixed(WindowConfig.parse(engine.codec.layout, EXTRA)).combinations()
        batches = [batch(rng, *shape) for shape in rng.permutation(shapes * 2)]
        replays.reset_mock()
        sounds = [engine.codec.decode(excerpts) for excerpts in batches]
    assert {shape.rows for shape in shapes} == {1, 2, 4}
    assert replays.call_count == (len(batches) if device.type == "cuda" else 0)
    assert_as_on_the_cpu(folder, batches, sounds)


def test_a_shape_that_has_no_graph_is_decoded_without_one(folder, device, replays):
    excerpts = batch(np.random.default_rng(2), rows=3, frames=5)
    with load(folder, EXTRA, platform=device.type, noise_seed=7) as engine:
        replays.reset_mock()
        sound = engine.codec.decode(excerpts)
    assert not replays.called
    assert_as_on_the_cpu(folder, [excerpts], [sound])
