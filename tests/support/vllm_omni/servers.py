"""Runs a manifest as one cell, as its pods would: the real plan, and a real launcher for each member.

A member has a loopback address, a log, and home and temporary folders of its own. Unlike pods, members share
/dev/shm, so a test of a split cell must show from the logs that a connector carried the data.
"""

import contextlib
import errno
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import openai
import psutil
import yaml

from hack import paths
from omnistage_api import loader, wiring
from omnistage_api.cells import plan
from omnistage_api.contract.cell_member import API_PORT, STATUS_PORT
from omnistage_api.resolution import merging
from omnistage_api.resolved import resolve
from omnistage_runtime.vllm_omni import bundle
from tests.support.runtime.fake_heads import TOKEN
from tests.support.vllm_omni import checkpoints, fake_cells
from tests.support.vllm_omni.upstream import environment

REQUEST_SECONDS = 300
GRACE_SECONDS = 15


class Cell(NamedTuple):
    url: str
    model: str
    client: openai.OpenAI
    processes: list[subprocess.Popen]
    """The launchers, the head's first."""
    folder: Path

    def admin(self):
        return fake_cells.admin(self.folder / "member-0")

    def logs(self):
        files = (self.folder / f"member-{n}.log" for n in range(len(self.processes)))
        return [file.read_text(errors="replace") for file in files]


def manifest(name):
    """`models/<name>.yaml`, pointed at its checkpoint."""
    document = yaml.safe_load((checkpoints.MODELS / f"{name}.yaml").read_text())
    document["spec"]["model"] = str(checkpoints.path(name))
    return document


@contextlib.contextmanager
def cell(document, *, layout, folder):
    """Yields once the cell serves. It runs on the manifest's first accelerator entry."""
    spec = loader.parse(merging.deep(document, {"spec": {"placement": {"layout": layout}}})).spec
    entry = spec.placement.accelerators[0]
    pods = [(entry, group) for group in resolve(spec).groups(entry) for _ in range(group.replicas)]
    graph = resolve(spec).graph
    bundle.write(folder / "omnistage")
    with _addresses() as hosts, contextlib.ExitStack() as stack:
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=REQUEST_SECONDS))
        url = f"http://{hosts[0]}:{API_PORT}"
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http)
        running = Cell(url, graph.served_model_name, client, [], folder)
        # Not in `folder`, whose path may be too long for a Unix socket's.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.callback(_stop, running.processes)
        for member, host in zip(plan.members(resolve(spec), "cell", hosts[0], pods), hosts, strict=False):
            home = folder / f"member-{member.index}"
            _write_config(home / "config", graph, member)
            running.processes.append(_launch(folder / "omnistage", home, host, scratch, spec.timeouts))
        _wait_until_ready(running, lambda: http.get(f"http://{hosts[0]}:{STATUS_PORT}/health"))
        http.headers.update(running.admin())
        yield running


@contextlib.contextmanager
def _addresses():
    """127.0.N.2 and up. Ports are fixed, so a cell claims its N by listening on 127.0.N.254."""
    for n in range(256):
        try:
            claim = socket.create_server((f"127.0.{n}.254", STATUS_PORT))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            with claim:
                yield [f"127.0.{n}.{last}" for last in range(2, 254)]
            return
    raise RuntimeError(f"Port {STATUS_PORT} is taken on every address; stop the program that holds it.")


def _write_config(folder, graph, member):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / wiring.GRAPH_FILE).write_text(graph.model_dump_json())
    (folder / wiring.UNIT_FILE).write_text(member.model_dump_json())
    (folder / wiring.TOKEN_FILE).write_text(TOKEN)


def _launch(launcher, home, host, scratch, timeouts):
    ending = home / "termination-log"
    ending.write_text("")
    flags = [
        f"--config={home / 'config'}",
        "--revision=test",
        f"--host={host}",
        f"--timeouts={timeouts.model_dump_json()}",
        f"--termination-log={ending}",
    ]
    with home.with_suffix(".log").open("w") as log:
        env = environment(HOME=str(home), TMPDIR=tempfile.mkdtemp(dir=scratch))
        return subprocess.Popen([paths.PYTHON, launcher, *flags], cwd=home, env=env, stdout=log, stderr=log)


def _wait_until_ready(running, probe):
    """The launchers keep the time limit: they exit when the start takes too long."""
    while all(process.poll() is None for process in running.processes):
        with contextlib.suppress(httpx.TransportError):
            if probe().is_success:
                return
        time.sleep(0.5)
    endings = [file.read_text() for file in sorted(running.folder.glob("member-*/termination-log"))]
    raise RuntimeError("\n\n".join([f"The cell did not start. Its logs are in {running.folder}.", *endings]))


def _stop(launchers):
    """As a kubelet does. An orderly end frees the shared memory, but waits for any request left open."""
    for launcher in launchers:
        launcher.terminate()
    for launcher in launchers:
        try:
            launcher.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            for child in psutil.Process(launcher.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            launcher.kill()
            launcher.wait()
