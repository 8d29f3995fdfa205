"""The stages that share a pod on one accelerator, with the devices, memory and disk that the pod needs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_api.platforms import Platform
from omnistage_api.resolution import weights
from omnistage_api.resolution.grouping import PodShape
from omnistage_api.resolution.sizing import SizedStage
from omnistage_api.resolution.sources import Sources
from omnistage_api.resolution.weights import Footprint

_DEFAULT_UTILIZATION = 0.9


class StageGroup(NamedTuple):
    """The stages that share a pod on one accelerator, and what that pod needs."""

    stage_ids: tuple[int, ...]
    replicas: int
    """The desired number of pods."""
    devices: int
    """The number of devices in each pod."""
    unit: wiring.UnitSettings
    """The pod's settings. A stage with several replicas in the pod is listed once, with all their devices."""
    weights: int | None = None
    """A lower bound for the bytes of weights on the fullest device, if the size of any stage is known."""
    min_memory: int | None = None
    """The memory of the smallest device that holds those weights, where each stage may use only its
    `gpu_memory_utilization`."""
    unsized: tuple[str, ...] = ()
    """The names of the stages that use a device and whose size is not known."""
    fp8: bool = False
    """Whether a stage that uses a device has FP8 weights."""
    utilization: float = 0
    """The share of the fullest device's memory that vLLM will allocate for the stages on it."""
    footprints: tuple[Footprint, ...] = ()
    """The weights of each stage that uses a device and whose size is known."""
    host_weights: int = 0
    """The known bytes of weights that stay in host memory, because they are offloaded or run on the CPU."""
    download: int = 0
    """The known bytes of weights that the pod downloads from the hub, if no cache has them."""

    def why_too_small(self, memory: int) -> str:
        """Return sentences on why a device of `memory` bytes, less than `min_memory`, is too small."""
        return weights.why_too_small(self.footprints, memory)


def build(
    sources: Sources, pod: PodShape, all_stages: Sequence[SizedStage], platform: Platform
) -> StageGroup:
    """Return the group of one pod. `all_stages` are those of the whole pipeline, as sized on the platform."""
    stage_ids = tuple(stage.id for stage in pod.stages)
    download = weights.download_size(sources, pod.stages, all_stages)
    host_weights = sum(
        weights.in_host_memory(sources, stage, on_cpu=stage.on_cpu or platform == "cpu")
        for stage, _ in pod.processes
    )
    if platform == "cpu":
        settings = [all_stages[stage_id].settings(platform, None) for stage_id in stage_ids]
        unit = wiring.UnitSettings(stages=settings)
        return StageGroup(stage_ids, pod.replicas, 0, unit, host_weights=host_weights, download=download)

    on_devices = [stage for stage in pod.stages if not stage.on_cpu]
    by_stage = {stage.name: weights.footprint(sources, stage) for stage in on_devices}
    footprints = tuple(footprint for footprint in by_stage.values() if footprint)
    device_weights = _weights_by_device(pod, by_stage).values()
    stage_minimums = [footprint.min_memory for footprint in footprints]
    return StageGroup(
        stage_ids=stage_ids,
        replicas=pod.replicas,
        devices=pod.devices,
        unit=wiring.UnitSettings(stages=[_settings_in_pod(stage, pod, platform) for stage in pod.stages]),
        weights=max(device_weights, default=None),
        min_memory=max([*device_weights, *stage_minimums], default=None),
        unsized=tuple(name for name, footprint in by_stage.items() if footprint is None),
        fp8=any(weights.is_fp8(sources, stage) for stage in on_devices),
        utilization=_highest_utilization(pod),
        footprints=footprints,
        host_weights=host_weights,
        download=download,
    )


def _weights_by_device(pod: PodShape, footprints: dict[str, Footprint | None]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for stage, devices in pod.processes:
        if footprint := footprints.get(stage.name):
            totals.update(dict.fromkeys(devices, footprint.on_device))
    return totals


def _highest_utilization(pod: PodShape) -> float:
    totals: dict[int, float] = defaultdict(float)
    for stage, devices in pod.processes:
        default = _DEFAULT_UTILIZATION if stage.allocates_whole_share else 0
        for device in devices:
            totals[device] += stage.engine_args.get("gpu_memory_utilization") or default
    return round(max(totals.values(), default=0), 6)


def _settings_in_pod(stage: SizedStage, pod: PodShape, platform: Platform) -> wiring.StageSettings:
    if stage.on_cpu:
        return stage.settings("cpu", None)
    by_replica = [process.devices for process in pod.processes if process.stage is stage]
    if len(by_replica) == 1 and len(by_replica[0]) == pod.devices:
        # A process that uses all of the pod's devices keeps the environment that the device plugin set up.
        return stage.settings(platform, None)
    return stage.settings(platform, [device for devices in by_replica for device in devices])
