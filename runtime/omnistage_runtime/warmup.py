"""Tells synthetic requests from clients', and which request the running code is serving.

A synthetic request warms a stage up. It skips input validation, and never reaches a connector or a metric.
Only its id marks it: the gateway makes every client's id, and a stage refuses an announced id like these.
"""

import re

from omnistage_runtime.current_request import get_id

# vLLM's own include _warmup_0, _v2_mixed_warmup_decode_, _sparse_mla_v2_warmup and _step5_dsa_warmup.
_SYNTHETIC = re.compile(r"_(?:[a-z0-9]+_)*warmup(?![a-zA-Z])")


def is_synthetic(request_id: str) -> bool:
    return _SYNTHETIC.match(request_id) is not None


def request_id(number: int) -> str:
    return f"_warmup_{number}"


def is_running() -> bool:
    return is_synthetic(get_id())
