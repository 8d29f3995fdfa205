"""Prints the progress of a step, and runs its commands."""

import subprocess
from pathlib import Path

from hack import paths


def print_step(message: str) -> None:
    print(f"==> {message}", flush=True)


def run(*command: str | Path, cwd: Path = paths.ROOT) -> None:
    """Run a command, and raise if it fails. Its output is not captured, so the user sees the cause."""
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)
