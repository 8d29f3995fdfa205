"""The PyTorch device of a stage. Its launcher has already hidden all the others."""

from typing import Any

import torch

from omnistage_runtime.errors import StartError


def for_platform(platform: str) -> Any:
    if platform == "cpu":
        return torch.device("cpu")
    if (device := torch.accelerator.current_accelerator(check_available=True)) is None:
        raise StartError(f"PyTorch finds no {platform} device; check the image, or set devices: cpu.")
    return device
