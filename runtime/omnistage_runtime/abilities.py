"""Keeps an engine from ignoring a part of a request that it was not written for.

For each thing that a request asks beyond the plain contract, the gateway names an ability in
`params["needs"]`, with the field that asked for it. An engine lists what it honours in `abilities`.
"""

from collections.abc import Collection

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

MEDIA = frozenset({"image", "video", "audio"})

# Sampling parameters beyond the plain ones, each with the value at which it does nothing.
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
    return params | {"needs": params.get("needs", {}) | needs} if needs else params


def check(params: Json, able: Collection[str], stage: str) -> None:
    for ability, param in params.get("needs", {}).items():
        if ability not in able:
            what = f"cannot take {ability}" if ability in MEDIA else "does not support it"
            raise RequestError(f"The field {param!r} cannot be used: the stage {stage} {what}.", param=param)
