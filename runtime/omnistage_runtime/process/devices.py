"""Describes the accelerators that a process can see, and restricts a child to some of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from omnistage_api import platforms
from omnistage_runtime.process.children import StageExitError

_FILES = ("nvidia[0-9]*", "davinci[0-9]*", "dri/renderD*", "mtgpu.[0-9]*")


def describe_visible(env: Mapping[str, str], platform: platforms.Platform) -> str:
    """Return the device files and the variables that choose among them, as text for the log."""
    files = sorted(str(path) for pattern in _FILES for path in Path("/dev").glob(pattern))
    vendor = platforms.VENDORS.get(platform)
    names = [*([vendor.visibility] if vendor else []), "NVIDIA_VISIBLE_DEVICES"]
    variables = [f"{name}={env[name]}" for name in names if name in env]
    return ", ".join(files + variables) or "none"


def visibility_env(
    env: Mapping[str, str], platform: platforms.Platform, positions: Sequence[int]
) -> dict[str, str]:
    """Return the environment variable, such as CUDA_VISIBLE_DEVICES, that restricts a child to some devices.

    `positions` are indexes into the list of devices that `env` already allows.
    """
    variable = platforms.VENDORS[platform].visibility
    allowed = env[variable].split(",") if env.get(variable) else None
    if allowed and max(positions) >= len(allowed):
        raise StageExitError(
            f"Device {max(positions)} is wanted, but {variable} lists only {len(allowed)}.", 1
        )
    return {variable: ",".join(allowed[index] if allowed else str(index) for index in positions)}
