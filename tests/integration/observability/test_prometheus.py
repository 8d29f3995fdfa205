"""Every query of the dashboard and the alerts, against a real Prometheus that scrapes real processes.

The operator makes the pods on a real control plane, and Prometheus finds them there. They do not run: their
ports lead to `omnistage run` with real Piper, to the operator, and to a gateway in front of a fake cell.
"""

import asyncio
import contextlib
import json
import math
import re

import pytest
import yaml

from hack import sandbox
from tests.support import kube, objects
from tests.support.control_plane import installation
from tests.support.control_plane.kubelet import Kubelets
from tests.support.observability import chart, prometheus
from tests.support.runtime import commands, in_process
from tests.support.runtime.waits import until

pytestmark = [pytest.mark.control_plane, pytest.mark.models, pytest.mark.slow]

NAMESPACE, WAIT_SECONDS = "team", 90
TEXT = "The sky is blue because the air scatters short waves more than long ones."


def piper():
    """The last two stages of the shipped voice pipeline, in one pod."""
    document = yaml.safe_load((objects.DEPLOY / "voice.yaml").read_text())
    acoustic, code2wav = document["spec"]["topology"]["stages"][2:]
    stages = [
        acoustic | {"stage_id": 0, "input_sources": []},
        code2wav | {"stage_id": 1, "input_sources": [0]},
    ]
    placement = {"layout": "SinglePod", "accelerators": [{"platform": "cpu"}]}
    return document | {"spec": {"model": "piper", "topology": {"stages": stages}, "placement": placement}}


@contextlib.contextmanager
def operated(folder, port):
    with sandbox.control_plane() as cluster, kube.connect(cluster) as http, contextlib.ExitStack() as stack:
        installation.install(cluster, "--set=operator.replicas=1")
        installation.add_node(http, objects.node("a", {objects.GPU: 2}))
        (operator := installation.Operator(cluster, folder)).start(f"--health-port={port}")
        stack.callback(operator.stop)
        (kubelets := Kubelets(http)).start()
        stack.callback(kubelets.stop)
        yield kube.Namespace(cluster, http, NAMESPACE, WAIT_SECONDS)


def give_addresses(space):
    """Prometheus passes over a pod that has none."""
    for pod in space.http.get("/api/v1/pods").json()["items"]:
        space.http.patch(
            "/api/v1/namespaces/{namespace}/pods/{name}/status".format_map(pod["metadata"]),
            json={"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}},
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()


def filled(query, pipeline):
    for name, value in (("$namespace", NAMESPACE), ("$pipeline", pipeline), ("$__rate_interval", "5m")):
        query = query.replace(name, value)
    return query


def lacks(server, query, shown):
    """What is wrong with a query, whose results are shown by these labels."""
    numbers = [labels for labels, value in server.query(query) if not math.isnan(value)]
    if not numbers:
        return "it gives no data"
    if unknown := shown - {name for labels in numbers for name in labels}:
        return f"its results lack {unknown}"
    there = set()
    for selector in map("".join, chart.selectors(query)):
        if not (found := server.query(selector)):
            return f"nothing matches {selector}"
        there.update(name for labels, _ in found for name in labels)
    return (unknown := chart.labels(query) - there) and f"no series has {unknown}"


def faults(server):
    found = {}
    for query, legend in chart.targets():
        query = filled(query, "demo" if legend == "cells" else "voice")
        found[query] = lacks(server, query, set(re.findall(r"\{\{(\w+)\}\}", legend)))
    for rule in chart.alerts().values():
        # All is well here, so it is the measure that must have data, before any threshold.
        measure = re.sub(r"^absent|(>|==) [\d.]+\s*$", "", rule["expr"])
        found[measure] = lacks(server, measure, set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))))
    return {query: fault for query, fault in found.items() if fault}


async def test_each_pod_is_scraped_once_and_every_query_has_data(tmp_path, proxy_servers):
    (tmp_path / "voice.json").write_text(json.dumps(piper()))
    port, cells = prometheus.free_port(), proxy_servers.gateway(await proxy_servers.cell("a"))
    with commands.run(tmp_path, "voice.json") as command, operated(tmp_path, port) as space:
        space.apply(piper(), objects.cells())
        for name in ("voice", "demo"):
            space.condition("Ready", "Serving", name)
        give_addresses(space)
        url = command.url(WAIT_SECONDS)
        stages = dict(re.findall(r"(\w+): ready; metrics at http://(\S+)/metrics", command.output))
        addresses = {
            ".*": f"127.0.0.1:{(await proxy_servers.cell('head')).head.port}",
            "omnistage-operator-.*;metrics": f"127.0.0.1:{port}",
            "demo-gateway-.*;metrics": cells.url.removeprefix("http://"),
            "voice-gateway-.*;metrics": url.split("/")[2],
            "voice-.*;metrics-0": stages["acoustic"],
            "voice-.*;metrics-1": stages["code2wav"],
        }
        jobs = prometheus.jobs(space.cluster.kubeconfig, addresses)
        with prometheus.running(tmp_path, chart.rules(), jobs) as server:
            await until(lambda: len(server.query("up == 1")) >= 5, WAIT_SECONDS)
            check_targets(server, space)
            space.kubectl("scale", f"omnistage/{kube.name(space.list('omnistages')[-1])}", "--replicas=2")
            wait_in_the_queue(space)
            async with in_process.client(url) as client:
                for _ in range(15):
                    await client.audio.speech.create(model="piper", voice="default", input=TEXT)
                    await asyncio.sleep(1)
                    if not (found := faults(server)):
                        break
            assert found == {}
            assert not [name for name in server.get("labels") if name.startswith("exported_")]
            rules = [rule for group in server.get("rules")["groups"] for rule in group["rules"]]
            assert {(rule["health"], rule["state"]) for rule in rules} == {("ok", "inactive")}
            for variable in chart.dashboard()["templating"]["list"][1:]:
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                offered = server.get(f"label/{label}/values", **{"match[]": filled(selector, "")})
                assert offered == {"namespace": [NAMESPACE], "pipeline": ["demo", "voice"]}[label]


def wait_in_the_queue(space):
    """Have a second cell wait for devices, and then add a node for it."""
    space.apply(objects.cells(replicas=2))
    space.until(lambda: space.status().get("queue"))
    installation.add_node(space.http, objects.node("b", {objects.GPU: 2}))
    space.condition("Degraded", "Healthy")


def check_targets(server, space):
    port, gateways = "__meta_kubernetes_pod_container_port_name", len(space.list("pods")) - 3
    scraped = [
        (each["labels"].get("pipeline", ""), each["labels"]["container"], each["discoveredLabels"][port])
        for each in server.get("targets")["activeTargets"]
    ]
    assert sorted(scraped) == [
        ("", "operator", "metrics"),
        *[("demo", "gateway", "metrics")] * (gateways // 2),
        ("demo", "stage", "metrics-0"),
        *[("voice", "gateway", "metrics")] * (gateways // 2),
        ("voice", "stage", "metrics-0"),
        ("voice", "stage", "metrics-1"),
    ]
