"""What an unquoted YAML scalar means to `kubectl`, and to vLLM-Omni.

A manifest must mean the same to `omnistage run` as to a cluster, so it is read by kubectl's rules. A deploy
file is read by vLLM-Omni's rules, which are PyYAML's rules without dates, and with floats such as `1e-5`.
"""

import math
import re

import yaml

Scalar = str | int | float | bool | None

EXACT_LIMIT = 1 << 53
"""A plain `kubectl apply` passes numbers through 64-bit floats, which round whole numbers of this size or
larger."""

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
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_VLLM_OMNI_FLOAT = re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.[0-9_]*)?[eE][-+]?[0-9]+")
_INT64 = 1 << 63
_MAX_NUMBER_LENGTH = 1000

TYPED_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "null"))


def read(text: str) -> Scalar:
    """Return what kubectl makes of the text. As it sends JSON, `2.0` arrives as `2`."""
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    digits = text.replace("_", "") if text[0] in "+-0123456789" else text
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(digits):
            whole = int(digits, base)
            return whole if abs(whole) < _INT64 else float(whole)
    if _FLOAT.fullmatch(digits):
        number = float(digits)
        if math.isfinite(number):
            return int(number) if number.is_integer() and abs(number) < _INT64 else number
    return text


def read_as_vllm_omni(text: str) -> Scalar:
    """Return what vLLM-Omni makes of the text."""
    if _VLLM_OMNI_FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    loader = yaml.SafeLoader("")
    tag = loader.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    if tag not in TYPED_TAGS or len(text) > _MAX_NUMBER_LENGTH:
        return text
    try:
        value: Scalar = loader.construct_document(yaml.ScalarNode(tag, text))
    except (OverflowError, ValueError):
        return text
    return value


def as_text(value: int | float) -> str:
    """Return a number or a boolean as text, for a field that expects text."""
    return str(value).lower()
