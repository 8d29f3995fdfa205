"""A transcript's segments as subtitle files. Whatever their text holds, it stays the text of one cue."""

import html
from collections.abc import Iterator, Sequence

from omnistage_api import Json


def srt(segments: Sequence[Json]) -> str:
    # SubRip has no escapes.
    cues = (f"{times}\n{text.replace('-->', '->')}" for times, text in _cues(segments, ","))
    return "".join(f"{number}\n{cue}\n\n" for number, cue in enumerate(cues, 1))


def vtt(segments: Sequence[Json]) -> str:
    cues = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(segments, "."))
    return "WEBVTT\n\n" + "".join(cues)


def _cues(segments: Sequence[Json], point: str) -> Iterator[tuple[str, str]]:
    for segment in segments:
        if text := " ".join(segment["text"].split()):
            yield f"{_clock(segment['start'], point)} --> {_clock(segment['end'], point)}", text


def _clock(time: float, point: str) -> str:
    seconds, thousandths = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{thousandths:03}"
