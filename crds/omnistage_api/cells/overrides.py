"""The values that are passed as `--stage-overrides`, because vLLM-Omni would ignore them in a deploy file."""

from collections.abc import Iterator, Sequence

from omnistage_api import Json
from omnistage_api.cells import deploy_file
from omnistage_api.contract.cell_member import MemberStage
from omnistage_api.resolution import edges, merging
from omnistage_api.resolution.sizing import SizedStage
from omnistage_api.resolution.sources import Sources

_Overrides = Iterator[tuple[int, Json]]
"""Stage ids, each with values for that stage."""


def with_overrides(
    sources: Sources, stages: Sequence[SizedStage], local_stages: Sequence[MemberStage], is_head: bool
) -> list[MemberStage]:
    """Return a member's `local_stages`, each with the `--stage-overrides` of its command."""
    result = []
    for local in local_stages:
        parts = [*_changed_kv_config(sources, stages), *_unregistered_model(sources, stages, local)]
        runs_api_server = is_head and local is local_stages[0]
        if runs_api_server:
            parts += _replicas_in_other_pods(stages, local_stages[1:])
        else:
            parts += _kv_rank_mapping(stages, local)
        merged: dict[str, Json] = {}
        for stage_id, values in parts:
            merged = merging.deep(merged, {str(stage_id): values})
        result.append(local.model_copy(update={"overrides": merged}))
    return result


def _changed_kv_config(sources: Sources, stages: Sequence[SizedStage]) -> _Overrides:
    """Yield each `omni_kv_config` that differs from the value in vLLM-Omni's topology.

    The topology's value takes precedence over the deploy file's, so only an override can change it.
    """
    known = sources.catalogue_pipeline
    if not known:
        return
    for stage, fixed in zip(stages, known.kv, strict=False):
        if fixed and fixed != stage.engine_args["omni_kv_config"]:
            yield stage.id, {"omni_kv_config": stage.engine_args["omni_kv_config"]}


def _unregistered_model(sources: Sources, stages: Sequence[SizedStage], local: MemberStage) -> _Overrides:
    """Yield all the values of a diffusion model that has no registered pipeline, such as Qwen-Image.

    vLLM-Omni ignores the deploy file for such a model.
    """
    if len(stages) != 1 or sources.deploy_values.get("pipeline") or sources.pipeline_name:
        return
    values = dict(stages[0].engine_args)
    if local.replicas > 1:
        values["num_replicas"] = local.replicas
    if local.devices:
        values["devices"] = deploy_file.device_list(local.devices)
    if stages[0].sampling:
        values["default_sampling_params"] = stages[0].sampling
    if values:
        yield 0, values


def _replicas_in_other_pods(stages: Sequence[SizedStage], beside_head: Sequence[MemberStage]) -> _Overrides:
    """Yield the total number of replicas for each stage that runs both in the head and in other pods.

    The head's deploy file counts only the replicas in its own pod, but the API server must wait for them all.
    """
    for local in beside_head:
        stage = stages[local.stage_id]
        if stage.replicas != local.replicas:
            values: Json = {"num_replicas": stage.replicas}
            if local.devices:
                values["devices"] = deploy_file.device_list(range(stage.parallel.world_size))
            yield stage.id, values


def _kv_rank_mapping(stages: Sequence[SizedStage], local: MemberStage) -> _Overrides:
    """Yield the tensor parallel sizes of both ends, for a headless stage that sends its KV cache.

    A headless sender does not learn its receiver's size. Without that size, the sender would store its KV
    cache under keys that no receiver reads.
    """
    if local.stage_id + 1 == len(stages):
        return
    sender = stages[local.stage_id]
    receiver = stages[local.stage_id + 1]
    if edges.has_omni_kv(sender, receiver):
        mapping = {"from_tp": sender.parallel.tensor, "to_tp": receiver.parallel.tensor}
        yield sender.id, {"omni_kv_config": {"rank_mapping": mapping} | sender.engine_args["omni_kv_config"]}
