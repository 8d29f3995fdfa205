"""The parameters that each stage gets for a chat or a completion, and the abilities that it must have."""

from collections.abc import Sequence

from omnistage_api import Json
from omnistage_api.contract import routes
from omnistage_runtime import abilities
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.routes.chat.generation import TextGenerationRequest
from omnistage_runtime.gateway.native.served_pipeline import ServedPipeline
from omnistage_runtime.stage_client.attempts import StageCall

# The results of these abilities are in a chunk's `meta`. A later stage that lacks the ability would drop
# them.
_NEEDED_DOWNSTREAM = frozenset({"n", "tools", "logprobs"})


def text_calls(
    request: TextGenerationRequest,
    pipeline: ServedPipeline,
    params: Json,
    needs: dict[str, str],
    files: Sequence[Chunk] = (),
) -> list[StageCall]:
    """Return the calls to the stages that generate the text.

    `needs` maps each ability that the request needs to the field that needs it. `files` go to the stages that
    read the messages.
    """
    stages = pipeline.replicas.graph.stages
    route = pipeline.routes.chat
    if request.n > 1:
        params = params | {"n": request.n}
        needs = needs | {"n": "n"}
    params = params | {"sampling": request.sampling()}
    needs = needs | request.sampling_needs()
    downstream_needs = {ability: param for ability, param in needs.items() if ability in _NEEDED_DOWNSTREAM}
    entry_stages = routes.entry_stages(stages, "messages")
    calls = []
    for stage_id in route:
        stage_needs = needs if stages[stage_id].input_type == "messages" else downstream_needs
        stage_params = abilities.require(params, stage_needs)
        inputs = files if stage_id in entry_stages else ()
        calls.append(StageCall(stage_id, stage_params, returns_output=stage_id == route[-1], inputs=inputs))
    return calls


def with_stage_sampling(
    calls: list[StageCall], request: TextGenerationRequest, pipeline: ServedPipeline
) -> list[StageCall]:
    """Apply `sampling_params_list`. It is indexed by stage id, and overrides the request's other fields."""
    count = len(pipeline.replicas.graph.stages)
    if len(request.sampling_params_list) > count:
        message = f"'sampling_params_list' has an entry for each stage, and this pipeline has only {count}."
        raise RequestError(message, param="sampling_params_list")
    return [_override_sampling(call, request) for call in calls]


def _override_sampling(call: StageCall, request: TextGenerationRequest) -> StageCall:
    if call.stage_id >= len(request.sampling_params_list):
        return call
    entry = request.sampling_params_list[call.stage_id]
    overrides = entry.sampling()
    if not overrides:
        return call
    param = f"sampling_params_list[{call.stage_id}]"
    needs = {} if "sampling" in call.params else {"sampling": param}
    needs |= entry.sampling_needs(f"{param}.")
    params = call.params | {"sampling": call.params.get("sampling", {}) | overrides}
    return call._replace(params=abilities.require(params, needs))
