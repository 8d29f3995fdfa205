"""Fixtures of the command line's tests: a fake API server, and objects that the operator has built."""

import asyncio
import copy
import itertools
import json
import os
from collections import defaultdict
from unittest import mock

import anyio.from_thread
import pytest
from aiohttp import web
from kubernetes.aio import config
from kubernetes.aio.config import kube_config

from omnistage import restart, rollout
from omnistage.main import main
from omnistage.status import collection
from omnistage_operator.controller import api_client
from tests.support.autoscaling import pods
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import serving

SCALED = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 4}}]


_KINDS = {resource.plural: kind for kind, resource in api_client.KINDS.items()}


class FakeApiServer:
    """Serves `bodies`, and pods' loads at `rates`. A path that has a key of `error_statuses` fails."""

    def __init__(self):
        self.bodies, self.error_statuses, self.rates = [], {}, {}
        self.script = []
        """What the next reads of the pipeline get: a body, or the status of an error."""
        self._meters = defaultdict(lambda: pods.LoadCounters(itertools.count(step=3).__next__))

    async def handle(self, request):
        if request.path == "/apis":
            return web.json_response({"groups": []})
        for part, status in self.error_statuses.items():
            if part in request.path:
                return web.json_response({"message": "no route to host"}, status=status)
        if "/namespaces/" not in request.path:
            kind = _KINDS[request.path.rpartition("/")[2]]
            return web.json_response({"items": [e for e in self.bodies if e["kind"] == kind], "metadata": {}})
        namespace, plural, *rest = request.path.partition("/namespaces/")[2].split("/")
        found = [
            e for e in self.bodies if (e["metadata"]["namespace"], e["kind"]) == (namespace, _KINDS[plural])
        ]
        if not rest:
            return web.json_response({"items": found, "metadata": {}})
        if plural == "omnipipelines" and self.script:
            step = self.script.pop(0)
            if isinstance(step, int):
                return web.json_response({"message": f"status {step}"}, status=step)
            return web.json_response(step)
        if plural == "omnipipelines":
            return web.json_response(found[0] if found else {}, status=200 if found else 404)
        if "gateway" in rest[0]:
            return web.json_response({"open": 3, "idle_seconds": 0})
        meter = self._meters[rest[0]]
        meter.rates = next((rates for part, rates in self.rates.items() if part in rest[0]), {})
        return web.json_response(meter() | ({"stage": "code2wav"} if "cell" in rest[0] else {}))


@pytest.fixture
async def api_server(tmp_path, monkeypatch):
    api_server, file = FakeApiServer(), tmp_path / "kubeconfig"
    async with pods.serving(api_server.handle) as port:
        written = {
            "current-context": "test",
            "contexts": [
                {"name": "test", "context": {"cluster": "test"}},
                {"name": "staging", "context": {"cluster": "test", "namespace": "staging"}},
            ],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [],
        }
        file.write_text(json.dumps(written))
        for module in (config, kube_config):
            monkeypatch.setattr(module, "KUBE_CONFIG_DEFAULT_LOCATION", str(file))
        monkeypatch.setattr(collection, "SAMPLE_SECONDS", 0)
        monkeypatch.setattr(rollout, "POLL_SECONDS", 0.01)
        monkeypatch.setattr(restart, "TIMEOUT_SECONDS", 0.25)
        yield api_server


def native_pipeline(gpus=3):
    sizing = {0: {"devices": "0"}, 1: {"devices": "0"}, 2: {"devices": "1", "num_replicas": 2}}
    return pods.running(pipeline(count=3, sizing=sizing, stages=SCALED), node("a", {GPU: gpus}))


@pytest.fixture(scope="session")
def pipeline_states():
    """A pipeline's objects in each of its states."""
    simulation = native_pipeline()
    found = {"waiting": pods.objects(native_pipeline(gpus=1)), "serving": pods.objects(simulation)}
    simulation.scale("demo-voice", 0)
    simulation.settle()
    found["asleep"] = pods.objects(simulation)
    simulation.manifest["spec"]["pipeline"] = "no_such"
    simulation.settle()
    found["invalid"] = pods.objects(simulation)
    del simulation.manifest["spec"]["pipeline"]
    simulation.manifest["spec"]["suspend"] = True
    simulation.settle()
    found["suspended"] = pods.objects(simulation)
    found["unseen"] = [simulation.body | {"spec": {"model": "any", "pipeline": "no_such"}, "status": {}}]
    return found | {"cells": pods.objects(pods.running(cells(replicas=2), node("a", {GPU: 4})))}


@pytest.fixture
def command(api_server, capsys):
    async def run(*arguments):
        return await asyncio.to_thread(main, list(arguments)), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def rollout_states(pipeline_states):
    """The pipeline's body in each state of a rollout."""
    found = {state: objects[0] for state, objects in pipeline_states.items()}
    simulation = serving(4, rollout={"deadlineSeconds": 100})

    def keep(state):
        found[state] = copy.deepcopy(simulation.body)

    simulation.restart()
    keep("restarted")
    simulation.step()
    keep("rolling")
    simulation.settle()
    keep("complete")
    found["pods"] = copy.deepcopy(simulation.observed.of_kind("Pod"))
    for pod in found["pods"]:
        pod["metadata"]["namespace"] = "default"
    simulation.sick = lambda pod: (
        ended(1, "KeyError") if pod.stage and pod.revision != simulation.served else None
    )
    simulation.edit(model="other")
    keep("edited")
    simulation.settle()
    simulation.wait(100)
    keep("rolled back")
    simulation.edit(model="fixed")
    keep("fixed")
    found["deleting"] = copy.deepcopy(found["complete"])
    found["deleting"]["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    found["older operator"] = copy.deepcopy(found["complete"])
    found["older operator"]["status"]["conditions"].pop()
    return found


@pytest.fixture(scope="module")
def portal():
    with anyio.from_thread.start_blocking_portal() as portal:
        yield portal


@pytest.fixture(autouse=True)
def _own_environment():
    """`omnistage run` sets variables for its stages, which must not reach the processes of later tests."""
    with mock.patch.dict(os.environ):
        yield
