"""Makes espeak-ng say the mathematical signs that it would skip, in the language of the voice.

Which signs it skips differs by language, so it is asked. It has a name for each ASCII sign in most languages,
and says it when told to spell. For any other sign, the name in Unicode is better than silence.
"""

import unicodedata

import piper
import regex

from omnistage_runtime.processors.normalization import characters, comparisons
from omnistage_runtime.processors.normalization.rules import RewriteRules

# The embedded commands of espeak-ng that start and end spelling. Users' text has no control characters.
_SPELL = " \x0118Y{}\x01Y "
_AS_ASCII = {"≤": "<=", "≥": ">=", "\u00d7": "*", "÷": "/", "\u2044": "/", "⇒": "=>", "\u2223": "|"}
_SIGN = regex.compile(
    "|".join(
        [
            comparisons.SIGN,
            r"(?<=[\w)] ?)[=^*](?= ?[\w(\u2212-])",
            r"(?<=(?<![\d/])\d+ ?)/(?= ?\d++(?!/))",  # A fraction, but not a date.
            r"(?![\x00-\x7f\u2190-\u21d1])\p{Sm}",  # Single arrows are mostly decoration.
        ]
    )
)
_SUPERSCRIPT = regex.compile(rf"(?<=\d)[{characters.SUPERSCRIPTS}]+")
_DASHES = RewriteRules(
    (r"(?<=^|[\s(^=])-(?=\d)", "\u2212"),
    (r"(?<=\d)\u2013(?=\d)", " \u2013 "),  # A pause, so that a range is not heard as one number.
)
_is_skipped_by_language: dict[tuple[str, str], bool] = {}


def make_audible(voice: piper.PiperVoice, text: str) -> str:
    """Return the text with a name, or a command to spell, for each sign that the voice would skip."""
    if voice.config.phoneme_type != piper.PhonemeType.ESPEAK:
        return text
    text = _SUPERSCRIPT.sub(lambda power: _audible_power(voice, power[0]), text)
    return _SIGN.sub(lambda sign: _audible_sign(voice, sign[0]), _DASHES.apply(text))


def _audible_power(voice: piper.PiperVoice, superscript: str) -> str:
    """Keep a square or a cube in a language that has words for it."""
    if superscript in ("²", "³") and not _is_skipped(voice, superscript):
        return superscript
    return characters.exponent(superscript)


def _audible_sign(voice: piper.PiperVoice, sign: str) -> str:
    if len(sign) == 1 and not _is_skipped(voice, sign):
        return sign
    ascii_signs = _AS_ASCII.get(sign, sign)
    if ascii_signs.isascii():
        return "".join(map(_SPELL.format, ascii_signs))
    return f" {unicodedata.name(sign, '').lower()} "


def _is_skipped(voice: piper.PiperVoice, sign: str) -> bool:
    """Return whether the voice says nothing for a sign, or only the digit of a superscript."""
    key = (voice.config.espeak_voice, sign)
    if key not in _is_skipped_by_language:
        digit = unicodedata.digit(sign, "")
        _is_skipped_by_language[key] = _phonemes(voice, f"2 {sign} 7") == _phonemes(voice, f"2 {digit} 7")
    return _is_skipped_by_language[key]


def _phonemes(voice: piper.PiperVoice, text: str) -> list[str]:
    return [phoneme for part in voice.phonemize(text) for phoneme in part if phoneme.isalpha()]
