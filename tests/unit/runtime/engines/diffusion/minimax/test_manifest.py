"""The shipped manifest, through `omnistage plan`."""

import json

import pytest

from omnistage.main import main
from tests.support.api import manifests
from tests.support.objects import GPU, gpus, node


@pytest.mark.parametrize(("product", "status", "pods"), [("H200", 0, [([0], 1), ([1], 1)]), ("H100", 3, [])])
def test_each_stage_gets_a_device_with_free_memory_beside_its_weights(
    product, status, pods, tmp_path, capsys
):
    labels = gpus("a", product, 8)["metadata"]["labels"]
    nodes = [node("a", {GPU: 8, "cpu": 128, "memory": "1Ti"}, labels)]
    (tmp_path / "cluster").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))
    options = [f"--file={manifests.ROOT}/deploy/minimax-h3-native.yaml", f"--cluster={tmp_path}/cluster"]
    assert main(["plan", *options, "--output=json"]) == status
    (plan,) = json.loads(capsys.readouterr().out)["pipelines"]
    assert ([(pod["stageIds"], pod["devices"]) for pod in plan["pods"]], plan["warnings"]) == (pods, [])
