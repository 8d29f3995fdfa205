"""Turns prompts and settings into requests, so that a mistake in them is found before a model loads."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import fastapi
import pydantic

from omnistage.errors import INVALID, CommandError
from omnistage.generate import tasks
from omnistage.generate.prompts import PromptLine
from omnistage_api import Json, errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.routes import diffusion_protocol

# Each task puts these into a request in its own way. Any other setting is copied to a field of its name.
_TASK_SPECIFIC_SETTINGS = {"voice", "system", "format", "reference"}
_STREAMING_FIELDS = {"stream", "stream_format"}


class ServedModel(NamedTuple):
    """The model that the prompts are sent to."""

    name: str
    is_native: bool
    tasks: list[str]
    """The tasks that it is known to offer. The list is complete only for the native runtime."""


class PromptJob(NamedTuple):
    """The request for one prompt, and the files that its outputs are saved as."""

    location: str
    """The file and line of the prompt, for messages."""
    task: tasks.TaskDefinition
    inputs: tasks.TaskInputs
    body: Json
    uploads: list[tuple[str, Path]]
    """The form field and the path of each file to upload."""
    file_names: dict[str, str]
    """The name of the output file for each modality."""


def choose_task(requested: str | None, model: ServedModel, prompts: Sequence[PromptLine]) -> str:
    """Return the requested task after validating it. With no request, return the first task that fits."""
    if requested is None:
        return _default_task(model, prompts)
    if requested not in tasks.ALL:
        remedy = errors.suggest_or_list(requested, tasks.ALL)
        raise CommandError(f"--task: there is no task {requested!r}; {remedy}", INVALID)
    if model.is_native and requested not in model.tasks:
        raise CommandError(f"--task: the model {model.name!r} offers only {', '.join(model.tasks)}.", INVALID)
    return requested


def _default_task(model: ServedModel, prompts: Sequence[PromptLine]) -> str:
    remedy = f"name one with --task: {', '.join(model.tasks or tasks.ALL)}."
    audio_lines = [prompt.line for prompt in prompts if prompt.names_audio_file]
    text_lines = [prompt.line for prompt in prompts if not prompt.names_audio_file]
    if audio_lines and text_lines:
        conflict = f"Line {audio_lines[0]} names an audio file and line {text_lines[0]} does not"
        raise CommandError(f"{conflict}, so the task is unclear; {remedy}", INVALID)
    modality = tasks.AUDIO if audio_lines else tasks.TEXT
    for name, task in tasks.ALL.items():
        if task.input_modality == modality and name in model.tasks:
            return name
    raise CommandError(
        f"The model {model.name!r} has no known task for {modality} prompts; {remedy}", INVALID
    )


def build(
    task_name: str, model: ServedModel, source: str, prompts: Sequence[PromptLine], settings: Json
) -> list[PromptJob]:
    """Return a job for each prompt of the file `source`. A prompt's own settings override `settings`."""
    task = tasks.ALL[task_name]
    digits = max(4, len(str(len(prompts))))
    # The shared settings are validated alone first, so that an error in them does not name a line.
    _request(task_name, model, "Hello.", settings, "The settings")
    jobs = []
    for number, prompt in enumerate(prompts, 1):
        location = f"{source}: line {prompt.line}"
        if prompt.is_file and task.input_modality != tasks.AUDIO:
            raise CommandError(f"{location}: names a file, which only transcription takes.", INVALID)
        inputs, body = _request(task_name, model, prompt.text, settings | prompt.settings, location)
        paths = _upload_paths(task, Path(source).parent, prompt, settings)
        uploads = _uploads(task_name, paths, location)
        file_names = {}
        for modality in task.output_modalities:
            extension = "txt" if modality == tasks.TEXT else inputs.format
            file_names[modality] = f"{number:0{digits}}.{extension}"
        jobs.append(
            PromptJob(
                location=location, task=task, inputs=inputs, body=body, uploads=uploads, file_names=file_names
            )
        )
    return jobs


def _upload_paths(task: tasks.TaskDefinition, folder: Path, prompt: PromptLine, settings: Json) -> list[Path]:
    """Return the files to send with a prompt.

    A path in the file of prompts is relative to that file's `folder`. A path on the command line is relative
    to the working directory.
    """
    if task.input_modality == tasks.AUDIO:
        return [folder / prompt.text]
    if "reference" in prompt.settings:
        return [folder / path for path in _references(prompt.settings)]
    return [Path(path) for path in _references(settings)]


def _references(settings: Json) -> list[str]:
    value = settings.get("reference", [])
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) and "\0" not in path for path in paths):
        raise ValueError("'reference' must be a file's path, or a list of them")
    return paths


def _uploads(task_name: str, paths: list[Path], location: str) -> list[tuple[str, Path]]:
    """Check that the files can be read, and return each with its form field."""
    for path in paths:
        try:
            path.open("rb").close()
        except OSError as error:
            raise CommandError(f"{location}: {path}: {error.strerror}", INVALID) from None
    if task_name == "edit" and not paths:
        raise CommandError(f"{location}: has no image to edit; give it a 'reference'.", INVALID)
    field = tasks.ALL[task_name].upload_field
    if task_name == "video" and len(paths) > 1:
        # vLLM-Omni has another field for several references.
        field = "input_references"
    return [(field, path) for path in paths]


def _request(
    task_name: str, model: ServedModel, text: str, settings: Json, location: str
) -> tuple[tasks.TaskInputs, Json]:
    """Return the inputs and the validated body of one request."""
    task = tasks.ALL[task_name]
    try:
        _check_settings(task_name, settings)
        format = settings.get("format", task.formats[0])
        inputs = tasks.TaskInputs(
            text=text,
            is_native=model.is_native,
            format=format,
            voice=settings.get("voice"),
            system=settings.get("system"),
        )
        body: Json = {"model": model.name} | task.request_fields(inputs)
        if model.is_native:
            body["return_stage_metrics"] = True
        for key in sorted(settings.keys() - _TASK_SPECIFIC_SETTINGS):
            if key in body or key in _STREAMING_FIELDS:
                raise ValueError(f"{key!r} is set by this command")
            body[key] = settings[key]
        if model.is_native:
            _check_schema(task, body)
    except ValueError as error:
        raise CommandError(f"{location}: {error}", INVALID) from None
    return inputs, body


def _check_settings(task_name: str, settings: Json) -> None:
    task = tasks.ALL[task_name]
    inapplicable = settings.keys() & (tasks.FLAG_SETTINGS - task.flag_settings)
    if inapplicable:
        key = min(inapplicable)
        other_tasks = " or ".join(name for name, other in tasks.ALL.items() if key in other.flag_settings)
        raise ValueError(f"{key!r} does not apply to {task_name}; it needs --task {other_tasks}")
    format = str(settings.get("format", task.formats[0]))
    if format not in task.formats:
        raise ValueError(f"there is no format {format!r}; {errors.suggest_or_list(format, task.formats)}")
    _references(settings)
    try:
        json.dumps(settings, allow_nan=False)
    except ValueError:
        raise ValueError("a number must be finite") from None


def _check_schema(task: tasks.TaskDefinition, body: Json) -> None:
    """Validate a body as the native gateway will, with an empty file in place of any upload."""
    upload = {task.upload_field: fastapi.UploadFile(io.BytesIO())} if task.is_form else {}
    try:
        request = task.schema.model_validate(upload | body)
        if isinstance(request, diffusion_protocol.DiffusionRequest):
            request.params()
    except RequestError as error:
        raise ValueError(error.message) from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = errors.field_path(first["loc"]) or first.get("ctx", {}).get("field")
        cause = "not supported by the native runtime" if first["type"] == "extra_forbidden" else first["msg"]
        raise ValueError(f"{field!r}: {cause}") from None
