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
_FromUpstream = Literal["layout", "no pipeline", "engine", "loaded", "failed", "ended", "dropped"]
_Measured = Literal["engine reading", "api reading", "moved", "stay"]
IpcEvent = Literal["alive", _FromDownload, _FromUpstream, _Measured]

_ALIVE_SECONDS = 1
_READING_SECONDS = 0.25
_CLOSED = ".closed"
_LARGEST = 1 << 16


def send(event: IpcEvent, detail: Any = None) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(json.dumps([event, detail]).encode(), os.environ[VARIABLE])


def keep_calling(report: Callable[[], None]) -> None:
    """From a thread of its own, since sending waits for a launcher that is busy."""

    def repeat() -> None:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            while True:
                report()
                time.sleep(_READING_SECONDS)

    threading.Thread(target=repeat, name="omnistage-report", daemon=True).start()


def close(address: Path) -> None:
    """Tell the command that reports there to take no new work. It is all that a launcher ever has to say."""
    address.with_suffix(_CLOSED).touch()


def is_closed() -> bool:
    return Path(os.environ[VARIABLE]).with_suffix(_CLOSED).exists()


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
def receiving(path: Path, handle: Callable[[IpcEvent, Any], None]) -> Iterator[None]:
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
