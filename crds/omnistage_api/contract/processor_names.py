"""The processors that a topology names: which of them runs, and what can be told without importing one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import errors
from omnistage_api.errors import Problem
from omnistage_api.v1alpha1 import topology
from omnistage_api.v1alpha1.topology import ProcessorKind, TopologyStage

FIELDS: dict[ProcessorKind, str] = {
    "prompt": "custom_process_input_func",
    "chunks": "async_chunk_process_next_stage_input_func",
    "payload": "custom_process_next_stage_input_func",
}


class Builtin(NamedTuple):
    kind: ProcessorKind
    path: str
    """Within omnistage_runtime.processors."""
    gives: topology.Flow | None = None


BUILTIN = {
    "rewrite_prompt": Builtin("prompt", "rewriting:prompt"),
    "orpheus_prompt": Builtin("prompt", "orpheus:prompt"),
    "orpheus_chunks": Builtin("chunks", "orpheus:chunks", "codes"),
    "orpheus_payload": Builtin("payload", "orpheus:payload", "codes"),
}


def named_in(stage: TopologyStage) -> dict[ProcessorKind, str]:
    return {kind: name for kind, field in FIELDS.items() if (name := getattr(stage, field))}


def output_processor(stage: TopologyStage, async_chunk: bool) -> ProcessorKind | None:
    """`async_chunk` chooses between two. A lone one runs either way: the next stage needs what it makes."""
    liked: tuple[ProcessorKind, ...] = ("chunks", "payload") if async_chunk else ("payload", "chunks")
    return next((kind for kind in liked if kind in named_in(stage)), None)


def problems(stage: TopologyStage) -> Iterator[Problem]:
    for kind, name in named_in(stage).items():
        at = _path(stage, kind)
        if name in BUILTIN and BUILTIN[name].kind != kind:
            yield Problem(at, f"{name} is of another kind; name it in {FIELDS[BUILTIN[name].kind]}")
        elif name not in BUILTIN and "." not in name:
            known = [each for each, builtin in BUILTIN.items() if builtin.kind == kind]
            yield Problem(at, f"is neither built in nor a dotted path; {errors.suggest_or_list(name, known)}")
        elif kind == "prompt" and stage.execution_type == "llm_generation":
            remedy = f"name a processor in its feeder's {FIELDS['chunks']}"
            yield Problem(at, f"only llm_ar and diffusion stages take a prompt; {remedy}")


def warnings(stages: Sequence[TopologyStage], stage: TopologyStage, async_chunk: bool) -> Iterator[Problem]:
    """Warnings about processors that can never run, or not as `async_chunk` suggests."""
    if not topology.targets(stages, stage.stage_id):
        for kind in named_in(stage):
            if kind != "prompt":
                yield Problem(
                    _path(stage, kind), f"never runs, as {stage.model_stage} feeds no stage; remove it"
                )
    elif async_chunk and output_processor(stage, async_chunk) == "payload":
        yield Problem(
            _path(stage, "payload"),
            f"waits for the whole output of {stage.model_stage}, though async_chunk is true; "
            f"to stream, also set {FIELDS['chunks']}",
        )


def _path(stage: TopologyStage, kind: ProcessorKind) -> str:
    return f"spec.topology.stages[{stage.stage_id}].{FIELDS[kind]}"
