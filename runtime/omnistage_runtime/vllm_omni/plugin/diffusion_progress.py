"""Detects progress inside a diffusion job. For its scheduler the job is one step, however long it takes.

A progress bar counts the denoising steps. But nearly half of upstream's pipelines have none, and no pipeline
has one for encoding or decoding. So it also counts as progress when the stack of the model's Python code has
changed. The stack stays the same in a frozen process, a deadlock, and a kernel or collective that hangs.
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
    """Start to report the progress of the model in this process, as that of the given engine."""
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
