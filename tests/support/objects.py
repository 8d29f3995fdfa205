"""Pipelines, nodes and pods for the operator's tests, as plain JSON."""

from hack import paths

GPU, NPU, XPU = "nvidia.com/gpu", "huawei.com/Ascend910", "gpu.intel.com/xe"
CHART = paths.ROOT / "charts" / "omnistage"
DEPLOY = paths.ROOT / "deploy"

_CHAIN = [
    ("thinker", "Echo", "messages", "text"),
    ("relay", "Relay", "text", None),
    ("voice", "Tone", "text", "audio"),
]


def pipeline(name="demo", count=2, sizing=None, on=None, **spec):
    """The first `count` of thinker, relay and voice, with the voice last. `sizing` is by stage id."""
    chain = [*_CHAIN[: count - 1], _CHAIN[-1]] if count > 1 else _CHAIN[:1]
    stages = [
        {
            "stage_id": index,
            "model_stage": stage,
            "execution_type": "llm_generation",
            "engine": f"tests.doubles.engines.{engine}",
            "input_type": takes,
            "input_sources": [index - 1] if index else [],
        }
        | ({"final_output": True, "final_output_type": gives} if gives else {})
        for index, (stage, engine, takes, gives) in enumerate(chain)
    ]
    deploy = {"stages": [{"stage_id": stage_id} | keys for stage_id, keys in (sizing or {}).items()]}
    placement = {"accelerators": [{"platform": each} if isinstance(each, str) else each for each in on or []]}
    base = {"model": "doubles", "topology": {"stages": stages}, "placement": placement}
    return {
        "apiVersion": "omnistage.io/v1alpha1",
        "kind": "OmniPipeline",
        "metadata": {"name": name},
        "spec": base | spec | {"deploy": deploy | spec.get("deploy", {})},
    }


def node(name, devices=None, labels=None, ready=True, **spec):
    offer = {"cpu": "16", "memory": "64Gi", "pods": "110"} | {k: str(v) for k, v in (devices or {}).items()}
    conditions = [{"type": "Ready", "status": str(ready)}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {"capacity": offer, "allocatable": offer, "conditions": conditions},
    }


def tenant(name, node_name, limits, phase="Running"):
    """Someone else's pod."""
    container = {"name": "main", "image": "other", "resources": {"limits": limits}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"nodeName": node_name, "containers": [container]},
        "status": {"phase": phase},
    }


def taint(key, effect="NoSchedule", **more):
    return {"key": key, "effect": effect, **more}


CARDS = {"H100": ("NVIDIA-H100-80GB-HBM3", 81559), "A100": ("NVIDIA-A100-SXM4-80GB", 81920)}
CARDS |= {"L4": ("NVIDIA-L4", 23034), "H200": ("NVIDIA-H200", 143771)}


def gpus(name, card, count, labels=None, **spec):
    product, memory = CARDS[card]
    known = {f"{GPU}.product": product, f"{GPU}.memory": str(memory)}
    return node(name, {GPU: count}, known | (labels or {}), **spec)


def dra_slice(node_name, *cards):
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"type": {"string": "gpu"}, "productName": {"string": product.replace("-", " ")}},
            "capacity": {"memory": {"value": f"{memory}Mi"}},
        }
        for index, (product, memory) in enumerate(CARDS[card] for card in cards)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": node_name},
        "spec": {"driver": "gpu.nvidia.com", "nodeName": node_name, "pool": pool, "devices": devices},
    }


def cells(replicas=1, placement=None, **spec):
    """Qwen3-TTS, with the talker and Code2Wav in pods of their own."""
    placement = {"layout": "PerStage"} | (placement or {})
    return catalogued("qwen3_tts", "example/tts", replicas=replicas, placement=placement, **spec)


def ended(status, message="", ready=False, **more):
    """The status of a pod whose stage has exited, and been started again."""
    ending = {"exitCode": status, "message": message, **more}
    container = {
        "name": "stage",
        "ready": ready,
        "state": {"running": {}},
        "lastState": {"terminated": ending},
    }
    return {"containerStatuses": [container]}


def catalogued(name, model, **spec):
    return pipeline() | {"spec": {"model": model, "pipeline": name} | spec}
