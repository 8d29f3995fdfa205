"""Every deploy file that vLLM-Omni ships, through `omnistage import` and then `omnistage plan`."""

import json

from omnistage.main import main
from omnistage_api import catalogue, loader
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.objects import GPU, NPU, XPU, node

# Too few of any one vendor's devices for all the files, and enough in all.
FLEET = [
    node(f"node-{n}", {resource: 8, "cpu": 256, "memory": "2Ti"})
    for n, resource in enumerate([GPU, NPU, XPU] * 12)
]


def test_every_file_imports_and_is_given_the_devices_that_it_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manifests = []
    for name in catalogue.current().files:
        assert main(["import", name, "--model=example/model"]) == 0
        manifests.append(capsys.readouterr().out)
    text = "---\n".join(manifests)
    (tmp_path / "all.yaml").write_text(text)
    (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": FLEET}))

    status = main(["plan", "--file=all.yaml", "--cluster=cluster.json", "--output=json"])
    plans = json.loads(capsys.readouterr().out)["pipelines"]
    assert [(plan["name"], plan["reasons"]) for plan in plans if not plan["placed"]] == []
    assert (status, len(plans)) == (0, 110)
    used = set()
    for pipeline, plan in zip(loader.load(text.encode()), plans, strict=True):
        (platform,) = {pod["platform"] for pod in plan["pods"]}
        groups = resolve(pipeline.spec).groups(Accelerator(platform=platform))
        wanted = [(list(group.stage_ids), group.devices) for group in groups for _ in range(group.replicas)]
        assert sorted((pod["stageIds"], pod["devices"]) for pod in plan["pods"]) == wanted, plan["name"]
        used.add(platform)
    assert len(used) > 1
