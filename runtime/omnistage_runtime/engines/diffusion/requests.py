"""Settles a request, once, in the stage that has the encoder. Later parts are told the outcome."""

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
    workflow: str
    settings: GenerationSettings
    revised: bool = False
    """Whether its prompt is not the client's own."""

    def meta(self) -> Json:
        settings = self.settings.model_dump(mode="json", exclude_none=True)
        return {"workflow": self.workflow, "settings": settings, "revised": self.revised}


def received(model: DiffusionModel, context: Context, meta: Json) -> GenerationRequest:
    if (workflow := meta["workflow"]) not in model.workflows:
        raise RequestError(f"The stage {context.stage.model_stage} does not list the workflow {workflow}.")
    return GenerationRequest(workflow, model.family.settings.of(meta["settings"]), meta["revised"])


def admit(model: DiffusionModel, context: Context, params: Json) -> None:
    """Refuses all that shows before the files have come. A video then gets a 400, and no failed job."""
    settings = _settings(model, context, params)
    model.family.check(settings, (), {name for each in model.workflows for name in model.input_names(each)})
    # A prompt builder may pass on other files than the client's.
    if "files" in params and not context.stage.custom_process_input_func:
        given = [Chunk(meta=probe) for probe in params["files"]]
        model.family.check(settings, given, model.input_names(_workflow(model, given, settings)))


def settle(
    model: DiffusionModel, context: Context, params: Json, chunks: Sequence[Chunk]
) -> GenerationRequest:
    given = [chunk for chunk in chunks if files.is_file(chunk)]
    written = _written(context, [chunk for chunk in chunks if not files.is_file(chunk)])
    settings = _settings(model, context, params, written)
    workflow = _workflow(model, given, settings)
    if not warmup.is_running():
        model.family.check(settings, given, model.input_names(workflow))
    if unknown := conditioning(chunks).keys() - {*model.input_names(workflow)}:
        raise RequestError(f"The prompt's tensor {min(unknown)} is not an input of this pipeline.", 500)
    return GenerationRequest(workflow, settings, settings.prompt != params.get("prompt", ""))


def conditioning(chunks: Sequence[Chunk]) -> Tensors:
    """The tensors that a prompt builder gives the pipeline."""
    built = [each for each in chunks if isinstance(each, DiffusionPrompt) and not files.is_file(each)]
    return {name: tensor for prompt in built for name, tensor in prompt.tensors.items()}


def _settings(model: DiffusionModel, context: Context, params: Json, *written: Json) -> GenerationSettings:
    defaults, constraints = context.settings.default_sampling_params, context.stage.sampling_constraints
    asked = {name: value for name, value in params.items() if name != "files"}
    return model.family.settings.of(defaults, asked, *written, constraints)


def _written(context: Context, chunks: Sequence[Chunk]) -> Json:
    """What a feeder or a prompt builder has made of the request."""
    written: Json = {}
    if text := "".join(chunk.text for chunk in chunks).strip():
        written["prompt"] = text
    elif context.stage.input_sources and not (context.stage.custom_process_input_func or warmup.is_running()):
        raise RequestError("The stage that rewrites the prompt gave no text.", 500)
    for chunk in chunks:
        if isinstance(chunk, DiffusionPrompt):
            written |= {"negative_prompt": chunk.negative_text} | chunk.settings
    return written


def _workflow(model: DiffusionModel, given: Sequence[Chunk], settings: GenerationSettings) -> str:
    triggers = model.family.triggers(given, settings)
    if found := [name for name, each in model.workflows.items() if each == triggers]:
        return found[0]
    takes = ", or ".join(" and ".join(["a prompt", *sorted(each)]) for each in model.workflows.values())
    masks = [file for file in given if file.meta["role"] == "mask"]
    missing = (
        "input_reference"
        if any(map(video_length.makes_video, map(model.input_names, model.workflows)))
        else "image"
    )
    param = (masks or given)[0].meta["param"] if given else missing
    raise invalid_setting(param, f"This pipeline takes {takes}.")
