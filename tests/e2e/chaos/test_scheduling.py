"""What the scheduler does to a streaming pipeline, when another needs all the devices of its node."""

import contextlib
from collections import Counter

import pytest

from tests.support.e2e import devices, traffic, workloads
from tests.support.e2e.fake_pipelines import fake_pipeline
from tests.support.kube import uid
from tests.support.objects import GPU

pytestmark = [pytest.mark.nodes, pytest.mark.chaos]

CLIENTS = 4
WHOLE_NODE = 4


@pytest.fixture(params=["chain", "cells"])
def served(request, space):
    with workloads.served(space, getattr(workloads, request.param)()) as (served,):
        yield served


@contextlib.contextmanager
def one_large_node(served, has_spare_devices):
    """Make the pipeline's busiest node the only one with `WHOLE_NODE` GPUs. Yield the pods on it."""
    cluster = served.space.cluster
    pods = served.pods()
    used = Counter(pod["spec"]["nodeName"] for pod in pods)
    ((large, _),) = used.most_common(1)
    with devices.on_every_node(cluster, gpus=WHOLE_NODE - 1):
        if not has_spare_devices:
            for node in cluster.kubectl(
                "get", "nodes", "-ojsonpath={.items[*].metadata.name}"
            ).stdout.split():
                devices.offer(cluster, node, {GPU: str(used[node])})
        devices.offer(cluster, large, {GPU: str(WHOLE_NODE)})
        yield [pod for pod in pods if pod["spec"]["nodeName"] == large]


def whole_node_pipeline(**spec):
    return fake_pipeline(
        "large", count=1, on=["cuda"], sizing={0: {"tensor_parallel_size": WHOLE_NODE}}, **spec
    )


def test_a_defragmentation(served, counts):
    space = served.space
    before = served.pods()
    with one_large_node(served, has_spare_devices=True) as in_the_way:
        with traffic.streaming(served, CLIENTS) as results:
            space.serve(whole_node_pipeline())
            served.settle()
        moved = {*map(uid, before)} - {*map(uid, served.pods())}
    counts.streams(results)
    expected = len(before if served.name == "cells" else in_the_way)
    counts.require("pods moved", len(moved), least=expected, most=expected)


def test_a_preemption(served, counts):
    """The victim has nowhere to go, so its later requests get 503. Those that it has begun must finish."""
    space = served.space
    space.kubectl("create", "priorityclass", space.name, "--value=1000")
    with one_large_node(served, has_spare_devices=False):
        with traffic.streaming(served, CLIENTS) as results:
            space.apply(whole_node_pipeline(priorityClassName=space.name))
            space.until(lambda: space.status(served.name).get("preemption"))
            complete_before = results[traffic.COMPLETE]
            space.condition("Ready", "Serving", "large")
        left = space.list("pods", f"omnistage.io/pipeline={served.name},app.kubernetes.io/component=stage")
        space.kubectl("delete", "omnipipeline/large")
        served.settle()
    counts.streams(results, allowing=[traffic.FAILED])
    counts.require(
        "streams that finished during the drain", results[traffic.COMPLETE] - complete_before, least=1
    )
    counts.require("stage pods that the victim kept", len(left), most=0)
    assert served.ask().verdict(served.expected) == traffic.COMPLETE
