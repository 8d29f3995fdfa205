"""A second decoder takes a stream up at the mark of any sound that the first one gave."""

import asyncio
import contextlib
import dataclasses

import numpy as np
import pytest

from omnistage_runtime import resuming
from omnistage_runtime.chunks import Mark
from tests.support.code2wav import harness, tiny_snac
from tests.support.runtime.payloads import stream


def by_utterance(utterances):
    return [*map(harness.utterance, utterances)]


def as_one_payload(utterances):
    return [harness.utterance(np.concatenate(utterances), utterances=[*map(len, utterances)])]


def by_frame(utterances):
    return [
        harness.utterance(frame, continues=number < len(codes))
        for codes in utterances
        for number, frame in enumerate(codes, 1)
    ]


def numbered(chunks):
    return [dataclasses.replace(each, mark=Mark(None, chunks=n)) for n, each in enumerate(chunks, 1)]


async def after(engine, inputs, mark):
    rest = stream(inputs[mark.after.chunks if mark.after else 0 :])
    return [chunk async for chunk in engine.take_up({}, rest, resuming.Past(resuming.EmittedChunks(), mark))]


def joined(chunks):
    return np.concatenate([[], *(chunk.tensors["audio"] for chunk in chunks)])


@pytest.fixture
def engine():
    with contextlib.closing(harness.BlurEngine(harness.context())) as engine:
        yield engine


@pytest.mark.parametrize("cut", [by_utterance, as_one_payload, by_frame])
async def test_no_sample_is_lost_or_repeated_and_none_is_decoded_again(engine, cut):
    rng = np.random.default_rng(0)
    inputs = numbered(cut([rng.integers(90, size=(frames, 2)) for frames in (40, 1, 100, 17)]))
    sounds = [chunk async for chunk in engine.generate({}, stream(inputs))]
    passes = harness.record(engine.codec)
    for heard, last in enumerate(sounds, 1):
        passes.clear()
        rest = await after(engine, inputs, last.mark)
        np.testing.assert_array_equal(joined(rest), joined(sounds[heard:]))
        assert len(passes) == len(rest)
        # A mark from a resumed stream is as good as any.
        if rest:
            np.testing.assert_array_equal(joined(await after(engine, inputs, rest[0].mark)), joined(rest[1:]))


async def test_a_resumed_stream_goes_before_new_ones_that_came_first():
    inputs, order = by_utterance([np.ones((40, 2), int)]), []

    async def listen(name, chunks):
        async for _ in chunks:
            order.append(name)

    with contextlib.closing(harness.BlurEngine(harness.context({"decode_batch_max_size": 1}))) as engine:
        first, *_ = [chunk async for chunk in engine.generate({}, stream(inputs))]
        await asyncio.gather(
            *(listen("new", engine.generate({}, stream(inputs))) for _ in range(3)),
            listen(
                "resumed",
                engine.take_up({}, stream(inputs), resuming.Past(resuming.EmittedChunks(), first.mark)),
            ),
        )
    assert order[0] == "resumed"


@pytest.mark.parametrize("change", [lambda codes: codes[:2], lambda codes: np.roll(codes, 1, 0)])
async def test_other_codes_than_those_that_were_played_fail_the_stream(engine, change):
    codes = np.arange(80).reshape(40, 2)
    first, *_ = [chunk async for chunk in engine.generate({}, stream(by_utterance([codes])))]
    with pytest.raises(resuming.MismatchError):
        await after(engine, by_utterance([change(codes)]), first.mark)


@pytest.mark.models
async def test_snac_s_random_noise_goes_on_where_it_was(tmp_path):
    from omnistage_runtime.engines.snac import engine as snac_engine

    inputs = by_utterance([np.random.default_rng(0).integers(4096, size=(40, 7))])
    context = harness.context(model=tiny_snac.write(tmp_path))
    with contextlib.closing(snac_engine.SnacCode2WavEngine(context)) as engine:
        first, *rest = [chunk async for chunk in engine.generate({}, stream(inputs))]
        np.testing.assert_allclose(joined(await after(engine, inputs, first.mark)), joined(rest), atol=1e-4)
        assert (
            np.abs(np.concatenate(await harness.listen(engine, inputs)) - joined([first, *rest])).max() > 1e-3
        )
