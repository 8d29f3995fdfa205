"""The native runtime's `omni_kv_config`, and the pipelines in which a KV cache cannot be handed over."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from omnistage_api import Json, errors
from omnistage_api.contract.kv_config import KEY, KvConfig, from_engine_args
from omnistage_api.errors import Problem
from omnistage_api.resolution import edges, sizing
from omnistage_api.resolution.sizing import Sized, Stage
from omnistage_api.v1alpha1 import topology
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import field_paths

# Engine arguments under which a rank's blocks are not one share of one cache, with their harmless values.
_UNSUPPORTED = {
    "pipeline_parallel_size": 1,
    "data_parallel_size": 1,
    "prefill_context_parallel_size": 1,
    "decode_context_parallel_size": 1,
    "nnodes": 1,
    "speculative_config": None,
    "kv_transfer_config": None,
    "kv_offloading_size": None,
}
# Those that both stages must agree on, with their defaults. None is vLLM's choice, left to the handshake.
_ALIKE = {
    "tensor_parallel_size": 1,
    "max_model_len": None,
    "dtype": None,
    "kv_cache_dtype": None,
    "block_size": None,
    "quantization": None,
}
_OUTPUT_PROCESSORS = ("async_chunk_process_next_stage_input_func", "custom_process_next_stage_input_func")


def problems(spec: PipelineSpec) -> Iterator[Problem]:
    plain = sizing.of(spec)
    for platform, entry in ((None, None), *field_paths.variants(spec)):
        found = [
            Problem(f"{field_paths.locate(spec, platform, entry, [stage.id])[1]}.{key}", message)
            for stage in sizing.of(spec, platform, entry).stages
            for key, message in _settings(stage, plain.stages[stage.id])
        ]
        if found:
            yield from found
            return
    for stage in plain.stages:
        yield from _neighbours(spec, plain, stage)
    for ends in edges.pairs(plain):
        if edges.omni_kv(*ends):
            yield from _topology(*ends)
            yield from _differences(spec, *ends)


def _settings(stage: Stage, plain: Stage) -> Iterator[tuple[str, str]]:
    try:
        own = from_engine_args(stage.engine_args)
    except ValidationError as failure:
        yield from ((errors.field_path((KEY, *error["loc"])), error["msg"]) for error in failure.errors())
        return
    usual = from_engine_args(plain.engine_args)
    if (own.need_send_cache, own.need_recv_cache) != (usual.need_send_cache, usual.need_recv_cache):
        yield (
            KEY,
            "which stage sends and which receives cannot vary by platform; set it in spec.deploy.stages",
        )
    elif own.need_send_cache and own.need_recv_cache:
        yield KEY, "a stage cannot both send and receive a KV cache; keep one"
    yield from ((f"{KEY}.kv_transfer_criteria{key}", message) for key, message in _criteria(own))
    if own.transfers:
        yield from _arguments(stage.engine_args)


def _criteria(own: KvConfig) -> Iterator[tuple[str, str]]:
    if (criteria := own.kv_transfer_criteria) is None:
        return
    if not own.need_send_cache:
        yield "", "only a stage with need_send_cache has this; move it there"
    if (criteria.type == "special_token") != (criteria.token_id is not None):
        yield ".token_id", "set it together with type: special_token, or neither"
    if not criteria.stop_after_transfer:
        yield ".stop_after_transfer", "the next stage finishes the answer, so none would read more; remove it"


def _arguments(arguments: Json) -> Iterator[tuple[str, str]]:
    for key, harmless in _UNSUPPORTED.items():
        if arguments.get(key, harmless) != harmless:
            yield key, f"cannot be combined with {KEY}; remove one"
    if arguments.get("distributed_executor_backend", "mp") not in ("mp", "uni"):
        yield "distributed_executor_backend", f"{KEY} needs vLLM's workers in the stage's pod; use mp or uni"


def _neighbours(spec: PipelineSpec, sized: Sized, stage: Stage) -> Iterator[Problem]:
    own, described = from_engine_args(stage.engine_args), stage.topology
    at = f"{field_paths.locate(spec, None, None, [stage.id])[1]}.{KEY}"
    receives = [edges.omni_kv(*ends) for ends in edges.pairs(sized) if ends[1] is stage]
    sends = [edges.omni_kv(*ends) for ends in edges.pairs(sized) if ends[0] is stage]
    builtin = described.engine_name in topology.BUILTIN_ENGINES
    if KEY in stage.engine_args and builtin and described.input_type != "messages":
        yield Problem(at, "only a stage with input_type: messages can send or receive a KV cache; remove it")
    elif own.need_send_cache and sends != [True]:
        yield Problem(at, f"{stage.name} must feed exactly one stage, and that one needs need_recv_cache")
    elif own.need_recv_cache and receives != [True]:
        yield Problem(at, f"{stage.name} must have exactly one source, and that one needs need_send_cache")


def _topology(sender: Stage, receiver: Stage) -> Iterator[Problem]:
    at, to = (f"spec.topology.stages[{stage.id}]" for stage in (sender, receiver))
    if sender.topology.final_output:
        yield Problem(f"{at}.final_output", f"{receiver.name} gives the answer; remove it from {sender.name}")
    for key in _OUTPUT_PROCESSORS:
        if getattr(sender.topology, key):
            yield Problem(f"{at}.{key}", "a KV cache goes through no processor; remove it")
    if receiver.topology.custom_process_input_func:
        yield Problem(f"{to}.custom_process_input_func", f"{sender.name} makes the prompt; move it there")


def _differences(spec: PipelineSpec, sender: Stage, receiver: Stage) -> Iterator[Problem]:
    """Only what differs wherever the two are placed is refused."""
    if _model(spec, sender) != _model(spec, receiver):
        message = f"a KV cache fits only the model that made it; use the model and revision of {sender.name}"
        yield Problem(f"spec.topology.stages[{receiver.id}].model", message)
    ends = [_placements(spec, stage) for stage in (sender, receiver)]
    for key, default in _ALIKE.items():
        sent, wanted = ([_plain(arguments.get(key, default)) for arguments in end] for end in ends)
        if None not in sent + wanted and not any(value in wanted for value in sent):
            at = f"{field_paths.locate(spec, None, None, [receiver.id])[1]}.{key}"
            yield Problem(at, f"{sender.name} sends its KV cache with {sent[0]}; make the two equal")


def _model(spec: PipelineSpec, stage: Stage) -> tuple[str | None, ...]:
    own = stage.topology
    model = own.model or spec.model
    revision = own.model_revision or ("main" if own.model else spec.model_revision)
    return model, revision, own.model_subdir


def _placements(spec: PipelineSpec, stage: Stage) -> list[Json]:
    if stage.on_cpu:
        return [sizing.of(spec, "cpu").stages[stage.id].engine_args]
    entries = {field_paths.sizing_key(entry): entry for entry in field_paths.candidates(spec, stage.name)}
    return [sizing.on(spec, entry).stages[stage.id].engine_args for entry in entries.values()]


def _plain(value: Any) -> Any:
    """A value in one of vLLM's spellings for it."""
    return {"auto": None, "-1": None, "half": "float16", "float": "float32"}.get(str(value), value)
