"""Sees a diffusion job advance. To its scheduler the whole job is one step, however many minutes it takes.

A progress bar counts the denoising steps, but nearly half of upstream's pipelines have none, and none has one
for encoding or decoding. So it is progress too when the model's Python code is found at another place. A
frozen process, a deadlock and a kernel or collective that never returns all stay where they are.
"""

import contextlib
import functools
import sys
import traceback
from types import FrameType

import tqdm

from omnistage_runtime.vllm_omni import ipc

_RUNNER = "diffusion_model_runner.py"


@functools.cache
def report(engine_pid: int) -> None:
    """From now on, for the engine whose model runs in this process."""
    last = place()

    def look() -> None:
        nonlocal last
        if last != (last := place()):
            ipc.send("moved", engine_pid)

    ipc.keep_calling(look)


def place() -> object:
    """Where the model's threads are. Others, such as an engine that polls its workers, always move."""
    stacks = {_stack(frame) for frame in sys._current_frames().values()}
    running = {stack for stack in stacks if any(file.endswith(_RUNNER) for file, _ in stack)}
    # The model's thread may add a bar meanwhile, which is a move as well.
    with contextlib.suppress(RuntimeError):
        return running, sorted(getattr(bar, "n", 0) for bar in tqdm.tqdm._instances)
    return None


def _stack(innermost: FrameType) -> tuple[tuple[str, int], ...]:
    return tuple((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(innermost))
