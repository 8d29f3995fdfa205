"""Pipelines and clusters of any size, for tests of the placement search."""

from tests.support.objects import GPU, NPU, node, pipeline, tenant

RESOURCES = {"cuda": GPU, "npu": NPU}


def chain(wants, **spec):
    """Return a pipeline with a stage for each of `wants`: (devices by platform, CPUs, node pool)."""
    manifest = pipeline(count=3, **spec)
    first, middle, last = manifest["spec"]["topology"]["stages"]
    links = [first, *[middle] * (len(wants) - 2), last] if len(wants) > 1 else [first]
    manifest["spec"]["topology"]["stages"] = [
        link | {"stage_id": n, "model_stage": f"s{n}", "input_sources": [n - 1] if n else []}
        for n, link in enumerate(links)
    ]
    manifest["spec"]["stages"] = [
        {
            "name": f"s{n}",
            "accelerators": [
                {"platform": platform, "deploy": {"stages": [{"stage_id": n, "tensor_parallel_size": count}]}}
                for platform, count in devices.items()
            ],
            "resources": {"requests": {"cpu": cpus}},
            "podTemplate": {"spec": {"nodeSelector": {"pool": pool} if pool else {}}},
        }
        for n, (devices, cpus, pool) in enumerate(wants)
    ]
    return manifest


def cluster(machines, gpu_quota):
    """Yield a quota, and a node for each of `machines`: (platform, node pool, free devices, free CPUs)."""
    yield {
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {f"requests.{GPU}": gpu_quota}},
    }
    for index, (platform, pool, free, cores) in enumerate(machines):
        yield node(f"n{index}", {RESOURCES[platform]: 8}, {"pool": pool})
        yield tenant(f"t{index}", f"n{index}", {RESOURCES[platform]: 8 - free, "cpu": 16 - cores})


def long_chain(wants):
    """Like `chain`, but a one-device entry has no deploy values, as only 16 entries may have them."""
    manifest = chain(wants)
    for stage, (devices, _, _) in zip(manifest["spec"]["stages"], wants, strict=True):
        for entry in stage["accelerators"]:
            if devices[entry["platform"]] == 1:
                del entry["deploy"]
    return manifest


def hard_packing():
    """Sixteen requests of even size for nodes of odd size. The totals suffice, but no packing exists."""
    wants = [({"cuda": 1}, f"{2000 + 202 * index}m", None) for index in range(16)]
    total = sum(2000 + 202 * index for index in range(16))
    sizes = [total // 8 * 2 + step for step in (-41, -19, 21, 39)]
    objects = []
    for index, size in enumerate(sizes):
        objects.append(node(f"n{index}", {GPU: 8, "cpu": f"{size}m"}))
    return long_chain(wants), objects
