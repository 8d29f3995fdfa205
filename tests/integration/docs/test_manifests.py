"""Every YAML block of the manual is accepted by the planner, Helm or the API server."""

import contextlib
import json
import subprocess

import pytest

from hack import paths, sandbox
from omnistage.main import main
from tests.integration.docs import examples
from tests.support import manual, objects

_CAPACITY = {"cpu": 256, "memory": "2Ti", "rdma/hca_shared_devices_a": 8}
_CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {"accessModes": ["ReadWriteMany"]}}
_ASCEND = {"node.kubernetes.io/npu.chip.name": "910B3"}


def gpus(card):
    return objects.node(
        card.lower(), {objects.GPU: 8} | _CAPACITY, objects.gpus("", card, 8)["metadata"]["labels"]
    )


FLEET = [
    *map(gpus, ("H200", "H100", "L4")),
    objects.node("ascend", {objects.NPU: 8} | _CAPACITY, _ASCEND),
    *(
        _CLAIM | {"metadata": {"name": name, "namespace": "default"}}
        for name in ("models", "voices", "weights")
    ),
]


def examples_of(*kinds):
    """Yield the examples of these kinds. A block of no kind is skipped here, and fails the first test."""
    for block in examples.blocks():
        with contextlib.suppress(Exception):
            yield from ((block.place, one.body) for one in examples.of(block) if one.kind in kinds)


def cases(kind):
    return [pytest.param(body, id=place) for place, body in examples_of(kind)]


@pytest.fixture
def plan(tmp_path, capsys):
    def plan(manifest, *flags):
        (tmp_path / "manifest").write_text(manifest)
        (tmp_path / "cluster").write_text(json.dumps({"kind": "List", "items": FLEET}))
        files = f"--file={tmp_path / 'manifest'}", f"--cluster={tmp_path / 'cluster'}"
        status = main(["plan", *files, "--output=json", *flags])
        printed = capsys.readouterr()
        assert status == 0, printed
        (planned,) = json.loads(printed.out)["pipelines"]
        assert planned["pods"]
        return planned

    return plan


@pytest.mark.parametrize("block", examples.blocks(), ids=lambda block: block.place)
def test_a_block_is_of_a_kind_that_is_checked(block):
    assert examples.of(block)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("yaml", "gatway: {replicas: 2}\n"),
        ("yaml", "gateway: {replicas: 2}\nnamespaces: [a]\n"),
        ("yaml", "- {stage_id: 0}\n"),
        ("yaml", "# Only a comment\n"),
        ("yaml", "# From deploy/voice.yaml\nkind: Other\n"),
        ("sh", "kubectl apply -f - <<EOF\napiVersion: v1\nEOF\n"),
    ],
)
def test_any_other_block_is_an_error(language, text):
    with pytest.raises(ValueError, match=r"must be whole|is empty|does not hold|of its own"):
        examples.of(manual.Block("page.md:1", language, text))


@pytest.mark.parametrize("manifest", cases("pipeline"))
def test_a_pipeline_is_placed_with_no_warning(manifest, plan):
    """Apart from the advice to state a model's size, which an example on another subject leaves out."""
    warnings = plan(json.dumps(manifest))["warnings"]
    assert [warning for warning in warnings if "Set its weightsSize" not in warning] == []


@pytest.mark.parametrize("text", cases("deploy file"))
def test_a_deploy_file_is_imported_and_placed(text, plan, tmp_path, capsys):
    (tmp_path / "deploy.yaml").write_text(text)
    assert main(["import", str(tmp_path / "deploy.yaml"), "--model=example/model"]) == 0
    assert plan(capsys.readouterr().out)["warnings"] == []


@pytest.mark.control_plane
@pytest.mark.parametrize("values", cases("values"))
def test_helm_and_the_planner_take_values(values, plan, tmp_path):
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    command = [paths.BIN / "helm", "template", "omnistage", objects.CHART, f"--values={file}"]
    rendered = subprocess.run(command, capture_output=True, text=True)
    assert rendered.returncode == 0, rendered.stderr
    plan((objects.DEPLOY / "chat.yaml").read_text(), f"--values={file}")


@pytest.mark.control_plane
def test_the_api_server_accepts_every_object():
    with sandbox.control_plane() as cluster:
        cluster.kubectl("create", "--filename", paths.ROOT / "crds")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        bodies = list(examples_of("pipeline", "object"))
        for namespace in {body["metadata"].get("namespace", "default") for _, body in bodies} - {"default"}:
            cluster.kubectl("create", "namespace", namespace)
        rejected = {}
        for place, body in bodies:
            flags = "--dry-run=server", "--validate=strict", "--filename=-"
            if (result := cluster.kubectl("create", *flags, input=json.dumps(body), check=False)).returncode:
                rejected[place] = result.stderr
    assert bodies
    assert rejected == {}
