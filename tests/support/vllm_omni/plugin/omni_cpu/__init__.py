"""A CPU platform for vLLM-Omni, which has none. For tests only: put this package's folder on PYTHONPATH.

Upstream's schedulers, model runners, models and connectors run as they are. What needs an accelerator is
replaced by the modules in `shims`.
"""

import importlib
import os
import pkgutil

from omni_cpu import shims

DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # Otherwise vLLM's CPU platform replaces the `uni` executor with `mp`, which costs one more process.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_LOGGING_COLOR": "0",
    "VLLM_NO_USAGE_STATS": "1",
}


def prepare():
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    for shim in pkgutil.iter_modules(shims.__path__):
        importlib.import_module(f"{shims.__name__}.{shim.name}")


def platform_class():
    return "omni_cpu.platform.CpuOmniPlatform"
