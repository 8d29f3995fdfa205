"""Says which devices a process can see, and narrows it to some of its launcher's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from omnistage_api import platforms
from omnistage_runtime.process.children import StageExitError

_FILES = ("nvidia[0-9]*", "davinci[0-9]*", "dri/renderD*", "mtgpu.[0-9]*")


def describe_visible(env: Mapping[str, str], platform: platforms.Platform) -> str:
    """The device files, and the variables that choose among them, in words."""
    files = sorted(str(path) for pattern in _FILES for path in Path("/dev").glob(pattern))
    vendor = platforms.VENDORS.get(platform)
    names = [*([vendor.visibility] if vendor else []), "NVIDIA_VISIBLE_DEVICES"]
    return ", ".join(files + [f"{name}={env[name]}" for name in names if name in env]) or "none"


def visibility_env(
    env: Mapping[str, str], platform: platforms.Platform, positions: Sequence[int]
) -> dict[str, str]:
    """The variable that leaves visible only these positions among the devices that `env` allows."""
    variable = platforms.VENDORS[platform].visibility
    allowed = env[variable].split(",") if env.get(variable) else None
    if allowed and max(positions) >= len(allowed):
        raise StageExitError(
            f"Device {max(positions)} is wanted, but {variable} lists only {len(allowed)}.", 1
        )
    return {variable: ",".join(allowed[index] if allowed else str(index) for index in positions)}
