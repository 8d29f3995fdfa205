"""From a spec to the graph, the groups of stages, and each pod's settings."""

import dataclasses

import pytest

from omnistage_api import loader, wiring
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.api import manifests
from tests.support.api.manifests import REMOVED
from tests.support.api.mistakes import DEPLOY, TOPOLOGY


def sized(*sizings, **edits):
    """A spec whose stages can all use accelerators, with one deploy entry for each of `sizings`."""
    stages = [{"stage_id": stage_id} | keys for stage_id, keys in enumerate(sizings)]
    engines = {f"{TOPOLOGY}[{stage_id}].engine": "my.Engine" for stage_id in (2, 3)}
    plain = {
        DEPLOY: stages,
        "spec.deploy.platforms": edits.get("platforms"),
        "spec.stages": edits.get("options"),
    }
    return manifests.spec(engines | plain)


def on(devices, width=1):
    return {"devices": devices, "tensor_parallel_size": width}


def members(spec, platform="cuda"):
    return [group.stage_ids for group in resolve(spec).groups(Accelerator(platform=platform))]


def visible(spec, stage_ids, platform):
    groups = resolve(spec).groups(Accelerator(platform=platform))
    ((unit, devices),) = (
        (group.unit, group.devices) for group in groups if list(group.stage_ids) == list(stage_ids)
    )
    return [stage.visible_devices for stage in unit.stages], devices


def test_the_graph_fills_in_models_and_revisions():
    assert [(stage.model, stage.model_revision) for stage in resolve(manifests.spec()).graph.stages] == [
        ("example/listener", "v1"),
        ("example/thinker", "v2"),
        ("example/voice", "main"),
        ("example/voice", "main"),
    ]


def test_the_served_name_defaults_to_the_model():
    assert resolve(manifests.spec()).graph.served_model_name == "omni"
    assert (
        resolve(manifests.spec({"spec.servedModelName": REMOVED})).graph.served_model_name
        == "example/thinker"
    )


@pytest.mark.parametrize("silent_end", [f"{DEPLOY}[2].output_connectors", f"{DEPLOY}[3].input_connectors"])
def test_either_end_of_an_edge_may_name_its_connector(silent_end):
    graph = resolve(manifests.spec({silent_end: REMOVED})).graph
    assert [stage.edge for stage in graph.stages] == [{}, {}, {}, {"codec_chunk_frames": 25}]


def test_the_graph_survives_its_file():
    graph = resolve(manifests.spec()).graph
    assert wiring.Graph.model_validate_json(graph.model_dump_json()) == graph


def test_sizing_is_not_part_of_the_graph():
    assert resolve(manifests.spec({f"{DEPLOY}[0].max_num_seqs": 99})).graph == resolve(manifests.spec()).graph


@pytest.mark.parametrize(
    ("sizings", "groups"),
    [
        ([], [(0,), (1,), (2,), (3,)]),
        ([on("0"), on("1"), on("0"), on("1")], [(0, 2), (1, 3)]),
        ([on("0"), on("1"), on("0,1", 2), on("2")], [(0, 1, 2), (3,)]),
        ([on("cpu"), on("cpu"), {}, on("0")], [(0,), (1,), (2,), (3,)]),
        ([on("0,1") | {"num_replicas": 2}, on("1")], [(0,), (1,), (2,), (3,)]),
    ],
    ids=["unsized", "two pairs", "joined by a third", "the CPU is not shared", "only a first replica shares"],
)
def test_stages_that_name_one_device_share_a_pod(sizings, groups):
    assert members(sized(*sizings)) == groups


def test_a_stage_with_its_own_accelerators_has_its_own_pod():
    options = [{"name": "thinker", "accelerators": [{"platform": "npu"}]}]
    assert members(sized(on("0"), on("0"), on("0"), options=options)) == [(0, 2), (1,), (3,)]


def test_devices_are_renumbered_from_zero():
    spec = sized(on("7"), on("4,7", 2), on("4"), on("5"))
    assert visible(spec, (0, 1, 2), "cuda") == ([[1], None, [0]], 2)
    assert visible(spec, (3,), "cuda") == ([None], 1)
    assert visible(spec, (0, 1, 2), "cpu") == ([None, None, None], 0)


def test_a_stage_that_names_no_devices_gets_what_its_parallel_sizes_need():
    spec = sized({"tensor_parallel_size": 2, "pipeline_parallel_size": 3, "data_parallel_size": 2})
    assert visible(spec, (0,), "cuda") == ([None], 12)


def test_an_overlay_changes_the_devices_of_its_platform_only():
    spec = sized(on("0"), on("0"), platforms={"npu": {"stages": [{"stage_id": 1} | on("1,2", 2)]}})
    assert [visible(spec, (stage_id,), "npu") for stage_id in (0, 1)] == [([None], 1), ([None], 2)]
    assert visible(spec, (0, 1), "cuda") == ([None, None], 1)
    assert [members(spec, platform)[0] for platform in ("npu", "cuda", "cpu")] == [(0,), (0, 1), (0, 1)]


@pytest.mark.parametrize(("devices", "second"), [("2,3", [4, 5]), ("2,3,6,7", [6, 7])])
def test_devices_are_a_pattern_or_a_pool(devices, second):
    stage = resolve(sized(on(devices, 2) | {"num_replicas": 2})).sizing().stages[0]
    assert [stage.replica_devices(replica) for replica in (0, 1)] == [[2, 3], second]


def test_an_overlay_replaces_arguments_and_merges_maps():
    base, overlaid = (manifests.settings(manifests.spec(), 0, platform) for platform in ("cuda", "npu"))
    assert (base.env, base.default_sampling_params) == ({"MODE": "fast"}, {"max_tokens": 64})
    assert overlaid.env == {"MODE": "fast", "QUEUE": "2"}
    assert overlaid.default_sampling_params == {"max_tokens": 64, "top_k": 5}
    changed = {"max_num_seqs": 4, "gpu_memory_utilization": 0.3, "enforce_eager": True}
    assert overlaid.engine_args == base.engine_args | changed


def test_shared_arguments_reach_only_llm_stages_and_are_overridden_by_their_own():
    spec = manifests.spec({f"{DEPLOY}[1].dtype": "float16", f"{DEPLOY}[3].num_threads": 2})
    assert manifests.settings(spec, 0, "cuda").engine_args["dtype"] == "bfloat16"
    assert manifests.settings(spec, 1, "cuda").engine_args == {
        "dtype": "float16",
        "quantization": "fp8",
        "trust_remote_code": False,
        "distributed_executor_backend": "mp",
        "enable_prefix_caching": True,
        "enable_chunked_prefill": True,
        "gpu_memory_utilization": 0.5,
    }
    assert manifests.settings(spec, 3, "cpu").engine_args == {"num_threads": 2}


def test_a_stage_is_on_the_cpu_by_its_devices_or_its_engine():
    spec = manifests.spec({f"{DEPLOY}[1].devices": "cpu"})
    assert [resolve(spec).is_cpu_stage(stage_id) for stage_id in range(4)] == [False, True, True, True]


def test_a_single_pod_gives_devices_only_to_the_stages_that_need_them():
    edits = {"spec.placement.layout": "SinglePod", "spec.stages": REMOVED, f"{DEPLOY}[1].devices": REMOVED}
    (group,) = resolve(manifests.spec(edits)).groups(Accelerator(platform="cuda"))
    placed = [(stage.platform, stage.visible_devices) for stage in group.unit.stages]
    assert (group.devices, placed) == (2, [("cuda", [0]), ("cuda", [1]), ("cpu", None), ("cpu", None)])
    assert group.unsized == ("transcriber", "thinker")


def test_a_spec_is_resolved_once():
    spec = manifests.spec()
    assert resolve(spec) is resolve(spec)


@pytest.mark.parametrize("deep", [False, True])
def test_an_edited_copy_of_a_resolved_spec_is_resolved_again(deep):
    spec = manifests.spec()
    assert resolve(spec).graph.served_model_name == "omni"
    edited = spec.model_copy(update={"served_model_name": "other"}, deep=deep)
    assert resolve(edited).graph.served_model_name == "other"


def test_resolving_a_spec_changes_neither_its_equality_nor_its_dump():
    spec = manifests.spec()
    unresolved = loader.parse_fields(manifests.full()).spec
    assert spec == unresolved
    assert spec.model_dump() == unresolved.model_dump()


def test_a_resolved_pipeline_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        resolve(manifests.spec()).graph = None
