"""Writes a transcript's segments as a subtitle file. No text in a segment can start another cue."""

import html
from collections.abc import Iterator, Sequence

from omnistage_api import Json


def srt(segments: Sequence[Json]) -> str:
    """Return the segments in the SubRip format."""
    # SubRip has no escapes.
    cues = (f"{times}\n{text.replace('-->', '->')}" for times, text in _cues(segments, ","))
    return "".join(f"{number}\n{cue}\n\n" for number, cue in enumerate(cues, 1))


def vtt(segments: Sequence[Json]) -> str:
    """Return the segments in the WebVTT format."""
    cues = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(segments, "."))
    return "WEBVTT\n\n" + "".join(cues)


def _cues(segments: Sequence[Json], decimal_mark: str) -> Iterator[tuple[str, str]]:
    """Yield the time range and the text of each segment that has any text."""
    for segment in segments:
        if text := " ".join(segment["text"].split()):
            start = _timestamp(segment["start"], decimal_mark)
            end = _timestamp(segment["end"], decimal_mark)
            yield f"{start} --> {end}", text


def _timestamp(time: float, decimal_mark: str) -> str:
    seconds, thousandths = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{thousandths:03}"
