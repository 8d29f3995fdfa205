"""An uploaded file as a chunk: its bytes as they arrived, and in `meta` what a probe found."""

from typing import Literal

import numpy as np

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.media import audio, images, limits, videos

Kind = Literal["image", "video", "audio"]

_PROBES = {"image": images.probe, "video": videos.probe, "audio": audio.probe}


def attach(data: bytes, kind: Kind | None, param: str, role: str = "reference") -> Chunk:
    """Probe a file, and return its chunk. With no `kind`, the content decides. Errors name `param`."""
    limits.FILE_BYTES.check(len(data), param)
    kind = kind or _detect_kind(data, param)
    meta = {"kind": kind, "role": role, "param": param, **_PROBES[kind](data, param)}
    return Chunk(tensors={"file": np.frombuffer(data, np.uint8)}, meta=meta)


def check_count(count: int, param: str) -> None:
    """Raise `RequestError` if a request has too many files."""
    limits.FILES.check(count, param)


def is_file(chunk: Chunk) -> bool:
    """Return whether the chunk was made by `attach`."""
    return "file" in chunk.tensors


def content(chunk: Chunk) -> bytes:
    """Return a copy of the file's bytes."""
    return chunk.tensors["file"].tobytes()


def _detect_kind(data: bytes, param: str) -> Kind:
    if images.is_image(data):
        return "video" if images.is_animated_gif(data, param) else "image"
    return "video" if videos.has_video(data, param) else "audio"
