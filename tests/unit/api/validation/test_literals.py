"""Values that would change on their way to a pod, and keys that cannot be honoured."""

import json

import pytest
import yaml

from omnistage_api import loader
from omnistage_api.errors import ManifestError
from omnistage_api.resolved import resolve
from tests.support.api import manifests
from tests.support.api.manifests import child, full, omni, problems, refusal
from tests.support.api.mistakes import DEPLOY, OVERLAY

ACCEPTED = {"conditions": [{"type": "Accepted", "status": "True", "observedGeneration": 3}]}


def spelt(manifest, text):
    """Return the manifest as a file, with `text` unquoted in place of the value "HERE"."""
    return yaml.dump(manifest).replace("HERE", text)


def stage(manifest, platform=None):
    return resolve(loader.parse(manifest).spec).sizing(platform).stages[0]


def stored(manifest, generation=3):
    return manifest | {"metadata": manifest["metadata"] | {"generation": generation}, "status": ACCEPTED}


def plainly_applied(manifest, in_cluster):
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    return in_cluster | {"metadata": {"name": "omni", "annotations": annotations}}


ENV = {"env": {"NAME": "HERE"}}
WITH_ENV = {
    "a native stage": full({f"{DEPLOY}[0].env": ENV["env"]}),
    "an overlay": full({f"{OVERLAY}[0].env": ENV["env"]}),
    "an override": omni(stageOverrides={"0": ENV}),
    "runtime": child({"stage_id": 0, "runtime": ENV}),
    "an accelerator": omni(
        placement={"accelerators": [{"platform": "cuda", "deploy": {"stages": [{"stage_id": 0} | ENV]}}]}
    ),
}


@pytest.mark.parametrize("text", ["1.10", "010", "on", "12345678901234567890", "1"])
@pytest.mark.parametrize("manifest", WITH_ENV.values(), ids=WITH_ENV)
def test_a_variable_must_be_quoted(manifest, text):
    assert ".env.NAME: should be text" in refusal(spelt(manifest, text))


@pytest.mark.parametrize("text", ["1.10", "010", "on", "12345678901234567890"])
def test_a_quoted_variable_is_kept(text):
    (pipeline,) = loader.load(spelt(WITH_ENV["an override"], f'"{text}"').encode())
    assert resolve(pipeline.spec).sizing().stages[0].env == {"NAME": text}


def container(**fields):
    return omni(podTemplate={"spec": {"containers": [{"name": "stage"} | fields]}})


@pytest.mark.parametrize(
    ("manifest", "text", "message"),
    [
        (omni(modelRevision="HERE"), "1.10", "spec.modelRevision: should be a valid string"),
        (child({"stage_id": 0, "revision": "HERE"}), "1234567", "stages[0].revision: should be text"),
        (omni() | {"metadata": {"name": "a", "labels": {"v": "HERE"}}}, "1.10", "labels.v: should be text"),
        (container(env=[{"name": "A", "value": "HERE"}]), "on", "env[0].value: should be text"),
        (child({"stage_id": 0, "default_sampling_params": {"stop": ["HERE"]}}), "no", "stop[0]: should be"),
        (container(args=["HERE"]), "1.10", "args[0]: should be text"),
        (child({"stage_id": 0, "devices": "HERE"}), "010", "stages[0].devices: YAML reads 010 as 8"),
        (omni(replicas="HERE"), "010", "spec.replicas: YAML reads 010 as 8"),
        (child({"stage_id": 0, "seed": "HERE"}), "9007199254740993", "seed: kubectl cannot keep"),
        (child({"stage_id": 0, "a": {"b": ["HERE"]}}), "-12345678901234567890", "a.b[0]: kubectl cannot"),
        (child({"stage_id": 0, "a": "HERE"}), ".nan", "a: kubectl cannot keep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_value_that_would_change_is_rejected(manifest, text, message):
    assert message in refusal(spelt(manifest, text))


def test_a_file_mode_may_be_octal():
    volume = {"name": "a", "secret": {"secretName": "a", "defaultMode": "HERE"}}
    (pipeline,) = loader.load(spelt(omni(podTemplate={"spec": {"volumes": [volume]}}), "0440").encode())
    assert pipeline.spec.pod_template["spec"]["volumes"][0]["secret"]["defaultMode"] == 0o440


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("nnodes", 2),
        ("node_rank", 1),
        ("master_addr", "head.example"),
        ("data_parallel_address", "head.example"),
        ("data_parallel_rank", 0),
        ("data_parallel_external_lb", True),
        ("data_parallel_backend", "ray"),
        ("distributed_executor_backend", "external_launcher"),
        ("distributed_executor_backend", "ray"),
        ("omni_master_address", "head.example"),
        ("prefill_context_parallel_size", 2),
    ],
)
def test_a_key_for_several_nodes_is_rejected_wherever_it_is_written(key, value):
    written = {
        f"{DEPLOY}[0].{key}": full({f"{DEPLOY}[0].{key}": value}),
        f"{OVERLAY}[0].{key}": full({f"{OVERLAY}[0].{key}": value}),
        f"{DEPLOY}[0].engine_args.{key}": child({"stage_id": 0, "engine_args": {key: value}}),
        f"spec.deploy.{key}": child(**{key: value}),
        f"spec.stageOverrides.1.{key}": omni(stageOverrides={"1": {key: value}}),
    }
    for path, manifest in written.items():
        assert problems(manifest)[path].startswith(f"cannot be {value!r}")


def test_such_a_key_is_accepted_with_its_value_for_one_node():
    keys = {"nnodes": 1, "node_rank": 0, "distributed_executor_backend": "mp", "data_parallel_size_local": 1}
    assert stage(child({"stage_id": 0} | keys)).engine_args.items() >= keys.items()


def test_data_parallel_ranks_must_all_be_local():
    manifest = child({"stage_id": 0, "data_parallel_size": 2, "data_parallel_size_local": 1})
    assert "runs on one node" in problems(manifest)[f"{DEPLOY}[0].data_parallel_size_local"]


@pytest.mark.parametrize("url", ["s3://b/m", "GS://b/m", "hf://org/m", "https://a.example/m", "file:/m"])
def test_a_model_cannot_be_a_url(url):
    assert "cannot be fetched from a URL" in problems(omni(model=url))["spec.model"]
    assert list(problems(child({"stage_id": 0, "model": url}))) == [f"{DEPLOY}[0].model"]


@pytest.mark.parametrize("model", ["org/model:Q4_K_M", "/weights/a:/b"])
def test_a_colon_does_not_make_a_url(model):
    assert loader.parse(omni(model=model)).spec.model == model


def test_the_spelt_null_unsets_an_inherited_key_and_reaches_the_engine():
    assert "moe_backend" in stage(child()).engine_args
    manifest = child({"stage_id": 0, "moe_backend": "<null>", "hf_overrides": {"a": "<null>"}})
    assert "moe_backend" not in stage(manifest).engine_args
    assert stage(manifest).engine_args["hf_overrides"] == {"a": None}
    assert manifests.warnings(manifest) == {}


def test_a_real_null_works_with_a_warning_unless_it_changes_nothing():
    manifest = child({"stage_id": 0, "moe_backend": None, "cache_backend": None})
    assert "moe_backend" not in stage(manifest).engine_args
    assert manifests.warnings(manifest) == {
        f"{DEPLOY}[0].moe_backend": ("a plain `kubectl apply` removes this null; write <null> in its place")
    }


def test_a_null_that_kubectl_removed_is_rejected_unless_its_record_is_stale():
    written = child({"stage_id": 0, "moe_backend": None, "cache_backend": None})
    found = problems(plainly_applied(written, child({"stage_id": 0})))
    assert list(found) == [f"{DEPLOY}[0].moe_backend"]
    assert stage(plainly_applied(written, child({"stage_id": 0, "seed": 1}))).engine_args["seed"] == 1


@pytest.mark.parametrize(
    ("manifest", "key", "remedy"),
    [
        (child({"stage_id": 0, "gpu_memory_utilization": None}), "gpu_memory_utilization", "write the value"),
        (child({"stage_id": 0, "default_sampling_params": {"max_tokens": None}}), "max_tokens", "<null>"),
        (
            omni(stageOverrides={"0": {"moe_backend": "<null>"}}),
            "moe_backend",
            "cannot unset",
        ),
        (child(of="gepard", trust_remote_code=None), "trust_remote_code", "write the value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_null_that_would_leave_an_inherited_value_is_rejected(manifest, key, remedy):
    ((path, message),) = problems(manifest).items()
    assert path.endswith(key)
    assert remedy in message


UNQUOTED = child({"stage_id": 0, "env": {"A": 1, "B": True}})


def test_a_spec_that_was_accepted_stays_so_until_it_is_edited():
    assert stage(stored(UNQUOTED)).env == {"A": "1", "B": "true"}
    assert len(problems(stored(UNQUOTED, generation=4))) == 2


def test_an_edit_may_keep_the_values_that_serve_but_add_none():
    served = loader.parse_fields(UNQUOTED).spec
    edited = child({"stage_id": 0, "seed": 1, "env": {"A": 1, "B": True}})
    assert loader.parse(edited, served=served).spec.deploy.stage(0).env == {"A": "1", "B": "true"}
    with pytest.raises(ManifestError) as error:
        loader.parse(child({"stage_id": 0, "env": {"A": 2, "B": True, "C": 1}}), served=served)
    assert [path[-1] for path, _ in error.value.problems] == ["A", "C"]


def test_a_file_saved_from_a_cluster_opens_and_its_edits_are_checked():
    (pipeline,) = loader.load(yaml.dump(stored(UNQUOTED)).encode())
    assert pipeline.spec == loader.parse_fields(UNQUOTED).spec
    assert "nnodes: cannot be 2" in refusal(yaml.dump(stored(child({"stage_id": 0, "nnodes": 2}))))
