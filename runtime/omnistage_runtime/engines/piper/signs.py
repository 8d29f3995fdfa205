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
_SIGN = rf"{comparisons.SIGN}|(?<=[\w)] ?)[=^*](?= ?[\w(\u2212-])|(?<=\d ?)/(?= ?\d)|(?![\x00-\x7f])\p{{Sm}}"
_NOTATION = RewriteRules(
    (rf"(?<=\d)[{characters.SUPERSCRIPTS}]+", lambda power: characters.exponent(power[0])),
    (r"(?<=^|[\s(^=])-(?=\d)", "\u2212"),
    (r"(?<=\d)\u2013(?=\d)", " \u2013 "),
)
_FINDER = regex.compile(_SIGN)
_is_skipped_by_language: dict[tuple[str, str], bool] = {}


def make_audible(voice: piper.PiperVoice, text: str) -> str:
    """Return the text with a name, or a command to spell, for each sign that the voice would skip."""
    if voice.config.phoneme_type != piper.PhonemeType.ESPEAK:
        return text
    return _FINDER.sub(lambda sign: _audible(voice, sign[0]), _NOTATION.apply(text))


def _audible(voice: piper.PiperVoice, sign: str) -> str:
    if len(sign) == 1 and not _is_skipped(voice, sign):
        return sign
    ascii_signs = _AS_ASCII.get(sign, sign)
    if ascii_signs.isascii():
        return "".join(map(_SPELL.format, ascii_signs))
    return f" {unicodedata.name(sign, '').lower()} "


def _is_skipped(voice: piper.PiperVoice, sign: str) -> bool:
    key = (voice.config.espeak_voice, sign)
    if key not in _is_skipped_by_language:
        _is_skipped_by_language[key] = _sounds(voice, f"2 {sign} 7") == _sounds(voice, "2 7")
    return _is_skipped_by_language[key]


def _sounds(voice: piper.PiperVoice, text: str) -> list[str]:
    return [phoneme for part in voice.phonemize(text) for phoneme in part if phoneme.isalpha()]
