"""One pod's deploy file: every layer of the spec flattened, so that no process has an overlay to choose."""

from collections.abc import Mapping, Sequence

from omnistage_api import Json, sizing
from omnistage_api.cells.links import Link
from omnistage_api.cells.member import MemberStage
from omnistage_api.sizing import Stage

_REWRITTEN = ("base_config", "platforms", "stages", "connectors", "edges", "runtime", *sizing.PIPELINE_WIDE)


def settings(values: Json, stages: Sequence[Stage]) -> Json:
    """The top-level keys. One for the engines stays there only if no stage goes without it."""
    return {
        key: value
        for key, value in values.items()
        if key not in _REWRITTEN
        or (key in sizing.PIPELINE_WIDE and all(key in stage.engine_args for stage in stages))
    }


def deploy(
    top: Json, stages: Sequence[Stage], links: Sequence[Link], here: Mapping[int, MemberStage], devices: int
) -> Json:
    """`here` has the pod's own stages, and `devices` counts its devices."""
    entries = [_entry(stage, top) | _placing(stage, here.get(stage.id), devices) for stage in stages]
    connectors = {}
    for link in links:
        sender, receiver = link.edge.sender.id, link.edge.receiver.id
        alias = f"edge_{sender}_{receiver}"
        connectors[alias] = {"name": link.connector, "extra": link.extra}
        entries[sender]["output_connectors"] = {f"to_stage_{receiver}": alias}
        entries[receiver]["input_connectors"] = {f"from_stage_{sender}": alias}
    return top | ({"connectors": connectors} if connectors else {}) | {"stages": entries}


def _entry(stage: Stage, top: Json) -> Json:
    shared = {key: top[key] for key in sizing.PIPELINE_WIDE if key in top}
    args = {key: value for key, value in stage.engine_args.items() if shared.get(key) != value}
    own = {"env": stage.env, "default_sampling_params": stage.sampling}
    opts_out = {"async_chunk": False} if top["async_chunk"] and not stage.async_chunk else {}
    return {"stage_id": stage.id} | args | {key: value for key, value in own.items() if value} | opts_out


def _placing(stage: Stage, own: MemberStage | None, devices: int) -> Json:
    if own:
        return {"num_replicas": own.replicas} | _devices(stage, own.devices)
    # The head checks a remote stage's devices too, so it gets the pattern for one replica.
    placing = {"num_replicas": stage.replicas} | _devices(
        stage, range(stage.parallel.width if devices else 0)
    )
    unset = "distributed_executor_backend" not in stage.engine_args
    if unset and stage.topology.execution_type != "diffusion" and 0 < devices < stage.parallel.width:
        # Left to choose an executor, vLLM counts the head's own GPUs, and refuses a stage that needs more.
        placing["distributed_executor_backend"] = "mp"
    return placing


def _devices(stage: Stage, numbers: Sequence[int]) -> Json:
    return {"devices": listed(numbers)} if numbers and not stage.on_cpu else {}


def listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))
