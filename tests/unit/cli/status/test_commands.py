"""The commands that read a pipeline, against a stand-in API server that holds what the operator builds."""

import asyncio
import copy
import itertools
import json
from collections import defaultdict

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

pytestmark = pytest.mark.processes

SCALED = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 4}}]
_KINDS = {resource.plural: kind for kind, resource in api_client.KINDS.items()}


class Server:
    def __init__(self):
        self.bodies, self.refusals, self.rates = [], {}, {}
        self.script = []
        """What the next reads of the pipeline get: a body, or the status of an error."""
        self._meters = defaultdict(lambda: pods.Meter(itertools.count(step=3).__next__))

    async def answer(self, request):
        if request.path == "/apis":
            return web.json_response({"groups": []})
        for part, status in self.refusals.items():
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
async def server(tmp_path, monkeypatch):
    server, file = Server(), tmp_path / "kubeconfig"
    async with pods.serving(server.answer) as port:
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
        yield server


@pytest.fixture
def status(server, capsys):
    async def run(*arguments, exits=0):
        assert await asyncio.to_thread(main, ["status", *(arguments or ["demo"])]) == exits
        out, err = capsys.readouterr()
        return err if exits else out

    return run


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def native(gpus=3):
    sizing = {0: {"devices": "0"}, 1: {"devices": "0"}, 2: {"devices": "1", "num_replicas": 2}}
    return pods.running(pipeline(count=3, sizing=sizing, stages=SCALED), node("a", {GPU: gpus}))


@pytest.fixture(scope="module")
def states():
    """A pipeline's objects in each of its states."""
    simulation = native()
    found = {"waiting": pods.objects(native(gpus=1)), "serving": pods.objects(simulation)}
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


async def test_it_shows_the_graph_and_names_the_bottleneck(server, status, states):
    server.bodies = states["serving"]
    server.rates = {"voice": pods.SWAMPED, ":9100": {"admitted": 2, "busy_seconds": 0.1, "queue_seconds": 2}}
    shown = rows(await status())
    assert "thinker gateway text 1/1 - 10% 2 2.0 1.0 s 0% 0%" in shown
    assert "relay thinker (SharedMemory) - 1/1 - 0% 0 0.0 0.0 s 0% 0%" in shown
    assert "voice relay (Tcp) audio 2/2 0 to 4 100% 4 2.0 2.0 s 0% 0%" in shown
    assert "The bottleneck is voice: requests wait 2.0 s for a turn." in shown
    assert any(line.startswith("The queue of thinker waits on") for line in shown)
    assert any(line.endswith("thinker+relay Ready 0 a 1 cuda") for line in shown)
    report = json.loads(await status("demo", "-o", "json"))
    assert report["bottleneck"] == {"stage": "voice", "why": "requests wait 2.0 s for a turn"}
    assert report["stages"][2]["inputs"] == [{"from": 1, "connector": "TcpConnector"}]
    assert [(each["state"], each["open"]) for each in report["gateways"]] == [("Ready", 3)]


async def test_cells_are_measured_as_a_whole(server, status, states):
    server.bodies = states["cells"]
    server.rates = {"cell": pods.SWAMPED}
    shown = rows(await status())
    assert "(the cells) 2/2 - 100% 4 2.0 2.0 s 0% 0%" in shown
    assert "The bottleneck is code2wav: requests wait 2.0 s for a turn." in shown
    assert any(line.startswith("code2wav ") and "(Omnistage" in line for line in shown)


@pytest.mark.parametrize(
    ("refusals", "note", "measured"),
    [
        ({"/proxy/": 403}, "you may not `get` pods/proxy", 0),
        ({":9102/proxy/": 503}, "cannot be reached through the API server: no route to host", 2),
        ({"/configmaps": 403}, "You may not list configmaps", 3),
    ],
)
async def test_what_cannot_be_read_is_noted_and_the_rest_is_shown(
    server, status, states, refusals, note, measured
):
    server.bodies, server.refusals = states["serving"], refusals
    report = json.loads(await status("demo", "-o", "json"))
    assert report["notes"]
    assert all(note in each for each in report["notes"])
    assert (len(report["pods"]), sum(bool(stage["load"]) for stage in report["stages"])) == (3, measured)


@pytest.mark.parametrize(
    ("state", "starts"),
    [
        ("waiting", ["default/demo: NoRoom, native", "voice relay audio 0/2 0 to 4", "Placed False NoRoom"]),
        ("asleep", ["default/demo: Asleep", "voice relay audio asleep 0 to 4"]),
        ("suspended", ["default/demo: Suspended", "voice relay audio suspended 0 to 4"]),
        ("unseen", ["default/demo", "It has no status yet. Is the operator running?"]),
    ],
)
async def test_a_pipeline_that_does_not_serve_is_shown_too(server, status, states, state, starts):
    server.bodies = states[state]
    shown = rows(await status())
    assert [start for start in starts if not any(line.startswith(start) for line in shown)] == [], shown


async def test_mistakes_and_failures_have_their_exit_statuses(server, status):
    assert (
        await status("demo", "-n", "other", exits=2)
        == "There is no OmniPipeline demo in the namespace other.\n"
    )
    assert "cannot be the name of an OmniPipeline" in await status("omnipipeline/demo", exits=2)
    server.refusals = {"/omnipipelines": 500}
    assert await status(exits=1) == "no route to host\n"


@pytest.mark.parametrize(("refusals", "change"), [({}, "This"), ({"configmaps": 403}, "NewRevision")])
async def test_plan_needs_no_right_to_read_the_running_pipeline(
    server, states, tmp_path, capsys, refusals, change
):
    machine, file = node("a", {GPU: 6}), tmp_path / "pipeline.json"
    machine["metadata"]["namespace"] = None
    server.bodies, server.refusals = [*states["serving"], machine], refusals
    file.write_text(json.dumps(pipeline()))
    assert await asyncio.to_thread(main, ["plan", "-f", str(file), "-o", "json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["pipelines"][0]["rollout"]["change"] == change
    assert ("as though it were new" in err) == bool(refusals)


async def test_plan_needs_no_right_to_list_limit_ranges(server, tmp_path, capsys):
    machine, file = node("a", {GPU: 2}), tmp_path / "pipeline.json"
    machine["metadata"]["namespace"] = None
    server.bodies, server.refusals = [machine], {"limitranges": 403}
    file.write_text(json.dumps(pipeline()))
    assert await asyncio.to_thread(main, ["plan", "-f", str(file)]) == 0
    assert "no account of any LimitRange" in capsys.readouterr().err


@pytest.fixture
def command(server, capsys):
    async def run(*arguments):
        return await asyncio.to_thread(main, list(arguments)), *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def moments(states):
    """The pipeline's body at moments of its changes."""
    found = {state: objects[0] for state, objects in states.items()}
    simulation = serving(4, rollout={"deadlineSeconds": 100})

    def keep(moment):
        found[moment] = copy.deepcopy(simulation.body)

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
    simulation.edit(model="mended")
    keep("mended")
    found["deleting"] = copy.deepcopy(found["complete"])
    found["deleting"]["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    found["older operator"] = copy.deepcopy(found["complete"])
    found["older operator"]["status"]["conditions"].pop()
    return found


@pytest.mark.parametrize(
    ("moment", "exits", "words"),
    [
        ("complete", 0, "demo serves its spec as last written."),
        ("asleep", 0, "demo serves its spec as last written."),
        ("edited", 1, "not up to date after 0 s. The operator has not seen the last change"),
        ("restarted", 1, "The operator has not seen the last change"),
        ("mended", 1, "The operator has not seen the last change"),
        ("unseen", 1, "The operator has not seen the last change"),
        ("rolling", 1, "RollingOut: 0 of 1 replicas of thinker"),
        ("waiting", 3, "NoRoom: "),
        ("older operator", 1, "no condition UpToDate"),
    ],
)
async def test_rollout_status_succeeds_only_if_the_last_spec_serves(
    server, command, states, moments, moment, exits, words
):
    server.bodies = states.get(moment) or [moments[moment], *moments["pods"]]
    status, out, err = await command("rollout", "status", "demo", "--timeout", "0")
    assert status == exits
    assert words in (err if exits else out)


@pytest.mark.parametrize(
    ("last", "exits", "words"),
    [
        ("complete", 0, ""),
        ("invalid", 2, "The spec of demo is invalid: spec.pipeline"),
        ("rolled back", 1, "was rolled back. The pod"),
        ("suspended", 1, "The pipeline is suspended."),
        ("deleting", 1, "demo is being deleted."),
        (404, 1, "demo was deleted."),
        (403, 1, "status 403"),
    ],
)
async def test_rollout_status_waits_through_an_outage_until_the_outcome(
    server, command, moments, last, exits, words
):
    steps = ["restarted", "rolling", "rolling", 503, last]
    server.bodies = moments["pods"]
    server.script = [moments.get(step, step) for step in steps]
    status, out, err = await command("rollout", "status", "demo")
    assert (status, server.script) == (exits, [])
    assert words in err
    assert sum(line.startswith("Waiting for demo.") for line in out.splitlines()) == 3


async def test_a_status_that_no_operator_has_updated_for_a_lost_pod_is_not_believed(server, command, moments):
    lost, *others = moments["pods"][::-1]
    server.bodies = [moments["complete"], *others]
    words = f"out of date: the pod {lost['metadata']['name']} is not ready. Is the operator running"
    status, _, err = await command("rollout", "status", "demo", "--timeout", "0")
    assert (status, words in err) == (1, True)
    assert words in (await command("status", "demo"))[1]

    server.refusals = {"/pods": 403}
    assert (await command("rollout", "status", "demo", "--timeout", "0"))[0] == 0
    assert "out of date" not in (await command("status", "demo"))[1]


async def test_rollout_status_gives_up_at_its_timeout(server, command, moments):
    server.bodies = [moments["rolling"]]
    status, _, err = await command("rollout", "status", "demo", "--timeout", "1")
    assert (status, err.startswith("demo is not up to date after 1 s. RollingOut")) == (1, True)


@pytest.mark.parametrize(
    ("moment", "exits", "line"),
    [
        ("invalid", 2, "UpToDate False InvalidSpec"),
        ("rolled back", 1, "UpToDate False RolledBack"),
        ("mended", 0, "These conditions are out of date."),
    ],
)
async def test_status_shows_a_rejected_spec_and_fails(server, command, moments, moment, exits, line):
    server.bodies = [moments[moment]]
    status, out, _ = await command("status", "demo")
    assert status == exits
    assert any(row.startswith(line) for row in rows(out))


async def test_a_restart_that_no_operator_has_seen_fails(server, command, moments):
    server.bodies = [moments["complete"]]
    status, _, err = await command("restart", "demo")
    assert (status, "The operator has not seen the last change" in err) == (1, True)


@pytest.mark.parametrize("words", [["status"], ["restart"], ["rollout", "status"]], ids=" ".join)
async def test_a_context_can_be_chosen(command, words):
    status, _, err = await command(*words, "demo", "--context", "staging")
    assert (status, err) == (2, "There is no OmniPipeline demo in the namespace staging.\n")
    status, _, err = await command(*words, "demo", "--context", "absent")
    assert (status, "absent" in err) == (1, True)
