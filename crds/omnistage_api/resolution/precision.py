"""Infers the bits for each weight from a checkpoint's name and a quantization method.

A stated width, such as `Int8`, takes precedence over a method's usual width, such as GPTQ's 4 bits. A width
is a number of bits for each weight.
"""

import re
from typing import NamedTuple

FULL = 16
_DEFAULT_QUANTIZED_BITS = 4
"""The bits that are assumed for a quantization method that states no width."""

_WIDTH = re.compile(
    r"""(?<![a-z0-9])(?:
        (?:nv|mx)?(?:fp|int|nf)([2-8])  # fp8, nvfp4, int4
        | w([2-8])a(?:fp)?[0-9]+        # w4a16, w4afp8
        | ([2-8])[-_]?bits?             # 8bit, 4-bit
        | i?q([2-8])(?=_)               # GGUF's q8_0 and q4_k_m
        | bits\W{1,4}([2-8])            # a method's settings, as in {"bits": 8}
    )(?![a-fh-z0-9])""",  # A `g` may follow, for the group size in w4a16g128.
    re.VERBOSE,
)
# Methods that read a checkpoint which is already quantized, and so do not shrink it as they load.
_PREQUANTIZED = re.compile(r"(?<![a-z])(awq|gptq|gguf|auto-?round)(?![a-z])")
_BITSANDBYTES = re.compile(r"(?<![a-z])bnb(?![a-z])")


class Precision(NamedTuple):
    """The bits for each weight in a checkpoint, and in memory."""

    stored: int
    loaded: int
    is_guess: bool = False
    """Whether the checkpoint is quantized, to a width that nothing states."""


def infer(model: str, quantization: str) -> Precision:
    """Return the precision of `model` when it is loaded with the settings `quantization`.

    The caller must pass both in lower case. `quantization` is empty if the stage has no such settings.
    """
    # The account in a hub id says nothing about the checkpoint, but any folder of a path may.
    name = model if model.startswith("/") else model.rpartition("/")[2]
    stated = _stated_bits(name)
    if not stated and _PREQUANTIZED.search(quantization):
        stated = _stated_bits(quantization)
    if stated:
        return Precision(stated, min(stated, _stated_bits(quantization) or stated))
    if _PREQUANTIZED.search(f"{name} {quantization}") or _BITSANDBYTES.search(name):
        return Precision(_DEFAULT_QUANTIZED_BITS, _DEFAULT_QUANTIZED_BITS, is_guess=True)
    if quantization:
        return Precision(FULL, _stated_bits(quantization) or _DEFAULT_QUANTIZED_BITS)
    return Precision(FULL, FULL)


def _stated_bits(text: str) -> int | None:
    """Return the smallest width in the text.

    A larger width may be for the activations or the KV cache.
    """
    return min((int("".join(groups)) for groups in _WIDTH.findall(text)), default=None)
