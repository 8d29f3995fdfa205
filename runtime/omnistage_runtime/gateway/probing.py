"""Probes a client's file as bulk work, and counts what the probe takes against the memory budget."""

from omnistage_runtime import bulk
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway import memory
from omnistage_runtime.media import files, stills

# Pillow and FFmpeg may read a file's largest part whole, and copy that.
_FILE_COPIES = 2
# A video's probe decodes its first frames, however small the file is.
_DECODER_BYTES = 160 << 20


async def attach(data: bytes, kind: files.Kind | None, param: str, role: str = "reference") -> Chunk:
    """Return `files.attach` of a file that is counted already."""
    may_be_video = kind is None and (data.startswith(b"GIF") or not stills.is_image(data))
    decoder_bytes = _DECODER_BYTES if kind == "video" or may_be_video else 0

    def probe() -> Chunk:
        with memory.holding(_FILE_COPIES * len(data) + decoder_bytes):
            return files.attach(data, kind, param, role)

    return await bulk.run(probe, size=len(data))
