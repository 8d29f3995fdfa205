"""The autoscaler in the real operator. Its pods' addresses lead to loopback servers of the test's own."""

import functools
import http.server
import itertools
import json
import os
import random
import subprocess
import sys
import threading
import time

import pytest

from tests.support.autoscaling.pods import SATURATED, LoadCounters
from tests.support.kube import name, uid
from tests.support.objects import GPU, node, pipeline

pytestmark = pytest.mark.control_plane

_MERGE = {"Content-Type": "application/merge-patch+json"}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.answer()).encode())

    def log_message(self, *_):
        pass


class Loads:
    """Gives each running pod an address, and answers there with the load that the test has set."""

    def __init__(self, space):
        self._space, self._servers = space, {}
        self._hosts = map(f"127.{random.randrange(1, 255)}.0.{{}}".format, itertools.count(1))
        self.rates, self.wanted, self.last_request = {}, [], float("inf")

    def tend(self):
        for pod in self._space.list("pods"):
            if pod["status"]["phase"] == "Running" and uid(pod) not in self._servers:
                self._serve(pod)

    def until(self, **counts):
        def reached():
            self.tend()
            stages = {name(stage): stage for stage in self._space.list("omnistages")}
            found = {key: stages[f"demo-{key}"] for key in counts}
            return all(
                stage["spec"]["replicas"] == stage["status"]["readyReplicas"] == counts[key]
                for key, stage in found.items()
            )

        self._space.until(reached)
        self.tend()

    def close(self):
        for server in self._servers.values():
            server.shutdown()
            server.server_close()

    def _serve(self, pod):
        (port,) = (
            e["containerPort"] for e in pod["spec"]["containers"][0]["ports"] if "metrics" in e["name"]
        )
        stage, host = pod["metadata"].get("annotations", {}).get("omnistage.io/stage"), next(self._hosts)
        server = self._servers[uid(pod)] = http.server.HTTPServer((host, port), _Handler)
        server.answer = functools.partial(self._stage, stage, LoadCounters()) if stage else self._gateway
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        path = f"/api/v1/namespaces/{self._space.name}/pods/{name(pod)}/status"
        status = {"podIP": host, "podIPs": [{"ip": host}]}
        self._space.http.patch(path, json={"status": status}, headers=_MERGE).raise_for_status()

    def _stage(self, stage, meter):
        meter.rates = self.rates.get(stage, {})
        return meter()

    def _gateway(self):
        idle = max(0, time.monotonic() - self.last_request)
        return {"open": int(not idle), "idle_seconds": idle, "wanted": self.wanted}


@pytest.fixture
def loads(space, add_nodes):
    add_nodes(node("a", {GPU: 8}))
    loads = Loads(space)
    yield loads
    loads.close()


def scaled(**policy):
    policy = {"maxReplicas": 2, "scaleDownSeconds": 5, "idleSeconds": 5} | policy
    return pipeline(stages=[{"name": stage, "autoscaling": policy} for stage in ("thinker", "voice")])


def test_a_request_wakes_every_stage_and_load_scales_the_slow_one(space, loads):
    space.serve(scaled(minReplicas=0))
    loads.last_request = 0
    loads.until(thinker=0, voice=0)
    space.condition("Ready", "Asleep")
    loads.wanted, loads.last_request, loads.rates = [0, 1], float("inf"), {"voice": SATURATED}
    loads.until(thinker=1, voice=2)
    *sleeping, up = space.until(lambda: len(found := space.events("Scaled")) == 5 and found)
    assert sorted(sleeping) == [
        f"Scaled demo-{stage} from {change}."
        for stage in ("thinker", "voice")
        for change in (
            "0 to 1: a request is waiting for it",
            "1 to 0: the pipeline has had no request for 5 s",
        )
    ]
    assert up.startswith("Scaled demo-voice from 1 to 2: requests wait ")


@pytest.mark.slow
def test_a_manual_count_is_the_starting_point_and_an_hpa_takes_over(space, loads):
    space.serve(scaled(maxReplicas=3))
    loads.until(voice=1)
    before = time.monotonic()
    space.kubectl("scale", "omnistage/demo-voice", "--replicas=3")
    loads.until(voice=3)
    loads.until(voice=1)
    assert time.monotonic() - before > 5
    assert space.until(lambda: space.events("Scaled")) == [
        "Scaled demo-voice from 3 to 1: that would have been enough for 5 s."
    ]

    space.kubectl("autoscale", "omnistage/demo-voice", "--min=4", "--max=5", "--name=theirs")
    loads.until(voice=4)
    assert "the HorizontalPodAutoscaler theirs is in charge" in space.events("NotScaled")[-1]
    command = [sys.executable, "-m", "omnistage", "status", "demo", "-n", space.name, "-o", "json"]
    shown = subprocess.check_output(command, env=os.environ | {"KUBECONFIG": str(space.cluster.kubeconfig)})
    voice = json.loads(shown)["omniStages"][1]
    assert (voice["readyReplicas"], voice["horizontalPodAutoscaler"]) == (4, "theirs")
    assert len(space.events("Scaled")) == 1

    space.kubectl("delete", "hpa/theirs")
    space.until(lambda: "Scaled demo-voice from 4 to 3: that is its maxReplicas." in space.events("Scaled"))


@pytest.mark.slow
def test_without_autoscaling_an_hpa_s_count_stands_through_an_edit(space, loads):
    space.serve(pipeline())
    space.kubectl("autoscale", "omnistage/demo-voice", "--min=2", "--max=3")
    loads.until(voice=2)
    space.serve(pipeline(sizing={1: {"max_num_seqs": 4}}))
    assert [stage["spec"]["replicas"] for stage in space.list("omnistages")] == [1, 2]
    assert len(space.events("PodCreated")) == 5
