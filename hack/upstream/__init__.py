"""Asks the real vLLM-Omni for its pipelines and deploy files, in a process of its own."""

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


def ask(cases: list[dict[str, Any]]) -> dict[str, Any]:
    """Upstream's `catalogue`, and under `resolved` its stages for each case (see `inside.resolve`)."""
    environment = os.environ | _OFFLINE | {"PYTHONPATH": str(paths.VLLM_OMNI)}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        done = subprocess.run(
            [paths.PYTHON, "-m", "hack.upstream.inside", answer],
            input=json.dumps(cases),
            cwd=paths.ROOT,
            env=environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"vLLM-Omni failed; has `make upstream` run?\n{done.stderr[-4000:]}")
        return dict(json.loads(answer.read_text()))
