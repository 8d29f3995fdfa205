"""Puts vLLM-Omni in a folder that only `hack.upstream` adds to a path. In .venv it would patch vLLM."""

import shutil

from hack import paths
from hack.install.console import run, say
from hack.stamps import Stamp

PINS = paths.REQUIREMENTS / "vllm-omni.txt"


def install() -> None:
    stamp = Stamp(paths.VLLM_OMNI / "packages.stamp", PINS)
    if stamp.is_current():
        return
    say("Installing vLLM-Omni into build/vllm-omni (for the catalogue and the tests)")
    shutil.rmtree(paths.VLLM_OMNI, ignore_errors=True)
    pip = (paths.PYTHON, "-m", "pip", "install", "--quiet", "--no-deps", "--compile")
    run(*pip, "--target", paths.VLLM_OMNI, "--requirement", PINS)
    stamp.write()
