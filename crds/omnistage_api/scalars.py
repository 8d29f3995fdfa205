"""What an unquoted YAML scalar means to `kubectl`.

PyYAML differs: it has dates and base 60, and lacks `y`, `n` and `1e-5`. A manifest must mean the same to
`omnistage run` as to a cluster, so these are kubectl's rules. As it sends JSON, `2.0` arrives as `2`.
"""

import math
import re

Scalar = str | int | float | bool | None

_MEANINGS = {"y yes true on": True, "n no false off": False, "null ~": None}
_WORDS: dict[str, bool | None] = {"": None} | {
    spelling: meaning
    for words, meaning in _MEANINGS.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGERS = (
    (re.compile(r"[-+]?0[xX][0-9a-fA-F]{1,16}"), 16),
    (re.compile(r"[-+]?0[oO]?[0-7]{1,22}"), 8),
    (re.compile(r"[-+]?0[bB][01]{1,64}"), 2),
    (re.compile(r"[-+]?[0-9]{1,19}"), 10),
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INT64 = 1 << 63


def read(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "") if text[0] in "+-0123456789" else text
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(digits):
            whole = int(digits, base)
            return whole if abs(whole) < _INT64 else float(whole)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < _INT64 else number
    return text


def as_text(value: int | float) -> str:
    """A number or a boolean, where a field means its text."""
    return str(value).lower()
