"""Mistakes that the API server accepts. Those that it also rejects are in tests/support/api/mistakes.py."""

import pytest

from tests.support.api import manifests
from tests.support.api.manifests import REMOVED
from tests.support.api.mistakes import DEPLOY, OVERLAY, TOPOLOGY

INPUTS = f"{DEPLOY}[3].input_connectors"


@pytest.mark.parametrize(
    ("path", "value", "remedy"),
    [
        (f"{TOPOLOGY}[2].engine", "piper_acustic", "did you mean 'piper_acoustic'?"),
        (f"{TOPOLOGY}[2].input_type", "audio", "for piper_acoustic, set it to text"),
        (f"{TOPOLOGY}[1].final_output_type", "audio", "vllm gives text; change or remove it"),
        (f"{OVERLAY}[0].stage_id", 4, "use 0 to 3"),
        (f"{OVERLAY}[0].num_replicas", 2, "cannot vary by platform; set it in spec.deploy.stages"),
        (f"{OVERLAY}[0].input_connectors", {}, "cannot vary by platform"),
        (f"{OVERLAY}[0].devices", "cpu", "cpu cannot vary by platform"),
        ("spec.stages[0].resources", {"limits": {"nvidia.com/gpu": 1}}, "remove nvidia.com/gpu"),
        ("spec.stages[0].accelerators", [{"platform": "cuda"}], "name only cpu"),
        (f"{INPUTS}.from_stage_1", "codes", "no such edge; use from_stage_2"),
        (f"{INPUTS}.from_stage_2", "code", "did you mean 'codes'?"),
        (f"{DEPLOY}[3].devices", "1", "this stage runs on the CPU"),
        (f"{TOPOLOGY}[3].final_output_type", "action", "use text, audio, image or video"),
        ("spec.deploy.base_config", "qwen3_tts.yaml", "only the vllm-omni runtime has this"),
        ("spec.deploy.platforms.npu.model_runner", "v1", "only the vllm-omni runtime has this"),
        (
            "spec.deploy.connectors.codes.name",
            "MooncakeStoreConnector",
            "the native runtime has no such connector",
        ),
        (f"{DEPLOY}[2].async_chunk", False, "set it in spec.deploy"),
        ("spec.placement.accelerators[0].deploy.async_chunk", True, "cannot vary by platform"),
        ("spec.placement.accelerators[0].deploy.stages[0].num_replicas", 2, "cannot vary by platform"),
        ("spec.placement.accelerators[0].deploy.stages[0].devices", "0,1", "lists 2"),
        (f"{DEPLOY}[1].devices", "0,0", "names a device twice"),
        (f"{DEPLOY}[1].devices", "0,1", "lists 2, but the parallel sizes need 1"),
    ],
)
def test_a_wrong_value_is_reported_where_it_is(path, value, remedy):
    assert remedy in manifests.problems(manifests.full({path: value}))[path]


@pytest.mark.parametrize(
    ("edits", "path", "remedy"),
    [
        (
            {f"{DEPLOY}[3].output_connectors": {"to_stage_4": "codes"}},
            f"{DEPLOY}[3].output_connectors.to_stage_4",
            "no such edge; remove it",
        ),
        (
            {f"{TOPOLOGY}[1].input_type": "audio", f"{TOPOLOGY}[1].custom_process_input_func": REMOVED},
            f"{TOPOLOGY}[1].input_type",
            "transcriber, the stage before, gives text; reorder, or add a stage",
        ),
        ({f"{TOPOLOGY}[1].input_type": "audio"}, f"{TOPOLOGY}[1].custom_process_input_func", "remove it"),
        (
            {f"{TOPOLOGY}[3].input_sources": [1, 2]},
            f"{TOPOLOGY}[3].input_sources",
            "would read their chunks interleaved",
        ),
        ({"spec.deploy.connectors": REMOVED}, f"{INPUTS}.from_stage_2", "none is defined"),
        (
            {"spec.deploy.connectors.other": {}, f"{INPUTS}.from_stage_2": "other"},
            f"{INPUTS}.from_stage_2",
            "the edge's other end names another connector",
        ),
        ({f"{OVERLAY}[0].tensor_parallel_size": 2}, f"{OVERLAY}[0].devices", "need 2 for each replica"),
        ({f"{DEPLOY}[1].num_replicas": 2}, DEPLOY, "transcriber and thinker share a device"),
        ({f"{DEPLOY}[1].gpu_memory_utilization": 0.9}, DEPLOY, "take 1.15 of one device's memory"),
        ({f"{OVERLAY}[0].gpu_memory_utilization": 0.6}, OVERLAY, "take 1.1 of one device's memory"),
        (
            {f"{TOPOLOGY}[0].engine": "my.Engine", f"{TOPOLOGY}[0].input_type": "codes"},
            f"{TOPOLOGY}[0]",
            "no request would run this stage",
        ),
    ],
)
def test_fields_that_disagree_are_reported(edits, path, remedy):
    assert remedy in manifests.problems(manifests.full(edits))[path]


def test_a_problem_is_reported_without_its_consequences():
    found = manifests.problems(manifests.full({f"{TOPOLOGY}[2].stage_id": 9}))
    assert list(found) == [f"{TOPOLOGY}[2].stage_id"]


def test_shares_may_fill_a_device():
    edits = {f"{DEPLOY}[0].gpu_memory_utilization": 0.3, f"{DEPLOY}[1].gpu_memory_utilization": 0.7}
    assert manifests.spec(edits).deploy.stage(1).gpu_memory_utilization == 0.7


def test_an_engine_may_be_a_dotted_path():
    spec = manifests.spec({f"{TOPOLOGY}[2].engine": "my.package.Engine"})
    assert spec.topology.stages[2].engine_name == "my.package.Engine"
