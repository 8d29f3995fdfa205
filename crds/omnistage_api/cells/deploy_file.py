"""Builds one member's deploy file. Every layer is already merged, so no process has an overlay to choose."""

from collections.abc import Sequence

from omnistage_api import Json
from omnistage_api.cells.assignments import MemberAssignment
from omnistage_api.resolution.cell_links import CellLink
from omnistage_api.resolution.sizing import PIPELINE_WIDE_KEYS, SizedStage

_REWRITTEN_KEYS = (
    "base_config",
    "platforms",
    "stages",
    "connectors",
    "edges",
    "runtime",
    *PIPELINE_WIDE_KEYS,
)


def build(
    values: Json, stages: Sequence[SizedStage], links: Sequence[CellLink], member: MemberAssignment
) -> Json:
    """Return the member's file. `values` is the merged deploy file, of which the top-level keys are used."""
    # A pipeline-wide key stays at the top level only if every stage has it.
    pipeline_wide = {
        key: values[key]
        for key in PIPELINE_WIDE_KEYS
        if key in values and all(key in stage.engine_args for stage in stages)
    }
    pipeline_streams = len(stages) > 1 and values.get("async_chunk", True)
    entries = [
        _stage_entry(stage, pipeline_wide, pipeline_streams) | _process_keys(stage, member)
        for stage in stages
    ]
    connectors = {}
    for link in links:
        sender = link.edge.sender.id
        receiver = link.edge.receiver.id
        alias = f"edge_{sender}_{receiver}"
        connectors[alias] = {"name": link.connector, "extra": link.extra}
        entries[sender]["output_connectors"] = {f"to_stage_{receiver}": alias}
        entries[receiver]["input_connectors"] = {f"from_stage_{sender}": alias}
    file = cell_wide_keys(values) | pipeline_wide
    if connectors:
        file["connectors"] = connectors
    file["stages"] = entries
    return file


def cell_wide_keys(values: Json) -> Json:
    """Return the top-level keys of a deploy file that are not about a stage or an edge."""
    return {key: value for key, value in values.items() if key not in _REWRITTEN_KEYS}


def device_list(numbers: Sequence[int]) -> str:
    """Return device numbers as the value of `devices`, such as "0,1"."""
    return ",".join(map(str, numbers))


def _stage_entry(stage: SizedStage, pipeline_wide: Json, pipeline_streams: bool) -> Json:
    entry: Json = {"stage_id": stage.id}
    entry |= {key: value for key, value in stage.engine_args.items() if pipeline_wide.get(key) != value}
    if stage.env:
        entry["env"] = stage.env
    if stage.written_sampling:
        entry["default_sampling_params"] = stage.written_sampling
    if pipeline_streams and not stage.async_chunk:
        entry["async_chunk"] = False
    return entry


def _process_keys(stage: SizedStage, member: MemberAssignment) -> Json:
    """Return the replicas and devices of a stage, as this member's file must give them."""
    for local in member.stages:
        if local.stage_id == stage.id:
            return {"num_replicas": local.replicas} | _devices_key(stage, local.devices)
    # The head also checks the devices of a stage in another pod, so such a stage is given the devices of one
    # replica.
    world_size = stage.parallel.world_size if member.devices else 0
    keys = {"num_replicas": stage.replicas} | _devices_key(stage, range(world_size))
    has_executor_setting = "distributed_executor_backend" in stage.engine_args
    if not has_executor_setting and not stage.is_diffusion and world_size > member.devices:
        # If vLLM chooses the executor, it counts the head's own GPUs, and rejects a stage that needs more.
        keys["distributed_executor_backend"] = "mp"
    return keys


def _devices_key(stage: SizedStage, numbers: Sequence[int]) -> Json:
    return {"devices": device_list(numbers)} if numbers and not stage.on_cpu else {}
