"""Asks the real vLLM-Omni, in a process of its own, for its pipelines and to judge files and commands."""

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
    """Upstream's `catalogue`, and under `resolved` its stages for each case (see `inside.resolve`)."""
    return _run("config_reader", cases, [paths.VLLM_OMNI])


def check_startup(cases: list[dict[str, Any]], next_release: bool = False) -> dict[str, Any]:
    """Upstream's `version`, and under `started` its answer to each command line (see `rehearsal.start`)."""
    return _run("startup_check", cases, [paths.VLLM_OMNI_NEXT] * next_release + [paths.VLLM_OMNI])


def _run(module: str, cases: list[dict[str, Any]], folders: list[Path]) -> dict[str, Any]:
    environment = os.environ | _OFFLINE | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        done = subprocess.run(
            [paths.PYTHON, "-m", f"hack.upstream.{module}", answer],
            input=json.dumps(cases),
            cwd=paths.ROOT,
            env=environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"vLLM-Omni failed; has `make upstream` run?\n{done.stderr[-4000:]}")
        return dict(json.loads(answer.read_text()))
