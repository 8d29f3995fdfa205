"""Faults with no notice. A request may fail, but only with an error, and the pipeline must heal itself.

Both runtimes go through each at once. Their gateways are kept on the clients' node: a client whose gateway
vanishes without a word has only its own time-out.
"""

import contextlib
import time

import pytest

from tests.support.e2e import devices, pod_processes, traffic, workloads
from tests.support.kube import name, uid
from tests.support.objects import GPU

pytestmark = [pytest.mark.nodes, pytest.mark.chaos]

PARTITION_SECONDS = 40
SHM = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}}
SETTINGS = {
    "gateway": {"podTemplate": {"spec": {"nodeSelector": {"kubernetes.io/hostname": workloads.CLIENT_NODE}}}},
    "placement": {"strategy": "Spread"},
    "timeouts": {"stallSeconds": 20},
}


@pytest.fixture(scope="module")
def both(shared_space):
    chosen = (workloads.chain(replicas=2), workloads.cells(replicas=2))
    with workloads.served(shared_space, *(each.with_spec(**SETTINGS) for each in chosen)) as both:
        yield both


@contextlib.contextmanager
def judged(both, counts, clients=4):
    """The block does the harm, and ends when it has been mended or withdrawn."""
    with contextlib.ExitStack() as stack:
        for served in both:
            served.settle()
        tallies = [stack.enter_context(traffic.streaming(served, clients)) for served in both]
        yield
        for served in both:
            served.settle()
    for served, results in zip(both, tallies, strict=True):
        counts.streams(results, f"{served.name}: ", allowing=(traffic.FAILED, traffic.CUT))
        whole = served.ask().verdict(served.expected) == traffic.COMPLETE
        counts.require(f"{served.name}: Ready again, and answering", int(whole), least=1)


def shared_node(both):
    """One that has pods of both."""
    native, cells = ({pod["spec"]["nodeName"] for pod in served.pods()} for served in both)
    return min((native & cells) - {workloads.CLIENT_NODE})


def test_a_full_dev_shm(space, counts):
    """On real engines, as no double uses it. vLLM-Omni's stages do when they share a pod."""
    space.patience, script = 600, "cat /dev/zero >/dev/shm/ballast; df --output=avail /dev/shm"
    chosen = (workloads.piper(), workloads.qwen3_tts("SinglePod"))
    small = [each.with_spec(podTemplate={"spec": {"volumes": [SHM]}}) for each in chosen]
    with workloads.served(space, *small) as (piper, upstream), judged([piper, upstream], counts, clients=1):
        (cell,) = upstream.pods()
        for pod in (*piper.pods(), cell):
            assert space.kubectl("exec", name(pod), "--", "sh", "-c", script).split()[-1] == "0"
        space.until(lambda: life(cell) not in map(life, upstream.pods()))


def test_a_partition(both, counts):
    with judged(both, counts), both[0].space.cluster.machines[shared_node(both)].partitioned():
        time.sleep(PARTITION_SECONDS)


def test_a_frozen_process(both, counts):
    with judged(both, counts):
        frozen = {served: served.pods()[-1] for served in both}
        for pod in frozen.values():
            pod_processes.freeze(pod)
        for served, pod in frozen.items():
            served.space.until(lambda served=served, pod=pod: life(pod) not in map(life, served.pods()))


def life(pod):
    return uid(pod), [each["restartCount"] for each in pod["status"].get("containerStatuses", ())]


def test_a_lost_node(both, counts):
    node, cluster = shared_node(both), both[0].space.cluster
    with judged(both, counts):
        with cluster.machines[node].powered_off():
            began = time.monotonic()
            for served in both:
                served.space.until(lambda served=served: node not in nodes_of(served))
                served.settle(allowing=[node])
            counts.require("seconds until every replica serves elsewhere", time.monotonic() - began, most=240)
        cluster.kubectl("wait", f"node/{node}", "--for=condition=Ready", "--timeout=120s")
        devices.offer(cluster, node, {GPU: "8"})


def nodes_of(served):
    return {pod["spec"].get("nodeName") for pod in served.pods()}
