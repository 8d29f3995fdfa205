"""Narrows a process to some of its launcher's devices."""

from collections.abc import Mapping, Sequence

from omnistage_api import platforms
from omnistage_runtime.launcher.processes import StageExitError


def narrowed(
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
