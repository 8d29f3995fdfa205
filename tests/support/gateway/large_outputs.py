"""A pipeline of doubles that serves every route, and makes responses as large as it is asked to."""

import numpy as np

from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk
from tests.doubles import pictures
from tests.support.audio import doubles
from tests.support.runtime import all_routes


class NoRequestLog:
    """Keeps no request's parameters, which may be huge."""

    def admit(self, params):
        pass


class LongText(NoRequestLog, all_routes.Thinker):
    """Gives each choice `max_tokens` words, with as many alternatives as `logprobs` asks for."""

    def resumption(self, params):
        return resuming.Way.CONTINUE

    async def generate(self, params, inputs):
        async for _ in inputs:
            pass
        sampling = params["sampling"]
        alternatives = [
            {"token": f" rival{n}", "logprob": -n / 7} for n in range(sampling.get("logprobs", 0))
        ]
        scores = (
            {"logprobs": [{"token": " word", "logprob": -0.1, "top_logprobs": alternatives}]}
            if alternatives
            else {}
        )
        for _ in range(sampling.get("max_tokens", 1)):
            for index in range(params.get("n", 1)):
                yield Chunk(" long", meta=scores | {"index": index})


class LongAudio(NoRequestLog, doubles.Choir):
    """Holds the word "long" for 4 s, so that few chunks make much audio."""

    def make(self, params, word, place):
        speed = params.get("speed", 1) / (40 if word == "long" else 1)
        return super().make(params | {"speed": speed}, word, place)


class NoisePainter(NoRequestLog, pictures.Painter):
    """Paints what no format can compress."""

    async def results(self, params, size, revised):
        for index in range(params["n"]):
            pixels = np.random.default_rng(index).integers(0, 256, (size[1], size[0], 3), np.uint8)
            yield Chunk(tensors={"image": pixels})


class Reader(NoRequestLog, pictures.Reader):
    pass


class Filmer(NoRequestLog, pictures.Filmer):
    pass


def manifest():
    return all_routes.manifest(
        thinker=LongText, voice=LongAudio, reader=Reader, painter=NoisePainter, filmer=Filmer
    )
