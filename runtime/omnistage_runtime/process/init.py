"""The duties of a container's first process, which has no default signal handling and gets all orphans."""

import os
import signal
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def block_stop_signals() -> None:
    """Keep a stop signal pending until `unblock_stop_signals`. Process 1 would otherwise lose it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def start_reaper() -> None:
    """Hold back the signals that ask to stop, until `unblock_stop_signals`. As process 1, go on in a child.

    The parent only reaps and passes signals on. Reaping in the child would take statuses from under asyncio.
    """
    watched = {*STOP_SIGNALS, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    if os.getpid() == 1 and (child := os.fork()):
        _reap(child, watched)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})


def unblock_stop_signals() -> None:
    """Call this between adding the handlers and starting any process, which would inherit the mask."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _reap(child: int, watched: set[signal.Signals]) -> NoReturn:
    while True:
        if (number := signal.sigwait(watched)) != signal.SIGCHLD:
            os.kill(child, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                os._exit(128 - status if status < 0 else status)
