"""The copy of Omnistage that an init container writes into a cell's pod.

vLLM-Omni's image does not have Omnistage. The copy has only the modules that the launcher and the plugin use.
"""

import importlib.metadata
import shutil
from pathlib import Path

import omnistage_api
import omnistage_runtime

PLUGIN = "omnistage"
"""The name of the plugin's entry point."""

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
    """Write the copy, so that `python3 FOLDER` runs the launcher. It may overwrite an earlier one."""
    _copy(Path(omnistage_api.__file__).parent, folder / "omnistage_api")
    for part in _RUNTIME_PARTS:
        _copy(_RUNTIME / part, folder / "omnistage_runtime" / part)
    (folder / "__main__.py").write_text(_MAIN)
    register_plugin(folder)


def register_plugin(folder: Path) -> None:
    """Make vLLM load the plugin wherever `folder` is on Python's path."""
    version = importlib.metadata.version("omnistage")
    info = folder / f"omnistage_launcher-{version}.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: omnistage-launcher\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(
        f"[vllm.general_plugins]\n{PLUGIN} = omnistage_runtime.vllm_omni.plugin:register\n"
    )


def _copy(source: Path, target: Path) -> None:
    """Copy a file or a tree, with no metadata and no bytecode.

    The mode of the volume's folder cannot be changed, and bytecode suits only this version of Python.
    """
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    elif source.name != "__pycache__":
        for child in list(source.iterdir()):
            _copy(child, target / child.name)
