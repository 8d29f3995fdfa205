"""Where `hack.install` puts things, and so where the sandbox, the tests and the benchmarks find them."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "requirements"
LOCK = REQUIREMENTS / "lock.txt"

VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"

BUILD = ROOT / "build"
BIN = BUILD / "bin"
CONDA = BUILD / "conda"
CONDA_CLIENT = BUILD / "conda-client"
DEBIAN = BUILD / "debian"
BASE_ROOT = DEBIAN / "base"  # What the sandbox's images are built on.
NODE_ROOT = DEBIAN / "node"  # What a node sees as /.
BROWSER_ROOT = DEBIAN / "browser"
CHROMIUM = BIN / "chromium"
VLLM_OMNI = BUILD / "vllm-omni"
CONNECTORS = BUILD / "connectors"
BENCH_TOOLS = BUILD / "bench-tools"
NEWEST = BUILD / "newest"
VLLM_OMNI_NEXT = BUILD / "vllm-omni-next"


def hub_cache() -> Path:
    """Return the folder that huggingface_hub keeps models in, found without importing it."""
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{cache}/huggingface")
    return Path(os.environ.get("HF_HUB_CACHE", f"{home}/hub")).expanduser().resolve()
