"""Warnings about paths and device variables that a pod does not have."""

import pytest

from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_api.validation import host_settings
from tests.support.api.manifests import child, full, omni
from tests.support.api.mistakes import DEPLOY, TOPOLOGY


def warnings(manifest, *chart_templates):
    return dict(host_settings.warnings(resolve(loader.parse(manifest).spec), chart_templates))


def mounting(path, kind="containers", name="weights"):
    return {"spec": {kind: [{"name": "stage", "volumeMounts": [{"name": name, "mountPath": path}]}]}}


OWN_IMAGE = {"accelerators": [{"platform": "cuda", "image": "mine"}]}


@pytest.mark.parametrize(
    ("manifest", "field", "words"),
    [
        (omni(model="/models/mine"), "spec.model", "/models is empty unless spec.modelCache.claimName"),
        (omni(model="/models/mine", placement=OWN_IMAGE), "spec.model", "/models is empty"),
        (omni(model="/data/mine", podTemplate=mounting("/data/mine2")), "spec.model", "holds /data/mine;"),
        (omni(model="./mine"), "spec.model", "mount one with spec.podTemplate"),
        (
            omni(model="/data/mine", stages=[{"name": "talker", "podTemplate": mounting("/data")}]),
            "spec.model",
            "holds /data/mine;",
        ),
        (child({"stage_id": 0, "tokenizer": "/data/t"}), f"{DEPLOY}[0].tokenizer", "holds /data/t;"),
        (child(custom_voice_dir="/home/me/voices"), "spec.deploy.custom_voice_dir", "no volume"),
        (child({"stage_id": 0, "env": {"HF_HOME": "/data"}}), f"{DEPLOY}[0].env.HF_HOME", "no volume"),
        (
            child({"stage_id": 0, "env": {"CUDA_VISIBLE_DEVICES": "5"}}),
            f"{DEPLOY}[0].env.CUDA_VISIBLE_DEVICES",
            "set devices instead",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_of_the_author_s_machine_gets_a_warning(manifest, field, words):
    found = warnings(manifest)
    assert list(found) == [field]
    assert words in found[field]


def test_a_native_stage_s_own_model_is_checked():
    manifest = full({f"{TOPOLOGY}[0].model": "/models/mine", "spec.modelCache": None})
    assert "holds /models/mine" in warnings(manifest)[f"{TOPOLOGY}[0].model"]


@pytest.mark.parametrize(
    "manifest",
    [
        omni(),
        omni(model="/models/mine", modelCache={"claimName": "models"}),
        omni(model="/data/mine", podTemplate=mounting("/data/")),
        omni(model="/models/mine", podTemplate=mounting("/out", "initContainers", name="models")),
        omni(model="/opt/mine", placement=OWN_IMAGE),
    ],
    ids=["a hub id", "the cache", "a mount", "an init container", "an image"],
)
def test_a_path_that_the_pod_may_have_gets_none(manifest):
    assert warnings(manifest) == {}


def test_the_chart_s_template_may_mount_it():
    assert warnings(omni(model="/data/mine"), mounting("/data")) == {}
