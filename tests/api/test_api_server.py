"""The CRDs on a real API server, and its agreement with the loader."""

import json
from pathlib import Path

import kubernetes
import pytest
import yaml

from hack import sandbox
from omnistage_api import API_VERSION, GROUP, VERSION, catalogue, documents, importing, loading, status
from omnistage_api.errors import ManifestError
from tests.api import manifests, mutations, schemas
from tests.api.mistakes import DEPLOY, MISTAKES

pytestmark = pytest.mark.control_plane

DRY_RUN = ("--dry-run=server", "--filename=-", "--output=json")


@pytest.fixture(scope="module")
def cluster():
    with sandbox.control_plane() as cluster:
        cluster.kubectl("apply", "--filename", manifests.ROOT / "charts/omnistage/crds")
        cluster.kubectl("create", "namespace", "trials")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield cluster


class RefusedError(Exception):
    def __init__(self, answer):
        super().__init__(answer["message"])
        self.causes = [
            (cause.get("field"), cause["message"]) for cause in answer.get("details", {}).get("causes", ())
        ]


@pytest.fixture(scope="module")
def store(cluster):
    """Returns a manifest as the server would store it: kubectl's request, without a process for each."""
    with kubernetes.config.new_client_from_config(str(cluster.kubeconfig)) as client:
        create = kubernetes.client.CustomObjectsApi(client).create_namespaced_custom_object

        def store(manifest):
            try:
                return create(
                    GROUP,
                    VERSION,
                    "trials",
                    "omnipipelines",
                    manifest,
                    dry_run="All",
                    field_validation="Strict",
                )
            except kubernetes.client.ApiException as error:
                if error.status not in (400, 422):
                    raise
                raise RefusedError(json.loads(error.body)) from None

        yield store


def causes(store, manifest):
    with pytest.raises(RefusedError) as refusal:
        store(manifest)
    return refusal.value.causes


def table(cluster, *args):
    heading, row = (line.split() for line in cluster.kubectl("get", *args).stdout.splitlines())
    return dict(zip(heading[:-1], row[:-1], strict=True)), heading[-1]


def test_both_resources_are_established(cluster):
    listed = json.loads(cluster.kubectl("get", "crd", "--output=json").stdout)["items"]
    held = {
        crd["metadata"]["name"]: {c["type"] for c in crd["status"]["conditions"] if c["status"] == "True"}
        for crd in listed
    }
    expected = {"Established", "NamesAccepted"}
    assert held == {"omnipipelines.omnistage.io": expected, "omnistages.omnistage.io": expected}


@pytest.mark.parametrize(
    "path", [*manifests.SHIPPED, manifests.FULL_FILE, manifests.OMNI_FILE], ids=lambda path: path.name
)
def test_a_manifest_reads_back_as_it_was_written(cluster, path):
    assert cluster.kubectl("apply", "--filename", path).stderr == ""
    stored = cluster.kubectl("get", "--filename", path, "--output=yaml", "--show-managed-fields").stdout
    assert yaml.safe_load(stored)["spec"] == yaml.safe_load(path.read_text())["spec"]
    assert loading.load(stored.encode())[0].spec == loading.load(path.read_bytes())[0].spec


def test_every_shipped_deploy_file_is_stored_whole_when_pasted_or_imported(cluster):
    sent = []
    for name, (pipeline, values) in catalogue.get().files.items():
        imported = importing.convert(json.dumps(values).encode(), Path(name), "example/model").manifest
        sent += [imported, manifests.omni(pipeline, deploy=values)]
    text = "---\n".join(map(documents.write, sent))
    applied = cluster.kubectl("apply", "--server-side", "--namespace=trials", *DRY_RUN, input=text)
    assert applied.stderr == ""
    assert [item["spec"] for item in json.loads(applied.stdout)["items"]] == [item["spec"] for item in sent]
    assert len(sent) == 220


def test_a_plain_apply_removes_nulls_as_import_says(cluster):
    stage = {"stage_id": 0, "hf_overrides": {"quantization_config": None}}
    manifest, notes = importing.convert(json.dumps({"stages": [stage]}).encode(), Path("a"), "x/Qwen3-TTS")
    stored = json.loads(cluster.kubectl("apply", *DRY_RUN, input=json.dumps(manifest)).stdout)
    assert stored["spec"]["deploy"]["stages"] == [{"stage_id": 0, "hf_overrides": {}}]
    assert "add --server-side" in dict(notes)["stages[0].hf_overrides.quantization_config"]


def test_the_loader_reads_scalars_and_merges_as_kubectl_does(cluster):
    text = """
        apiVersion: omnistage.io/v1alpha1
        kind: OmniPipeline
        metadata: {name: scalars}
        spec:
          words: [y, N, yes, On, oN, ~, Null, =, 1:30, 2020-01-01, "1", '', _1, 1e, ._5, 1.2.3, 1e999]
          numbers: [010, 08, 0o17, 0x1F, -0x1f, 0b11, 1_000, 1_0.5, 1e3, 1e-5, 1.0, .5, 5., +1, 1e100]
          tagged: [!!str 1, !!float 1, !!int "3", !other 12]
          keys: {3: a, 1.50: b, 0x10: c, true: d}
          first: &first {a: 1, b: 1}
          merged: {<<: [{a: 2, c: 2}, *first], c: 3}
    """
    sent = cluster.kubectl("label", "--local", "--filename=-", "a=b", "--output=json", input=text).stdout
    (read,) = documents.read(text.encode())
    assert json.dumps(read["spec"], sort_keys=True) == json.dumps(json.loads(sent)["spec"], sort_keys=True)


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_plain_mistake_is_refused_with_its_path_and_remedy(store, mistake):
    path, remedy = mistake.at_apply
    found = causes(store, manifests.full(mistake.edits))
    assert any(at == path and remedy in message for at, message in found), found


def test_every_limit_of_the_schema_is_refused_at_its_path(store):
    for keyword, path, manifest in schemas.violations():
        found = causes(store, manifest)
        assert path in [at for at, _ in found], (keyword, path, found)


def test_kubectl_apply_refuses_a_misspelt_field(cluster):
    manifest = json.dumps(manifests.full({"metadata.name": "slip", "spec.gateway.replica": 2}))
    result = cluster.kubectl("apply", "--filename=-", input=manifest, check=False)
    assert result.returncode
    assert 'unknown field "spec.gateway.replica"' in result.stderr


@pytest.mark.parametrize(
    "edits",
    [
        {f"{DEPLOY}[0].devices": 0},
        {f"{DEPLOY}[0].devices": " 0, 1", f"{DEPLOY}[0].data_parallel_size": 2, "spec.deploy.platforms": {}},
        {f"{DEPLOY}[0].env": {"A": 1, "B": True, "C": 0.5, "D": "", "E": None}},
        {f"{DEPLOY}[0].gpu_memory_utilization": 1, f"{DEPLOY}[1].devices": 1},
        {"spec.stages[0].resources.requests": {"cpu": 0.5, "memory": 10**9, "ephemeral-storage": "1e9"}},
        {"spec.podTemplate": {"spec": {"securityContext": {"sysctls": [{"name": "a", "value": "1"}]}}}},
        {"spec.gateway": None, "spec.deploy.platforms.cpu": None, "spec.modelRevision": None},
    ],
    ids=str,
)
def test_the_server_accepts_what_the_loader_does(store, edits):
    assert loading.parse(store(manifests.full(edits))).spec == manifests.spec(edits)


def test_the_two_agree_on_damaged_manifests(store):
    def attempt(function, manifest):
        try:
            return function(manifest)
        except (ManifestError, RefusedError) as error:
            return error

    outcomes = set()
    for manifest in mutations.objects(300):
        loaded, stored = attempt(loading.parse, manifest), attempt(store, manifest)
        read_back = stored if isinstance(stored, RefusedError) else attempt(loading.parse, stored)
        if not isinstance(loaded, ManifestError):
            assert getattr(read_back, "spec", read_back) == loaded.spec
        outcomes.add(type(read_back).__name__)
    assert outcomes == {"OmniPipeline", "ManifestError", "RefusedError"}


def test_a_pipeline_shows_its_status_in_columns(cluster):
    cluster.kubectl("apply", "--filename=-", input=json.dumps(manifests.full({"metadata.name": "shown"})))
    ready = status.Condition(
        type="Ready",
        status="True",
        reason="Serving",
        message="",
        observed_generation=1,
        last_transition_time="2026-01-01T00:00:00Z",
    )
    written = status.PipelineStatus(
        conditions=[ready], ready_pods="3/3", accelerators="cuda", url="http://shown"
    )
    patch = json.dumps({"status": written.wire()})
    cluster.kubectl("patch", "omni", "shown", "--subresource=status", "--type=merge", "--patch", patch)
    assert table(cluster, "omni", "shown") == (
        {
            "NAME": "shown",
            "READY": "True",
            "REASON": "Serving",
            "PODS": "3/3",
            "ACCELERATORS": "cuda",
            "URL": "http://shown",
        },
        "AGE",
    )


def test_a_stage_scales(cluster):
    spec = status.StageSpec(pipeline="voice", stage_ids=[1], replicas=1).wire()
    stage = {"apiVersion": API_VERSION, "kind": "OmniStage", "metadata": {"name": "thinker"}, "spec": spec}
    cluster.kubectl("apply", "--filename=-", input=json.dumps(stage))
    patch = json.dumps({"status": status.StageStatus(replicas=2, ready_replicas=1, selector="a=b").wire()})
    cluster.kubectl("patch", "ostage", "thinker", "--subresource=status", "--type=merge", "--patch", patch)

    cluster.kubectl("scale", "ostage", "thinker", "--replicas=3")
    scale = json.loads(cluster.kubectl("get", "ostage", "thinker", "--subresource=scale", "-o=json").stdout)
    assert (scale["spec"], scale["status"]) == ({"replicas": 3}, {"replicas": 2, "selector": "a=b"})
    columns = {"NAME": "thinker", "PIPELINE": "voice", "REPLICAS": "3", "READY": "1"}
    assert table(cluster, "ostage", "thinker") == (columns, "AGE")
    assert "256" in cluster.kubectl("scale", "ostage", "thinker", "--replicas=257", check=False).stderr


def test_kubectl_explains_fields(cluster):
    explained = " ".join(cluster.kubectl("explain", "omnipipeline.spec.deploy.stages").stdout.split())
    assert "Stages that name the same number share a pod" in explained
    assert "until it is next changed. Default: 1." in explained
