"""Fetches a given version of Python from conda-forge, into a folder of its own under build/."""

import shutil
from pathlib import Path

from hack import paths
from hack.install import conda
from hack.install.console import print_step
from hack.stamps import Stamp


def provide(version: str) -> Path:
    """Return the interpreter of a version such as "3.12", and fetch it first if it is missing."""
    prefix = paths.BUILD / f"python{version}"
    stamp = Stamp(prefix / "python.stamp", version)
    if not stamp.is_current():
        print_step(f"Installing into {prefix.relative_to(paths.ROOT)}, from conda-forge: Python {version}")
        shutil.rmtree(prefix, ignore_errors=True)
        conda.fetch(prefix, [f"python {version}.*"])
        stamp.write()
    return prefix / "bin" / "python"
