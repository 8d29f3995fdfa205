"""Validates a request, and chooses its workflow and settings.

That happens once, in the stage that has the encoder. Later stages receive the result in their input's `meta`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_runtime import warmup
from omnistage_runtime.chunks import Chunk, Tensors
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.diffusion import video_length
from omnistage_runtime.engines.diffusion.model import DiffusionModel
from omnistage_runtime.engines.diffusion.settings import GenerationSettings, invalid_setting
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import files
from omnistage_runtime.prompts import DiffusionPrompt


class GenerationRequest(NamedTuple):
    """A validated request, with its defaults applied."""

    workflow: str
    settings: GenerationSettings
    has_revised_prompt: bool = False
    """Whether an earlier stage or a prompt builder has changed the client's prompt."""

    def to_meta(self) -> Json:
        settings = self.settings.model_dump(mode="json", exclude_none=True)
        return {"workflow": self.workflow, "settings": settings, "revised": self.has_revised_prompt}


def from_meta(model: DiffusionModel, context: Context, meta: Json) -> GenerationRequest:
    """Return the request that the encoder's stage has resolved."""
    workflow = meta["workflow"]
    if workflow not in model.workflows:
        raise RequestError(f"The stage {context.stage.model_stage} does not list the workflow {workflow}.")
    return GenerationRequest(workflow, model.family.settings.merge(meta["settings"]), meta["revised"])


def admit(model: DiffusionModel, context: Context, params: Json) -> None:
    """Validate as much of a request as is known before its files arrive.

    An invalid video request then gets a 400, and does not become a job that fails later.
    """
    settings = _settings(model, context, params)
    inputs_of_any_workflow = set[str]().union(*map(model.input_names, model.workflows))
    model.family.check(settings, (), inputs_of_any_workflow)
    # With a prompt builder, the files cannot be checked yet, because the builder may replace them.
    if "files" in params and not context.stage.custom_process_input_func:
        input_files = [Chunk(meta=probe) for probe in params["files"]]
        workflow = _choose_workflow(model, input_files, settings)
        model.family.check(settings, input_files, model.input_names(workflow))


def resolve(
    model: DiffusionModel, context: Context, params: Json, chunks: Sequence[Chunk]
) -> GenerationRequest:
    """Return the request for these parameters and input chunks. Raise `RequestError` if it is invalid."""
    input_files = [chunk for chunk in chunks if files.is_file(chunk)]
    prompts = [chunk for chunk in chunks if not files.is_file(chunk)]
    settings = _settings(model, context, params, _prompt_overrides(context, prompts))
    workflow = _choose_workflow(model, input_files, settings)
    if not warmup.is_running():
        model.family.check(settings, input_files, model.input_names(workflow))
    if unknown := conditioning(chunks).keys() - set(model.input_names(workflow)):
        raise RequestError(f"The prompt's tensor {min(unknown)} is not an input of this pipeline.", 500)
    return GenerationRequest(
        workflow, settings, has_revised_prompt=settings.prompt != params.get("prompt", "")
    )


def conditioning(chunks: Sequence[Chunk]) -> Tensors:
    """Return the tensors that a prompt builder gives the pipeline."""
    tensors: Tensors = {}
    for chunk in chunks:
        if isinstance(chunk, DiffusionPrompt) and not files.is_file(chunk):
            tensors |= chunk.tensors
    return tensors


def _settings(model: DiffusionModel, context: Context, params: Json, *overrides: Json) -> GenerationSettings:
    requested = {name: value for name, value in params.items() if name != "files"}
    return model.family.settings.merge(
        context.settings.default_sampling_params, requested, *overrides, context.stage.sampling_constraints
    )


def _prompt_overrides(context: Context, prompts: Sequence[Chunk]) -> Json:
    """Return the settings that an earlier stage or a prompt builder has set."""
    overrides: Json = {}
    if text := "".join(chunk.text for chunk in prompts).strip():
        overrides["prompt"] = text
    elif context.stage.input_sources and not (context.stage.custom_process_input_func or warmup.is_running()):
        raise RequestError("The stage that rewrites the prompt gave no text.", 500)
    for chunk in prompts:
        if isinstance(chunk, DiffusionPrompt):
            overrides |= {"negative_prompt": chunk.negative_text} | chunk.settings
    return overrides


def _choose_workflow(
    model: DiffusionModel, input_files: Sequence[Chunk], settings: GenerationSettings
) -> str:
    triggers = model.family.triggers(input_files, settings)
    for name, workflow_triggers in model.workflows.items():
        if workflow_triggers == triggers:
            return name
    accepted = [" and ".join(["a prompt", *sorted(inputs)]) for inputs in model.workflows.values()]
    message = f"This pipeline takes {', or '.join(accepted)}."
    raise invalid_setting(_field_at_fault(model, input_files), message)


def _field_at_fault(model: DiffusionModel, input_files: Sequence[Chunk]) -> str:
    """Return the field that the error names when no workflow accepts the request's files."""
    if input_files:
        masks = [file for file in input_files if file.meta["role"] == "mask"]
        return str((masks or input_files)[0].meta["param"])
    if any(video_length.makes_video(model.input_names(workflow)) for workflow in model.workflows):
        return "input_reference"
    return "image"
