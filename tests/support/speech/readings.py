"""Scores speech against labelled readings, by the phonemes that espeak-ng makes of both."""

import itertools
import pathlib
import re

from omnistage_runtime.processors import spoken
from tests.support.runtime.payloads import stream

# Stress, pauses, weak vowels and linking sounds vary with punctuation, and do not change the words.
_SAME_SOUND = str.maketrans(
    "\u027e\u0250\u1d7b\u026a\u028c\u028a\u025a\u025c",
    "t" + "\u0259" * 7,
    '\u02c8\u02cc\u02d0\u02b2\u0279 .,;:!?()"-',
)


def labelled(name):
    """Return each text of a set with the readings that are right for it."""
    lines = (pathlib.Path(__file__).parent / f"{name}.txt").read_text().splitlines()
    pairs = [line.rsplit(" => ", 1) for line in lines if not line.startswith("# ")]
    return [(text, _alternatives(label)) for text, label in pairs]


def _alternatives(label):
    choices = [part.split("|") for part in re.split("[{}]", label)]
    return ["".join(parts) for parts in itertools.product(*choices)]


def voice(language="en-us"):
    """Return a Piper voice that has no model, and makes only phonemes."""
    import piper

    return piper.PiperVoice(None, piper.PiperConfig(0, 1, 22050, language, {}, piper.PhonemeType.ESPEAK))


def _comparable(utterances):
    return "".join(itertools.chain(*utterances)).translate(_SAME_SOUND)


def verbatim(text, language="en-us"):
    """Return the phonemes of a text with no normalization."""
    return _comparable(voice(language).phonemize(text))


async def normalized(text, language="en-us"):
    """Return the phonemes that the Piper engine makes of a text."""
    from omnistage_runtime.engines.piper import phonemize

    sentences = [sentence async for sentence in spoken.split(stream([text]))]
    return _comparable(
        part for sentence in sentences for part in phonemize.utterances(voice(language), sentence)
    )
