"""Rejects a request that needs a feature which the engine lacks, so that the feature is not silently ignored.

For each optional feature that a request uses, the gateway names an ability in `params["needs"]`, with the
field that asked for it. An engine lists the features that it supports in `abilities`.
"""

from collections.abc import Collection

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

MEDIA = frozenset({"image", "video", "audio"})

# The optional sampling parameters, each with the value at which it has no effect.
SAMPLING: Json = {
    "logit_bias": {},
    "min_p": 0,
    "repetition_penalty": 1,
    "min_tokens": 0,
    "ignore_eos": False,
    "stop_token_ids": [],
    "include_stop_str_in_output": False,
    "skip_special_tokens": True,
}


def require(params: Json, needs: dict[str, str]) -> Json:
    """Return `params` with more needs. `needs` maps each ability to the request field that asked for it."""
    if not needs:
        return params
    return params | {"needs": params.get("needs", {}) | needs}


def check(params: Json, supported: Collection[str], stage: str) -> None:
    """Raise RequestError if the request needs an ability that is not in `supported`."""
    for ability, param in params.get("needs", {}).items():
        if ability not in supported:
            problem = f"cannot take {ability}" if ability in MEDIA else "does not support it"
            raise RequestError(
                f"The field {param!r} cannot be used: the stage {stage} {problem}.", param=param
            )
