"""Kueue's objects for tests, as plain JSON."""

from omnistage_operator import names

API_VERSION = f"{names.KUEUE}/{names.KUEUE_VERSION}"


def _object(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def queued(manifest, queue="team"):
    """Return the pipeline with the queue label."""
    return manifest | {"metadata": manifest["metadata"] | {"labels": {names.QUEUE: queue}}}


def flavor(name, **spec):
    return _object("ResourceFlavor", name, spec)


def local_queue(name="team"):
    return _object("LocalQueue", name, {"clusterQueue": "shared"})


def cluster_queue(devices, **spec):
    """`devices` has the quota by resource, and then by flavor. The flavor `any` has CPU and memory."""
    groups = [
        {"coveredResources": ["cpu", "memory"], "flavors": [_quota("any", {"cpu": 1000, "memory": "10Ti"})]}
    ]
    for resource, by_flavor in devices.items():
        flavors = [_quota(name, {resource: count}) for name, count in by_flavor.items()]
        groups.append({"coveredResources": [resource], "flavors": flavors})
    policies = {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
    return _object("ClusterQueue", "shared", policies | {"resourceGroups": groups} | spec)


def _quota(flavor_name, amounts):
    resources = [{"name": name, "nominalQuota": str(amount)} for name, amount in amounts.items()]
    return {"name": flavor_name, "resources": resources}


def training_job(resource, count, priority=0):
    """Someone else's Workload."""
    container = {"name": "main", "image": "other", "resources": {"requests": {resource: str(count)}}}
    pod_set = {"name": "main", "count": 1, "template": {"spec": {"containers": [container]}}}
    return _object("Workload", "training", {"queueName": "team", "priority": priority, "podSets": [pod_set]})
