"""Detects progress inside a diffusion job. The scheduler sees a job as one step, however long it takes.

A progress bar counts the denoising steps. But nearly half of vLLM-Omni's pipelines have no progress bar, and
no pipeline has a bar for encoding or decoding. So a change in the Python stack of the model's thread also
counts as progress. The stack stays the same in a frozen process, a deadlock, and a kernel or collective that
hangs.
"""

import contextlib
import functools
import sys
import traceback
from types import FrameType

import tqdm

from omnistage_runtime.vllm_omni import ipc

_MODEL_RUNNER_FILE = "diffusion_model_runner.py"


@functools.cache
def start_reporting(engine_pid: int) -> None:
    """Start a thread that reports this process's model progress as progress of the engine `engine_pid`."""
    previous = snapshot()

    def report_if_changed() -> None:
        nonlocal previous
        current = snapshot()
        if current != previous:
            ipc.send("diffusion progress", engine_pid)
        previous = current

    ipc.report_periodically(report_if_changed)


def snapshot() -> object:
    """Return the stacks of the model's threads and the positions of all progress bars, for comparison.

    Other threads are left out. Some always change, such as that of an engine which polls its workers.
    """
    stacks = {_stack(frame) for frame in sys._current_frames().values()}
    model_stacks = {stack for stack in stacks if any(file.endswith(_MODEL_RUNNER_FILE) for file, _ in stack)}
    # The model's thread may add a bar during the iteration, and that is progress too.
    with contextlib.suppress(RuntimeError):
        return model_stacks, sorted(getattr(bar, "n", 0) for bar in tqdm.tqdm._instances)
    return None


def _stack(innermost: FrameType) -> tuple[tuple[str, int], ...]:
    return tuple((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(innermost))
