"""Reads the files that commands are given, and puts the file's name before each problem."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from omnistage.failures import INVALID, CommandError
from omnistage_api import documents
from omnistage_api.errors import ManifestError

_Parsed = TypeVar("_Parsed")


def read(name: str, parse: Callable[[bytes], _Parsed], limit: int = documents.MAX_BYTES) -> _Parsed:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise CommandError(f"{name}: {error.strerror}", INVALID) from None
    if len(data) > limit:
        raise CommandError(f"{name}: the file is larger than {limit >> 20} MiB", INVALID)
    try:
        return parse(data)
    except ManifestError as error:
        raise CommandError("\n".join(f"{name}: {problem}" for problem in error.problems), INVALID) from None
