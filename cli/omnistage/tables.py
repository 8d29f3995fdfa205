"""Aligns columns of text, in the style of `kubectl get`."""

from collections.abc import Sequence


def lines(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a left-aligned table. A table with no rows has no headings either."""
    if not rows:
        return []
    all_rows = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*all_rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in all_rows]
