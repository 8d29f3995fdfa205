"""The SNAC engine, and the snac library's own decoding to compare it with."""

import contextlib
from unittest import mock

from tests.support.code2wav.harness import context

ORPHEUS_ORDER = [[0], [1, 4], [2, 3, 5, 6]]


def load(folder, extra=(), **arguments):
    # `make test-newest` collects these tests with neither snac nor PyTorch installed.
    from omnistage_runtime.engines.snac import engine

    return contextlib.closing(engine.SnacCode2WavEngine(context(extra, folder, **arguments)))


def library(folder, codec, utterances, order=ORPHEUS_ORDER):
    """`SNAC.decode` on each utterance, drawing the noise that the codec holds fixed."""
    import snac
    import torch

    model, sounds = snac.SNAC.from_pretrained(str(folder)), []
    for codes in utterances:
        draws = [table[: len(codes)].reshape(1, 1, -1).cpu() for table in codec.noise.values()]
        with mock.patch("torch.randn", side_effect=draws), torch.inference_mode():
            sounds.append(model.decode([torch.tensor(codes[:, level]).reshape(1, -1) for level in order]))
    return torch.cat(sounds, dim=2).numpy().ravel()


def mix(rng, width=7):
    lengths = [[1, 40], [2, 9], [33], [3, 11, 7], *rng.integers(1, 30, size=(3, 2))]
    return [[rng.integers(4096, size=(length, width)) for length in request] for request in lengths]
