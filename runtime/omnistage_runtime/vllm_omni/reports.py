"""What the processes under a launcher tell it. A command's environment names its datagram socket."""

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

VARIABLE = "OMNISTAGE_REPORTS"

_FromDownload = Literal["progress", "model", "no model"]
_FromUpstream = Literal["layout", "no pipeline", "engine", "loaded", "failed", "ended", "busy"]
Event = Literal["alive", _FromDownload, _FromUpstream]

_ALIVE_SECONDS = 1
_LARGEST = 1 << 16


def send(event: Event, detail: Any = None) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(json.dumps([event, detail]).encode(), os.environ[VARIABLE])


def follow_launcher() -> None:
    """End this process's group if the launcher is killed, and so cannot."""

    def follow() -> None:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            while True:
                send("alive")
                time.sleep(_ALIVE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow, name="omnistage-follow", daemon=True).start()


@contextlib.contextmanager
def receiving(path: Path, handle: Callable[[Event, Any], None]) -> Iterator[None]:
    """Hand over each report as it comes, and on leaving, those that are still queued."""

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                handle(*json.loads(receiver.recv(_LARGEST)))

    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(path))
        receiver.setblocking(False)
        loop.add_reader(receiver, read)
        try:
            yield
        finally:
            loop.remove_reader(receiver)
            read()
