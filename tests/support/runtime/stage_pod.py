"""A stage pod's launcher and stages as real processes, with a gateway in the test's process."""

import asyncio
import contextlib
import functools
import socket

import httpx

from omnistage_api import loader, wiring
from omnistage_api.contract.load import StageLoad
from omnistage_api.resolved import resolve
from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from tests.support.api import manifests
from tests.support.runtime import commands, in_process
from tests.support.runtime.payloads import user_messages

HOST = in_process.HOST
TOKEN = "the-token-of-the-pipeline"

# Its ports are free ones, and its /dev/shm is a folder of the test's.
SCRIPT = """
from pathlib import Path
from omnistage_api import wiring
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.launcher import pod, stage_process
from omnistage_runtime.process import dev_shm, termination
termination.LOG = Path("termination-log")
dev_shm.FOLDER = Path("shm")
stage_process.EXIT_SECONDS = 0.5
wiring.link_port = {0}.__getitem__
wiring.http_port = {1}.__getitem__
raise SystemExit(pod.run(Path.cwd(), "r1", {2!r}, Timeouts(**{3})))
"""


class StagePod:
    """One launcher that runs all of a manifest's stages. Keywords are fields of `spec.timeouts`."""

    def __init__(self, folder, document, env=(), **timeouts):
        spec, self._folder, self._document = loader.parse(document).spec, folder, document
        graph = resolve(spec).graph
        self._names = [stage.model_stage for stage in graph.stages]
        unit = wiring.UnitSettings(
            stages=[manifests.settings(spec, stage.stage_id, "cpu") for stage in graph.stages]
        )
        (folder / wiring.GRAPH_FILE).write_text(graph.model_dump_json())
        (folder / wiring.UNIT_FILE).write_text(unit.model_dump_json())
        (folder / wiring.TOKEN_FILE).write_text(TOKEN)
        (folder / "termination-log").touch()
        with contextlib.ExitStack() as stack:
            ports = [
                stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in self._names * 2
            ]
        self._link_ports, self._http_ports = ports[::2], ports[1::2]
        self._script = SCRIPT.format(self._link_ports, self._http_ports, HOST, timeouts)
        self._env = dict(env)

    @functools.cached_property
    def command(self):
        """The launcher. It starts on first use, so a test that needs only the pod's files runs no process."""
        return commands.Command(self._folder, "-c", self._script, **self._env)

    @property
    def termination_message(self):
        return (self._folder / "termination-log").read_text()

    @contextlib.asynccontextmanager
    async def serving(self, seconds=30):
        """Wait until the stages are ready, and run a gateway for them in the test's process."""
        with self.command:
            await asyncio.to_thread(self.command.expect, f"{self._names[-1]}: ready", seconds)
            membership = handshake.Membership("r1", self._folder / wiring.TOKEN_FILE)
            self.gateway = in_process.Pipeline(self._document, membership)
            try:
                await asyncio.sleep(0)
                found = [
                    StageEndpoint(n, Address(HOST, port), ready=True)
                    for n, port in enumerate(self._link_ports)
                ]
                self.gateway.replicas.update(found)
                await asyncio.wait_for(self.gateway.replicas.has_been_ready.wait(), 30)
                yield self
            finally:
                await self.gateway.close()

    async def ask(self, text, **more):
        return await self.gateway.http.post(
            "/v1/chat/completions",
            json={"model": self.gateway.replicas.graph.served_model_name, "messages": user_messages(text)}
            | more,
        )

    async def get(self, path, stage_id=0):
        async with httpx.AsyncClient(verify=False, trust_env=False) as http:
            return (
                (await http.get(f"http://{HOST}:{self._http_ports[stage_id]}{path}")).raise_for_status().text
            )

    async def load(self, stage_id=0):
        return StageLoad.model_validate_json(await self.get("/load", stage_id))

    async def is_working(self):
        return (await self.load()).busy_seconds

    async def finish(self):
        return await asyncio.to_thread(self.command.finish)
