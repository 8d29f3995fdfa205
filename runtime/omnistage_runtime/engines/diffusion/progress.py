"""A request's progress: the share of its denoising steps that are done, in whichever stage they run."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from omnistage_runtime.chunks import Chunk

# A request may queue for longer than a reverse proxy keeps a silent stream open.
REPEAT_SECONDS = 10.0


class Progress:
    def __init__(self) -> None:
        self.share = 0.0
        self._samples: dict[int, float] = {}
        self._news: asyncio.Queue[float | None] = asyncio.Queue()

    def step(self, samples: int, number: int, share: float) -> None:
        self._samples[number] = share
        self._tell(sum(self._samples.values()) / samples)

    def pass_on(self, chunk: Chunk) -> bool:
        """Whether the chunk was an earlier part's progress."""
        if "progress" in chunk.meta:
            self._tell(chunk.meta["progress"])
        return "progress" in chunk.meta

    async def until(self, work: asyncio.Task[Any]) -> AsyncGenerator[Chunk, None]:
        work.add_done_callback(lambda _: self._news.put_nowait(None))
        while True:
            try:
                async with asyncio.timeout(REPEAT_SECONDS):
                    share = await self._news.get()
            except TimeoutError:
                self._tell(self.share)
                continue
            if share is None:
                return
            yield Chunk(meta={"progress": share})

    def _tell(self, share: float) -> None:
        self.share = max(self.share, share)
        self._news.put_nowait(self.share)
