"""The one model that a gateway lists, whichever runtime serves it."""

import time

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

_STARTED = int(time.time())


def card(name: str) -> Json:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "omnistage"}


def check(asked: str, served: str) -> None:
    if asked != served:
        message = f"The model {asked!r} is not served here; use {served!r}."
        raise RequestError(message, 404, "model", "model_not_found")
