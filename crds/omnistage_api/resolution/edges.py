"""What passes between neighbouring stages: through which connector, and whether it is a KV cache."""

from omnistage_api import Json
from omnistage_api.resolution.sizing import Sized, Stage


def pairs(sized: Sized) -> list[tuple[Stage, Stage]]:
    """Every edge, as its sender and its receiver."""
    return [
        (sized.stages[source], stage) for stage in sized.stages for source in stage.topology.input_sources
    ]


def references(sender: Stage, receiver: Stage) -> list[str | Json]:
    """What the ends of an edge name as its connector. The sender's comes first."""
    ends = (
        sender.output_connectors.get(f"to_stage_{receiver.id}"),
        receiver.input_connectors.get(f"from_stage_{sender.id}"),
    )
    return [end for end in ends if end is not None]


def connectors(sized: Sized, sender: Stage, receiver: Stage) -> list[Json]:
    ends = references(sender, receiver)
    return [sized.connectors.get(end, {}) if isinstance(end, str) else end for end in ends]


def kv(sized: Sized) -> list[tuple[Stage, Stage]]:
    return [ends for ends in pairs(sized) if omni_kv(*ends) or native_kv(*ends)]


def omni_kv(sender: Stage, receiver: Stage) -> bool:
    """vLLM-Omni's own KV transfer, which goes through the edge's connector."""
    sends, receives = (stage.engine_args.get("omni_kv_config", {}) for stage in (sender, receiver))
    return bool(sends.get("need_send_cache") and receives.get("need_recv_cache"))


def native_kv(sender: Stage, receiver: Stage) -> bool:
    """vLLM's, which has connectors of its own."""
    sends, receives = (stage.engine_args.get("kv_transfer_config", {}) for stage in (sender, receiver))
    roles = sends.get("kv_role"), receives.get("kv_role")
    return roles[0] in ("kv_producer", "kv_both") and roles[1] in ("kv_consumer", "kv_both")
