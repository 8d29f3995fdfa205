"""Runs the real vLLM-Omni, to read its pipelines and to see how it treats deploy files and commands.

Importing vLLM-Omni patches vLLM, so the modules that import it run in a separate process.

Modules, from the top layer down:

- `__main__`: `make catalogue`.
- `config_reader`: in that process, reads the catalogue and resolves deploy files.
- `startup_check`: in that process, takes `serve` command lines through vLLM-Omni's start-up.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hack import paths

DEPLOY_FILES = paths.VLLM_OMNI / "vllm_omni" / "deploy"

_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def read_config(cases: list[dict[str, Any]]) -> dict[str, Any]:
    """Return vLLM-Omni's `catalogue`, and under `resolved` what `config_reader.resolve` gives each case."""
    return _run("config_reader", cases, [paths.VLLM_OMNI])


def check_startup(cases: list[dict[str, Any]], next_release: bool = False) -> dict[str, Any]:
    """Return vLLM-Omni's `version`, and under `started` what `startup_check.start` gives each case."""
    folders = [paths.VLLM_OMNI_NEXT, paths.VLLM_OMNI] if next_release else [paths.VLLM_OMNI]
    return _run("startup_check", cases, folders)


def _run(module: str, cases: list[dict[str, Any]], folders: list[Path]) -> dict[str, Any]:
    environment = os.environ | _OFFLINE | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        process = subprocess.run(
            [paths.PYTHON, "-m", f"hack.upstream.{module}", result],
            input=json.dumps(cases),
            cwd=paths.ROOT,
            env=environment,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise RuntimeError(f"vLLM-Omni failed; has `make upstream` run?\n{process.stderr[-4000:]}")
        return dict(json.loads(result.read_text()))
