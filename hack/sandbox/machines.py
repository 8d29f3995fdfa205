"""Injects faults into a node: a loss of power, or a network partition."""

import contextlib
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from hack.sandbox import network
from hack.sandbox.errors import SandboxError
from hack.sandbox.workspace import Command, Workspace

_DROP_RULES = (("PREROUTING", "-i eth0 ! -s"), ("POSTROUTING", "-o eth0 ! -d"))


class Machine:
    """The process that is PID 1 of a node. Creating this object starts it."""

    def __init__(self, workspace: Workspace, name: str, boot: Command) -> None:
        self._workspace = workspace
        self._name = name
        self._boot = boot
        self._pid = workspace.start(name, boot)

    @property
    def network(self) -> Path:
        return network.namespace_of(self._pid)

    @contextlib.contextmanager
    def powered_off(self) -> Iterator[None]:
        """Kill the node, and boot it again afterwards.

        Its network link is deleted first, so that no peer learns that its connections have closed.
        """
        self._run("ip link delete eth0")
        self._workspace.kill(self._name)
        try:
            yield
        finally:
            self._pid = self._workspace.start(self._name, self._boot)

    @contextlib.contextmanager
    def partitioned(self) -> Iterator[None]:
        """Drop its packets to and from other nodes. The control plane still reaches it, and sees no fault."""
        self._change_drop_rules("--insert")
        try:
            yield
        finally:
            self._change_drop_rules("--delete")

    def _change_drop_rules(self, action: str) -> None:
        for chain, match in _DROP_RULES:
            self._run(f"iptables --wait --table mangle {action} {chain} {match} {network.HUB} --jump DROP")

    def _run(self, command: str) -> None:
        enter = ["nsenter", f"--target={self._pid}", "--mount", "--net", "/usr/bin/env", "PATH=/usr/sbin"]
        result = subprocess.run([*enter, *shlex.split(command)], capture_output=True, text=True)
        if result.returncode:
            raise SandboxError(f"`{command}` failed on {self._name}: {result.stderr}")
