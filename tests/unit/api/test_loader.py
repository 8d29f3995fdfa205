"""What the loader accepts, and the messages with which it rejects the rest."""

import contextlib
import json

import pytest

from omnistage_api import loader, platforms
from omnistage_api.cells import plan
from omnistage_api.errors import ManifestError
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1 import pod_templates
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_api.validation import spec_warnings
from omnistage_runtime.vllm_omni.launcher import commands
from tests.support.api import manifests, mutations, schemas
from tests.support.api.manifests import REMOVED
from tests.support.api.mistakes import DEPLOY, MISTAKES, TOPOLOGY


@pytest.mark.parametrize("path", manifests.SHIPPED, ids=lambda path: path.name)
def test_a_shipped_manifest_loads(path):
    assert [pipeline.metadata.name for pipeline in loader.load(path.read_bytes())] == [path.stem]


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_plain_mistake_is_rejected_with_its_path_and_remedy(mistake):
    path, remedy = mistake.on_load
    assert remedy in manifests.problems(manifests.full(mistake.edits))[path]


def test_every_limit_of_the_schema_is_rejected_at_its_path():
    for keyword, path, manifest in schemas.violations():
        found = manifests.problems(manifest)
        assert any(at.startswith(path) for at in found), (keyword, path, found)


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("sepc", "spec"),
        ("metadata.namepace", "namespace"),
        ("spec.served_model_name", "servedModelName"),
        ("spec.MODEL", "model"),
        ("spec.gateway.replica", "replicas"),
        ("spec.deploy.asyncChunk", "async_chunk"),
        (f"{TOPOLOGY}[1].input_source", "input_sources"),
        ("spec.podTemplate.metadata.lables", "labels"),
    ],
)
def test_a_misspelt_field_names_the_one_that_was_meant(path, meant):
    assert manifests.problems(manifests.full({path: "x"})) == {
        path: f"unknown field; did you mean {meant!r}?"
    }


def test_a_field_like_no_other_lists_the_choices():
    found = manifests.problems(manifests.full({"spec.modelCache.size": "1Ti"}))
    assert found == {"spec.modelCache.size": "unknown field; use one of: claimName, offline"}


def test_problems_are_reported_together():
    edits = {"spec.model": REMOVED, "spec.gateway.replica": 1, "spec.gateway.servce": {}, TOPOLOGY: []}
    assert manifests.problems(manifests.full(edits)) == {
        "spec.model": "is required; add it",
        TOPOLOGY: "should have at least 1 item, not 0",
        "spec.gateway.replica": "unknown field; did you mean 'replicas'?",
        "spec.gateway.servce": "unknown field; did you mean 'service'?",
    }


def test_null_is_absent():
    paths = ["spec.gateway", "spec.modelRevision", "spec.deploy.platforms.npu", f"{DEPLOY}[0].env.MODE"]
    assert manifests.spec(dict.fromkeys(paths)) == manifests.spec(dict.fromkeys(paths, REMOVED))


def test_numbers_and_booleans_become_text_where_text_is_meant():
    spec = manifests.spec(
        {
            f"{DEPLOY}[0].devices": 0,
            "spec.gateway.resources.requests.cpu": 0.5,
        }
    )
    assert spec.deploy.stage(0).devices == "0"
    assert spec.gateway.resources.requests == {"cpu": "0.5"}


@pytest.mark.parametrize(
    ("value", "limit"),
    [
        (list(range(10_000)), "more than 10,000 values"),
        (json.loads("[" * 40 + "]" * 40), "more than 32 levels"),
    ],
    ids=["wide", "deep"],
)
def test_a_spec_from_the_api_server_has_limits_too(value, limit):
    assert limit in manifests.problems(manifests.full({f"{DEPLOY}[0].anything": value}))["spec"]


def test_a_long_key_is_rejected_before_it_is_repeated_in_the_path_of_each_value():
    manifest = manifests.full({f"{DEPLOY}[0].anything": {"k" * 1000: [1, 2]}})
    ((path, message),) = manifests.problems(manifest).items()
    assert (len(path), "more than 1,000 characters" in message) == (100, True)


def test_a_deploy_file_is_not_taken_for_a_manifest():
    assert "convert it with `omnistage import`" in manifests.error_text("stages: [{stage_id: 0}]")


def use(pipeline):
    """Do what the operator does with an accepted pipeline."""
    spec = pipeline.spec
    resolve(spec).graph.model_dump_json()
    spec_warnings.warnings(resolve(spec))
    plain = [Accelerator(platform=platform) for platform in (*platforms.VENDORS, "cpu")]
    for entry in (*plain, *spec.placement.accelerators):
        if not resolve(spec).obstacle(entry) and resolve(spec).runtime.name == "vllm-omni":
            pods = [(entry, group) for group in resolve(spec).groups(entry) for _ in range(group.replicas)]
            plan.changes(resolve(spec), pods)
            commands.deploy_text(plan.members(resolve(spec), "cell", "head", pods)[0], host="127.0.0.1")
        resolve(spec).kv_edges(entry)
        grouped = [stage.stage_id for group in resolve(spec).groups(entry) for stage in group.unit.stages]
        assert sorted(grouped) == list(range(len(resolve(spec).stages)))
    pod = {}
    for owner in (spec, *spec.placement.accelerators, *spec.stages, spec.gateway):
        pod = pod_templates.merge(pod, owner.pod_template)


@pytest.mark.parametrize("file", [manifests.FULL_FILE, manifests.OMNI_FILE], ids=lambda path: path.name)
def test_a_damaged_manifest_is_rejected_or_usable(file):
    accepted = []
    for manifest in mutations.objects(200, file):
        with contextlib.suppress(ManifestError):
            accepted.append(loader.parse(manifest))
    for pipeline in accepted:
        use(pipeline)
    assert 20 < len(accepted) < 180


@pytest.mark.parametrize(
    "data",
    [manifests.FULL_FILE.read_bytes(), json.dumps(manifests.full(), indent=1).encode()],
    ids=["yaml", "json"],
)
def test_a_damaged_file_is_rejected_in_printable_words_or_loads(data):
    messages = []
    for damaged in mutations.files(data, 200):
        try:
            loader.load(damaged)
        except ManifestError as error:
            messages.append(str(error).encode())
    assert 20 < len(messages) < 200
    assert all(messages)
