"""The three ways for the demo to serve its pipeline. Each yields the base URL, and then cleans up."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from hack import paths, sandbox
from hack.demo import kind
from hack.install.console import print_step
from hack.sandbox import values

MANIFEST = paths.ROOT / "deploy" / "voice.yaml"
CHART = paths.ROOT / "charts" / "omnistage"

_START_SECONDS = 1800


@contextlib.contextmanager
def in_sandbox() -> Iterator[str]:
    print_step("Starting a sandbox cluster, whose GPU, NPU and XPU are simulated")
    with sandbox.cluster() as cluster:
        _deploy(cluster, cluster.helm_values)
        with cluster.forward("default", "voice", 8000) as url:
            yield f"{url}/v1"


@contextlib.contextmanager
def in_kind() -> Iterator[str]:
    print_step("Starting a kind cluster, whose GPU, NPU and XPU are simulated")
    with kind.cluster() as (cluster, helm_values):
        _deploy(cluster, helm_values)
        command = [str(paths.BIN / "kubectl"), "port-forward", "service/voice", ":8000"]
        with _server(command, r"from (127\.0\.0\.1:\d+)", {"KUBECONFIG": str(cluster.kubeconfig)}) as address:
            yield f"http://{address}/v1"


@contextlib.contextmanager
def as_processes() -> Iterator[str]:
    print_step("Serving deploy/voice.yaml with `omnistage run`")
    command = [sys.executable, "-m", "omnistage", "run", f"--file={MANIFEST}", "--port=0"]
    with _server(command, r"^Serving .* at (\S+)", values.STAGE_ENVIRONMENT) as url:
        yield url


def _deploy(cluster: sandbox.Cluster, helm_values: Path) -> None:
    print_step("helm install omnistage charts/omnistage")
    cluster.helm(
        "install", "omnistage", CHART, "-n", "omnistage", "--create-namespace", "-f", helm_values, "--wait"
    )
    print_step("kubectl apply -f deploy/voice.yaml (loading the models takes a few minutes)")
    cluster.kubectl("apply", "--filename", MANIFEST)
    _wait_until_ready(cluster)
    columns = r"POD:.metadata.name,NODE:.spec.nodeName,PLATFORM:.metadata.labels.omnistage\.io/platform"
    print(cluster.kubectl("get", "omnipipelines").stdout)
    print(cluster.kubectl("get", "pods", f"--output=custom-columns={columns}").stdout)


def _wait_until_ready(cluster: sandbox.Cluster) -> None:
    deadline = time.monotonic() + _START_SECONDS
    printed = set()
    while time.monotonic() < deadline:
        body = json.loads(cluster.kubectl("get", "omnipipeline/voice", "--output=json").stdout)
        for condition in body.get("status", {}).get("conditions", []):
            if condition["status"] != "True":
                continue
            if condition["type"] == "Ready":
                return
            if condition["type"] == "Degraded":
                raise sandbox.SandboxError(f"The pipeline is degraded: {condition['message']}")
            if condition["type"] == "Progressing" and condition["message"] not in printed:
                printed.add(condition["message"])
                print(f"    {condition['message']}", flush=True)
        time.sleep(2)
    raise sandbox.SandboxError(f"The pipeline was not ready after {_START_SECONDS} s.")


@contextlib.contextmanager
def _server(command: list[str], pattern: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Run a command, print its output until a line matches `pattern`, and yield the address in that line."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, **variables}
    ) as process:
        try:
            for line in process.stdout or ():
                print(f"    {line}", end="", flush=True)
                if match := re.search(pattern, line):
                    yield match[1]
                    return
            raise sandbox.SandboxError(f"{Path(command[0]).name} exited with status {process.wait()}.")
        finally:
            process.terminate()
