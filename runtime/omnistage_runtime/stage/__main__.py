"""The entry point of a stage process. Its one argument is the file descriptor of its control socket.

The launcher starts it as the leader of a new process group.
"""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading

from omnistage_runtime.stage import lifecycle
from omnistage_runtime.stage.control import StageAssignment, StageReport
from omnistage_runtime.telemetry import logs


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    assignment = StageAssignment.model_validate_json(control.makefile("rb").readline())
    logs.configure(f"%(levelname)s {assignment.stage.model_stage}: %(message)s")
    logging.getLogger("omnistage_runtime").setLevel(logging.INFO)

    def report(stage_report: StageReport) -> None:
        # A suspended launcher reads nothing. Heartbeats are then dropped, so that they do not block the
        # stage.
        with contextlib.suppress(BlockingIOError):
            flags = socket.MSG_DONTWAIT if stage_report.state == "alive" else 0
            control.sendall(stage_report.model_dump_json().encode() + b"\n", flags)

    def exit_with_launcher() -> None:
        with contextlib.suppress(OSError):
            control.recv(1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=exit_with_launcher, daemon=True).start()
    status = lifecycle.run(assignment, report)
    # A thread or a child that an engine left behind must not keep a failed stage, and its device, alive.
    os._exit(status)


if __name__ == "__main__":
    main()
