"""Tests that import vLLM-Omni, which patches vLLM. Each module runs in a process of its own."""

import subprocess
from pathlib import Path

from hack import paths
from tests.support.vllm_omni import upstream

# Collecting what upstream's network connectors leave behind can wait for ever in ZeroMQ. So nothing collects
# garbage: not Python, not pytest's `unraisableexception` plugin, and not the interpreter's shutdown.
PYTEST = "import gc, os, sys, pytest; gc.disable(); os._exit(pytest.main(sys.argv[1:]))"
ON_LOOPBACK = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "MC_TCP_BIND_ADDRESS": "127.0.0.1"}
OPTIONS = ["--quiet", "--tb=short", "-p", "no:cacheprovider", "-p", "no:unraisableexception"]


def environment(*folders, **extra):
    """With folders that only `make test-models` fills, ahead of the usual ones."""
    for folder in folders:
        assert folder.exists(), f"{folder} is missing: run `make test-models`"
    usual = upstream.environment(**ON_LOOPBACK, **extra)
    return usual | {"PYTHONPATH": ":".join([*map(str, folders), usual["PYTHONPATH"]])}


def run(module, env):
    command = [paths.PYTHON, "-u", "-c", PYTEST, *OPTIONS, Path(__file__).with_name(f"{module}.py")]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
