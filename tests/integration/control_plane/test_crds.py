"""The CRDs on a real API server, and its agreement with the loader."""

import contextlib
import json
from pathlib import Path

import kubernetes
import pytest
import yaml

from hack import sandbox
from omnistage_api import API_VERSION, GROUP, VERSION, catalogue, importer, loader, yaml_io, yaml_scalars
from omnistage_api.errors import ManifestError
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1 import status
from tests.support.api import manifests, mutations, schemas
from tests.support.api.mistakes import DEPLOY, MISTAKES

pytestmark = pytest.mark.control_plane

DRY_RUN = ("--dry-run=server", "--filename=-", "--output=json")
STATUS = json.dumps({"status": {"readyPods": "1/1"}})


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
    assert loader.load(stored.encode())[0].spec == loader.load(path.read_bytes())[0].spec


def test_every_shipped_deploy_file_is_stored_whole_when_pasted_or_imported(cluster):
    files = catalogue.current().files
    pasted = [manifests.omni(pipeline, deploy=values) for pipeline, values in files.values()]
    imported = [
        importer.convert(json.dumps(file.values).encode(), Path(name), "example/model").manifest
        for name, file in files.items()
    ]
    for sent, flags in ((pasted, ["--server-side"]), (imported, [])):
        text = "---\n".join(map(yaml_io.write, sent))
        result = cluster.kubectl("apply", *flags, "--namespace=trials", *DRY_RUN, input=text)
        assert result.stderr == ""
        assert [item["spec"] for item in json.loads(result.stdout)["items"]] == [
            item["spec"] for item in sent
        ]
        assert len(sent) == 110


def applied(cluster, text, *flags):
    """Return the pipeline as the operator would see it after `kubectl apply`."""
    return json.loads(cluster.kubectl("apply", *flags, "--filename=-", "--output=json", input=text).stdout)


def with_stage(name, keys):
    manifest = manifests.omni("qwen3_tts", deploy={"stages": ["STAGE"]}) | {"metadata": {"name": name}}
    return yaml.dump(manifest).replace("STAGE", f"{{stage_id: 0, {keys}}}")


@pytest.mark.parametrize("flag", ["--server-side=false", "--server-side=true"])
def test_a_value_that_kubectl_changed_is_rejected_by_name(cluster, flag):
    keys = (
        'env: {VER: 1.10, OCT: 010, FLAG: on, LONG: 12345678901234567890, OK: "010"}, seed: 9007199254740993'
    )
    stored = applied(cluster, with_stage("changed", keys), flag, "--dry-run=server")
    named = {path.rpartition(".")[2] for path in manifests.problems(stored)}
    assert named == {"VER", "OCT", "FLAG", "LONG", "seed"}


def test_the_largest_number_that_is_accepted_survives_an_update(cluster):
    applied(cluster, with_stage("large", "seed: 1"))
    largest = yaml_scalars.EXACT_LIMIT - 1
    stored = applied(cluster, with_stage("large", f"seed: {largest}"))
    assert resolve(loader.parse(stored).spec).sizing().stages[0].engine_args["seed"] == largest


def test_a_null_reaches_the_engine_or_is_rejected_by_name(cluster):
    def overrides(null, *flags):
        text = with_stage("nulls", f"hf_overrides: {{quantization_config: {null}}}")
        spec = loader.parse(applied(cluster, text, "--dry-run=server", *flags)).spec
        return resolve(spec).sizing().stages[0].engine_args["hf_overrides"]

    assert overrides("<null>") == overrides("null", "--server-side") == {"quantization_config": None}
    with pytest.raises(ManifestError, match=r"hf_overrides.quantization_config: .* write <null>"):
        overrides("null")


def test_server_side_apply_takes_null_for_an_optional_field(cluster):
    edits = [
        {path: None}
        for file, path, _, schema in schemas.all_examples().values()
        if file == manifests.FULL_FILE and schema.get("nullable")
    ]
    assert {"spec.modelCache": None} in edits
    sent = []
    for edit in edits:
        with contextlib.suppress(ManifestError):
            expected = manifests.spec(dict.fromkeys(edit, manifests.REMOVED))
            sent.append((manifests.full(edit), expected))
    text = "---\n".join(yaml_io.write(manifest) for manifest, _ in sent)
    stored = cluster.kubectl("apply", "--server-side", "--namespace=trials", *DRY_RUN, input=text).stdout
    assert [loader.parse_fields(item).spec for item in json.loads(stored)["items"]] == [
        spec for _, spec in sent
    ]
    assert len(sent) > 80


def test_a_model_cannot_be_changed_to_a_url(cluster):
    manifest = manifests.omni("qwen3_tts") | {"metadata": {"name": "edited"}}
    applied(cluster, json.dumps(manifest))
    cluster.kubectl("patch", "omni", "edited", "--subresource=status", "--type=merge", "--patch", STATUS)
    patch = json.dumps({"spec": {"model": "gs://weights/omni"}})
    result = cluster.kubectl("patch", "omni", "edited", "--type=merge", "--patch", patch, check=False)
    assert "spec.model" in result.stderr
    assert "cannot be fetched from a URL" in result.stderr


def test_the_loader_reads_scalars_and_merges_as_kubectl_does(cluster):
    text = """
        apiVersion: omnistage.io/v1alpha1
        kind: OmniPipeline
        metadata: {name: scalars}
        spec:
          words: [y, N, yes, On, oN, ~, Null, =, 1:30, 2020-01-01, "1", '', _1, 1e, ._5, 1.2.3, 1e999]
          numbers: [010, 08, 0o17, 0x1F, -0x1f, 0b11, 1_000, 1_0.5, 1e3, 1e-5, 1.0, .5, 5., +1, 1e100]
          tagged: [!!str 1, !!float 1, !!int "3", !other 12]
          keys: {3: a, 1.5: b, true: d}
          first: &first {a: 1, b: 1}
          merged: {<<: [{a: 2, c: 2}, *first], c: 3}
    """
    sent = cluster.kubectl("label", "--local", "--filename=-", "a=b", "--output=json", input=text).stdout
    (read,) = yaml_io.read(text.encode())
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
        {f"{DEPLOY}[0].env": {"A": "1", "D": "", "E": None}},
        {f"{DEPLOY}[0].gpu_memory_utilization": 1, f"{DEPLOY}[1].devices": 1},
        {"spec.stages[0].resources.requests": {"cpu": 0.5, "memory": 10**9, "ephemeral-storage": "1e9"}},
        {"spec.podTemplate": {"spec": {"securityContext": {"sysctls": [{"name": "a", "value": "1"}]}}}},
        {"spec.gateway": None, "spec.deploy.platforms.cpu": None, "spec.modelRevision": None},
    ],
    ids=str,
)
def test_the_server_accepts_what_the_loader_does(store, edits):
    assert loader.parse(store(manifests.full(edits))).spec == manifests.spec(edits)


def test_the_two_agree_on_damaged_manifests(store):
    def attempt(function, manifest):
        try:
            return function(manifest)
        except (ManifestError, RefusedError) as error:
            return error

    outcomes = set()
    for manifest in mutations.objects(300):
        loaded, stored = attempt(loader.parse, manifest), attempt(store, manifest)
        read_back = stored if isinstance(stored, RefusedError) else attempt(loader.parse, stored)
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
    current = ready.model_copy(update={"type": "UpToDate", "reason": "Complete"})
    written = status.PipelineStatus(
        conditions=[ready, current], ready_pods="3/3", accelerators="cuda", url="http://shown"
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
            "ROLLOUT": "Complete",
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
    assert "until this field is next changed. Default: 1." in explained


def test_a_pipeline_stored_under_looser_rules_still_takes_status_and_edits(cluster):
    """It changes the CRD for a while, so it comes last."""
    current = (manifests.ROOT / "crds/omnipipelines.yaml").read_text()
    text = with_stage("stored", "seed: 1, env: {A: 1, B: true}").replace("example/", "s3://b/")

    def is_admitted(text):
        return not cluster.kubectl("create", *DRY_RUN, input=text, check=False).returncode

    def install(definition, admits):
        cluster.kubectl("replace", "--filename=-", input=definition)
        # The API server takes up a changed CRD in the background.
        assert any(is_admitted(text.replace("stored", "other")) == admits for _ in range(50))

    install(current.replace("]*:/", "]*:/never"), admits=True)
    applied(cluster, text, "--server-side")
    install(current, admits=False)
    cluster.kubectl("patch", "omni", "stored", "--subresource=status", "--type=merge", "--patch", STATUS)
    cluster.kubectl("annotate", "omni", "stored", "a=b")
    edited = applied(cluster, text.replace("seed: 1", "seed: 2"), "--server-side")
    assert edited["spec"]["deploy"]["stages"][0]["env"] == {"A": 1, "B": True}
    assert edited["metadata"]["generation"] == 2
