"""The stage groups of vLLM-Omni's pipelines: pods, devices, weights, KV edges and obstacles."""

import pytest

from omnistage_api import catalogue, loader
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.api.manifests import child, omni, omni_spec

GB = 10**9
CUDA = Accelerator(platform="cuda")
H3 = "minimax_h3_disaggregated"


def groups(manifest, platform="cuda"):
    return resolve(loader.parse(manifest).spec).groups(Accelerator(platform=platform))


def pods(manifest, platform="cuda"):
    return [(group.stage_ids, group.replicas, group.devices) for group in groups(manifest, platform)]


def test_every_pipeline_resolves_by_its_name_alone():
    for name, known in catalogue.current().pipelines.items():
        spec = omni_spec(name)
        assert resolve(spec).runtime.name == "vllm-omni"
        assert [stage.model_stage for stage in resolve(spec).graph.stages] == [
            s.model_stage for s in known.stages
        ]
        assert all(group.devices for group in resolve(spec).groups(CUDA)), name


@pytest.mark.parametrize(("platform", "thinker"), [("cuda", 1), ("npu", 2), ("xpu", 4)])
def test_qwen3_omni_takes_the_devices_of_each_overlay(platform, thinker):
    assert pods(omni(), platform) == [((0,), 1, thinker), ((1, 2), 1, 1)]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("SharedClaim", [((0,), 1, 1), ((1, 2), 1, 1)]),
        ("PerStage", [((0,), 1, 1), ((1,), 1, 1), ((2,), 1, 1)]),
        ("SinglePod", [((0, 1, 2), 1, 2)]),
    ],
)
def test_the_layout_decides_who_shares_a_pod(layout, expected):
    assert pods(omni(placement={"layout": layout})) == expected


def test_the_cpu_groups_by_the_plain_devices_and_takes_none():
    assert pods(omni(), "cpu") == [((0,), 1, 0), ((1, 2), 1, 0)]


@pytest.mark.parametrize(
    ("talker", "decoder", "expected"),
    [
        (("1,2", 2), ("3", 1), [((1,), 2, 1), ((2,), 1, 1)]),
        (("1,2", 2), ("1,2", 2), [((1, 2), 2, 1)]),
        (("1,2", 2), ("2", 1), [((1, 2), 1, 2)]),
        (("1,2", 2), ("2,3", 2), [((1, 2), 1, 3)]),
        (("1,1", 2), ("2", 1), [((1,), 1, 1), ((2,), 1, 1)]),
    ],
    ids=["alone", "in pairs", "unequal counts", "askew", "replicas on one device"],
)
def test_replicas_take_just_the_devices_that_the_file_names(talker, decoder, expected):
    stages = [
        {"stage_id": stage_id, "devices": devices, "num_replicas": count, "gpu_memory_utilization": 0.3}
        for stage_id, (devices, count) in ((1, talker), (2, decoder))
    ]
    assert pods(child(*stages))[1:] == expected


def test_a_pod_that_holds_all_replicas_shows_each_stage_its_own_devices():
    group = groups(child({"stage_id": 1, "devices": "3,1", "num_replicas": 2}))[1]
    assert [stage.visible_devices for stage in group.unit.stages] == [[1, 0], [0]]


def test_an_entry_brings_its_own_deploy_values():
    entry = {
        "platform": "cuda",
        "deploy": {"stages": [{"stage_id": 0, "devices": "0,2", "tensor_parallel_size": 2}]},
    }
    spec = omni_spec(placement={"accelerators": [entry, {"platform": "cuda"}]})
    thinkers = [resolve(spec).groups(entry)[0] for entry in spec.placement.accelerators]
    assert [(group.devices, group.weights) for group in thinkers] == [(2, 30 * GB), (1, 60 * GB)]
    assert thinkers[0].unit.stages[0].engine_args["max_num_seqs"] == 64


@pytest.mark.parametrize("pipeline", ["newer_model", None])
def test_without_the_catalogue_the_stages_come_from_deploy(pipeline):
    stages = [{"stage_id": 0}, {"stage_id": 1, "ulysses_degree": 2, "cfg_parallel_size": 2}]
    manifest = omni(pipeline, runtime="vllm-omni", deploy={"stages": stages})
    assert pods(manifest) == [((0,), 1, 1), ((1,), 1, 4)]
    assert [group.unsized for group in groups(manifest)] == [("stage-0",), ("stage-1",)]


def test_overlay_platforms_include_inherited_ones():
    spec = loader.parse(child(of="hunyuan_image_3_moe", platforms={"rocm": {"model_runner": "v1"}})).spec
    assert set(resolve(spec).overlay_platforms) == {"npu", "xpu", "rocm"}


@pytest.mark.parametrize(
    ("manifest", "edges"),
    [
        (omni("bagel"), {(0, 1)}),
        (omni("hunyuan_image_3_moe"), {(0, 1)}),
        (
            omni("hunyuan_image_3_moe", deploy={"base_config": "hunyuan-image-3-mooncakeconnector.yaml"}),
            {(0, 1)},
        ),
        (omni(H3), set()),
    ],
    ids=["in the topology", "in the file", "vLLM's own", "none"],
)
def test_kv_edges_are_found_wherever_they_are_declared(manifest, edges):
    assert resolve(loader.parse(manifest).spec).kv_edges(CUDA) == edges


def dit(**keys):
    return child({"stage_id": 1} | keys, of=H3)


@pytest.mark.parametrize(
    ("manifest", "platform", "gigabytes"),
    [
        (omni("qwen3_tts", "Qwen/Qwen3-TTS-12Hz-1.7B-Base"), "cuda", 3.6),
        (omni("qwen3_tts", "/models/mine"), "cuda", 1.4),
        (omni(), "cuda", 6.4),
        (omni(model="someone/Qwen3-Omni-30B-AWQ-4bit"), "cuda", 1.6),
        (omni("hunyuan_image_3_moe"), "cuda", 80),
        (omni("hunyuan_image_3_moe"), "xpu", 20),
        (omni(H3), "cuda", 66),
        (dit(parallel_config={"ulysses_degree": 4, "use_hsdp": True}), "cuda", 16.5),
        (dit(quantization="a new method"), "cuda", 16.5),
        (dit(enable_layerwise_offload=True), "cuda", 0),
        (omni("bagel", stages=[{"name": "dit", "weightsSize": "28 GB"}]), "cuda", 28),
        (omni("hunyuan_image3_ar", "x/y-FP8", stages=[{"name": "AR", "weightsSize": "80GB"}]), "xpu", 10),
    ],
)
def test_the_fullest_device_holds_its_share_of_the_weights(manifest, platform, gigabytes):
    assert groups(manifest, platform)[-1].weights == round(gigabytes * GB)


def test_an_unknown_size_is_named_and_not_guessed():
    (group,) = groups(omni("bagel"))
    assert (group.weights, group.unsized) == (None, ("thinker", "dit"))


def test_fp8_follows_the_overlay_or_the_checkpoint():
    assert [groups(omni("hunyuan_image3_ar"), name)[0].fp8 for name in ("cuda", "xpu")] == [False, True]
    assert groups(omni(model="x/Qwen3-Omni-FP8"))[0].fp8


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (child(model_runner="v2"), "vLLM-Omni has no model_runner v2 on this platform"),
        (
            child(platforms={"npu": {"stages": [{"stage_id": 0, "devices": "0"}]}}),
            "devices of thinker: lists 1",
        ),
    ],
)
def test_an_obstacle_rules_out_one_platform(manifest, reason):
    spec = loader.parse(manifest).spec
    assert resolve(spec).obstacle(Accelerator(platform="npu")).startswith(f"It cannot run on npu: {reason}")
    assert resolve(spec).obstacle(CUDA) is None


def test_an_obstacle_does_not_count_for_a_stage_that_goes_elsewhere():
    manifest = child(platforms={"npu": {"stages": [{"stage_id": 0, "devices": "0"}]}})
    manifest["spec"]["placement"] = {"accelerators": [{"platform": "npu"}]}
    manifest["spec"]["stages"] = [{"name": "thinker", "accelerators": [{"platform": "cuda"}]}]
    spec = loader.parse(manifest).spec
    assert resolve(spec).obstacle(spec.placement.accelerators[0]) is None
