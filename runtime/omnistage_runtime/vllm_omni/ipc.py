"""The events that a command's processes send to their launcher, over a Unix datagram socket.

Each command has its own socket, which an environment variable names. A datagram is a JSON list of an event
and its detail.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

SOCKET_VARIABLE = "OMNISTAGE_REPORTS"

# The comments say what the detail is.
IpcEvent = Literal[
    "alive",  # None. It only tests that the launcher still listens.
    # From the download of the model.
    "progress",  # A progress message.
    "model",  # The model's id or folder, to pass to vLLM-Omni.
    "no model",  # Why the model is not available.
    # From `plugin.lifecycle_hooks`.
    "layout",  # The name and execution type of each stage.
    "no pipeline",  # None. vLLM-Omni does not know the deploy file's pipeline.
    "engine started",  # The engine's process id.
    "engine loaded",  # The engine's process id.
    "engine failed",  # The name of its process, which may not have exited yet.
    "process exited",  # The name and exit code of a process that the stage needs.
    "payload dropped",  # The name of the process that could not write to shared memory.
    # Measurements.
    "engine stats",  # A key that identifies the engine, and its EngineStats.
    "api stats",  # The head's ApiStats.
    "diffusion progress",  # The engine's process id.
    "request timing",  # A RequestTiming.
]

_ALIVE_INTERVAL_SECONDS = 1
_REPORT_INTERVAL_SECONDS = 0.25
_CLOSED_SUFFIX = ".closed"
_MAX_DATAGRAM_BYTES = 1 << 16


def send(event: IpcEvent, detail: Any = None) -> None:
    """Send an event to this process's launcher. It blocks while the launcher's queue is full."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(json.dumps([event, detail]).encode(), os.environ[SOCKET_VARIABLE])


def report_periodically(report: Callable[[], None]) -> None:
    """Call `report` until the launcher is gone. It runs in its own thread, because `send` can block."""

    def repeat() -> None:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            while True:
                report()
                time.sleep(_REPORT_INTERVAL_SECONDS)

    threading.Thread(target=repeat, name="omnistage-report", daemon=True).start()


def close_admission(socket_path: Path) -> None:
    """Tell the command that reports to this socket to reject new requests.

    This is the only message from a launcher to a command, so it is simply a file beside the socket.
    """
    socket_path.with_suffix(_CLOSED_SUFFIX).touch()


def is_admission_closed() -> bool:
    """Return whether the launcher has called `close_admission` for this process's command."""
    return Path(os.environ[SOCKET_VARIABLE]).with_suffix(_CLOSED_SUFFIX).exists()


def exit_with_launcher() -> None:
    """Start a thread that kills this process's group once the launcher is gone.

    A launcher that was itself killed cannot stop its children.
    """

    def watch() -> None:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            while True:
                send("alive")
                time.sleep(_ALIVE_INTERVAL_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="omnistage-watch-launcher", daemon=True).start()


@contextlib.contextmanager
def receiving(socket_path: Path, handle: Callable[[IpcEvent, Any], None]) -> Iterator[None]:
    """Call `handle` for each event as it arrives, and on exit for the events that are still queued."""

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                event, detail = json.loads(receiver.recv(_MAX_DATAGRAM_BYTES))
                handle(event, detail)

    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(socket_path))
        receiver.setblocking(False)
        loop.add_reader(receiver, read)
        try:
            yield
        finally:
            loop.remove_reader(receiver)
            read()
