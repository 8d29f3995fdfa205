"""The vLLM-Omni manifests in deploy/, through `omnistage plan` and `render`, on each vendor's devices."""

import json

import pytest
import yaml

from omnistage.main import main
from omnistage_api.contract.cell_member import Member
from omnistage_operator import names
from tests.support.api import manifests
from tests.support.objects import DEPLOY, GPU, NPU, XPU, gpus, node

# The devices of each pod, by platform.
PODS = {
    "qwen3-tts": {"cuda": [1], "npu": [1], "xpu": [1]},
    "qwen3-tts-split": {"cuda": [1, 1], "npu": [1, 1], "xpu": [1, 1]},
    "qwen3-omni": {"cuda": [1, 1], "npu": [2, 1], "xpu": [4, 1]},
    "hunyuan-image3-t2i": {"cuda": [2, 2], "npu": [4, 4], "xpu": [4, 4]},
    "hunyuan-image3-it2i": {"cuda": [2, 2], "npu": [4, 4], "xpu": [4, 4]},
    "hunyuan-image3-dit-only": {"cuda": [4], "npu": [4], "xpu": [8]},
    "hunyuan-image3-i2t": {"cuda": [4], "npu": [8], "xpu": [8]},
    "hunyuan-image3-t2t": {"cuda": [4], "npu": [8], "xpu": [8]},
    "hunyuan-image3-fp8": {"cuda": [2]},
    "minimax-h3": {"cuda": [2, 4]},
    "minimax-h3-ascend": {"npu": [4, 4]},
}
RESOURCES = {"cuda": GPU, "npu": NPU, "xpu": XPU}


def test_every_manifest_is_listed_and_has_no_warning():
    loaded = {path.stem: yaml.safe_load(path.read_text()) for path in manifests.SHIPPED}
    assert {name for name, manifest in loaded.items() if "pipeline" in manifest["spec"]} == PODS.keys()
    assert [name for name in PODS if manifests.warnings(loaded[name])] == []


@pytest.mark.parametrize(("name", "platform"), [(name, key) for name in PODS for key in PODS[name]])
def test_a_manifest_is_planned_and_rendered(tmp_path, capsys, name, platform):
    resource, expected = RESOURCES[platform], PODS[name][platform]
    labels = gpus("a", "H200", 8)["metadata"]["labels"] if platform == "cuda" else {}
    nodes = [node("a", {resource: 8, "cpu": 128, "memory": "1Ti"}, labels)]
    (tmp_path / "cluster").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))
    options = [f"--file={DEPLOY / name}.yaml", f"--cluster={tmp_path / 'cluster'}"]

    assert main(["plan", *options, "--output=json"]) == 0
    (plan,) = json.loads(capsys.readouterr().out)["pipelines"]
    assert [(pod["platform"], pod["devices"]) for pod in plan["pods"]] == [(platform, n) for n in expected]

    assert main(["render", *options]) == 0
    pods = [body for body in yaml.safe_load_all(capsys.readouterr().out) if body["kind"] == "Pod"]
    assert [int(pod["spec"]["containers"][0]["resources"]["limits"][resource]) for pod in pods] == expected
    told = [Member.model_validate_json(pod["metadata"]["annotations"][names.UNIT]) for pod in pods]
    assert [(member.platform, member.devices) for member in told] == [(platform, n) for n in expected]
