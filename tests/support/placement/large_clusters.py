"""Large clusters as an API server lists them, with 30 pods on each node."""

import random

from omnistage_operator import names
from omnistage_operator.capacity.nodes import ZONE
from tests.support.objects import CARDS, GPU, gpus

PODS_PER_NODE = 30
_TIME = "2030-01-01T00:00:00Z"


def nodes(count):
    """Yield nodes of eight GPUs, of four products and in three zones."""
    rng = random.Random(count)
    for index in range(count):
        name = node_name(index)
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", ZONE: rng.choice("abc")}
        body = gpus(name, rng.choice(sorted(CARDS)), 8, labels)
        # Nodes of one instance type report slightly different amounts of memory.
        memory = f"{1_056_000_000 + rng.randint(0, 9999)}Ki"
        body["status"]["allocatable"] |= {"cpu": "95690m", "memory": memory, "ephemeral-storage": "900Gi"}
        images = [f"registry.example/team/image-{number}@sha256:{number:064}" for number in range(50)]
        body["status"]["images"] = [{"names": [image], "sizeBytes": 10**9} for image in images]
        yield body


def pods(node_count):
    """Yield the pods of `nodes`. On each node, those of one pipeline use from one to all eight GPUs."""
    rng = random.Random(node_count)
    for index in range(node_count):
        used_gpus = rng.randint(1, 8)
        most_cpu = rng.randint(5, 31)
        for number in range(PODS_PER_NODE):
            requests = {
                "cpu": f"{rng.randint(1, most_cpu) * 100}m",
                "memory": f"{rng.randint(1, 256) * 128}Mi",
            }
            labels = {}
            if number < used_gpus:
                requests[GPU] = "1"
                labels = {names.COMPONENT: "stage", names.PIPELINE: f"pipeline-{index}"}
            body = pod(f"worker-{index}-{number}", node_name(index), requests)
            body["metadata"]["labels"] |= labels
            yield body


def node_name(index):
    return f"ip-10-0-{index // 250}-{index % 250}.compute.internal"


def pod(name, node, requests):
    """Return a running pod of a Deployment, with the fields that Kubernetes adds."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "worker", "uid": "0" * 36}
    metadata = {
        "name": name,
        "namespace": "batch",
        "uid": f"{name:0>36}",
        "creationTimestamp": _TIME,
        "labels": {f"example.com/label-{number}": "value" for number in range(8)},
        "annotations": {f"example.com/checksum-{number}": "0" * 64 for number in range(4)},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }
    sidecar_requests = {"cpu": "50m", "memory": "64Mi"}
    containers = [_container("main", requests), _container("proxy", sidecar_requests)]
    token = {"sources": [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]}
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec = {
        "nodeName": node,
        "containers": containers,
        "priority": 0,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            toleration | {"key": f"node.kubernetes.io/{key}"} for key in ("not-ready", "unreachable")
        ],
        "volumes": [
            {"name": "token", "projected": token},
            {"name": "config", "configMap": {"name": "worker"}},
        ],
    }
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {
        "phase": "Running",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _TIME} for kind in conditions],
        "containerStatuses": [_container_status(container) for container in containers],
        "podIP": "10.1.2.3",
        "qosClass": "Burstable",
        "startTime": _TIME,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _container(name, requests):
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    return {
        "name": name,
        "image": f"registry.example/team/{name}:1.2.3",
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": f"SETTING_{number}", "value": "a value of some length"} for number in range(12)],
        "resources": {"requests": requests, "limits": requests},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [
            {"name": volume, "mountPath": f"/var/run/{volume}"} for volume in ("token", "config")
        ],
    }


def _container_status(container):
    return {
        "name": container["name"],
        "containerID": f"containerd://{0:064}",
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{0:064}",
        "ready": True,
        "restartCount": 0,
        "resources": container["resources"],
        "state": {"running": {"startedAt": _TIME}},
        "volumeMounts": container["volumeMounts"],
    }
