"""Progress reporting: denoising steps for the client, and forward passes for the stall watchdog."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any

import torch

from omnistage_runtime.chunks import Chunk

# Progress is repeated this often, because a reverse proxy may close the stream of a request that is queued.
REPEAT_SECONDS = 10.0


class DenoisingProgress:
    """The fraction of a request's denoising steps that are done, in this stage or in an earlier one."""

    def __init__(self) -> None:
        self.share = 0.0
        self._share_by_sample: dict[int, float] = {}
        self._updates: asyncio.Queue[float | None] = asyncio.Queue()

    def record_step(self, sample_count: int, sample_index: int, share: float) -> None:
        self._share_by_sample[sample_index] = share
        self._publish(sum(self._share_by_sample.values()) / sample_count)

    def relay(self, chunk: Chunk) -> bool:
        """If the chunk is an earlier stage's progress, publish it and return True."""
        if "progress" not in chunk.meta:
            return False
        self._publish(chunk.meta["progress"])
        return True

    async def chunks_until(self, work: asyncio.Task[Any]) -> AsyncGenerator[Chunk, None]:
        """Yield a chunk for each update, until the task is done."""
        work.add_done_callback(lambda _: self._updates.put_nowait(None))
        while True:
            try:
                async with asyncio.timeout(REPEAT_SECONDS):
                    share = await self._updates.get()
            except TimeoutError:
                self._publish(self.share)
                continue
            if share is None:
                return
            yield Chunk(meta={"progress": share})

    def _publish(self, share: float) -> None:
        self.share = max(self.share, share)
        self._updates.put_nowait(self.share)


def hook_forward_passes(pipeline: Any, on_forward: Callable[..., None]) -> None:
    """Call `on_forward` after the forward pass of each model and of each of its layers.

    The stall watchdog then sees progress during a long denoising step.
    """
    for model in vars(pipeline).values():
        if not isinstance(model, torch.nn.Module):
            continue
        hooked = {model, *model.children()}
        for module in model.modules():
            if isinstance(module, torch.nn.ModuleList):
                hooked.update(module.children())
        for module in hooked:
            module.register_forward_hook(on_forward)
