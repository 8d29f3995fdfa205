"""A simple fake codec, and functions that send codes to any Code2Wav engine and collect its audio."""

import asyncio
import itertools

import numpy as np

from omnistage_api import wiring
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Context, Engine, code2wav
from tests.support.runtime.payloads import stream


class Blur(code2wav.Codec):
    """A frame's sound mixes the three frames before it and the two after. Time passes only as it decodes."""

    POISON = 99

    def __init__(self, frame_cost=0.001, **layout):
        usual = {"sample_rate": 20, "frame_samples": 2, "frame_codes": 2, "codebook_size": 100}
        chunks = {"context": (3, 2), "first_chunk_frames": 4, "chunk_frames": 16}
        self.layout = code2wav.Layout(**usual | chunks | layout)
        self.frame_cost, self.now, self.prepared = frame_cost, 0.0, None

    def prepare(self, shapes):
        self.prepared = shapes

    def decode(self, batch):
        codes = np.stack([excerpt.codes for excerpt in batch])
        if (codes == self.POISON).any():
            raise ArithmeticError("poison")
        self.now += self.frame_cost * codes[..., 0].size
        padded = np.pad(codes + 1, ((0, 0), (3, 2), (0, 0)))
        mixed = sum((shift + 1) * padded[:, shift : shift + codes.shape[1]] for shift in range(6))
        return mixed.reshape(len(batch), -1) / 4096


class BlurEngine(code2wav.Code2Wav):
    def __init__(self, context, **options):
        codec = Blur(**options)
        super().__init__(context, codec, clock=lambda: codec.now)


class SlowBlurEngine(BlurEngine):
    """It can keep up with one listener, and not with two."""

    def __init__(self, context):
        super().__init__(context, frame_cost=0.04)


class Talker(Engine):
    """Gives 30 frames. For the text "Wait." it then stays open until `go` is set."""

    def __init__(self, context):
        super().__init__(context)
        self.go = asyncio.Event()

    async def generate(self, params, inputs):
        async for chunk in inputs:
            yield utterance(np.ones((30, 2), int))
            if chunk.text == "Wait.":
                await self.go.wait()


def context(extra=(), model="none", platform="cpu", **engine_args):
    stage = wiring.GraphStage(
        stage_id=1,
        model_stage="code2wav",
        execution_type="llm_generation",
        model=str(model),
        model_revision="main",
        edge=dict(extra),
    )
    settings = wiring.StageSettings(stage_id=1, platform=platform, engine_args=engine_args)
    return Context(stage, settings, lambda _: None)


def utterance(codes, **meta):
    return Chunk(tensors={"codes": codes}, meta=meta)


def whole(codec, utterances):
    return np.concatenate([codec.decode([code2wav.Excerpt(codes, 0, 0)])[0] for codes in utterances])


async def listen(engine, inputs):
    inputs = stream(inputs) if isinstance(inputs, list) else inputs
    return [chunk.tensors["audio"] async for chunk in engine.generate({}, inputs)]


def record(codec):
    """The shapes of the passes that the codec makes from now on."""
    shapes, decode = [], codec.decode

    def recording(batch):
        shapes.append(code2wav.Shape(len(batch), len(batch[0].codes)))
        return decode(batch)

    codec.decode = recording
    return shapes


async def _by_utterance(utterances, _):
    for codes in utterances:
        yield utterance(codes)


async def _as_one_payload(utterances, _):
    yield utterance(np.concatenate(utterances), utterances=[len(codes) for codes in utterances])


async def _in_dribbles(utterances, rng):
    for index, codes in enumerate(utterances):
        cuts = sorted(rng.integers(len(codes) + 1, size=rng.integers(len(codes) + 1)))
        for start, stop in itertools.pairwise([0, *cuts, len(codes)]):
            yield utterance(codes[start] if stop == start + 1 else codes[start:stop], continues=True)
            await asyncio.sleep(0)
        if index + 1 < len(utterances):
            yield utterance(codes[:0])


async def check_streamed_equals_whole(engine, requests, rng, reference=whole):
    """Run the requests, each a list of utterances, side by side. Returns the shapes of the passes."""
    expected = [reference(engine.codec, utterances) for utterances in requests]
    shapes, ways = record(engine.codec), itertools.cycle([_by_utterance, _as_one_payload, _in_dribbles])
    heard = await asyncio.gather(*(listen(engine, next(ways)(utterances, rng)) for utterances in requests))
    for sounds, sound in zip(heard, expected, strict=True):
        np.testing.assert_allclose(np.concatenate(sounds), sound, rtol=0, atol=1e-4)
    return shapes
