"""A client's file as a chunk: its own bytes, and what a probe found. The gateway does no more with one."""

from typing import Literal

import numpy as np

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.media import audio, images, limits, videos

Kind = Literal["image", "video", "audio"]

_PROBES = {"image": images.probe, "video": videos.probe, "audio": audio.probe}


def attach(data: bytes, kind: Kind | None, param: str, role: str = "reference") -> Chunk:
    """With no `kind`, the content decides. `param` names the request's field, for errors."""
    limits.FILE_BYTES.check(len(data), param)
    kind = kind or _kind(data, param)
    meta = {"kind": kind, "role": role, "param": param, **_PROBES[kind](data, param)}
    return Chunk(tensors={"file": np.frombuffer(data, np.uint8)}, meta=meta)


def check_count(count: int, param: str) -> None:
    limits.FILES.check(count, param)


def is_file(chunk: Chunk) -> bool:
    return "file" in chunk.tensors


def content(chunk: Chunk) -> bytes:
    return chunk.tensors["file"].tobytes()


def _kind(data: bytes, param: str) -> Kind:
    if images.is_image(data):
        return "video" if images.is_animated_gif(data, param) else "image"
    return "video" if videos.has_video(data, param) else "audio"
