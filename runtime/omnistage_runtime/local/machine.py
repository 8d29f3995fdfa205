import contextlib
import importlib.metadata
import socket
import sys

from omnistage_api.platforms import Platform

HOST = "127.0.0.1"
GRACE_SECONDS = 10

# What each installed package, with this in its version, says about the platform that PyTorch can drive.
_BUILDS: tuple[tuple[str, str, Platform], ...] = (
    ("torch-npu", "", "npu"),
    ("torch-musa", "", "musa"),
    ("torch", "+rocm", "rocm"),
    ("torch", "+xpu", "xpu"),
    ("torch", "+cpu", "cpu"),
    ("torch", "", "cuda" if sys.platform == "linux" else "cpu"),
)


def installed_platform() -> Platform:
    for package, tag, platform in _BUILDS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if tag in importlib.metadata.version(package):
                return platform
    return "cpu"


def url(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}/v1"
