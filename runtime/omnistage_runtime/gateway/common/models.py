"""The one model that a gateway lists, and its health, whichever runtime serves it."""

import time

from omnistage_api import Json, wiring
from omnistage_runtime.gateway.common import tasks
from omnistage_runtime.model_names import ModelNames

_STARTED = int(time.time())


def card(graph: wiring.Graph, edits: bool = True) -> Json:
    standard = {
        "id": graph.served_model_name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "omnistage",
    }
    stages = [
        {"stage": stage.model_stage, "stage_id": stage.stage_id, "input_sources": stage.input_sources}
        for stage in graph.stages
    ]
    return standard | {"tasks": tasks.offered(graph, edits), "runtime": graph.runtime, "stages": stages}


def check_name(asked: str, names: ModelNames) -> None:
    if not names.includes(asked):
        raise names.not_found(asked)


def health(whole: bool, asleep: bool) -> tuple[str, int]:
    """A load balancer that took a sleeping pipeline for a broken one would never let a request wake it."""
    return ("ok", 200) if whole else ("asleep", 200) if asleep else ("degraded", 503)
