"""The few values that go on a command line, because upstream would not take them from the deploy file."""

from collections.abc import Iterator, Sequence

from omnistage_api import Json
from omnistage_api.cells import deploy_file
from omnistage_api.contract.cell_member import MemberStage
from omnistage_api.resolution import edges, merging, sources
from omnistage_api.resolution.sizing import Stage
from omnistage_api.v1alpha1.pipeline import PipelineSpec

_Overrides = Iterator[tuple[int, Json]]


def added(
    spec: PipelineSpec, stages: Sequence[Stage], here: Sequence[MemberStage], is_head: bool
) -> list[MemberStage]:
    """A pod's stages, each with the `--stage-overrides` of its command."""
    found = []
    for own in here:
        serves = is_head and own is here[0]
        parts = [*_fixed_kv(spec, stages), *_unnamed(spec, stages, own)]
        parts += _replicas_elsewhere(stages, here[1:]) if serves else _kv_ranks(stages, own)
        merged: dict[str, Json] = {}
        for stage_id, values in parts:
            merged = merging.deep(merged, {str(stage_id): values})
        found.append(own.model_copy(update={"overrides": merged}))
    return found


def _fixed_kv(spec: PipelineSpec, stages: Sequence[Stage]) -> _Overrides:
    """A topology's `omni_kv_config` beats the file's."""
    known = sources.catalogued(spec)
    for stage, fixed in zip(stages, known.kv if known else (), strict=False):
        if fixed and fixed != stage.engine_args["omni_kv_config"]:
            yield stage.id, {"omni_kv_config": stage.engine_args["omni_kv_config"]}


def _unnamed(spec: PipelineSpec, stages: Sequence[Stage], own: MemberStage) -> _Overrides:
    """Upstream ignores the file for a diffusion model with no registered pipeline, such as Qwen-Image."""
    if (
        len(stages) == 1
        and not sources.deploy_values(spec).get("pipeline")
        and not sources.pipeline_name(spec)
    ):
        replicas = {"num_replicas": own.replicas} if own.replicas > 1 else {}
        devices = {"devices": deploy_file.listed(own.devices)} if own.devices else {}
        sampling = {"default_sampling_params": stages[0].sampling} if stages[0].sampling else {}
        if values := stages[0].engine_args | replicas | devices | sampling:
            yield 0, values


def _replicas_elsewhere(stages: Sequence[Stage], beside: Sequence[MemberStage]) -> _Overrides:
    """The file tells a stage in the head's pod of its replicas there, but the head must wait for them all."""
    for own in beside:
        stage = stages[own.stage_id]
        if stage.replicas != own.replicas:
            pattern = {"devices": deploy_file.listed(range(stage.parallel.width))} if own.devices else {}
            yield stage.id, {"num_replicas": stage.replicas} | pattern


def _kv_ranks(stages: Sequence[Stage], own: MemberStage) -> _Overrides:
    """A headless sender is not told its receiver's size, so would put its KV where nobody looks."""
    ends = stages[own.stage_id : own.stage_id + 2]
    if len(ends) == 2 and edges.omni_kv(*ends):
        ranks = {"from_tp": ends[0].parallel.tensor, "to_tp": ends[1].parallel.tensor}
        yield (
            own.stage_id,
            {"omni_kv_config": {"rank_mapping": ranks} | ends[0].engine_args["omni_kv_config"]},
        )
