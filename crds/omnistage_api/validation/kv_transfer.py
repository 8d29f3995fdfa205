"""Checks `omni_kv_config` in the native runtime, and rejects pipelines that cannot transfer a KV cache."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from omnistage_api import Json, errors
from omnistage_api.contract.kv_config import KEY, KvConfig, from_engine_args
from omnistage_api.errors import Problem
from omnistage_api.resolution import edges
from omnistage_api.resolution.sizing import SizedStage
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import topology
from omnistage_api.validation import field_paths

# Engine arguments with which a rank's KV blocks would not be one tensor parallel shard of a single cache.
# Each has the only value that is allowed.
_UNSUPPORTED_ARGUMENTS = {
    "pipeline_parallel_size": 1,
    "data_parallel_size": 1,
    "prefill_context_parallel_size": 1,
    "decode_context_parallel_size": 1,
    "nnodes": 1,
    "speculative_config": None,
    "kv_transfer_config": None,
    "kv_offloading_size": None,
}
# Engine arguments that must be equal in both stages, each with its default. None means that vLLM chooses the
# value, which the stages compare in their handshake.
_MATCHING_ARGUMENTS = {
    "tensor_parallel_size": 1,
    "max_model_len": None,
    "dtype": None,
    "kv_cache_dtype": None,
    "block_size": None,
    "quantization": None,
}
_SYNONYMS = {"auto": None, "-1": None, "half": "float16", "float": "float32"}
_OUTPUT_PROCESSORS = ("async_chunk_process_next_stage_input_func", "custom_process_next_stage_input_func")

_KeyErrors = Iterator[tuple[str, str]]
"""Pairs of a key's path within the stage's entry, and a message."""


def problems(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the problems of each stage's own settings. If there are none, yield those of the KV edges."""
    base = resolved.sizing()
    for variant in field_paths.variants(resolved):
        found = [
            Problem(f"{field_paths.stage_path(resolved, stage.id, variant)}.{key}", message)
            for stage in resolved.sizing(*variant).stages
            for key, message in _setting_errors(stage, base.stages[stage.id])
        ]
        if found:
            yield from found
            return
    for stage in base.stages:
        yield from _missing_peer(resolved, stage)
    for sender, receiver in edges.pairs(base):
        if edges.has_omni_kv(sender, receiver):
            yield from _topology_fields(sender, receiver)
            yield from _mismatches(resolved, sender, receiver)


def _setting_errors(stage: SizedStage, without_overlay: SizedStage) -> _KeyErrors:
    try:
        config = from_engine_args(stage.engine_args)
    except ValidationError as failure:
        for error in failure.errors():
            yield errors.field_path((KEY, *error["loc"])), error["msg"]
        return
    base = from_engine_args(without_overlay.engine_args)
    if config.need_send_cache != base.need_send_cache or config.need_recv_cache != base.need_recv_cache:
        message = "which stage sends and which receives cannot vary by platform; set it in spec.deploy.stages"
        yield KEY, message
    elif config.need_send_cache and config.need_recv_cache:
        yield KEY, "a stage cannot both send and receive a KV cache; keep one"
    yield from _criteria_errors(config)
    if config.transfers:
        yield from _argument_errors(stage.engine_args)


def _criteria_errors(config: KvConfig) -> _KeyErrors:
    criteria = config.kv_transfer_criteria
    if criteria is None:
        return
    path = f"{KEY}.kv_transfer_criteria"
    if not config.need_send_cache:
        yield path, "only a stage with need_send_cache has this; move it there"
    if (criteria.type == "special_token") != (criteria.token_id is not None):
        yield f"{path}.token_id", "set it together with type: special_token, or neither"
    if not criteria.stop_after_transfer:
        message = "the next stage finishes the response, so further output would not be used; remove it"
        yield f"{path}.stop_after_transfer", message


def _argument_errors(engine_args: Json) -> _KeyErrors:
    for key, harmless in _UNSUPPORTED_ARGUMENTS.items():
        if engine_args.get(key, harmless) != harmless:
            yield key, f"cannot be combined with {KEY}; remove one"
    if engine_args.get("distributed_executor_backend", "mp") not in ("mp", "uni"):
        yield "distributed_executor_backend", f"{KEY} needs vLLM's workers in the stage's pod; use mp or uni"


def _missing_peer(resolved: ResolvedPipeline, stage: SizedStage) -> Iterator[Problem]:
    config = from_engine_args(stage.engine_args)
    path = f"{field_paths.stage_path(resolved, stage.id)}.{KEY}"
    pairs = edges.pairs(resolved.sizing())
    receives = [edges.has_omni_kv(sender, receiver) for sender, receiver in pairs if receiver is stage]
    sends = [edges.has_omni_kv(sender, receiver) for sender, receiver in pairs if sender is stage]
    is_builtin = stage.topology.engine_name in topology.BUILTIN_ENGINES
    if KEY in stage.engine_args and is_builtin and stage.topology.input_type != "messages":
        message = "only a stage with input_type: messages can send or receive a KV cache; remove it"
        yield Problem(path, message)
    elif config.need_send_cache and sends != [True]:
        yield Problem(path, f"{stage.name} must have exactly one downstream stage, with need_recv_cache")
    elif config.need_recv_cache and receives != [True]:
        yield Problem(path, f"{stage.name} must have exactly one input stage, with need_send_cache")


def _topology_fields(sender: SizedStage, receiver: SizedStage) -> Iterator[Problem]:
    sender_path = f"spec.topology.stages[{sender.id}]"
    receiver_path = f"spec.topology.stages[{receiver.id}]"
    if sender.topology.final_output:
        message = f"{receiver.name} gives the response; remove it from {sender.name}"
        yield Problem(f"{sender_path}.final_output", message)
    for key in _OUTPUT_PROCESSORS:
        if getattr(sender.topology, key):
            yield Problem(f"{sender_path}.{key}", "a KV cache goes through no processor; remove it")
    if receiver.topology.custom_process_input_func:
        message = f"{sender.name} makes the prompt; move it there"
        yield Problem(f"{receiver_path}.custom_process_input_func", message)


def _mismatches(resolved: ResolvedPipeline, sender: SizedStage, receiver: SizedStage) -> Iterator[Problem]:
    """Yield the settings that must be equal in both stages, but differ on every possible pair of entries."""
    if _checkpoint(resolved, sender) != _checkpoint(resolved, receiver):
        message = f"a KV cache fits only the model that made it; use the model and revision of {sender.name}"
        yield Problem(f"spec.topology.stages[{receiver.id}].model", message)
    sender_arguments = _possible_engine_args(resolved, sender)
    receiver_arguments = _possible_engine_args(resolved, receiver)
    for key, default in _MATCHING_ARGUMENTS.items():
        sent = [_canonical(arguments.get(key, default)) for arguments in sender_arguments]
        expected = [_canonical(arguments.get(key, default)) for arguments in receiver_arguments]
        if None not in sent + expected and not any(value in expected for value in sent):
            path = f"{field_paths.stage_path(resolved, receiver.id)}.{key}"
            yield Problem(path, f"{sender.name} sends its KV cache with {sent[0]}; make the two equal")


def _checkpoint(resolved: ResolvedPipeline, stage: SizedStage) -> tuple[str, str, str | None]:
    model, revision = resolved.sources.model_and_revision(stage.topology)
    return model, revision, stage.topology.model_subdir


def _possible_engine_args(resolved: ResolvedPipeline, stage: SizedStage) -> list[Json]:
    """Return the stage's engine arguments on each entry that it may be placed on."""
    if stage.on_cpu:
        sizings = [resolved.sizing("cpu")]
    else:
        sizings = [resolved.sizing(entry.platform, entry) for entry in resolved.candidate_entries(stage.name)]
    return [sized.stages[stage.id].engine_args for sized in sizings]


def _canonical(value: Any) -> Any:
    """Return one spelling for the values that vLLM treats as equal."""
    return _SYNONYMS.get(str(value), value)
