"""Tests that import vLLM-Omni, which patches vLLM. Each module runs in a process of its own."""

import subprocess
from pathlib import Path

from hack import paths


def run(module, environment):
    file = Path(__file__).with_name(f"{module}.py")
    command = [paths.PYTHON, "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", file]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
