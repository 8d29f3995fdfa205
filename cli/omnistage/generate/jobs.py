"""Turns prompts and settings into requests, so that a mistake in any is found before a model loads."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import fastapi
import pydantic

from omnistage.errors import INVALID, CommandError
from omnistage.generate import tasks
from omnistage.generate.prompts import Prompt
from omnistage_api import Json, errors
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.routes import diffusion_protocol

# Each task spells these in its own way. Any other setting is a field of the request as it stands.
_SPELLED = {"voice", "system", "format", "reference"}
_STREAMING = {"stream", "stream_format"}


class Server(NamedTuple):
    model: str
    native: bool
    tasks: list[str]
    """What it is known to offer. Only of the native runtime is this everything."""


class Job(NamedTuple):
    place: str
    """Where its prompt is, for messages."""
    task: tasks.Task
    ask: tasks.Ask
    body: Json
    uploads: list[tuple[str, Path]]
    """Each with its field."""
    outputs: dict[str, str]
    """A file's name for each thing that the task gives."""


def task_name(asked: str | None, server: Server, prompts: Sequence[Prompt]) -> str:
    if asked is None:
        return _likely_task(server, prompts)
    if asked not in tasks.ALL:
        raise CommandError(
            f"--task: there is no task {asked!r}; {errors.suggest_or_list(asked, tasks.ALL)}", INVALID
        )
    if server.native and asked not in server.tasks:
        raise CommandError(
            f"--task: the model {server.model!r} offers only {', '.join(server.tasks)}.", INVALID
        )
    return asked


def _likely_task(server: Server, prompts: Sequence[Prompt]) -> str:
    lines = {tasks.SOUND if prompt.names_sound else tasks.TEXT: prompt.line for prompt in reversed(prompts)}
    remedy = f"name one with --task: {', '.join(server.tasks or tasks.ALL)}."
    if len(lines) > 1:
        mixed = f"Line {lines[tasks.SOUND]} names a sound file and line {lines[tasks.TEXT]} does not"
        raise CommandError(f"{mixed}, so the task is unclear; {remedy}", INVALID)
    (takes,) = lines
    for name, task in tasks.ALL.items():
        if task.takes == takes and name in server.tasks:
            return name
    raise CommandError(f"The model {server.model!r} has no known task for {takes} prompts; {remedy}", INVALID)


def jobs(name: str, server: Server, source: str, prompts: Sequence[Prompt], settings: Json) -> list[Job]:
    """`settings` hold for every prompt, but for those that a prompt's own line gives."""
    task, digits = tasks.ALL[name], max(4, len(str(len(prompts))))
    # The settings are tried alone first, so that no line is blamed for them.
    _request(name, server, "Hello.", settings, "The settings")
    planned = []
    for number, prompt in enumerate(prompts, 1):
        place = f"{source}: line {prompt.line}"
        if prompt.is_file and task.takes != tasks.SOUND:
            raise CommandError(f"{place}: names a file, which only transcription takes.", INVALID)
        ask, body = _request(name, server, prompt.text, settings | prompt.settings, place)
        files = [_readable(path, place) for path in _files(task, Path(source).parent, prompt, settings)]
        if name == "edit" and not files:
            raise CommandError(f"{place}: has no image to edit; give it a 'reference'.", INVALID)
        # vLLM-Omni's name for more than one.
        field = "input_references" if name == "video" and len(files) > 1 else task.files
        stem = f"{number:0{digits}}"
        outputs = {kind: f"{stem}.{'txt' if kind == tasks.TEXT else ask.format}" for kind in task.gives}
        planned.append(Job(place, task, ask, body, [(field, path) for path in files], outputs))
    return planned


def _files(task: tasks.Task, folder: Path, prompt: Prompt, settings: Json) -> list[Path]:
    """A path in the file of prompts is relative to its folder, and one on the command line is not."""
    if task.takes == tasks.SOUND:
        return [folder / prompt.text]
    if "reference" in prompt.settings:
        return [folder / path for path in _references(prompt.settings)]
    return list(map(Path, _references(settings)))


def _references(settings: Json) -> list[str]:
    given = settings.get("reference", [])
    paths = given if isinstance(given, list) else [given]
    if not all(isinstance(path, str) and "\0" not in path for path in paths):
        raise ValueError("'reference' must be a file's path, or a list of them")
    return paths


def _request(name: str, server: Server, text: str, settings: Json, place: str) -> tuple[tasks.Ask, Json]:
    task = tasks.ALL[name]
    try:
        _check_settings(name, settings)
        format = settings.get("format", task.formats[0])
        ask = tasks.Ask(text, server.native, format, settings.get("voice"), settings.get("system"))
        own = (
            {"model": server.model}
            | task.fields(ask)
            | ({"return_stage_metrics": True} if server.native else {})
        )
        for key in sorted(settings.keys() - _SPELLED):
            if key in own or key in _STREAMING:
                raise ValueError(f"{key!r} is set by this command")
            own[key] = settings[key]
        if server.native:
            _check_schema(task, own)
    except ValueError as error:
        raise CommandError(f"{place}: {error}", INVALID) from None
    return ask, own


def _check_settings(name: str, settings: Json) -> None:
    for key in sorted(settings.keys() & tasks.SETTINGS - tasks.ALL[name].settings):
        others = " or ".join(other for other, task in tasks.ALL.items() if key in task.settings)
        raise ValueError(f"{key!r} does not apply to {name}; it needs --task {others}")
    formats = tasks.ALL[name].formats
    if (format := str(settings.get("format", formats[0]))) not in formats:
        raise ValueError(f"there is no format {format!r}; {errors.suggest_or_list(format, formats)}")
    _references(settings)
    try:
        json.dumps(settings, allow_nan=False)
    except ValueError:
        raise ValueError("a number must be finite") from None


def _check_schema(task: tasks.Task, body: Json) -> None:
    upload = {task.files: fastapi.UploadFile(io.BytesIO())} if task.form else {}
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


def _readable(path: Path, place: str) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise CommandError(f"{place}: {path}: {error.strerror}", INVALID) from None
    return path
