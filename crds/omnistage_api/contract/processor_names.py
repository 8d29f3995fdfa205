"""The built-in processors, the fields that name processors, and which of a stage's processors runs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api.errors import Problem
from omnistage_api.v1alpha1 import topology
from omnistage_api.v1alpha1.topology import DataType, ProcessorKind, TopologyStage

FIELDS: dict[ProcessorKind, str] = {
    "prompt": "custom_process_input_func",
    "chunks": "async_chunk_process_next_stage_input_func",
    "payload": "custom_process_next_stage_input_func",
}


class BuiltinProcessor(NamedTuple):
    """A processor that comes with Omnistage."""

    kind: ProcessorKind
    path: str
    """Its module and function, within `omnistage_runtime.processors`."""
    output: DataType | None = None
    """What it sends to the next stage."""


BUILTIN = {
    "rewrite_prompt": BuiltinProcessor("prompt", "rewriting:prompt"),
    "orpheus_prompt": BuiltinProcessor("prompt", "orpheus:prompt"),
    "orpheus_chunks": BuiltinProcessor("chunks", "orpheus:chunks", "codes"),
    "orpheus_payload": BuiltinProcessor("payload", "orpheus:payload", "codes"),
}


def named_in(stage: TopologyStage) -> dict[ProcessorKind, str]:
    """Return the names of the stage's processors, by their kind."""
    return {kind: getattr(stage, field) for kind, field in FIELDS.items() if getattr(stage, field)}


def output_processor(stage: TopologyStage, async_chunk: bool) -> ProcessorKind | None:
    """Return the kind of processor that converts the stage's output, if it has one.

    If the stage has both a `chunks` and a `payload` processor, `async_chunk` chooses between them. If it has
    only one, that processor always runs, because the next stage needs the converted output.
    """
    preferred: tuple[ProcessorKind, ...] = ("chunks", "payload") if async_chunk else ("payload", "chunks")
    return next((kind for kind in preferred if kind in named_in(stage)), None)


def warnings(stages: Sequence[TopologyStage], stage: TopologyStage, async_chunk: bool) -> Iterator[Problem]:
    """Yield the stage's processors that can never run, or do not stream although `async_chunk` is true."""
    name = stage.model_stage
    if not topology.targets(stages, stage.stage_id):
        for kind in named_in(stage):
            if kind != "prompt":
                yield Problem(
                    field_path(stage, kind), f"never runs, as {name} has no downstream stage; remove it"
                )
    elif async_chunk and output_processor(stage, async_chunk) == "payload":
        yield Problem(
            field_path(stage, "payload"),
            f"waits for the whole output of {name}, though async_chunk is true; "
            f"to stream, also set {FIELDS['chunks']}",
        )


def field_path(stage: TopologyStage, kind: ProcessorKind) -> str:
    """Return the path of the field that names the stage's processor of this kind."""
    return f"spec.topology.stages[{stage.stage_id}].{FIELDS[kind]}"
