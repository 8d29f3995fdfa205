"""One pod's deploy file: every layer of the spec flattened, so that no process has an overlay to choose."""

from collections.abc import Sequence

from omnistage_api import Json
from omnistage_api.cells.assignments import Seat
from omnistage_api.resolution import sizing
from omnistage_api.resolution.cell_links import Link
from omnistage_api.resolution.sizing import Stage

_REWRITTEN = ("base_config", "platforms", "stages", "connectors", "edges", "runtime", *sizing.PIPELINE_WIDE)


def cell_wide(top: Json) -> Json:
    """The top-level keys that are not about one stage or edge."""
    return {key: value for key, value in top.items() if key not in _REWRITTEN}


def deploy(top: Json, stages: Sequence[Stage], links: Sequence[Link], seat: Seat) -> Json:
    # A key for the engines stays at the top only if no stage goes without it.
    everywhere = (key for key in sizing.PIPELINE_WIDE if all(key in stage.engine_args for stage in stages))
    shared = {key: top[key] for key in everywhere if key in top}
    streams = len(stages) > 1 and top.get("async_chunk", True)
    entries = [_entry(stage, shared, streams) | _placing(stage, seat) for stage in stages]
    connectors = {}
    for link in links:
        sender, receiver = link.edge.sender.id, link.edge.receiver.id
        alias = f"edge_{sender}_{receiver}"
        connectors[alias] = {"name": link.connector, "extra": link.extra}
        entries[sender]["output_connectors"] = {f"to_stage_{receiver}": alias}
        entries[receiver]["input_connectors"] = {f"from_stage_{sender}": alias}
    return cell_wide(top) | shared | ({"connectors": connectors} if connectors else {}) | {"stages": entries}


def _entry(stage: Stage, shared: Json, streams: bool) -> Json:
    args = {key: value for key, value in stage.engine_args.items() if shared.get(key) != value}
    own = {"env": stage.env, "default_sampling_params": stage.written_sampling}
    opts_out = {"async_chunk": False} if streams and not stage.async_chunk else {}
    return {"stage_id": stage.id} | args | {key: value for key, value in own.items() if value} | opts_out


def _placing(stage: Stage, seat: Seat) -> Json:
    if own := next((each for each in seat.stages if each.stage_id == stage.id), None):
        return {"num_replicas": own.replicas} | _devices(stage, own.devices)
    # The head checks a remote stage's devices too, so it gets the pattern for one replica.
    width = stage.parallel.width if seat.devices else 0
    placing = {"num_replicas": stage.replicas} | _devices(stage, range(width))
    unset = "distributed_executor_backend" not in stage.engine_args
    if unset and stage.topology.execution_type != "diffusion" and width > seat.devices:
        # Left to choose an executor, vLLM counts the head's own GPUs, and refuses a stage that needs more.
        placing["distributed_executor_backend"] = "mp"
    return placing


def _devices(stage: Stage, numbers: Sequence[int]) -> Json:
    return {"devices": listed(numbers)} if numbers and not stage.on_cpu else {}


def listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))
