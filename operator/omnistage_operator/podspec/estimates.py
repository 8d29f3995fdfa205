"""Estimates the CPU, memory and ephemeral storage of a container whose manifest does not set them.

A stage's amounts follow from its worker processes and the size of its weights. They are kept low, because a
request that is too high rules out nodes that could run it. All amounts are in thousandths of a unit.
"""

import math
from pathlib import PurePosixPath
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_api.contract import gateway_memory
from omnistage_api.resolution import stage_groups
from omnistage_operator.capacity.amounts import UNIT
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision

_MIB = UNIT << 20
_GIB = UNIT << 30

# For each worker process.
_BASE_CPU = UNIT // 10
_CPU_FOR_EACH_GIB = UNIT // 2
_MAX_CPU = UNIT
_CPU_LIMIT = 2 * UNIT
_BASE_MEMORY = 2 * _GIB
# A fraction of the weights: buffers while they load, and the files of a checkpoint that are not weights.
_OVERHEAD = 0.1
# Logs, compile caches and finished videos.
_SCRATCH = _GIB
_SCRATCH_LIMIT = 16 * _GIB
# Added to limits where the size of the weights is not known.
_UNKNOWN_WEIGHTS_LIMIT = 16 * _GIB
_UNKNOWN_DOWNLOAD_LIMIT = 256 * _GIB


class ResourceEstimate(NamedTuple):
    """How much of one resource a container needs."""

    request: int
    limit: int
    """A safe limit. Unless `adapts_to_limit` is true, the limit is set only where the namespace forces
    one."""
    minimum: int = 0
    """Below this, the container is sure to be killed or evicted."""
    optional: bool = False
    """Whether the resource is requested only where a LimitRange has a rule for the resource."""
    adapts_to_limit: bool = False
    """Whether the container keeps within any limit by rejecting work. It then always gets a limit."""


def for_gateway(revision: Revision) -> dict[str, ResourceEstimate]:
    """Return the needs of a revision's gateway."""
    spec = revision.pipeline.spec
    if revision.has_bounded_gateway:
        sizes = gateway_memory.CELLS if revision.resolved.runtime.runs_cells else gateway_memory.NATIVE
        limit = rounded_fraction("memory", sizes.limit(spec.gateway.max_requests) * UNIT)
        memory = ResourceEstimate(sizes.request() * UNIT, limit, adapts_to_limit=True)
    else:
        memory = ResourceEstimate(256 * _MIB, _GIB)
    storage = ResourceEstimate(256 * _MIB, gateway_memory.DISK_BYTES * UNIT + _GIB, optional=True)
    return {"cpu": ResourceEstimate(UNIT // 10, UNIT), "memory": memory, "ephemeral-storage": storage}


def for_stage(
    group: stage_groups.StageGroup, unit: wiring.UnitSettings, pod: Json
) -> dict[str, ResourceEstimate]:
    """Return the needs of the pod that holds `unit`, which is all of the group or one of its stages."""
    workers = _workers(group, unit)
    share = workers / _workers(group, group.unit)
    # `resident` weights stay in host memory, and `loaded` ones at least pass through it.
    resident = round(group.host_weights * share) * UNIT
    checkpoints = sum(footprint.checkpoint for footprint in group.footprints)
    loaded = max(round(checkpoints * share) * UNIT, resident)
    cpu = min(workers * _BASE_CPU + loaded * _CPU_FOR_EACH_GIB // _GIB, workers * _MAX_CPU)
    overhead = rounded_fraction("memory", loaded, _OVERHEAD)
    memory = workers * _BASE_MEMORY + resident + _kv_caches(unit) + overhead
    # Some loaders read all the weights into host memory before they move them to the device.
    peak = 2 * memory + loaded
    if group.unsized or not loaded:
        peak += _UNKNOWN_WEIGHTS_LIMIT
    return {
        "cpu": ResourceEstimate(cpu, workers * _CPU_LIMIT),
        "memory": ResourceEstimate(
            request=rounded_fraction("memory", memory),
            limit=rounded_fraction("memory", peak),
            minimum=resident,
        ),
        "ephemeral-storage": _storage(group, pod),
    }


def rounded_fraction(name: str, amount: int, fraction: float = 1) -> int:
    """Return a fraction of an amount, rounded up to a millicore or a mebibyte."""
    step = 1 if name == "cpu" else _MIB
    return math.ceil(amount * fraction / step) * step


def _workers(group: stage_groups.StageGroup, unit: wiring.UnitSettings) -> int:
    """Return the number of worker processes: one for each device of a stage, or one if it runs on the CPU."""
    workers = 0
    for stage in unit.stages:
        if stage.platform == "cpu":
            workers += 1
        else:
            workers += len(stage.visible_devices) if stage.visible_devices else group.devices
    return workers


def _kv_caches(unit: wiring.UnitSettings) -> int:
    """Return the size of the KV caches that are in host memory, as far as the manifest gives it."""
    cpu_stages = (stage for stage in unit.stages if stage.platform == "cpu")
    sizes = (stage.engine_args.get("kv_cache_memory_bytes") for stage in cpu_stages)
    return sum(size for size in sizes if isinstance(size, int)) * UNIT


def _storage(group: stage_groups.StageGroup, pod: Json) -> ResourceEstimate:
    if not downloads_to_node(pod):
        return ResourceEstimate(_SCRATCH, _SCRATCH_LIMIT)
    download = group.download * UNIT
    request = _SCRATCH + rounded_fraction("ephemeral-storage", download, 1 + _OVERHEAD)
    limit = 2 * request + _SCRATCH_LIMIT if download else _UNKNOWN_DOWNLOAD_LIMIT
    return ResourceEstimate(request, limit, minimum=download)


def downloads_to_node(pod: Json) -> bool:
    """Return whether the hub's cache is in ephemeral storage, once the user's templates have been merged."""
    stage = common.container(pod, "stage")
    variable = next(variable for variable in stage["env"] if variable["name"] == "HF_HUB_CACHE")
    cache = PurePosixPath(str(variable.get("value", "")))
    mounts = [mount for mount in stage["volumeMounts"] if cache.is_relative_to(mount["mountPath"])]
    if not mounts:
        # A cache in a read-only image has its weights already.
        return not stage["securityContext"].get("readOnlyRootFilesystem")
    innermost = max(mounts, key=lambda mount: len(mount["mountPath"])).get("name")
    sources = (volume.get("emptyDir") for volume in pod["spec"]["volumes"] if volume["name"] == innermost)
    return any(isinstance(source, dict) and source.get("medium") != "Memory" for source in sources)
