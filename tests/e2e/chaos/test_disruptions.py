"""Planned disruptions. With spare devices, none may fail a request or cut a stream."""

import contextlib
import json
import signal
from collections import Counter

import pytest

from tests.support.control_plane.evictions import evict
from tests.support.e2e import pod_processes, traffic, workloads
from tests.support.kube import name, uid

pytestmark = pytest.mark.nodes

CLIENTS = {"native": 4, "cells": 4, "piper": 2}
# Piper's requests name no model, and its weights are cached at one revision only.
NEW_REVISION = {
    "native": {"modelRevision": "next"},
    "cells": {"modelRevision": "next"},
    "piper": {"servedModelName": "next"},
}
_LONG = [pytest.param(each, marks=pytest.mark.chaos) for each in ("cells", "piper")]


@pytest.fixture(scope="module", params=["chain", *_LONG])
def served(request, shared_space):
    with workloads.served(shared_space, getattr(workloads, request.param)()) as (served,):
        yield served
    shared_space.clear()


def survivors(before, after):
    return len({*map(uid, before)} & {*map(uid, after)})


def test_a_rollout_during_which_the_operator_is_killed(served, counts):
    space, before, revision = served.space, served.pods(), served.space.status(served.name)["revision"]
    with traffic.streaming(served, CLIENTS[served.name]) as results:
        served.edit(**NEW_REVISION[served.name])
        space.until(lambda: len(served.pods()) > len(before))
        pod_processes.send(leader(space), signal.SIGKILL)
        served.settle()
    counts.streams(results)
    counts.require("pods of the old revision left", survivors(before, served.pods()), most=0)
    counts.require("pods beyond those wanted", len(served.pods()) - len(before), most=0)
    assert space.status(served.name)["revision"] != revision


def leader(space):
    def get(*words):
        return json.loads(space.cluster.kubectl("get", *words, "-n", "omnistage", "--output=json").stdout)

    (lease,) = get("leases")["items"]
    return next(pod for pod in get("pods")["items"] if name(pod) in lease["spec"]["holderIdentity"])


def test_a_node_drain(served, counts):
    """Of the gateway's node, and of the one with the most stages, if that is another."""
    cluster, before = served.space.cluster, [*served.pods(), *served.gateways()]
    busiest = Counter(pod["spec"]["nodeName"] for pod in served.pods()).most_common(1)[0][0]
    nodes = {busiest, served.gateways()[0]["spec"]["nodeName"]}
    with traffic.streaming(served, CLIENTS[served.name]) as results:
        try:
            cluster.kubectl("drain", *nodes, "--delete-emptydir-data", "--timeout=300s")
            served.settle()
        finally:
            cluster.kubectl("uncordon", *nodes)
    counts.streams(results)
    evicted = [pod for pod in before if pod["spec"]["nodeName"] in nodes]
    counts.require("pods moved", len(evicted) - survivors(evicted, served.space.list("pods")), least=2)


@pytest.mark.chaos
def test_an_eviction_while_no_operator_runs(served, counts):
    """Every pod is asked for, and of two replicas of everything, one may go."""
    space = served.space
    served.edit(gateway={"replicas": 2})
    served.scale(2)
    served.settle()
    # The last pod of a cell is a worker, whose head must drain though nobody has told it to.
    before = [*reversed(served.pods()), *served.gateways()]
    expected = 2 if served.name == "cells" else len(before) // 2
    with traffic.streaming(served, CLIENTS[served.name]) as results:
        with no_operator(space):
            evicted = [pod for pod in before if evict(space, pod, dry_run=False)]
            space.until(lambda: not survivors(evicted, space.list("pods")))
        served.settle()
    served.edit(gateway={"replicas": 1})
    served.scale(1)
    served.settle()
    counts.streams(results)
    counts.require("pods evicted", len(evicted), least=expected, most=len(before) // 2)


@contextlib.contextmanager
def no_operator(space):
    def kubectl(*words):
        return space.cluster.kubectl(*words, "--namespace=omnistage").stdout

    replicas = kubectl("get", "deployment/omnistage-operator", "--output=jsonpath={.spec.replicas}")
    kubectl("scale", "deployment/omnistage-operator", "--replicas=0")
    try:
        space.until(lambda: not kubectl("get", "pods", "--selector=app.kubernetes.io/component=operator"))
        yield
    finally:
        kubectl("scale", "deployment/omnistage-operator", f"--replicas={replicas}")
        kubectl("rollout", "status", "deployment/omnistage-operator")


def test_a_scale_down(served, counts):
    served.scale(2)
    served.settle()
    before = served.pods()
    with traffic.streaming(served, CLIENTS[served.name]) as results:
        served.scale(1)
        served.settle()
    counts.streams(results)
    counts.require("pods removed", len(before) - len(served.pods()), least=len(before) // 2)


def test_a_gateway_rollout(served, counts):
    stages, gateways = served.pods(), served.gateways()
    with traffic.streaming(served, CLIENTS[served.name]) as results:
        served.edit(gateway={"podTemplate": {"metadata": {"annotations": {"example.test/edited": "yes"}}}})
        served.space.until(lambda: not survivors(gateways, served.gateways()))
        served.settle()
    counts.streams(results)
    counts.require("stage pods restarted", len(stages) - survivors(stages, served.pods()), most=0)


@pytest.mark.chaos
def test_a_resizing(served, counts):
    before, revision = served.pods(), served.space.status(served.name)["revision"]
    stage = before[-1]["metadata"]["annotations"]["omnistage.io/stage"]
    with traffic.streaming(served, CLIENTS[served.name]) as results:
        served.edit(stages=[{"name": stage, "resources": {"requests": {"cpu": "10m"}}}])
        served.settle()
    counts.streams(results)
    replaced = len(before) if served.name == "cells" else 1
    counts.require(
        "pods replaced", len(before) - survivors(before, served.pods()), least=replaced, most=replaced
    )
    assert served.space.status(served.name)["revision"] == revision
