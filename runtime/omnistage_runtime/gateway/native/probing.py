"""Checks a client's file and reads its metadata in a worker thread, within the memory budget."""

from omnistage_runtime import bulk
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.media import files, images

# The memory reserved for probing a video, which decodes its first frames however small the file is.
_DECODER_BYTES = 320 << 20


async def attach(data: bytes, kind: files.Kind | None, param: str, role: str = "reference") -> Chunk:
    """Return the file as a chunk, as `files.attach` does. The caller has reserved memory for `data`."""
    may_be_video = kind is None and (data.startswith(b"GIF") or not images.is_image(data))
    # A probe may read a file's largest part whole. Pillow also copies that.
    extra = _DECODER_BYTES if kind == "video" or may_be_video else len(data)
    workspace = len(data) + extra

    def probe() -> Chunk:
        with budget.reserved(workspace):
            return files.attach(data, kind, param, role)

    return await bulk.run(probe, size=len(data))
