"""355 frames of 768x1344 into one tensor. The goal: equal to PIL's, 4 times as fast, one copy in memory"""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks import comparison
from benchmarks.figures import Goal
from omnistage_api import Json
from omnistage_runtime.media import frames

SHAPE = (355, 768, 1344, 3)
ROUNDS = 4
MAX_COPIES = 1.02
SPEED = "frames/s"
COPIES = "copies at the peak"


def through_pil(video: Any) -> Any:
    """Convert as reference loaders do, with two changes that make it faster.

    Only one image is held at a time, and each frame is made contiguous first, which PIL itself does slowly.
    """
    images = (Image.fromarray(np.ascontiguousarray(frame)) for frame in video)
    return torch.from_numpy(np.stack([np.asarray(image.convert("RGB")) for image in images]))


def in_one_copy(video: Any) -> Any:
    """Convert with `stack`, as a stage does for each decoded video. The tensor shares its memory."""
    return torch.from_numpy(frames.stack(video, len(video)))


def measure() -> Iterator[Json]:
    count, height, width, channels = SHAPE
    padded = np.random.default_rng(0).integers(0, 256, (count, height, width + 32, channels), np.uint8)
    whole = padded.reshape(-1)[: np.prod(SHAPE)].reshape(SHAPE)
    yield from _compare("contiguous", whole)
    yield from _compare("reversed rows", whole[:, ::-1])
    yield from _compare("a list of frames with padded rows", list(padded[:, :, :width]))


def _compare(name: str, video: Any) -> Iterator[Json]:
    if not torch.equal(through_pil(video), in_one_copy(video)):
        raise RuntimeError(f"The tensors differ for {name}")
    sides = {"Omnistage": in_one_copy, "PIL": through_pil}
    measurements = comparison.alternate(sides, ROUNDS, lambda convert, _: _run(convert, video))
    speed, copies = comparison.rows(name, measurements, {SPEED: Goal("at least", 4), COPIES: None})
    return iter((speed, copies | {"Met": copies["Omnistage"].most <= MAX_COPIES}))


def _run(convert: Callable[[Any], Any], video: Any) -> comparison.Measurement:
    Path("/proc/self/clear_refs").write_text("5")  # Sets the peak back to what is resident now.
    before = _peak_rss()
    start = time.perf_counter()
    tensor = convert(video)
    return {
        SPEED: len(tensor) / (time.perf_counter() - start),
        COPIES: (_peak_rss() - before) / tensor.nbytes,
    }


def _peak_rss() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
