"""Small clusters and one-stage pipelines that the placement, capacity and device tests share."""

from tests.support.objects import GPU, NPU, XPU, gpus, node, pipeline
from tests.support.operator.simulated_cluster import plan

FLEET = [gpus("a100", "A100", 8), gpus("h100", "H100", 8), gpus("h200", "H200", 8), gpus("l4", "L4", 8)]


def plan_one_stage(*objects, entry=None, **options):
    return plan(pipeline(count=1, on=[{"platform": "cuda"} | (entry or {})], **options), *objects)


def with_weights(size):
    return [{"name": "thinker", "weightsSize": size}]


def quota(hard, used=None, **spec):
    return {
        "kind": "ResourceQuota",
        "metadata": {"name": "team"},
        "spec": {"hard": hard} | spec,
        "status": {"used": used},
    }


MIXED = [node("gpu", {GPU: 1}), node("npu", {NPU: 1}), node("xpu", {XPU: 1}), node("plain")]


def one_stage(name="demo", weights=None, sizing=None, replicas=1, **entry):
    options = {"name": "thinker"} | ({"weightsSize": weights} if weights else {})
    sizing = {0: (sizing or {}) | {"num_replicas": replicas}}
    return pipeline(name, 1, sizing, [{"platform": "cuda"} | entry], stages=[options])
