"""Engine arguments and model sources that Omnistage does not support."""

import pytest

from omnistage_api import loader
from tests.support.api.manifests import child, first_stage, full, omni, problems
from tests.support.api.mistakes import DEPLOY, OVERLAY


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
    assert first_stage(child({"stage_id": 0} | keys)).engine_args.items() >= keys.items()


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
