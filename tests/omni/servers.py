"""Runs a manifest as one cell on loopback, with an address for each member."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import openai
import yaml

from hack import paths
from omnistage_api import loading, resolve
from tests.omni import checkpoints
from tests.omni.upstream import environment

SERVE = (paths.PYTHON, "-m", "vllm_omni.entrypoints.cli.main", "serve")


class Cell(NamedTuple):
    url: str
    model: str
    client: openai.OpenAI
    processes: list[subprocess.Popen]
    folder: Path

    def logs(self):
        """One for each member, the head's first."""
        files = (self.folder / f"member-{n}.log" for n in range(len(self.processes)))
        return [file.read_text(errors="replace") for file in files]


def manifest(name):
    """`models/<name>.yaml`, pointed at its checkpoint."""
    document = yaml.safe_load((checkpoints.MODELS / f"{name}.yaml").read_text())
    document["spec"]["model"] = str(checkpoints.path(name))
    return document


@contextlib.contextmanager
def cell(document, *, layout, folder):
    spec = loading.parse(document).spec
    folder.mkdir(parents=True, exist_ok=True)
    deploy = folder / "deploy.yaml"
    deploy.write_text(yaml.safe_dump({"pipeline": spec.pipeline} | document["spec"]["deploy"]))
    model = resolve.graph(spec).served_model_name
    port = _free_port()
    members = [["--host=127.0.0.2", f"--port={port}", f"--served-model-name={model}"]]
    if layout != "SinglePod":
        master = ["--omni-master-address=127.0.0.2", f"--omni-master-port={_free_port()}"]
        members[0] += ["--stage-id", "0", *master]
        for n in range(1, len(resolve.stages(spec))):
            members.append(
                ["--headless", "--stage-id", str(n), f"--omni-replica-address={_host(n)}", *master]
            )
    url = f"http://127.0.0.2:{port}"
    with contextlib.ExitStack() as stack:
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=120))
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http)
        running = Cell(url, model, client, [], folder)
        for n, arguments in enumerate(members):
            command = [*SERVE, spec.model, "--omni", f"--deploy-config={deploy}", *arguments]
            running.processes.append(stack.enter_context(_member(command, n, folder)))
        _wait_until_ready(running, http)
        yield running


def _host(index):
    return f"127.0.0.{2 + index}"


def _free_port():
    with socket.create_server((_host(0), 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def _member(command, index, folder):
    home = folder / f"member-{index}"
    home.mkdir(exist_ok=True)
    env = environment(HOME=str(home), VLLM_HOST_IP=_host(index))
    with home.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_ready(running, http):
    while all(process.poll() is None for process in running.processes):
        with contextlib.suppress(httpx.TransportError):
            if http.get(f"{running.url}/health").is_success:
                return
        time.sleep(0.5)
    tails = (f"--- member {n}\n{log[-6000:]}" for n, log in enumerate(running.logs()))
    raise RuntimeError("A member ended before the cell was ready.\n" + "\n".join(tails))
