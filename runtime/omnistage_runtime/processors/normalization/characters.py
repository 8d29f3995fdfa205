"""Unicode normalization for speech: one spelling for each letter, digit and symbol, and no emoji.

NFKC alone would change meanings. It makes 10³ into 103, and 1½ into a fraction of 11 over 2.
"""

import unicodedata

from omnistage_runtime.processors.normalization.rules import Match, RewriteRules, any_of

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ"
TO_SUPERSCRIPT = str.maketrans("0123456789+-n\u2212", SUPERSCRIPTS + "⁻")

# Without the musical flat, natural and sharp.
_EMOJI = r"\U0001f000-\U0001faff\u2300-\u23ff\u25a0-\u266c\u2670-\u27bf\u2b00-\u2bff"
_EMOJI_OPERATORS = dict(zip("\u2795\u2796\u2715\u2716\u2797", "+\u2212\u00d7\u00d7÷", strict=True))
_INVISIBLE = (
    r"\ufeff\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\u20e3\U000e0020-\U000e007f"
)
_VARIANT_TYPES = ("wide", "narrow", "small", "font", "square", "isolated", "initial", "medial", "final")
_VARIANTS = "".join(rf"\p{{Decomposition_Type={name}}}" for name in _VARIANT_TYPES)
# Latin ligatures, Roman numerals, degrees Celsius and Fahrenheit, and other shapes of Greek letters.
_COMPOUNDS = r"\ufb00-\ufb06\u2160-\u217f\u2103\u2109\u03d1\u03d5\u03f5"
# Chinese and Japanese are written with these, which their voices know as pauses.
_WIDE_PUNCTUATION = r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"


def exponent(superscript: str) -> str:
    """Return superscript characters in the form `^-12`."""
    return "^" + unicodedata.normalize("NFKC", superscript)


def _decomposed(character: Match) -> str:
    """Decompose by one step only, so that the symbol for a square meter keeps its superscript."""
    codes = unicodedata.decomposition(character[0]).split()[1:]
    return "".join(chr(int(code, 16)) for code in codes) or character[0]


_RULES = RewriteRules(
    (rf"[{_INVISIBLE}]", ""),
    (r"\x1b\[[\d;]*m", ""),  # A terminal's colours.
    (r"[\u2460-\u2473]", lambda circled: f" {_decomposed(circled)} "),
    (rf"(?<=\d ?){any_of(_EMOJI_OPERATORS)}(?= ?\d)", lambda operator: _EMOJI_OPERATORS[operator[0]]),
    (rf"[{_EMOJI}]\u200d?", " "),
    (r"(?<=\d)[\u2009\u202f](?=\d{3}\b)", ""),  # Thin spaces group thousands.
    (r"[\s\p{Cc}\p{Cs}]", " "),
    (r"[\u2010\u2011]", "-"),
    (r"(?<=\d)\uff1a(?=\d)", ":"),
    (r"(?<=\d)\uff0c(?=\d{3}\b)", ","),
    # This rule runs twice, because a mathematical letter may decompose to another variant of a Greek letter.
    *[(rf"(?![{_WIDE_PUNCTUATION}])[{_VARIANTS}{_COMPOUNDS}]", _decomposed)] * 2,
)


def normalize(sentence: str) -> str:
    """Return the sentence in NFC, with plain characters for their variants and no emoji or controls."""
    return unicodedata.normalize("NFC", _RULES.apply(sentence))
