"""A request's progress: the share of its denoising steps that are done, in whichever stage they run."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any

import torch

from omnistage_runtime.chunks import Chunk

# A request may queue for longer than a reverse proxy keeps a silent stream open.
REPEAT_SECONDS = 10.0


class DenoisingProgress:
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


def hook_forward_passes(pipeline: Any, step: Callable[..., None]) -> None:
    """Call `step` after each model and each of its blocks, so that a long step or decode is seen to move."""
    for model in vars(pipeline).values():
        if isinstance(model, torch.nn.Module):
            lists = [each for each in model.modules() if isinstance(each, torch.nn.ModuleList)]
            for module in {model, *model.children(), *(block for each in lists for block in each.children())}:
                module.register_forward_hook(step)
