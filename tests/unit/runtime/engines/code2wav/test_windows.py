"""The chunk settings, the fixed shapes, and exactness under any of them."""

import asyncio
import contextlib

import numpy as np
import pytest

from omnistage_runtime.engines.code2wav import receptive_field
from omnistage_runtime.engines.code2wav.shapes import GraphShapes
from omnistage_runtime.engines.code2wav.windows import WindowConfig
from omnistage_runtime.errors import StartError
from tests.support.code2wav import harness
from tests.support.code2wav.harness import Blur, BlurEngine, context, listen, utterance


async def chunk_sizes(extra, *lengths):
    with contextlib.closing(BlurEngine(context(extra))) as engine:
        sounds = await listen(engine, [utterance(np.ones((length, 2), int)) for length in lengths])
    return [len(sound) // 2 for sound in sounds]


@pytest.mark.parametrize(
    ("extra", "sizes"),
    [
        ({}, [4, 8, 16, 16, 6]),
        ({"initial_codec_chunk_frames": 0, "codec_chunk_ramp": None}, [4, 8, 16, 16, 6]),
        ({"initial_codec_chunk_frames": 3, "codec_chunk_frames": 20}, [3, 6, 12, 20, 9]),
        ({"initial_codec_chunk_frames": 30}, [16, 16, 16, 2]),
        ({"codec_chunk_ramp": [1, 1, 5], "initial_codec_chunk_frames": 9}, [1, 1, 5, 16, 16, 11]),
        ({"codec_chunk_ramp": "2, 20", "codec_chunk_frames": 10}, [2, 20, 10, 10, 8]),
    ],
)
async def test_chunks_take_the_sizes_that_are_set(extra, sizes):
    assert await chunk_sizes(extra, 50) == sizes


async def test_chunks_go_on_growing_from_one_utterance_to_the_next():
    assert await chunk_sizes({}, 5, 40) == [4, 1, 9, 16, 15]


async def test_windows_read_their_context_where_there_is_any():
    extra = {"codec_chunk_ramp": [10, 10], "codec_left_context_frames": 5, "codec_right_context_frames": 4}
    with contextlib.closing(BlurEngine(context(extra))) as engine:
        shapes = harness.record(engine.codec)
        await listen(engine, [utterance(np.ones((22, 2), int))])
    assert [shape.frames for shape in shapes] == [10 + 4, 5 + 10 + 2, 5 + 2]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"chunk_frames": 8}, "chunk_frames: unknown field.*codec_chunk_frames"),
        ({"codec_chunk_frames": 0}, "codec_chunk_frames"),
        ({"codec_chunk_ramp": [4, 0]}, "codec_chunk_ramp"),
        ({"codec_chunk_ramp": "4;8"}, "codec_chunk_ramp"),
        ({"codec_right_context_frames": -1}, "codec_right_context_frames"),
        ({"decode_batch_max_size": -1}, "decode_batch_max_size"),
    ],
)
def test_a_wrong_setting_is_named(extra, words):
    with pytest.raises(StartError, match=f"In the connector's extra, {words}"):
        BlurEngine(context(extra))


def test_too_little_context_is_warned_of(caplog):
    WindowConfig.parse(Blur().layout, {"codec_left_context_frames": 72})
    assert not caplog.text
    WindowConfig.parse(Blur().layout, {"codec_right_context_frames": 1})
    assert "3 frames before and 2 after" in caplog.text


@pytest.mark.parametrize(
    ("layer", "read"),
    [
        (receptive_field.Convolution(7, 1, 9, 3, transposed=False), (-9, 16)),
        (receptive_field.Convolution(4, 2, 1, 1, transposed=False), (-1, 16)),
        (receptive_field.Convolution(16, 8, 4, 1, transposed=True), (-1, 1)),
    ],
)
def test_a_convolution_s_reach(layer, read):
    assert layer.input_interval(receptive_field.Interval(0, 7)) == read


@pytest.mark.parametrize(
    ("extra", "rows", "frames"),
    [
        ({}, (1, 2, 4, 8), (6, 13, 21)),
        ({"decode_batch_max_size": 6, "codec_chunk_ramp": [1, 20]}, (1, 2, 4, 6), (3, 21, 23, 25)),
        ({"decode_batch_max_size": 0, "codec_chunk_frames": 4}, (1, 2, 4, 8, 16, 32), (6, 9)),
    ],
)
def test_an_accelerator_s_shapes_follow_the_settings(extra, rows, frames):
    assert GraphShapes.fixed(WindowConfig.parse(Blur(accelerated=True).layout, extra)) == (rows, frames)


async def test_on_an_accelerator_only_an_utterance_too_short_to_widen_takes_a_shape_of_its_own():
    requests = [[utterance(np.ones((length, 2), int))] for length in (21, 29, 45, 77, 100)]
    with contextlib.closing(BlurEngine(context(), accelerated=True)) as engine:
        shapes = harness.record(engine.codec)
        await asyncio.gather(*(listen(engine, inputs) for inputs in requests))
        assert shapes[0] == (8, 6)
        assert set(shapes) <= set(engine.codec.prepared)
        await listen(engine, [utterance(np.ones((3, 2), int))])
        assert shapes[-1] == (1, 3)


@pytest.mark.parametrize("seed", range(20))
async def test_streamed_and_batched_equals_whole_under_any_settings(seed):
    rng = np.random.default_rng(seed)
    extra = {
        "initial_codec_chunk_frames": int(rng.integers(6)),
        "codec_chunk_frames": int(rng.integers(1, 20)),
        "codec_chunk_ramp": rng.integers(1, 25, size=rng.integers(3)).tolist(),
        "codec_left_context_frames": int(rng.choice([3, 4, 72])),
        "decode_batch_max_size": int(rng.integers(6)),
    }
    requests = [[rng.integers(99, size=(n, 2)) for n in rng.choice([1, 2, 5, 17, 60], 2)] for _ in range(6)]
    with contextlib.closing(BlurEngine(context(extra), accelerated=seed % 2 == 1)) as engine:
        shapes = await harness.check_streamed_equals_whole(engine, requests, rng)
    assert max(shape.rows for shape in shapes) <= (extra["decode_batch_max_size"] or 8)
