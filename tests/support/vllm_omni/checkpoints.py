"""Tiny checkpoints of real architectures with seeded random weights, each made once and kept in build/tiny.

`python -m tests.support.vllm_omni.checkpoints NAME...` makes them ahead of time.
"""

import fcntl
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

from hack import paths
from hack.install.extra_packages import VLLM_OMNI_PINS
from hack.stamps import Stamp
from tests.support.vllm_omni import upstream

MODELS = Path(__file__).with_name("models")
SHARED = (MODELS / "tokenizer.py", MODELS / "vocoders.py")
CACHE = paths.BUILD / "tiny"


def path(name):
    """The folder that `models/<name>.py` fills. Any user can read it, so a pod may mount it."""
    folder = CACHE / name
    stamp = Stamp(folder / "checkpoint.stamp", *_sources(name), _version())
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.is_current():
            shutil.rmtree(folder, ignore_errors=True)
            _make_in_a_subprocess(name)
            stamp.write()
            for item in (CACHE, folder, *folder.rglob("*")):
                item.chmod(0o755 if item.is_dir() else 0o644)
    return folder


def _sources(name):
    """A model whose checkpoint holds code keeps it in `models/<name>_code`."""
    return [MODELS / f"{name}.py", *SHARED, *sorted(MODELS.glob(f"{name}_code/*.py"))]


def _version():
    return next(pin for pin in VLLM_OMNI_PINS.read_text().splitlines() if pin.startswith("vllm-omni=="))


def _make_in_a_subprocess(name):
    """Importing vLLM-Omni would patch the vLLM of every later test."""
    command = [
        paths.PYTHON,
        "-c",
        f"from tests.support.vllm_omni import checkpoints; checkpoints.make({name!r})",
    ]
    subprocess.run(command, cwd=paths.ROOT, env=upstream.environment(), check=True)


def make(name):
    import torch

    maker = importlib.import_module(f"tests.support.vllm_omni.models.{name}")
    (CACHE / name).mkdir()
    torch.manual_seed(0)
    with torch.no_grad():
        maker.make(CACHE / name)


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(path(wanted))
