"""What passes between neighbouring stages: through which connector, and whether it is a KV cache."""

import itertools

from omnistage_api import Json
from omnistage_api.sizing import Sized, Stage


def references(sized: Sized, receiver: int) -> list[str | Json]:
    """What the ends of a stage's incoming edge name as its connector. The sender's comes first."""
    if receiver == 0:
        return []
    ends = (
        sized.stages[receiver - 1].output_connectors.get(f"to_stage_{receiver}"),
        sized.stages[receiver].input_connectors.get(f"from_stage_{receiver - 1}"),
    )
    return [end for end in ends if end is not None]


def connectors(sized: Sized, receiver: int) -> list[Json]:
    ends = references(sized, receiver)
    return [sized.connectors.get(end, {}) if isinstance(end, str) else end for end in ends]


def kv(sized: Sized) -> list[tuple[Stage, Stage]]:
    return [
        (sender, receiver)
        for sender, receiver in itertools.pairwise(sized.stages)
        if _has_role(sender, "need_send_cache", "kv_producer")
        and _has_role(receiver, "need_recv_cache", "kv_consumer")
    ]


def _has_role(stage: Stage, omni_flag: str, vllm_role: str) -> bool:
    """vLLM-Omni has a KV transfer of its own, beside vLLM's."""
    omni, vllm = (stage.engine_args.get(key, {}) for key in ("omni_kv_config", "kv_transfer_config"))
    return bool(omni.get(omni_flag)) or vllm.get("kv_role") in (vllm_role, "kv_both")
