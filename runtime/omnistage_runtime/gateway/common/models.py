"""The model that a gateway lists in `/v1/models`, and its state in `/health`, for either runtime."""

import time

from omnistage_api import Json, wiring
from omnistage_runtime.gateway.common import tasks
from omnistage_runtime.model_names import ModelNames

_STARTED = int(time.time())


def card(graph: wiring.Graph, edits: bool = True) -> Json:
    """Return the model's entry in `/v1/models`. `edits` says whether its image stages can edit images."""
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


def check_name(requested: str, names: ModelNames) -> None:
    """Raise a 404 unless a request's `model` is the served name or one of its aliases."""
    if not names.includes(requested):
        raise names.not_found(requested)


def health(is_available: bool, asleep: bool) -> tuple[str, int]:
    """Return the `status` field and the HTTP status of `/health`."""
    if is_available:
        return "ok", 200
    if asleep:
        # With a 503, a load balancer would never send the request that wakes the pipeline.
        return "asleep", 200
    return "degraded", 503
