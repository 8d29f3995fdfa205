"""Encodes a model's frames and audio into files as they arrive."""

import contextlib
from pathlib import Path

from omnistage_api import Json
from omnistage_runtime import threads
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import encode


class VideoWriter:
    """Writes one video as an MP4 file and a WebP thumbnail. It encodes on a thread."""

    def __init__(self, stem: Path) -> None:
        self.paths = {"video": stem.with_suffix(".mp4"), "thumbnail": stem.with_suffix(".webp")}
        self.stored_bytes = 0
        self._open_files = contextlib.ExitStack()
        self._mp4: encode.Mp4Writer | None = None
        self._audio: Chunk | None = None
        self._frame_count = 0
        self._fps = 0.0
        self._size = ""

    async def add(self, chunk: Chunk) -> None:
        if "audio" in chunk.tensors:
            if self._mp4 or self._audio:
                raise _model_error("produced audio twice, or after its first frames")
            self._audio = chunk
        if len(chunk.tensors.get("frames", ())):
            await threads.run_to_completion(self._write, chunk)

    async def finish(self) -> Json:
        """Complete the file, and return the video's size, length and frame rate, as fields of its job."""
        if not self._mp4:
            raise _model_error("gave no frames")
        await threads.run_to_completion(self._mp4.finish)
        self.stored_bytes = sum(path.stat().st_size for path in self.paths.values())
        seconds = f"{round(self._frame_count / self._fps, 3):g}"
        self._open_files.close()
        self._mp4 = None
        return {"size": self._size, "seconds": seconds, "fps": self._fps, "num_frames": self._frame_count}

    def discard(self) -> None:
        self._open_files.close()
        self._mp4 = self._audio = None
        for path in self.paths.values():
            path.unlink(missing_ok=True)

    def _write(self, chunk: Chunk) -> None:
        frames = chunk.tensors["frames"]
        if not self._mp4:
            self._fps = chunk.meta["fps"]
            self._size = f"{frames.shape[2]}x{frames.shape[1]}"
            self.paths["thumbnail"].write_bytes(encode.image(frames[0], "webp"))
            self._mp4 = self._open_files.enter_context(encode.Mp4Writer(self.paths["video"], self._fps))
        if self._audio:
            self._mp4.add_sound(self._audio.tensors["audio"], self._audio.meta["sample_rate"])
            self._audio = None
        self._mp4.add_frames(frames)
        self._frame_count += len(frames)


def _model_error(cause: str) -> RequestError:
    return RequestError(f"The model {cause}.", 500, code="stage_failed")
