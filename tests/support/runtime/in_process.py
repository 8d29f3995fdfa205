"""The real gateway and stage servers over loopback TCP, in the test's own process and event loop."""

import asyncio
import collections
import socket

import httpx
import openai
import prometheus_client

from omnistage_api import loader
from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_api.resolved import resolve
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway import server as gateway_server
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native.backend import NativeBackend
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.stage import loading as stage_loading
from omnistage_runtime.stage import server as stage_server
from tests.support.api import manifests
from tests.support.runtime.waits import TIMEOUT_SECONDS, cancel, until

HOST = "127.0.0.1"


def client(url):
    """The official client. It skips loading the system's certificates, which takes longer than a test."""
    http = openai.DefaultAsyncHttpxClient(verify=False, trust_env=False)
    return openai.AsyncOpenAI(
        base_url=url, api_key="-", max_retries=0, timeout=TIMEOUT_SECONDS, http_client=http
    )


class Stage:
    """One replica of a stage, served by a task."""

    def __init__(self, loaded, membership, host=HOST):
        self.loaded, self.engine, self.server, self._host = loaded, loaded.engine, None, host
        self._task = asyncio.create_task(self._serve(loaded, membership))

    async def _serve(self, loaded, membership):
        async with stage_server.serving(loaded, Address(self._host, 0), membership) as self.server:
            await asyncio.Future()

    @property
    def endpoint(self):
        return StageEndpoint(
            self.engine.context.stage.stage_id, Address(self._host, self.server.port), ready=True
        )

    async def kill(self):
        await cancel(self._task)


class Pipeline:
    """A native gateway with clients for it. Add the replicas of its stages with `add`."""

    def __init__(self, manifest, membership):
        self._spec, self._membership = loader.parse(manifest).spec, membership
        self._graph = resolve(self._spec).graph
        self.replicas = ReplicaPool(self._graph, membership)
        self.stages = collections.defaultdict(list)
        listener = socket.create_server((HOST, 0))
        self.port = listener.getsockname()[1]
        self.gateway = asyncio.create_task(self._serve(listener))
        self.client = client(f"http://{HOST}:{self.port}/v1")
        self.http = httpx.AsyncClient(
            base_url=f"http://{HOST}:{self.port}", verify=False, trust_env=False, timeout=TIMEOUT_SECONDS
        )
        self._before = _stage_metrics()

    async def _serve(self, listener):
        async with self.replicas.connecting():
            options = GatewayOptions(playground=True, media_hosts=tuple(self._spec.gateway.media_hosts))
            options = options.with_settings(GatewaySettings.from_spec(self._spec))
            await gateway_server.serve(NativeBackend(self.replicas), options, listener, TIMEOUT_SECONDS)

    async def add(self, name, host=HOST):
        """Start one more replica of a stage, and wait until the gateway can use it."""
        stage = next(stage for stage in self._graph.stages if stage.model_stage == name)
        settings = manifests.settings(self._spec, stage.stage_id, "cpu")
        loaded = stage_loading.load(self._graph, settings, lambda _: None)
        await stage_loading.warm_up(loaded.engine)
        return await self._start(loaded, host)

    async def add_sharing_engine(self, name):
        """One more replica, which shares the first one's engine so that no model is loaded again."""
        return await self._start(self.stages[name][0].loaded, HOST)

    async def kill(self, *names):
        """Kill every replica of these stages that has a request, at once, and then update discovery."""
        victims = [
            (name, replica) for name in names for replica in self.stages[name] if replica.server.requests()
        ]
        await asyncio.gather(*(replica.kill() for _, replica in victims))
        for name, replica in victims:
            self.stages[name].remove(replica)
        self.replicas.update(self.endpoints())

    async def _start(self, loaded, host):
        stage, name = loaded.stage, loaded.stage.model_stage
        replica = Stage(loaded, self._membership, host)
        self.stages[name].append(replica)
        await until(lambda: replica.server)
        self.replicas.update(self.endpoints())
        usable = self.replicas.usable
        await until(
            lambda: any(known.address == replica.endpoint.address for known in usable(stage.stage_id))
        )
        return replica

    def endpoints(self):
        return [replica.endpoint for replicas in self.stages.values() for replica in replicas]

    def engine(self, name):
        return self.stages[name][0].engine

    def used(self):
        """The stages that have been asked to work."""
        return [name for name in self.stages if self.engine(name).admitted]

    def active(self):
        """The stages that are working now."""
        return {name for (kind, name), count in _stage_metrics().items() if kind == "active" and count}

    def ended(self, outcome):
        """How many of this pipeline's requests have ended this way, by stage."""
        since = _stage_metrics() - self._before
        return {name: count for (kind, name), count in since.items() if kind == outcome}

    async def close(self):
        await self.client.close()
        await self.http.aclose()
        for replicas in self.stages.values():
            for replica in replicas:
                await replica.kill()
        # The second cancellation skips the server's orderly stop, which sleeps for longer than a test runs.
        self.gateway.cancel()
        await asyncio.sleep(0)
        await cancel(self.gateway)


def _stage_metrics():
    """Every test shares one registry, so a pipeline's own counts are differences."""
    return collections.Counter(
        {
            (sample.labels.get("outcome", "active"), sample.labels["stage"]): sample.value
            for family in prometheus_client.REGISTRY.collect()
            for sample in family.samples
            if sample.name in ("omnistage_stage_requests_active", "omnistage_stage_requests_total")
        }
    )
