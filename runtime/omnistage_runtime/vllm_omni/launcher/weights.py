"""Finds the model before upstream starts, so that its absence is plain, and pods download side by side.

It fetches no more than upstream would. The head takes the whole repository. A worker takes the top-level
weights. A modular Diffusers repository holds several variants, among which only upstream can choose.

Upstream's head downloads `main` whatever revision it is given. So any other revision is fetched whole, and
named to upstream by its folder.

The hub's client cannot be interrupted, so it runs as a process: `python -m` this module.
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
_MODULAR = "modular_model_index.json"
_INDEX = "model_index.json"
_TOP_LEVEL = ["config.json", _INDEX, "model.safetensors", "model-*.safetensors"]
_WEIGHTS = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx"}


async def find(member: Member, site: LaunchEnv) -> str:
    """What to give upstream as the model. Raises StageExitError if there is none."""
    model, env = member.model, site.with_plugin(site.environment(member) | member.stages[0].env)
    if model.startswith(("/", "./", "../")):
        _check_path(Path(model))
    elif "://" not in model and env.get("VLLM_USE_MODELSCOPE", "").lower() not in ("1", "true"):
        return await _ask_hub(member, site, env)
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


async def _ask_hub(member: Member, site: LaunchEnv, env: dict[str, str]) -> str:
    said: dict[ipc.IpcEvent, Any] = {}

    def hear(event: ipc.IpcEvent, detail: Any) -> None:
        said[event] = detail
        if event == "progress":
            site.report(detail)

    address, log = site.folder / "weights", OutputLog(site.log)
    arguments = ["-m", __name__, member.model, member.model_revision, "worker" if member.index else "head"]
    with ipc.receiving(address, hear):
        process = await ChildProcess.python(arguments, env | {ipc.VARIABLE: str(address)}, log)
        try:
            status = await process.wait()
        finally:
            await process.stop(grace_seconds=0)
    if "no model" in said:
        raise StageExitError(said["no model"], wiring.EXIT_NO_MODEL)
    if "model" not in said:
        cause = (
            f"{children.describe_exit(f'The download of {member.model}', status)} {log.root_error}".strip()
        )
        raise StageExitError(cause, children.failure_status(status), log.lines)
    return str(said["model"])


def fetch(model: str, revision: str, report: Callable[[str], None], *, head: bool) -> str:
    from omnistage_runtime import hub

    offline, pinned = hub.is_offline(), revision != _DEFAULT_REVISION
    # Only listed, never fetched: MiniMax-H3 takes a folder that holds this file for another kind of release.
    if _MODULAR in hub.list_files(model, revision):
        folder = hub.download(model, revision, [] if offline else [_INDEX], report)
        # Offline and without that file, upstream's head would ask the cache for every variant.
        by_folder = offline and not (folder / _MODULAR).exists()
    else:
        folder = hub.download(model, revision, ["*"] if head or pinned else _TOP_LEVEL, report)
        by_folder = pinned
    if offline and not any(path.suffix in _WEIGHTS for path in folder.rglob("*")):
        raise ModelUnavailableError(
            f"The model {model} (revision {revision}) has no weights in {folder}, and the hub is turned off."
        )
    return str(folder) if by_folder else model


def _main(model: str, revision: str, role: str) -> None:
    ipc.follow_launcher()
    report = functools.partial(ipc.send, "progress")
    try:
        ipc.send("model", fetch(model, revision, report, head=role == "head"))
    except ModelUnavailableError as error:
        ipc.send("no model", str(error))


if __name__ == "__main__":
    _main(*sys.argv[1:])
