"""Seeded clusters and pipelines that differ in everything that placement reads."""

from omnistage_operator import names
from omnistage_operator.capacity.nodes import ZONE
from tests.support.objects import GPU, NPU, dra_slice, gpus, node, taint, tenant
from tests.support.placement.packing_problems import chain

_HOSTNAME = "kubernetes.io/hostname"
_CLAIMS = {"shared": "ReadWriteMany", "zonal": "ReadWriteOnce"}


def cluster(rng, size):
    """Yield nodes named n0, n1 and so on, with their pods and claims, and a quota and two volumes."""
    for index in range(size):
        yield from node_with_slices(rng, f"n{index}")
        yield from (pod(rng, f"p{index}-{number}", f"n{index}") for number in range(rng.randint(0, 2)))
        if rng.random() < 0.2:
            yield foreign_claim(rng, f"c{index}", f"n{index}")
    yield quota(rng)
    for name, mode in _CLAIMS.items():
        spec = {"accessModes": [mode], "volumeName": name}
        yield {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
    in_zones = {"nodeSelectorTerms": [{"matchExpressions": [_requirement(ZONE, "In", "a", "b")]}]}
    spec = {"nodeAffinity": {"required": in_zones}}
    yield {"kind": "PersistentVolume", "metadata": {"name": "zonal"}, "spec": spec}


def node_with_slices(rng, name):
    labels = {_HOSTNAME: name, "pool": rng.choice("ab"), "generation": str(rng.randint(1, 3))}
    for key, values in {ZONE: "abc", f"{GPU}.clique": "uvwxyz"}.items():
        if rng.random() < 0.7:
            labels[key] = rng.choice(values)
    labels |= _rarely(rng, {"kubernetes.io/os": "windows"}) | _rarely(rng, {"kubernetes.io/arch": "s390x"})
    spec = _rarely(rng, {"unschedulable": True}) | _rarely(rng, {"taints": [taint("team")]})
    spec |= _rarely(rng, {"ready": False})
    kind = rng.choice(["H100", "H100", "H100", "L4", "npu", "both vendors", "plain", "DRA", "plugin and DRA"])
    if kind in ("H100", "L4", "plugin and DRA"):
        body = gpus(name, "L4" if kind == "L4" else "H100", 4, labels, **spec)
    else:
        offered = {"npu": {NPU: 4}, "both vendors": {GPU: 2, NPU: 2}}.get(kind)
        body = node(name, offered, labels, **spec)
    body["status"]["allocatable"].update(_rarely(rng, {"ephemeral-storage": "1Mi"}))
    yield body
    if "DRA" in kind:
        yield dra_slice(name, "H100", "H100", *["L4" if kind == "DRA" else "H100"] * 2)


def pod(rng, name, node_name):
    limits = {rng.choice([GPU, GPU, NPU]): rng.randint(0, 3), "cpu": f"{rng.randint(1, 8000)}m"}
    body = tenant(name, node_name, limits | {"memory": f"{rng.randint(1, 36_000)}Mi"})
    body["spec"]["priority"] = rng.randint(0, 2)
    if rng.random() < 0.1:
        body["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    if rng.random() < 0.3:
        body["metadata"]["labels"] = {names.COMPONENT: "stage", names.PIPELINE: rng.choice("xy")}
    if rng.random() < 0.1:
        body["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    if rng.random() < 0.1:
        body["spec"]["volumes"] = [_volume(rng)]
    return body


def foreign_claim(rng, name, node_name):
    results = [{"driver": "gpu.nvidia.com", "pool": node_name, "device": f"gpu-{rng.randint(0, 3)}"}]
    status = {"allocation": {"devices": {"results": results}}}
    return {"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {}, "status": status}


def quota(rng):
    hard = {f"requests.{GPU}": rng.choice([2, 99, 99])}
    return {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}


def manifest(rng):
    """Return a pipeline of up to four stages, some of which have selectors, volumes or several replicas."""
    wants = []
    for _ in range(rng.randint(1, 4)):
        platforms = rng.choice([["cuda"], ["cuda"], ["cuda", "npu"], ["npu", "cuda"], ["cpu"]])
        counts = {platform: 1 if platform == "cpu" else rng.choice([1, 1, 2, 4]) for platform in platforms}
        wants.append((counts, rng.randint(1, 12), rng.choice([None, None, None, "a"])))
    sizing = {stage_id: {"num_replicas": rng.choice([1, 1, 3])} for stage_id in range(len(wants))}
    result = chain(wants, sizing=sizing, placement={"strategy": rng.choice(["Pack", "Pack", "Spread"])})
    for stage in result["spec"]["stages"]:
        spec = stage["podTemplate"]["spec"]
        if rng.random() < 0.4:
            required = {"nodeSelectorTerms": [_term(rng) for _ in range(rng.randint(1, 2))]}
            spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        if rng.random() < 0.2:
            spec["volumes"] = [_volume(rng)]
    return result


def _term(rng):
    some_nodes = [f"n{index}" for index in rng.sample(range(20), 6)]
    if rng.random() < 0.2:
        return {"matchFields": [_requirement("metadata.name", "NotIn", some_nodes[0])]}
    requirements = [
        _requirement(_HOSTNAME, rng.choice(["In", "NotIn"]), *some_nodes),
        _requirement(ZONE, rng.choice(["Exists", "DoesNotExist"])),
        _requirement(ZONE, "NotIn", "a"),
        _requirement("generation", rng.choice(["Gt", "Lt"]), "2"),
    ]
    return {"matchExpressions": rng.sample(requirements, rng.randint(1, 2))}


def _requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def _volume(rng):
    return {"name": "data", "persistentVolumeClaim": {"claimName": rng.choice(sorted(_CLAIMS))}}


def _rarely(rng, fields):
    return fields if rng.random() < 0.05 else {}
