"""Writes a model's frames and sound to disk as they arrive, off the event loop."""

import contextlib
from pathlib import Path

from omnistage_api import Json
from omnistage_runtime import threads
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import encode


class VideoWriter:
    def __init__(self, stem: Path) -> None:
        self.paths = {"video": stem.with_suffix(".mp4"), "thumbnail": stem.with_suffix(".webp")}
        self.stored_bytes = 0
        self._open = contextlib.ExitStack()
        self._mp4: encode.Mp4Writer | None = None
        self._sound: Chunk | None = None
        self._frames, self._fps, self._size = 0, 0.0, ""

    async def add(self, chunk: Chunk) -> None:
        if "audio" in chunk.tensors:
            if self._mp4 or self._sound:
                raise _fault("gave sound twice, or after its first frames")
            self._sound = chunk
        if len(chunk.tensors.get("frames", ())):
            await threads.run_to_completion(self._write, chunk)

    async def finish(self) -> Json:
        """What the video turned out to be, as fields of its job."""
        if not self._mp4:
            raise _fault("gave no frames")
        await threads.run_to_completion(self._mp4.finish)
        self.stored_bytes = sum(path.stat().st_size for path in self.paths.values())
        seconds = f"{round(self._frames / self._fps, 3):g}"
        self._open.close()
        self._mp4 = None
        return {"size": self._size, "seconds": seconds, "fps": self._fps, "num_frames": self._frames}

    def discard(self) -> None:
        self._open.close()
        self._mp4 = self._sound = None
        for path in self.paths.values():
            path.unlink(missing_ok=True)

    def _write(self, chunk: Chunk) -> None:
        frames = chunk.tensors["frames"]
        if not self._mp4:
            self._fps, self._size = chunk.meta["fps"], f"{frames.shape[2]}x{frames.shape[1]}"
            self.paths["thumbnail"].write_bytes(encode.image(frames[0], "webp"))
            self._mp4 = self._open.enter_context(encode.Mp4Writer(self.paths["video"], self._fps))
        if sound := self._sound:
            self._mp4.add_sound(sound.tensors["audio"], sound.meta["sample_rate"])
            self._sound = None
        self._mp4.add_frames(frames)
        self._frames += len(frames)


def _fault(cause: str) -> RequestError:
    return RequestError(f"The model {cause}.", 500, code="stage_failed")
