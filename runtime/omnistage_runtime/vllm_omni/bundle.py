"""The folder that an init container leaves for vLLM-Omni's image, which has no Omnistage in it."""

import importlib.metadata
import shutil
from pathlib import Path

import omnistage_api
import omnistage_runtime

PLUGIN = "omnistage"

_RUNTIME = Path(omnistage_runtime.__file__).parent
_RUNTIME_PARTS = (
    "__init__.py",
    "connectors/__init__.py",
    "connectors/handshake.py",
    "errors.py",
    "hub.py",
    "process",
    "media_hosts.py",
    "model_names.py",
    "openai_voices.py",
    "telemetry/__init__.py",
    "telemetry/otlp.py",
    "vllm_omni",
)
_MAIN = "from omnistage_runtime.vllm_omni import entry\n\nraise SystemExit(entry.main())\n"


def write(folder: Path) -> None:
    """`python3 FOLDER` then runs the launcher. Writing over an earlier copy, whole or not, is fine."""
    _copy(Path(omnistage_api.__file__).parent, folder / "omnistage_api")
    for part in _RUNTIME_PARTS:
        _copy(_RUNTIME / part, folder / "omnistage_runtime" / part)
    (folder / "__main__.py").write_text(_MAIN)
    register_plugin(folder)


def register_plugin(folder: Path) -> None:
    """Make vLLM load the plugin wherever `folder` is on the path."""
    version = importlib.metadata.version("omnistage")
    info = folder / f"omnistage_launcher-{version}.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: omnistage-launcher\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(
        f"[vllm.general_plugins]\n{PLUGIN} = omnistage_runtime.vllm_omni.plugin:register\n"
    )


def _copy(source: Path, target: Path) -> None:
    """Contents only: the volume's folder is not ours to change, and bytecode suits only this Python."""
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    elif source.name != "__pycache__":
        for each in list(source.iterdir()):
            _copy(each, target / each.name)
