"""Replaces markup in a stream of text, with the same result however the stream is divided into chunks.

A resumed request reads its text again in different chunks, and must find the same sentences. So the scanner
decides nothing while more text could change the decision: it waits while a pattern matches partially. It
never holds back more than `MAX_HELD_CHARS`. A construct that can be longer, such as a think block, is handled
by switching to another `ScannerState`.
"""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping

import regex

from omnistage_runtime.processors.normalization.rules import Match

MAX_HELD_CHARS = 1000
_LOOKBEHIND_CHARS = 16


class MarkupRule:
    """One construct: its pattern, the text that replaces it, and the state that it leads to.

    More text must not be able to change a complete match. So a pattern ends with a delimiter or with a
    positive lookahead, and it looks behind by at most 16 characters. A line break is added at both ends of
    the stream. A replacement that returns None declines the match.
    """

    def __init__(
        self, pattern: str, replacement: str | Callable[[Match], str | None], enters: str | None = None
    ) -> None:
        self.pattern = regex.compile(pattern, regex.DOTALL)
        self.enters = enters
        self._replacement = replacement

    def replace(self, match: Match) -> str | None:
        if isinstance(self._replacement, str):
            return match.expand(self._replacement)
        return self._replacement(match)


class ScannerState:
    """One state of the scanner, such as "inside a code block".

    `rules` are keyed by the first character of their matches. `spoken` says whether plain text is kept in
    this state.
    """

    def __init__(self, rules: Mapping[str, list[MarkupRule]], spoken: bool = True) -> None:
        self.rules = rules
        self.spoken = spoken
        self.first_character = regex.compile(f"[{regex.escape(''.join(rules))}]")


async def scan(
    pieces: AsyncIterable[str], states: Mapping[str, ScannerState], start: str
) -> AsyncIterator[str]:
    """Yield the text with its markup replaced, each part as soon as it is decided."""
    scanner = _Scanner(states, start)
    async for piece in pieces:
        yield scanner.feed(piece, final=False)
    yield scanner.feed("\n", final=True)


class _Scanner:
    def __init__(self, states: Mapping[str, ScannerState], start: str) -> None:
        self._states = states
        self._state = states[start]
        self._text = "\n"
        self._position = len(self._text)

    def feed(self, piece: str, final: bool) -> str:
        """Add a piece of text, and return the output that no later text can change."""
        kept_from = max(0, self._position - _LOOKBEHIND_CHARS)
        self._text = self._text[kept_from:] + piece
        self._position -= kept_from
        output = []
        while found := self._state.first_character.search(self._text, self._position):
            output.append(self._advance(found.start()))
            replaced = self._replace(final)
            if replaced is None:
                return "".join(output)
            output.append(replaced)
        output.append(self._advance(len(self._text)))
        return "".join(output)

    def _advance(self, end: int) -> str:
        """Move past plain text, and return that text if it is spoken."""
        start = self._position
        self._position = end
        return self._text[start:end] if self._state.spoken else ""

    def _replace(self, final: bool) -> str | None:
        """Move past the markup or the single character at the current position, and return its output.

        Return None if more text is needed to decide.
        """
        limit = self._position + MAX_HELD_CHARS
        may_wait = not final and len(self._text) < limit
        for rule in self._state.rules[self._text[self._position]]:
            match = rule.pattern.match(self._text, self._position, limit, partial=may_wait)
            if match is None:
                continue
            if match.partial:
                return None
            replaced = rule.replace(match)
            if replaced is None:
                continue
            self._position = match.end()
            if rule.enters:
                self._state = self._states[rule.enters]
            return replaced
        return self._advance(self._position + 1)
