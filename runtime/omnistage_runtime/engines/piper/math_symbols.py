"""Makes espeak-ng speak the mathematical symbols that it would skip, in the language of the voice.

The symbols that espeak-ng skips differ by language, so each symbol is tested with the voice. In most
languages, espeak-ng has a name for each ASCII symbol, and says that name when it is told to spell. Any other
symbol is replaced with its Unicode name, which is better than silence.
"""

import unicodedata

import piper
import regex

from omnistage_runtime.processors.normalization import characters, comparisons
from omnistage_runtime.processors.normalization.rules import RewriteRules

# The embedded commands of espeak-ng that start and end spelling. Users' text has no control characters.
_SPELL = " \x0118Y{}\x01Y "
_AS_ASCII = {"≤": "<=", "≥": ">=", "\u00d7": "*", "÷": "/", "\u2044": "/", "⇒": "=>", "\u2223": "|"}
_SYMBOL = regex.compile(
    "|".join(
        [
            comparisons.SYMBOL,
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
    """Return the text with a name, or a command to spell, for each symbol that the voice would skip."""
    if voice.config.phoneme_type != piper.PhonemeType.ESPEAK:
        return text
    text = _SUPERSCRIPT.sub(lambda power: _audible_power(voice, power[0]), text)
    return _SYMBOL.sub(lambda symbol: _audible_symbol(voice, symbol[0]), _DASHES.apply(text))


def _audible_power(voice: piper.PiperVoice, superscript: str) -> str:
    """Rewrite a superscript as `^n`. Keep ² and ³ if the voice's language has words for them."""
    if superscript in ("²", "³") and not _is_skipped(voice, superscript):
        return superscript
    return characters.exponent(superscript)


def _audible_symbol(voice: piper.PiperVoice, symbol: str) -> str:
    if len(symbol) == 1 and not _is_skipped(voice, symbol):
        return symbol
    ascii_symbols = _AS_ASCII.get(symbol, symbol)
    if ascii_symbols.isascii():
        return "".join(map(_SPELL.format, ascii_symbols))
    return f" {unicodedata.name(symbol, '').lower()} "


def _is_skipped(voice: piper.PiperVoice, symbol: str) -> bool:
    """Return whether the voice says nothing for a symbol, or only the digit of a superscript."""
    key = (voice.config.espeak_voice, symbol)
    if key not in _is_skipped_by_language:
        digit = unicodedata.digit(symbol, "")
        _is_skipped_by_language[key] = _phonemes(voice, f"2 {symbol} 7") == _phonemes(voice, f"2 {digit} 7")
    return _is_skipped_by_language[key]


def _phonemes(voice: piper.PiperVoice, text: str) -> list[str]:
    return [phoneme for part in voice.phonemize(text) for phoneme in part if phoneme.isalpha()]
