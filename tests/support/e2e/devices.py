"""Gives the sandbox's nodes more simulated devices than the one that each has."""

import contextlib
import json

from hack import sandbox
from tests.support.kube import name
from tests.support.objects import GPU, NPU

_CARD = next(row.labels for row in sandbox.NODES if row.resource == GPU)


def offer(cluster, node, counts, labels=_CARD):
    status = dict.fromkeys(("capacity", "allocatable"), counts)
    patch = json.dumps({"metadata": {"labels": labels}, "status": status})
    cluster.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", patch)


@contextlib.contextmanager
def on_every_node(cluster, gpus, npus=0):
    counts = {resource: str(count) for resource, count in ((GPU, gpus), (NPU, npus)) if count}
    nodes = json.loads(cluster.kubectl("get", "nodes", "--output=json").stdout)["items"]
    for node in nodes:
        offer(cluster, name(node), counts)
    try:
        yield
    finally:
        for node in nodes:
            labels = {key: node["metadata"]["labels"].get(key) for key in _CARD}
            offer(cluster, name(node), {key: node["status"]["capacity"].get(key) for key in counts}, labels)
