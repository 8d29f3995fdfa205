"""The form of every error and warning about a manifest: the path of a field, and a message with a remedy."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

MAX_PROBLEMS_OF_A_KIND = 20
"""The maximum number of problems that one check reports. A manifest with more is unlikely to have only typing
mistakes, and each problem may cost a search for the word that was meant."""


class Problem(NamedTuple):
    """An error or a warning about one field of a manifest."""

    path: str
    message: str

    def sentence(self) -> str:
        """Return the problem with a full stop, unless it ends in a question."""
        return str(self) if self.message.endswith("?") else f"{self}."

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class ManifestError(Exception):
    """The error for input that cannot be used. It has every problem found, so one edit can fix them all."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def field_path(steps: Iterable[str | int]) -> str:
    """Return a field's path as people write it, such as `spec.stages[0].name`."""
    parts = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps]
    return "".join(parts).removeprefix(".")


def suggest_or_list(word: str, known: Iterable[str]) -> str:
    """Return the remedy for an unknown word: the known word that is closest to it, or else all of them."""
    known = sorted(known)
    if not known:
        return "none is defined"
    return did_you_mean(word, known) or f"use one of: {', '.join(known)}"


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return a question that suggests the closest known word, or None if none is as similar as `cutoff`."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=cutoff)
    return f"did you mean {by_lower_case[close[0]]!r}?" if close else None
