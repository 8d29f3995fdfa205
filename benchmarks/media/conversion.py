"""355 frames of 768x1344 into one tensor. The goal: equal to PIL's, 4 times as fast, one copy in memory"""

import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from omnistage_api import Json
from omnistage_runtime.media import frames

SHAPE = (355, 768, 1344, 3)
ROUNDS = 3
SPEED_UP, COPIES = 4, 1.02


class Run(NamedTuple):
    seconds: float
    copies: float


def through_pil(video: Any) -> Any:
    """As reference loaders do it, but for two things that would slow it down.

    Only one image is held at a time. And a frame is made contiguous first, which PIL does slowly by itself.
    """
    images = (Image.fromarray(np.ascontiguousarray(frame)) for frame in video)
    return torch.from_numpy(np.stack([np.asarray(image.convert("RGB")) for image in images]))


def in_one_copy(video: Any) -> Any:
    """`stack` is what a stage runs on each decoded video. The tensor is that same memory."""
    return torch.from_numpy(frames.stack(video, len(video)))


def measure() -> Iterator[Json]:
    count, height, width, channels = SHAPE
    padded = np.random.default_rng(0).integers(0, 256, (count, height, width + 32, channels), np.uint8)
    whole = padded.reshape(-1)[: np.prod(SHAPE)].reshape(SHAPE)
    yield _compare("contiguous", whole)
    yield _compare("reversed rows", whole[:, ::-1])
    yield _compare("a list of frames with padded rows", list(padded[:, :, :width]))


def _compare(name: str, video: Any) -> Json:
    equal = torch.equal(through_pil(video), in_one_copy(video))
    rounds = [(_run(through_pil, video), _run(in_one_copy, video)) for _ in range(ROUNDS)]
    theirs, ours = (
        Run(statistics.median(run.seconds for run in runs), max(run.copies for run in runs))
        for runs in zip(*rounds, strict=True)
    )
    speed_up = theirs.seconds / ours.seconds
    return {
        "input": name,
        "PIL, s": round(theirs.seconds, 2),
        "Omnistage, s": round(ours.seconds, 2),
        "speed-up": round(speed_up, 1),
        "PIL, copies at the peak": round(theirs.copies, 2),
        "Omnistage, copies at the peak": round(ours.copies, 2),
        "equal": equal,
        "meets the goal": equal and speed_up >= SPEED_UP and ours.copies <= COPIES,
    }


def _run(convert: Callable[[Any], Any], video: Any) -> Run:
    Path("/proc/self/clear_refs").write_text("5")  # Sets the peak back to what is resident now.
    before, start = _peak(), time.perf_counter()
    tensor = convert(video)
    return Run(time.perf_counter() - start, (_peak() - before) / tensor.nbytes)


def _peak() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
