"""What each stage is told of a chat or a completion, and what it must be able to do."""

from collections.abc import Sequence

from omnistage_api import Json
from omnistage_api.contract import routes
from omnistage_runtime import abilities
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.routes.chat.generation import TextGenerationRequest
from omnistage_runtime.gateway.native.served_pipeline import ServedPipeline
from omnistage_runtime.stage_client.attempts import StageCall

# These travel in the answer's `meta`, which a later stage that only rewrites text would drop.
_CARRIED = frozenset({"n", "tools", "logprobs"})


def text_calls(
    request: TextGenerationRequest,
    pipeline: ServedPipeline,
    params: Json,
    needs: dict[str, str],
    files: Sequence[Chunk] = (),
) -> list[StageCall]:
    stages, route = pipeline.replicas.graph.stages, pipeline.routes.chat
    if request.n > 1:
        params, needs = params | {"n": request.n}, needs | {"n": "n"}
    params, needs = params | {"sampling": request.sampling()}, needs | request.sampling_needs()
    carried = {ability: param for ability, param in needs.items() if ability in _CARRIED}
    entries = routes.entry_stages(stages, "messages")
    return [
        StageCall(
            each,
            abilities.require(params, needs if stages[each].input_type == "messages" else carried),
            emit=each == route[-1],
            inputs=files if each in entries else (),
        )
        for each in route
    ]


def with_stage_sampling(
    calls: list[StageCall], request: TextGenerationRequest, pipeline: ServedPipeline
) -> list[StageCall]:
    """The legs with `sampling_params_list`, whose entries go by stage id and beat the request's fields."""
    if len(request.sampling_params_list) > (count := len(pipeline.replicas.graph.stages)):
        message = f"'sampling_params_list' has an entry for each stage, and this pipeline has only {count}."
        raise RequestError(message, param="sampling_params_list")
    return [_tuned(call, request) for call in calls]


def _tuned(call: StageCall, request: TextGenerationRequest) -> StageCall:
    entries, param = request.sampling_params_list, f"sampling_params_list[{call.stage_id}]"
    if call.stage_id >= len(entries) or not (own := entries[call.stage_id].sampling()):
        return call
    needs = {} if "sampling" in call.params else {"sampling": param}
    needs |= entries[call.stage_id].sampling_needs(f"{param}.")
    params = call.params | {"sampling": call.params.get("sampling", {}) | own}
    return call._replace(params=abilities.require(params, needs))
