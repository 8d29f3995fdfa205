"""How a step says what it installs, and runs the tools that do it."""

import subprocess
from pathlib import Path

from hack import paths


def print_step(message: str) -> None:
    print(f"==> {message}", flush=True)


def run(*command: str | Path, cwd: Path = paths.ROOT) -> None:
    """Run a command with its output on show, so that a failure explains itself."""
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)
