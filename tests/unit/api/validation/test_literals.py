"""Values that YAML or kubectl would change on their way to a pod."""

import pytest
import yaml

from omnistage_api import loader
from omnistage_api.resolved import resolve
from tests.support.api.manifests import child, error_text, full, omni
from tests.support.api.mistakes import DEPLOY, OVERLAY


def spelt(manifest, text):
    """Return the manifest as a file, with `text` unquoted in place of the value "HERE"."""
    return yaml.dump(manifest).replace("HERE", text)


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
    assert ".env.NAME: should be text" in error_text(spelt(manifest, text))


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
    assert message in error_text(spelt(manifest, text))


def test_a_file_mode_may_be_octal():
    volume = {"name": "a", "secret": {"secretName": "a", "defaultMode": "HERE"}}
    (pipeline,) = loader.load(spelt(omni(podTemplate={"spec": {"volumes": [volume]}}), "0440").encode())
    assert pipeline.spec.pod_template["spec"]["volumes"][0]["secret"]["defaultMode"] == 0o440
