"""One shape for every mistake in a manifest: the field's path, and what to do about it."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    path: str
    message: str

    def sentence(self) -> str:
        """Return the problem with a full stop, unless it ends in a question."""
        return str(self) if self.message.endswith("?") else f"{self}."

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class ManifestError(Exception):
    """The input cannot be used. Holds every problem found, so that one edit can mend them all."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def field_path(steps: Iterable[str | int]) -> str:
    """A field's place as people write it, such as `spec.stages[0].name`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def suggest_or_list(word: str, known: Iterable[str]) -> str:
    """The remedy for a word that is not among the known ones."""
    known = sorted(known)
    return did_you_mean(word, known) or (f"use one of: {', '.join(known)}" if known else "none is defined")


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_folded, n=1, cutoff=cutoff)
    return f"did you mean {by_folded[close[0]]!r}?" if close else None
