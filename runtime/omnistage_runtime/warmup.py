"""Recognizes warm-up requests, which are also called synthetic requests.

A warm-up request skips input validation, and never reaches a connector or a metric. It is recognized only by
its id. A client cannot choose such an id: the gateway makes the id of every client's request, and a stage
rejects an announcement whose id has the form of a warm-up id.
"""

import re

from omnistage_runtime.current_request import get_id

# vLLM's own warm-up ids include _warmup_0, _v2_mixed_warmup_decode_, _sparse_mla_v2_warmup and
# _step5_dsa_warmup.
_SYNTHETIC = re.compile(r"_(?:[a-z0-9]+_)*warmup(?![a-zA-Z])")


def is_synthetic(request_id: str) -> bool:
    """Return whether this is the id of a warm-up request, whether Omnistage's or vLLM's."""
    return _SYNTHETIC.match(request_id) is not None


def request_id(number: int) -> str:
    """Return the id for a stage's warm-up request with this number."""
    return f"_warmup_{number}"


def is_running() -> bool:
    """Return whether the current task serves a warm-up request."""
    return is_synthetic(get_id())
