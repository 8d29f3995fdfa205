"""Reads a file of prompts: one to a line, as plain text or as JSON Lines with settings of their own."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from omnistage import files
from omnistage_api import Json
from omnistage_api.errors import ManifestError, Problem

MAX_BYTES = 64 << 20

_IS_JSON = {".txt": False, ".jsonl": True, ".ndjson": True, ".json": True}
_SOUNDS = (".wav", ".mp3", ".flac", ".ogg", ".opus", ".aac", ".aif", ".aiff", ".m4a", ".mp4", ".webm")
_SHAPE = """write one object to a line, like {"text": "Hello.", "voice": "tara"} or {"file": "a.wav"}"""
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ud800-\udfff]")


class Prompt(NamedTuple):
    line: int
    text: str
    """Words, or the name of a sound file."""
    is_file: bool | None
    """None for a line of plain text, which may be either."""
    settings: Json

    @property
    def names_sound(self) -> bool:
        return self.text.lower().endswith(_SOUNDS) if self.is_file is None else self.is_file


def read(name: str) -> list[Prompt]:
    return files.read(name, lambda data: _parse(data, Path(name).suffix.lower()), MAX_BYTES)


def _parse(data: bytes, suffix: str) -> list[Prompt]:
    lines = _lines(data)
    if not lines:
        raise ManifestError(Problem("", "holds no prompts; write one to a line"))
    if _IS_JSON.get(suffix, lines[0][1].startswith("{")):
        return [_from_json(number, line) for number, line in lines]
    return [Prompt(number, line, None, {}) for number, line in lines]


def _lines(data: bytes) -> list[tuple[int, str]]:
    """Those that are not blank, with their numbers. `splitlines` would also cut inside a prompt."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _mistake(data.count(b"\n", 0, error.start) + 1, "not text; save the file as UTF-8") from None
    # Files joined by `cat` keep a byte order mark each.
    lines = [line.lstrip("\ufeff").strip() for line in re.split(r"\r*\n|\r", text)]
    return [(number, _text(number, line)) for number, line in enumerate(lines, 1) if line]


def _from_json(number: int, line: str) -> Prompt:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise _mistake(number, f"not JSON ({getattr(error, 'msg', error)}); {_SHAPE}") from None
    if not isinstance(fields, dict) or ("text" in fields) == ("file" in fields):
        raise _mistake(number, f"needs either 'text' or 'file'; {_SHAPE}")
    key = "text" if "text" in fields else "file"
    text = fields.pop(key)
    if not isinstance(text, str) or not text.strip():
        raise _mistake(number, f"{key!r} must be a string that is not blank")
    settings = {name: value for name, value in fields.items() if value is not None}
    return Prompt(number, _text(number, text), key == "file", settings)


def _text(number: int, text: str) -> str:
    if found := _NOT_TEXT.search(text):
        raise _mistake(number, f"U+{ord(found[0]):04X} is not text; remove it, or save the file as UTF-8")
    return text


def _mistake(number: int, message: str) -> ManifestError:
    return ManifestError(Problem(f"line {number}", message))
