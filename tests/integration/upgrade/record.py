"""Writes fixtures/ with the release's own code: `python -m tests.integration.upgrade.record`.

The release's operator runs against the in-memory API server of its own tests. Add a scenario here when a
change needs one, and never edit a fixture by hand.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE_FOLDERS = ("", "cli", "crds", "operator", "runtime")
VALUES = {
    "images": {
        "registry": "registry.example.com/mirror",
        "omnistage": "omnistage:0.1.0",
        "runtime": {"cuda": "omnistage-runtime:0.1.0-cuda", "musa": ""},
        "vllmOmni": {"rocm": "vllm/vllm-omni-rocm:v0.30.0", "npu": "quay.io/ascend/vllm-omni:v0.30.0"},
        "pullSecrets": ["mirror"],
    },
    "hub": {"endpoint": "https://hub.example.com"},
    "stagePodTemplate": {"spec": {"runtimeClassName": "nvidia"}},
    "accelerators": {
        "cuda": {
            "products": {
                "RTX A6000": {"memory": "48Gi", "fp8": False, "labelled": {"nvidia": ["NVIDIA-RTX-A6000"]}}
            }
        }
    },
    "namespaces": ["default"],
    "networkPolicies": {"scrapers": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "crds": {"upgrade": False},
    "userRoles": {"aggregate": False},
    "operator": {"replicas": 3, "leaseSeconds": 20, "priorityClassName": "system-cluster-critical"},
    "monitoring": {"dashboard": True, "labels": {"release": "monitoring"}},
}
V100 = {
    "nvidia.com/gpu.product": "Tesla-V100-SXM2-32GB",
    "nvidia.com/gpu.memory": "32768",
    "nvidia.com/gpu.compute.major": "7",
    "nvidia.com/gpu.compute.minor": "0",
}


def scenarios():
    """Return a manifest, the cluster's other objects and the Helm values, by the scenario's name."""
    import yaml
    from tests.objects import DEPLOY, NPU, cells, dra_slice, gpus, node, pipeline

    def example(name):
        return yaml.safe_load((DEPLOY / f"{name}.yaml").read_text())

    tuned = pipeline(
        on=["cuda"],
        sizing={0: {"num_replicas": 2, "env": {"TEXT": "a", "NUMBER": 1, "SWITCH": True}}},
        gateway={"replicas": 2, "apiKeySecret": {"name": "keys", "key": "keys"}, "maxRequests": 5},
        timeouts={"drainSeconds": 5},
        rollout={"whenNoRoom": "Replace", "deadlineSeconds": 900},
        tracing={"endpoint": "http://collector:4318"},
        stages=[{"name": "voice", "autoscaling": {"maxReplicas": 3}, "resources": {"limits": {"cpu": "2"}}}],
    )
    h100s = [gpus("a", "H100", 8)]
    return {
        "voice": (example("voice"), h100s, {}),
        "tuned": (tuned, h100s, VALUES),
        "cells": (cells(replicas=2), h100s, {}),
        "qwen3-omni": (example("qwen3-omni"), h100s, {}),
        "ascend": (example("qwen3-tts"), [node("a", {NPU: 4})], {}),
        "rocm": (example("qwen3-tts"), [node("a", {"amd.com/gpu": 4})], {}),
        "old-gpu": (example("qwen3-tts"), [node("a", {"nvidia.com/gpu": 2}, V100)], {}),
        "dra": (pipeline(on=["cuda"]), [node("a"), dra_slice("a", "H100", "H100", "H100")], {}),
    }


def stored(manifest, cluster, values):
    """Return what the API server holds once the pipeline serves."""
    from tests.operator.world import World

    from omnistage_operator.settings import Settings

    world = World(manifest, *cluster)
    world.settings = Settings.model_validate(values)
    world.settle()
    assert world.reason("Progressing") == "Complete", world.findings
    return {"pipeline": world.body, "children": world.children, "cluster": cluster, "values": values}


def link_messages():
    from omnistage_runtime.chunks import Mark
    from omnistage_runtime.connectors import messages as m
    from omnistage_runtime.connectors import signals as s
    from omnistage_runtime.resuming import Way

    ticket, route, mark = (
        m.Ticket("request", 2),
        {1: m.Address("192.0.2.1", 9001)},
        Mark({"step": 3}, None, 4, 5),
    )
    return [
        m.Announce(ticket, {"seed": 1}, [-1], route, True, {"traceparent": "t"}, False, True, mark, b"said"),
        m.Accepted(ticket, 1, Way.SEEK, "obstacle"),
        m.Data(ticket, 1, 7, "text", {"rate": 16000}, mark, {0: 5}),
        m.End(ticket, 1, 8, {"tokens": 9}),
        m.Failed(ticket, "message", 429, "param", "code", 1.5, 0),
        m.Released(ticket, 1),
        m.Abort(ticket),
        m.Credit(ticket, 64),
        m.Draining(),
        m.Inquiry(),
        m.Profile({"rate": 22050}, ["alloy"], True, False),
        m.MakeVideo(
            ticket, {"id": "video_1"}, {"prompt": "p"}, route, [0], True, False, {"traceparent": "t"}
        ),
        m.ListVideos(ticket, "video_0", 20, True),
        m.AskVideo(ticket, "video_1", "thumbnail"),
        *(s.Beat(), s.Open(1, 2), s.Drop(1), s.Piece(1, 2), s.Lend(1, 2, 3), s.Return(3), s.Retire(3)),
        *(s.Introduce(4, b"card"), s.Staged(1, 2, 3), s.Cleared(3)),
    ]


def wire():
    from omnistage_api import load
    from omnistage_runtime.connectors import calls, frames, handshake

    with tempfile.NamedTemporaryFile("w") as token:
        print("token", file=token, flush=True)
        proof = handshake.Membership("revision", Path(token.name)).proof("dialer", 1, bytes(range(32)))
    stage = load.StageLoad(seconds=1, open=2, admitted=3, refused=4, busy_seconds=5, queue_seconds=6, limit=7)
    return {
        "frames": {type(message).__name__: frames.encode(message).hex() for message in link_messages()},
        "negotiation": {
            "Wish": calls.encode(calls.Wish("tcp", {"a": 1})).hex(),
            "Answer": calls.encode(calls.Answer("refusal", "door")).hex(),
        },
        "proof": proof.hex(),
        "gatewayLoad": load.GatewayLoad(open=1, idle_seconds=2, wanted=[3]).model_dump(),
        "stageLoad": stage.model_dump(),
    }


def write(folder):
    import yaml

    defaults = yaml.safe_load(Path("charts/omnistage/values.yaml").read_text())
    fixtures = {f"pipeline-{name}": stored(*scenario) for name, scenario in scenarios().items()}
    fixtures |= {"wire": wire(), "values": {"defaults": defaults, "tuned": VALUES}}
    for name, content in fixtures.items():
        (folder / f"{name}.json").write_text(json.dumps(content) + "\n")


def write_with_the_release():
    from tests.integration.upgrade import release

    source = release.source()
    path = os.pathsep.join(str(source / folder) for folder in SOURCE_FOLDERS)
    command = [sys.executable, "-P", __file__, release.FIXTURES]
    subprocess.run(command, cwd=source, env=os.environ | {"PYTHONPATH": path}, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        write(Path(sys.argv[1]))
    else:
        write_with_the_release()
