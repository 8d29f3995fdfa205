"""The PyTorch device of a stage. The launcher has already hidden the devices of other stages."""

from typing import Any

import torch

from omnistage_runtime.errors import StartError


def for_platform(platform: str) -> Any:
    """Return the device for a stage on this platform. Raise `StartError` if PyTorch finds none."""
    if platform == "cpu":
        return torch.device("cpu")
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        raise StartError(f"PyTorch finds no {platform} device; check the image, or set devices: cpu.")
    return device
