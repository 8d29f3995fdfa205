"""Runs kubectl and helm against one cluster, which may be any cluster that has a kubeconfig."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hack import paths
from hack.sandbox.errors import SandboxError

Result = subprocess.CompletedProcess[str]

_CACHE = paths.BUILD / "kubectl-cache"  # Every cluster has a new port, and so a new folder in ~/.kube.


@dataclass(frozen=True)
class Cluster:
    """A client of one cluster. A command that fails raises `SandboxError`, unless `check` is false."""

    kubeconfig: Path

    def kubectl(self, *args: str | Path, input: str | None = None, check: bool = True) -> Result:
        return self._run("kubectl", args, input, check)

    def helm(self, *args: str | Path, input: str | None = None, check: bool = True) -> Result:
        return self._run("helm", args, input, check)

    def _run(self, program: str, args: tuple[str | Path, ...], input: str | None, check: bool) -> Result:
        words = [str(arg) for arg in args]
        result = subprocess.run(
            [str(paths.BIN / program), *words],
            input=input or "",
            capture_output=True,
            text=True,
            env=os.environ | {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(_CACHE)},
        )
        if check and result.returncode:
            command = shlex.join([program, *words])
            raise SandboxError(f"`{command}` exited with status {result.returncode}:\n{result.stderr}")
        return result
