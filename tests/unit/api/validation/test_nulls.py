"""Nulls in deploy values, and `<null>`, which stands for one."""

import json

import pytest

from tests.support.api import manifests
from tests.support.api.manifests import child, first_stage, omni, problems
from tests.support.api.mistakes import DEPLOY


def plainly_applied(manifest, in_cluster):
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    return in_cluster | {"metadata": {"name": "omni", "annotations": annotations}}


def test_the_spelt_null_unsets_an_inherited_key_and_reaches_the_engine():
    assert "moe_backend" in first_stage(child()).engine_args
    manifest = child({"stage_id": 0, "moe_backend": "<null>", "hf_overrides": {"a": "<null>"}})
    assert "moe_backend" not in first_stage(manifest).engine_args
    assert first_stage(manifest).engine_args["hf_overrides"] == {"a": None}
    assert manifests.warnings(manifest) == {}


def test_a_real_null_works_with_a_warning_unless_it_changes_nothing():
    manifest = child({"stage_id": 0, "moe_backend": None, "cache_backend": None})
    assert "moe_backend" not in first_stage(manifest).engine_args
    assert manifests.warnings(manifest) == {
        f"{DEPLOY}[0].moe_backend": ("a plain `kubectl apply` removes this null; write <null> in its place")
    }


def test_a_null_that_kubectl_removed_is_rejected_unless_its_record_is_stale():
    written = child({"stage_id": 0, "moe_backend": None, "cache_backend": None})
    found = problems(plainly_applied(written, child({"stage_id": 0})))
    assert list(found) == [f"{DEPLOY}[0].moe_backend"]
    assert first_stage(plainly_applied(written, child({"stage_id": 0, "seed": 1}))).engine_args["seed"] == 1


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
