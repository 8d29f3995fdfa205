"""The manual's pages, and their fenced blocks."""

import re
import textwrap
from typing import NamedTuple

from hack import paths

ALL = [
    *(paths.ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(paths.ROOT.glob("docs/**/*.md")),
]

_FENCED = re.compile(r"^ *(```+|~~~+) *(\w*)[^\n]*\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    """A fenced code block. `place` is its page and line number."""

    place: str
    language: str
    text: str


def name(page):
    """Return the page's path in the repository."""
    return str(page.relative_to(paths.ROOT))


def blocks(page):
    text = page.read_text()
    for found in _FENCED.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(f"{name(page)}:{line}", found[2].lower(), textwrap.dedent(found[3]))


def prose(page):
    """Return the page's text without its code blocks."""
    return _FENCED.sub("", page.read_text())


def shell_lines(page):
    """Yield the page's shell commands, with continuation lines joined and a transcript's output left out."""
    for block in blocks(page):
        lines = block.text.replace("\\\n", " ").splitlines()
        if block.language in ("sh", "bash", "shell"):
            yield from lines
        elif block.language == "console":
            yield from (line[2:] for line in lines if line.startswith("$ "))
