"""Reads a file with one prompt on each line, as plain text or as JSON Lines with their own settings."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from omnistage import files
from omnistage_api import Json
from omnistage_api.errors import ManifestError, Problem

MAX_BYTES = 64 << 20

_IS_JSON_BY_SUFFIX = {".txt": False, ".jsonl": True, ".ndjson": True, ".json": True}
_AUDIO_SUFFIXES = (".wav", ".mp3", ".flac", ".ogg", ".opus", ".aac", ".aif", ".aiff", ".m4a", ".mp4", ".webm")
_JSON_HINT = """write one object to a line, like {"text": "Hello.", "voice": "tara"} or {"file": "a.wav"}"""
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ud800-\udfff]")


class PromptLine(NamedTuple):
    """One prompt, with the number of its line in the file."""

    line: int
    text: str
    """The text of the prompt, or the path of an audio file."""
    is_file: bool | None
    """Whether `text` is a path. It is None for a line of plain text, which may be either."""
    settings: Json

    @property
    def names_audio_file(self) -> bool:
        if self.is_file is None:
            return self.text.lower().endswith(_AUDIO_SUFFIXES)
        return self.is_file


def read(name: str) -> list[PromptLine]:
    return files.read(name, lambda data: _parse(data, Path(name).suffix.lower()), MAX_BYTES)


def _parse(data: bytes, suffix: str) -> list[PromptLine]:
    lines = _lines(data)
    if not lines:
        raise ManifestError(Problem("", "holds no prompts; write one to a line"))
    _, first_line = lines[0]
    if _IS_JSON_BY_SUFFIX.get(suffix, first_line.startswith("{")):
        return [_from_json(number, line) for number, line in lines]
    return [PromptLine(number, line, is_file=None, settings={}) for number, line in lines]


def _lines(data: bytes) -> list[tuple[int, str]]:
    """Return the lines that are not blank, with their numbers."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _line_error(data.count(b"\n", 0, error.start) + 1, "not text; save the file as UTF-8") from None
    # `splitlines` would also split at characters such as U+2028, which a prompt may contain.
    # Files that were joined by `cat` each keep their byte order mark.
    lines = [line.lstrip("\ufeff").strip() for line in re.split(r"\r*\n|\r", text)]
    return [(number, _checked_text(number, line)) for number, line in enumerate(lines, 1) if line]


def _from_json(number: int, line: str) -> PromptLine:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise _line_error(number, f"not JSON ({getattr(error, 'msg', error)}); {_JSON_HINT}") from None
    if not isinstance(fields, dict) or ("text" in fields) == ("file" in fields):
        raise _line_error(number, f"needs either 'text' or 'file'; {_JSON_HINT}")
    key = "text" if "text" in fields else "file"
    text = fields.pop(key)
    if not isinstance(text, str) or not text.strip():
        raise _line_error(number, f"{key!r} must be a string that is not blank")
    settings = {name: value for name, value in fields.items() if value is not None}
    return PromptLine(number, _checked_text(number, text), is_file=key == "file", settings=settings)


def _checked_text(number: int, text: str) -> str:
    if match := _NOT_TEXT.search(text):
        raise _line_error(number, f"U+{ord(match[0]):04X} is not text; remove it, or save the file as UTF-8")
    return text


def _line_error(number: int, message: str) -> ManifestError:
    return ManifestError(Problem(f"line {number}", message))
