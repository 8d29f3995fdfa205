"""The edges between stages: which connector each one names, and whether it carries a KV cache."""

from omnistage_api import Json
from omnistage_api.resolution.sizing import PipelineSizing, SizedStage


def pairs(sized: PipelineSizing) -> list[tuple[SizedStage, SizedStage]]:
    """Return every edge, as its sender and its receiver."""
    return [
        (sized.stages[source], stage) for stage in sized.stages for source in stage.topology.input_sources
    ]


def references(sender: SizedStage, receiver: SizedStage) -> list[str | Json]:
    """Return the alias or the inline connector that each end of an edge names, the sender's first."""
    ends = (
        sender.output_connectors.get(f"to_stage_{receiver.id}"),
        receiver.input_connectors.get(f"from_stage_{sender.id}"),
    )
    return [end for end in ends if end is not None]


def connectors(sized: PipelineSizing, sender: SizedStage, receiver: SizedStage) -> list[Json]:
    """Return `references` with each alias replaced by its connector."""
    ends = references(sender, receiver)
    return [sized.connectors.get(end, {}) if isinstance(end, str) else end for end in ends]


def connector(sized: PipelineSizing, sender: SizedStage, receiver: SizedStage) -> Json:
    """Return the edge's connector, which is empty if neither end names one.

    As in vLLM-Omni, the sender's connector takes precedence.
    """
    return next(iter(connectors(sized, sender, receiver)), {})


def kv_pairs(sized: PipelineSizing) -> list[tuple[SizedStage, SizedStage]]:
    """Return the edges that carry a KV cache."""
    return [ends for ends in pairs(sized) if has_omni_kv(*ends) or has_vllm_kv(*ends)]


def has_omni_kv(sender: SizedStage, receiver: SizedStage) -> bool:
    """Return whether the edge uses `omni_kv_config`, which sends the cache through the edge's connector."""
    sends = sender.engine_args.get("omni_kv_config", {}).get("need_send_cache")
    receives = receiver.engine_args.get("omni_kv_config", {}).get("need_recv_cache")
    return bool(sends and receives)


def has_vllm_kv(sender: SizedStage, receiver: SizedStage) -> bool:
    """Return whether the edge uses vLLM's `kv_transfer_config`, which has connectors of its own."""
    sender_role = sender.engine_args.get("kv_transfer_config", {}).get("kv_role")
    receiver_role = receiver.engine_args.get("kv_transfer_config", {}).get("kv_role")
    return sender_role in ("kv_producer", "kv_both") and receiver_role in ("kv_consumer", "kv_both")
