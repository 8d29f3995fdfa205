"""A private registry and model hub: the chart, its list of images, and `omnistage render` must agree."""

import json

import pytest
import yaml

from hack import sandbox
from omnistage.main import main
from omnistage_api.errors import ManifestError
from omnistage_operator import settings
from tests.support.objects import CHART, GPU, NPU, cells, node, pipeline
from tests.support.observability import chart
from tests.support.operator.simulated_cluster import serving

pytestmark = pytest.mark.control_plane

REGISTRY = "mirror.test:5000/ai"
VALUES = {
    "images": {"registry": REGISTRY, "pullSecrets": ["key"]},
    "hub": {"endpoint": "https://hub.test/models/"},
}


def installed(values):
    """The operator's settings, the list of images, and the chart's pods, the hook's included."""
    flags = "template", CHART, "--is-upgrade", "--values=-"
    objects = list(yaml.safe_load_all(chart.NO_CLUSTER.helm(*flags, input=json.dumps(values)).stdout))
    files = {name: text for body in objects for name, text in body.get("data", {}).items()}
    return files["settings.json"], [line.split() for line in files["images.txt"].splitlines()], pods(objects)


def pods(objects):
    specs = [body.get("spec", {}) for body in objects]
    return [
        spec
        for spec in (outer.get("template", {}).get("spec", outer) for outer in specs)
        if "containers" in spec
    ]


def test_every_pod_uses_the_mirrors_and_render_gives_the_same(tmp_path, capsys):
    given, listed, own = installed(VALUES)
    on_npus = cells(placement={"accelerators": [{"platform": "npu"}]}) | {"metadata": {"name": "cells"}}
    (tmp_path / "pipelines").write_text(yaml.safe_dump_all([pipeline(on=["cuda"]), on_npus]))
    (tmp_path / "cluster").write_text(yaml.safe_dump_all([node("a", {GPU: 2}), node("b", {NPU: 2})]))

    def render(values):
        (tmp_path / "values").write_text(values)
        files = [f"--{flag}={tmp_path / flag}" for flag in ("values", "cluster")]
        assert main(["render", f"--file={tmp_path / 'pipelines'}", *files]) == 0
        return capsys.readouterr().out

    rendered = render(given)
    assert rendered == render(json.dumps(VALUES))
    specs = [*own, *pods(list(yaml.safe_load_all(rendered)))]
    assert [spec["imagePullSecrets"] for spec in specs] == [[{"name": "key"}]] * 8
    containers = [
        container for spec in specs for container in (*spec.get("initContainers", ()), *spec["containers"])
    ]
    sources = {target: source for source, target in listed}
    defaults = settings.Images()
    assert {sources[container["image"]] for container in containers} == {
        defaults.omnistage,
        defaults.runtime["cuda"],
        defaults.vllm_omni["npu"],
    }
    assert set(sources.values()) == {
        defaults.omnistage,
        *defaults.runtime.values(),
        *defaults.vllm_omni.values(),
        f"{defaults.vllm_omni['npu']}-a3",
    }
    assert all(target.startswith(f"{REGISTRY}/") for target in sources)
    endpoint = {"name": "HF_ENDPOINT", "value": "https://hub.test/models"}
    assert [endpoint in container["env"] for container in containers if container["name"] == "stage"] == [
        True
    ] * 4


@pytest.mark.parametrize("registry", [REGISTRY, f"{REGISTRY}/"])
def test_the_registry_replaces_a_host_and_nothing_else(registry):
    digest = f"@sha256:{'0' * 64}"
    names = {
        "cuda": ("quay.io/team/a:1", f"{REGISTRY}/team/a:1"),
        "rocm": ("team/b:1.0", f"{REGISTRY}/team/b:1.0"),
        "npu": (f"host:5000/c{digest}", f"{REGISTRY}/c{digest}"),
        "xpu": ("localhost/d", f"{REGISTRY}/d"),
        "musa": (f"{REGISTRY}/e:1", f"{REGISTRY}/e:1"),
        "cpu": ("", ""),
    }
    images = {"registry": registry, "runtime": {key: source for key, (source, _) in names.items()}}
    given, listed, _ = installed({"images": images})
    wanted = {key: target for key, (_, target) in names.items()}
    assert json.loads(given)["images"]["runtime"] == settings.Images(**images).runtime == wanted
    assert [list(pair) in listed for pair in names.values()] == [True] * 5 + [False]


def test_a_template_s_own_endpoint_stands():
    template = {"spec": {"containers": [{"name": "stage", "env": [{"name": "HF_ENDPOINT", "value": "own"}]}]}}
    given = settings.Settings.model_validate(VALUES | {"stagePodTemplate": template})
    assert given.stage_pod_template == template


def test_mirrors_restart_no_stage_and_reach_a_pipeline_when_it_is_restarted():
    def told():
        stages = [pod.body["spec"]["containers"][0] for pod in simulation.observed.pods]
        return {(REGISTRY in stage["image"], "hub.test" in str(stage["env"])) for stage in stages}

    simulation = serving(4)
    simulation.settings = settings.Settings.model_validate(VALUES)
    assert simulation.settle() == []
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert told() == {(False, False)}
    simulation.restart()
    simulation.settle()
    assert told() == {(True, True)}


def test_the_released_operator_can_read_the_images():
    """It rejects a key that it does not know, in its settings and, after a rollback, in a revision's."""
    known = {"omnistage", "runtime", "vllmOmni", "pullSecrets"}
    assert json.loads(installed(VALUES)[0])["images"].keys() == known
    assert settings.Settings.model_validate(VALUES).images.model_dump().keys() == known


@pytest.mark.parametrize(
    ("group", "key", "value"),
    [
        ("images", "registry", "https://mirror.test"),
        ("hub", "endpoint", "hub.test"),
        ("hub", "endpoint", "https://me:password@hub.test"),
    ],
)
def test_the_chart_and_the_commands_refuse_the_same(group, key, value):
    with pytest.raises(sandbox.SandboxError, match=f"/{group}/{key}"):
        installed({group: {key: value}})
    with pytest.raises(ManifestError, match=rf"{group}\.{key}"):
        settings.load(json.dumps({group: {key: value}}).encode())


def test_two_images_that_would_overwrite_each_other_in_the_mirror_are_refused():
    with pytest.raises(sandbox.SandboxError, match=r"both a\.test/x and b\.test/x into"):
        installed({"images": {"registry": REGISTRY, "runtime": {"cpu": "a.test/x", "cuda": "b.test/x"}}})
