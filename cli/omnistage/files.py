"""Reads the files that commands are given, and puts the file's name before each problem."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

from omnistage.errors import INVALID, CommandError
from omnistage_api import Json, loader, yaml_io
from omnistage_api.errors import ManifestError
from omnistage_api.v1alpha1.pipeline import OmniPipeline

_Data = TypeVar("_Data")
_Parsed = TypeVar("_Parsed")


def pipelines(options: argparse.Namespace) -> list[OmniPipeline]:
    """Return the pipelines in `--file`, with `--stage-overrides` applied."""
    overrides = None if options.stage_overrides is None else _stage_overrides(options.stage_overrides)
    return read(options.file, lambda data: loader.load(data, overrides))


def single_pipeline(options: argparse.Namespace) -> OmniPipeline:
    """Return the pipeline in `--file`, for a command that cannot take several."""
    found = pipelines(options)
    if len(found) > 1:
        message = f"{options.file}: holds {len(found)} pipelines; `{options.command}` serves one."
        raise CommandError(message, INVALID)
    return found[0]


def _stage_overrides(text: str) -> Json:
    example = """write it like '{"0": {"max_num_seqs": 8}}'"""
    try:
        documents = yaml_io.read(text.encode(errors="surrogateescape"))
    except ManifestError as error:
        raise CommandError(f"--stage-overrides: {error}; {example}", INVALID) from None
    match documents:
        case [dict() as overrides] if all(isinstance(keys, dict) for keys in overrides.values()):
            return overrides
    raise CommandError(f"--stage-overrides: must map stage ids to their keys; {example}", INVALID)


def read(name: str, parse: Callable[[bytes], _Parsed], limit: int = yaml_io.MAX_BYTES) -> _Parsed:
    """Read and parse a file of at most `limit` bytes. The name `-` means standard input."""
    data = stream(name, lambda file: file.read(limit + 1))
    if len(data) > limit:
        raise CommandError(f"{name}: the file is larger than {limit >> 20} MiB", INVALID)
    return parse_data(name, data, parse)


def stream(name: str, parse: Callable[[BinaryIO], _Parsed]) -> _Parsed:
    """Open a file of any size, and return what `parse` reads from it. The name `-` means standard input."""
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            return parse_data(name, file, parse)
    except OSError as error:
        raise CommandError(f"{name}: {error.strerror}", INVALID) from None


def parse_data(name: str, data: _Data, parse: Callable[[_Data], _Parsed]) -> _Parsed:
    """Return `parse(data)`. Its problems are reported as those of the file `name`."""
    try:
        return parse(data)
    except ManifestError as error:
        raise CommandError("\n".join(f"{name}: {problem}" for problem in error.problems), INVALID) from None
