"""What both local runtimes need from this machine: its platform, its address and its console."""

import contextlib
import importlib.metadata
import socket
import sys
import time
from collections.abc import Callable

from omnistage_api.platforms import Platform

HOST = "127.0.0.1"
GRACE_SECONDS = 10
"""How long a stage may take to exit once it is asked to."""

# Each entry has a package's name, a substring of its version, and the platform of that PyTorch build. The
# first entry that matches is used.
_BUILDS: tuple[tuple[str, str, Platform], ...] = (
    ("torch-npu", "", "npu"),
    ("torch-musa", "", "musa"),
    ("torch", "+rocm", "rocm"),
    ("torch", "+xpu", "xpu"),
    ("torch", "+cpu", "cpu"),
    ("torch", "", "cuda" if sys.platform == "linux" else "cpu"),
)


def installed_platform() -> Platform:
    """Return the platform for which the installed PyTorch was built, without importing it."""
    for package, tag, platform in _BUILDS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if tag in importlib.metadata.version(package):
                return platform
    return "cpu"


def url(listener: socket.socket) -> str:
    """Return the base URL of the API that is served on `listener`."""
    return f"http://{HOST}:{listener.getsockname()[1]}/v1"


def progress_printer() -> Callable[[str], None]:
    """Return a function that prints a message, with the seconds that have passed since this call."""
    started = time.monotonic()
    return lambda message: print(f"{time.monotonic() - started:5.0f} s  {message}", flush=True)
