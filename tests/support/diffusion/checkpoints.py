"""Tiny checkpoints of real diffusers pipelines with seeded random weights, each made once, in build/tiny."""

import fcntl
import importlib.metadata
import shutil
from pathlib import Path

from hack import paths
from hack.stamps import Stamp

CACHE = paths.BUILD / "tiny"
SOURCES = (Path(__file__).with_name("models.py"), paths.ROOT / "tests/support/vllm_omni/models/tokenizer.py")


def path(name):
    """The folder of the pipeline that `models.<name>` makes. Any user can read it, so a pod may mount it."""
    folder = CACHE / f"diffusers-{name}"
    stamp = Stamp(folder / "checkpoint.stamp", *SOURCES, importlib.metadata.version("diffusers"))
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.is_current():
            shutil.rmtree(folder, ignore_errors=True)
            _make(name, folder)
            stamp.write()
            for item in (CACHE, folder, *folder.rglob("*")):
                item.chmod(0o755 if item.is_dir() else 0o644)
    return folder


def _make(name, folder):
    import torch

    from tests.support.diffusion import models

    torch.manual_seed(0)
    with torch.no_grad():
        getattr(models, name)(models.tokenizer(folder / "tokenizer")).save_pretrained(folder)
