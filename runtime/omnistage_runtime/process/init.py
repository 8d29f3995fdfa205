"""The duties of a container's process 1, which has no default signal handlers and must reap orphans."""

import os
import signal
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def block_stop_signals() -> None:
    """Keep a stop signal pending until `unblock_stop_signals`. Process 1 would otherwise lose it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def start_reaper() -> None:
    """Block the stop signals until `unblock_stop_signals`. In process 1, fork and return only in the child.

    The parent only reaps orphans and forwards signals. If the child reaped orphans itself, it would also
    consume the exit codes that asyncio is waiting for.
    """
    watched = {*STOP_SIGNALS, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    if os.getpid() == 1:
        child = os.fork()
        if child:
            _reap(child, watched)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})


def unblock_stop_signals() -> None:
    """Let the stop signals be delivered.

    Call this after adding the signal handlers, and before starting any process, which would inherit the mask.
    """
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _reap(child: int, watched: set[signal.Signals]) -> NoReturn:
    while True:
        number = signal.sigwait(watched)
        if number != signal.SIGCHLD:
            os.kill(child, number)
        while True:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            if pid == child:
                status = os.waitstatus_to_exitcode(wait_status)
                os._exit(128 - status if status < 0 else status)
