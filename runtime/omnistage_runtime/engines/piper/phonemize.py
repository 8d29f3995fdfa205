"""Turns a sentence into Piper's phonemes, and works around the cases in which espeak-ng would lose text."""

import re
from collections.abc import Iterator

import piper

from omnistage_runtime.engines.piper import math_symbols
from omnistage_runtime.processors import english

# espeak-ng drops the rest of a clause after about 1,000 phonemes, and the rest of a word after 200.
_MAX_PHONEMES = 700
_LONG_NUMBER = re.compile(r"\d{16,}")
# espeak-ng ends a clause at an ellipsis or a dash, and Piper then joins the words on both sides without a
# space.
_PAUSE = re.compile(r"\s*(?:\.{2,}|[\u2026\u2014]|\s[\u2013-]+\s(?!\d))\s*(?=\w)")
# In English, espeak-ng reads the letter A as an article, and says "roman four" for IV. Hyphens make it spell
# the letters.
_LETTER_A = re.compile(r"\bA(?= (?:is|plus|minus|times|equals|divided|squared|cubed|sub|to the power)\b)")
_ROMAN_LETTERS = re.compile(r"\b(?:[IVX]{2,}|i[ivx]|vi+|x[ivx]+)\b")


def utterances(voice: piper.PiperVoice, sentence: str) -> list[list[str]]:
    """Return the phonemes of a sentence, as one utterance, or as several if the sentence is very long."""
    if voice.config.espeak_voice.startswith("en"):
        sentence = english.normalize(sentence)
        sentence = _LETTER_A.sub("A-", sentence)
        sentence = _ROMAN_LETTERS.sub(lambda letters: "-".join(letters[0].upper()), sentence)
    sentence = _PAUSE.sub(", ", sentence)
    sentence = _LONG_NUMBER.sub(lambda digits: " ".join(digits[0]), sentence)
    return [phonemes for phonemes in _split_to_fit(voice, sentence) if phonemes]


def _split_to_fit(voice: piper.PiperVoice, text: str) -> Iterator[list[str]]:
    phonemes = _joined(voice.phonemize(math_symbols.make_audible(voice, text)))
    if len(phonemes) <= _MAX_PHONEMES:
        yield phonemes
        return
    middle = len(text) // 2
    cut = text.rfind(" ", middle // 2, middle) + 1 or middle
    yield from _split_to_fit(voice, text[:cut])
    yield from _split_to_fit(voice, text[cut:])


def _joined(parts: list[list[str]]) -> list[str]:
    """Join the parts that espeak-ng has split as sentences. It splits even at the period in "Dr. Who"."""
    joined: list[str] = []
    for part in parts:
        if joined[-1:] == ["."]:
            joined.pop()
        joined += [" ", *part] if joined else part
    return joined
