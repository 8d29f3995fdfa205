"""Finds or downloads the model before vLLM-Omni starts.

A missing model then gives a clear error, and the pods of a cell download in parallel.

It downloads no more than vLLM-Omni would. The head gets the whole repository, and a worker gets the top-level
weights. A modular Diffusers repository holds several variants, and only vLLM-Omni can choose among them.

vLLM-Omni's head downloads `main`, whatever revision it is given. So any other revision is downloaded whole,
and is passed to vLLM-Omni as a folder.

The hub's client cannot be interrupted, so it runs in a child process, as `python -m` of this module.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omnistage_api import wiring
from omnistage_api.contract.cell_member import Member
from omnistage_runtime.errors import ModelUnavailableError
from omnistage_runtime.process import children
from omnistage_runtime.process.children import ChildProcess, StageExitError
from omnistage_runtime.process.output import OutputLog
from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv

_DEFAULT_REVISION = "main"
_MODULAR_INDEX = "modular_model_index.json"
_INDEX = "model_index.json"
_TOP_LEVEL_FILES = ["config.json", _INDEX, "model.safetensors", "model-*.safetensors"]
_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx"}


async def find(member: Member, env: LaunchEnv) -> str:
    """Return the model id or path to pass to vLLM-Omni. Raise StageExitError if the model is unavailable."""
    model = member.model
    variables = env.with_plugin(env.variables(member) | member.stages[0].env)
    uses_modelscope = variables.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true")
    if model.startswith(("/", "./", "../")):
        _check_path(Path(model))
    elif "://" not in model and not uses_modelscope:
        return await _download_in_child(member, env, variables)
    return model


def _check_path(path: Path) -> None:
    try:
        if path.is_file() or any(path.iterdir()):
            return
        cause = "The folder is empty"
    except OSError as error:
        cause = str(error.strerror)
    message = f"The model {path} cannot be read: {cause}. Check spec.model, and the volume that holds it."
    raise StageExitError(message, wiring.EXIT_NO_MODEL)


async def _download_in_child(member: Member, env: LaunchEnv, variables: dict[str, str]) -> str:
    events: dict[ipc.IpcEvent, Any] = {}

    def handle(event: ipc.IpcEvent, detail: Any) -> None:
        events[event] = detail
        if event == "progress":
            env.report(detail)

    socket_path = env.folder / "weights"
    log = OutputLog(env.log)
    role = "worker" if member.index else "head"
    arguments = ["-m", __name__, member.model, member.model_revision, role]
    variables = variables | {ipc.SOCKET_VARIABLE: str(socket_path)}
    with ipc.receiving(socket_path, handle):
        process = await ChildProcess.python(arguments, variables, log)
        try:
            status = await process.wait()
        finally:
            await process.stop(grace_seconds=0)
    if "no model" in events:
        raise StageExitError(events["no model"], wiring.EXIT_NO_MODEL)
    if "model" not in events:
        symptom = children.describe_exit(f"The download of {member.model}", status)
        cause = f"{symptom} {log.root_error}".strip()
        raise StageExitError(cause, children.failure_status(status), log.lines)
    return str(events["model"])


def fetch(model: str, revision: str, report: Callable[[str], None], *, head: bool) -> str:
    """Download what this member needs of the model, and return the id or folder to pass to vLLM-Omni."""
    from omnistage_runtime import hub

    offline = hub.is_offline()
    pinned = revision != _DEFAULT_REVISION
    # Never download the modular index itself: MiniMax-H3 treats a folder that has it as another kind of
    # release.
    if _MODULAR_INDEX in hub.list_files(model, revision):
        folder = hub.download(model, revision, [] if offline else [_INDEX], report)
        # In offline mode and without the modular index, vLLM-Omni's head would look for every variant in the
        # cache. So it is given the folder instead of the model's id.
        use_folder = offline and not (folder / _MODULAR_INDEX).exists()
    else:
        folder = hub.download(model, revision, ["*"] if head or pinned else _TOP_LEVEL_FILES, report)
        use_folder = pinned
    if offline and not any(path.suffix in _WEIGHT_SUFFIXES for path in folder.rglob("*")):
        raise ModelUnavailableError(
            f"The model {model} (revision {revision}) has no weights in {folder}, and the hub is turned off."
        )
    return str(folder) if use_folder else model


def _main(model: str, revision: str, role: str) -> None:
    ipc.exit_with_launcher()
    report = functools.partial(ipc.send, "progress")
    try:
        ipc.send("model", fetch(model, revision, report, head=role == "head"))
    except ModelUnavailableError as error:
        ipc.send("no model", str(error))


if __name__ == "__main__":
    _main(*sys.argv[1:])
