"""`spec.topology`: a model's stages, the engine of each, and the edges between them. `deploy` sizes them."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import ConfigDict, Field

from omnistage_api import Json
from omnistage_api.v1alpha1 import base

MAX_STAGES = 16
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
NO_FINAL_OUTPUT = "the last stage needs final_output: true and a final_output_type"

ExecutionType = Literal["llm_ar", "llm_generation", "diffusion"]
InputType = Literal["messages", "audio", "text", "codes", "prompt", "latents"]
OutputType = Literal["text", "audio", "image", "video", "action", "actions"]
DataType = OutputType | Literal["codes", "tokens", "latents"]
ProcessorKind = Literal["prompt", "chunks", "payload"]
Part = Literal["encoder", "denoiser", "decoder"]
PARTS: tuple[Part, ...] = get_args(Part)

StageId = Annotated[int, Field(ge=0, lt=MAX_STAGES)]
StageName = Annotated[str, Field(pattern=NAME_PATTERN, max_length=40)]
ModelName = Annotated[str, Field(min_length=1, max_length=512)]
CodePath = Annotated[str, Field(min_length=1, max_length=256)]


class BuiltinEngine(NamedTuple):
    """An engine that comes with Omnistage."""

    outputs: dict[InputType, DataType]
    """The type of its output for each type of input that it accepts."""
    cpu_only: bool = False


BUILTIN_ENGINES = {
    "vllm": BuiltinEngine({"messages": "text", "audio": "text", "text": "tokens", "prompt": "text"}),
    "diffusers": BuiltinEngine({"prompt": "latents", "latents": "latents"}),
    "piper_acoustic": BuiltinEngine({"text": "codes"}, cpu_only=True),
    "piper_code2wav": BuiltinEngine({"codes": "audio"}, cpu_only=True),
    "snac_code2wav": BuiltinEngine({"codes": "audio"}),
}


class TopologyStage(base.SnakeModel):
    """One stage of a topology."""

    model_config = ConfigDict(
        json_schema_extra=base.rules(
            (
                ".input_sources",
                "!has(self.input_sources) || self.input_sources.all(n, n < self.stage_id"
                " && self.input_sources.exists_one(m, m == n))",
                "list earlier stages, each once",
            ),
            (
                ".final_output_type",
                "has(self.final_output_type) == (has(self.final_output) && self.final_output)",
                "set final_output: true and final_output_type together, or neither",
            ),
        )
    )

    stage_id: StageId
    """The stage's position in the list, counted from 0."""
    model_stage: StageName
    """The stage's name. It is used in `spec.stages`, in the names of objects and in metrics."""
    execution_type: ExecutionType
    """The kind of model: `llm_ar` for an autoregressive model, `diffusion` for a diffusion pipeline or parts
    of one, and `llm_generation` for any other."""
    engine: CodePath | None = None
    """The engine that runs the model: `vllm` (the default for `llm_ar`), `diffusers` (the default for
    `diffusion`), `piper_acoustic`, `piper_code2wav`, `snac_code2wav`, or the dotted path of an Engine class
    in the stage's image."""
    parts: list[Part] = Field([], max_length=len(PARTS))
    """For `diffusers`: the adjacent parts of the pipeline that this stage loads and runs. Default: all."""
    model: ModelName | None = None
    """This stage's own model, instead of `spec.model`. It is a hub id, or a path in a mounted volume."""
    model_revision: ModelName | None = None
    """The branch, tag or commit of this stage's own model."""
    model_subdir: ModelName | None = None
    """The folder inside the model that holds this stage's files. Only that folder is downloaded."""
    input_type: InputType = "messages"
    """The type of the stage's input. A request enters the pipeline at the first stage that takes its type of
    input."""
    input_sources: list[StageId] = Field([], max_length=MAX_STAGES)
    """The ids of the earlier stages whose output this stage takes. In `vllm-omni`, that is always the
    previous stage."""
    final_output: bool = False
    """Whether clients can receive this stage's output."""
    final_output_type: OutputType | None = None
    """The type of output that clients receive from this stage. A request ends at the first final stage that
    has the type of output that it asks for."""
    sampling_constraints: Json = {}
    """Sampling parameters that neither the deploy spec nor a request can change."""
    custom_process_input_func: CodePath | None = None
    """The processor that builds this stage's prompts from its input. It is a built-in name, or a dotted
    path."""
    async_chunk_process_next_stage_input_func: CodePath | None = None
    """The processor that converts this stage's streamed output into chunks for each downstream stage."""
    custom_process_next_stage_input_func: CodePath | None = None
    """The processor that converts this stage's whole output into one payload, when `async_chunk` is false."""

    @property
    def engine_name(self) -> str:
        """The value of `engine`, or its default."""
        return self.engine or ("diffusers" if self.execution_type == "diffusion" else "vllm")

    @property
    def own_parts(self) -> tuple[Part, ...]:
        """The value of `parts`, or its default."""
        return tuple(self.parts) or PARTS


class Topology(base.SnakeModel):
    """The stages of a model, and the edges between them."""

    model_config = ConfigDict(
        json_schema_extra=base.rules(
            (
                ".stages",
                "self.stages.all(s, s.stage_id < size(self.stages)"
                " && self.stages[s.stage_id].model_stage == s.model_stage)"
                " && self.stages.all(s, self.stages.exists_one(t, t.stage_id == s.stage_id))",
                "number the stages 0, 1, 2... in the order of the list",
            ),
            (
                ".stages",
                "self.stages.all(s, self.stages.exists_one(t, t.model_stage == s.model_stage))",
                "give every stage its own model_stage",
            ),
            (
                ".stages",
                "self.stages.all(s, s.stage_id == 0 || has(s.input_sources) && size(s.input_sources) > 0"
                " || self.stages.exists(t, has(t.input_sources) && size(t.input_sources) > 1"
                " && s.stage_id in t.input_sources))",
                "one of the stages has no input stage; in a chain, stage N has input_sources: [N-1]",
            ),
            (
                ".stages",
                "size(self.stages) == 0 || has(self.stages[size(self.stages) - 1].final_output_type)",
                NO_FINAL_OUTPUT,
            ),
        )
    )

    stages: list[TopologyStage] = Field(min_length=1, max_length=MAX_STAGES)
    """The stages. Each must come after its input stages."""


def targets(stages: Sequence[TopologyStage], stage_id: int) -> list[int]:
    """Return the ids of the stages that take this stage's output."""
    return [stage.stage_id for stage in stages if stage_id in stage.input_sources]
