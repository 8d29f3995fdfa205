"""Tables of replacements, from which the steps of text normalization are built."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import regex

Match: TypeAlias = regex.Match[str]
Replacement: TypeAlias = str | Callable[[Match], str]


class RewriteRules:
    """Patterns with their replacements. Each is applied to the result of the one before it."""

    def __init__(self, *rows: tuple[str, Replacement]) -> None:
        self._rows = [(regex.compile(pattern), replacement) for pattern, replacement in rows]

    def apply(self, text: str) -> str:
        for pattern, replacement in self._rows:
            text = pattern.sub(replacement, text)
        return text


def any_of(literals: Iterable[str]) -> str:
    """Return a pattern that matches the longest of the literals."""
    longest_first = sorted(literals, key=len, reverse=True)
    return f"(?:{'|'.join(map(regex.escape, longest_first))})"
