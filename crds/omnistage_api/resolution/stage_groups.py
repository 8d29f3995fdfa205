from typing import NamedTuple

from omnistage_api import wiring
from omnistage_api.resolution import weights
from omnistage_api.resolution.weights import Footprint


class StageGroup(NamedTuple):
    """The stages that share a pod on one accelerator, and what that pod needs."""

    stage_ids: tuple[int, ...]
    replicas: int
    """The pods that are wanted."""
    devices: int
    """In each pod."""
    unit: wiring.UnitSettings
    """A stage whose replicas all live in the one pod is listed once, and sees the devices of them all."""
    weights: int | None
    """A floor for the bytes of weights on the fullest device, if any stage's size is known."""
    min_memory: int | None
    """The smallest device that holds them, each within the share that its stage may use."""
    unsized: tuple[str, ...]
    """The stages that have a device and no known size."""
    fp8: bool
    utilization: float = 0
    """The share of the fullest device's memory that vLLM will take for the stages on it."""
    footprints: tuple[Footprint, ...] = ()
    """The weights of each stage that has a device and a known size."""
    host_weights: int = 0
    """The known bytes of weights that stay in the pod's own memory: offloaded, or of stages on the CPU."""
    download: int = 0
    """The known bytes of weights that the pod fetches from the hub, if no cache has them."""

    def why_too_small(self, memory: int) -> str:
        """Return sentences on why a device of `memory` bytes, less than `min_memory`, will not do."""
        return weights.why_too_small(self.footprints, memory)
