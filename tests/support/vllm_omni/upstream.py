"""The environment of a process that imports vLLM-Omni."""

import os
from pathlib import Path

from hack import paths

PLUGIN = Path(__file__).with_name("plugin")


def environment(**extra):
    """With an address given, neither vLLM nor Gloo looks for one by a route to the outside."""
    own = {
        "PYTHONPATH": f"{paths.VLLM_OMNI}:{PLUGIN}",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "no_proxy": "*",
    }
    return os.environ | own | extra
