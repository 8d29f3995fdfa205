"""As transformers initialises it, a Code2Wav decodes everything to silence, and any two answers are equal."""

import torch


def make_audible(vocoder, codebooks, codes):
    """Scales the weights so that the signal survives every layer, and ends well inside 16 bits."""
    for name, weight in vocoder.named_parameters():
        if "embedding" in name:
            weight.normal_()
        elif weight.ndim > 1:
            weight.normal_(std=0.8 / weight[0].numel() ** 0.5)
    sound = vocoder(torch.randint(codes, (1, codebooks, 10)))
    vocoder.decoder[-1].conv.weight.mul_(0.1 / sound.std())
