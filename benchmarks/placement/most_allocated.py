"""A second kube-scheduler that packs GPUs, as a careful administrator would configure it."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator

from hack import paths, sandbox
from tests.support.objects import GPU

SCHEDULER_NAME = "most-allocated"
BACKOFF_SECONDS = 1
"""The shortest backoff that kube-scheduler allows for a pod that did not fit."""

# The other score plugins spread pods, and would outweigh this one.
_PROFILE = {
    "schedulerName": SCHEDULER_NAME,
    "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}},
    "pluginConfig": [
        {
            "name": "NodeResourcesFit",
            "args": {"scoringStrategy": {"type": "MostAllocated", "resources": [{"name": GPU, "weight": 1}]}},
        }
    ],
}


@contextlib.contextmanager
def running(control_plane: sandbox.ControlPlane) -> Iterator[None]:
    """Run the scheduler while in this context. It binds the pods that name `SCHEDULER_NAME`."""
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(control_plane.kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "podInitialBackoffSeconds": BACKOFF_SECONDS,
        "podMaxBackoffSeconds": BACKOFF_SECONDS,
        "profiles": [_PROFILE],
    }
    with (
        tempfile.NamedTemporaryFile("w", suffix=".json") as file,
        (control_plane.logs / f"{SCHEDULER_NAME}.log").open("w") as log,
    ):
        json.dump(configuration, file)
        file.flush()
        command = [str(paths.BIN / "kube-scheduler"), f"--config={file.name}", "--secure-port=0"]
        with subprocess.Popen(command, stderr=log) as process:
            try:
                yield
            finally:
                process.terminate()
