"""Owns everything that one cluster creates on the host, and ensures that none of it outlives this process.

Two helper processes each wait for a pipe from this process to close. The first leads the process group of
all components, and kills that group. Mounts, links and namespaces are private to the components, and end with
them. The second, `cleanup`, then removes what the kernel would keep: files and cgroups.
"""

import contextlib
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hack import paths
from hack.sandbox import cgroups, cleanup
from hack.sandbox.errors import SandboxError

Command = Sequence[str | Path]

TIMEOUT_SECONDS = 180


class Workspace:
    """The processes, the state folder and the log folder of one cluster."""

    def __init__(self, name: str, process_group: int) -> None:
        self.name = name
        self.state = _state(name)
        self.logs = paths.BUILD / "logs" / name
        self._process_group = process_group
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Command) -> int:
        """Start a component, logging to NAME.log, and return its process id."""
        with (self.logs / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=self._process_group
            )
        return self._running[name].pid

    def run(self, name: str, command: Command) -> None:
        """Run a command to its end."""
        self.start(name, command)
        if self._running[name].wait():
            raise self._failure(name)
        del self._running[name]

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def wait_for(self, what: str, is_done: Callable[[], bool]) -> None:
        """Poll until `is_done` returns true. Fail at once if a component has exited."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_done():
            for name, process in self._running.items():
                if process.poll() is not None:
                    raise self._failure(name)
            if time.monotonic() > deadline:
                raise SandboxError(f"Waited {TIMEOUT_SECONDS} s for {what}. The logs are in {self.logs}.")
            time.sleep(0.2)

    def join(self) -> None:
        """Wait for every component to exit."""
        for process in self._running.values():
            process.wait()

    def _failure(self, name: str) -> SandboxError:
        log = self.logs / f"{name}.log"
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
        return SandboxError(
            f"{name} exited with status {self._running[name].returncode}. {log} ends:\n{tail}"
        )


@contextlib.contextmanager
def open_workspace(*, with_cgroups: bool) -> Iterator[Workspace]:
    """Yield a new workspace. Afterwards, kill its processes, and remove everything but its logs."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    to_remove = [_state(name), *(cgroups.of_cluster(name) if with_cgroups else [])]
    with (
        _start_helper([sys.executable, "-I", cleanup.__file__, *to_remove]) as cleaner,
        _start_helper(["sh", "-c", "read _; kill -KILL 0"]) as group_leader,
    ):
        workspace = Workspace(name, process_group=group_leader.pid)
        workspace.logs.mkdir(parents=True)
        workspace.state.mkdir(parents=True, mode=0o700)
        try:
            yield workspace
        finally:
            group_leader.communicate()
            workspace.join()
    if cleaner.returncode:
        raise SandboxError(f"Could not remove all of {', '.join(map(str, to_remove))}.")


def _state(name: str) -> Path:
    return paths.BUILD / "clusters" / name


def _start_helper(command: Command) -> subprocess.Popen[bytes]:
    """Start a process in a new process group, so that a signal to the owner's group does not reach it."""
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)
