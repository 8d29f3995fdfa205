"""Which `diffusers` stages are accepted, and which are rejected."""

import json

import pytest

from omnistage.main import main
from omnistage_api import loader
from omnistage_api.contract import routes
from tests.support.api import manifests
from tests.support.diffusion.diffusion_stages import SPLIT, WHOLE, manifest
from tests.support.objects import DEPLOY, gpus

STAGES = "spec.topology.stages"


@pytest.mark.parametrize(
    "split", [WHOLE, SPLIT, ("encoder denoiser", "decoder"), ("encoder", "denoiser decoder")]
)
def test_adjacent_parts_may_share_a_stage(split):
    stages = loader.parse(manifest("any", split)).spec.topology.stages
    assert routes.find(stages).images == tuple(range(len(split)))


@pytest.mark.parametrize(
    ("split", "at", "words"),
    [
        (("encoder", "decoder"), "[1].parts", "whose parts end with the denoiser"),
        (("encoder", "denoiser"), "[1].parts", "only the decoder can read its output"),
        (("encoder decoder",), "[0].parts", "list adjacent parts"),
        (("denoiser encoder decoder",), "[0].parts", "in the order encoder, denoiser, decoder"),
        (("encoder encoder", "denoiser decoder"), "[0].parts", "each once"),
        (("encoder denoiser", "denoiser decoder"), "[1].parts", "whose parts end with the encoder"),
        (("encoder", "decoder", "denoiser"), "[1].parts", "whose parts end with the denoiser"),
        (("denoiser decoder",), "[0].input_type", "starts with the denoiser, set it to latents"),
    ],
)
def test_a_split_with_a_gap_or_out_of_order_is_rejected(split, at, words):
    assert words in manifests.problems(manifest("any", split))[STAGES + at]


@pytest.mark.parametrize(
    ("index", "key", "value", "words"),
    [
        (2, "final_output_type", "audio", "gives image or video"),
        (1, "sampling_constraints", {"width": 64}, "the stage with the encoder decides"),
        (1, "custom_process_input_func", "my.prompt", "only the encoder takes a prompt"),
    ],
)
def test_a_key_on_the_wrong_part_is_rejected(index, key, value, words):
    edited = manifest("any")
    edited["spec"]["topology"]["stages"][index][key] = value
    assert words in manifests.problems(edited)[f"{STAGES}[{index}].{key}"]


def test_other_engines_have_no_parts():
    found = manifests.problems(manifests.full({f"{STAGES}[1].parts": ["encoder"]}))
    assert found == {f"{STAGES}[1].parts": "only the diffusers engine has parts; remove it"}


def test_defaults_belong_to_the_encoder():
    found = manifests.problems(
        manifest("any", denoiser={"default_sampling_params": {"num_inference_steps": 4}})
    )
    assert list(found) == ["spec.deploy.stages[0].default_sampling_params"]


SIZES = [f"{kind}_parallel_size" for kind in ("tensor", "pipeline", "data", "sequence", "cfg", "vae_patch")]
PARALLEL = dict.fromkeys([*SIZES, "ulysses_degree", "ring_degree", "hsdp_shard_size"], 2) | {"use_hsdp": True}


@pytest.mark.parametrize("key", PARALLEL)
def test_a_parallel_setting_points_to_the_other_runtime(key):
    found = manifests.problems(manifest("any", denoiser={key: PARALLEL[key]}))
    assert "use runtime: vllm-omni" in found[f"spec.deploy.stages[0].{key}"]


ENTRY = [{"stage_id": 1, "ring_degree": 2}]
PLACES = {
    "deploy.data_parallel_size": {"deploy": {"data_parallel_size": 2}},
    "deploy.platforms.npu.stages[0].ring_degree": {"deploy": {"platforms": {"npu": {"stages": ENTRY}}}},
    "stageOverrides.1.parallel_config.new_size": {
        "stageOverrides": {"1": {"parallel_config": {"new_size": 2}}}
    },
    "deploy.stages[0].engine_args.parallel_config.ring_degree": {
        "deploy": {"stages": [{"stage_id": 1, "engine_args": {"parallel_config": {"ring_degree": 2}}}]}
    },
    "placement.accelerators[0].deploy.stages[0].ring_degree": {
        "placement": {"accelerators": [{"platform": "cuda", "deploy": {"stages": ENTRY}}]}
    },
}


@pytest.mark.parametrize("path", PLACES)
def test_it_is_found_wherever_it_is_written(path):
    edited = manifest("any")
    edited["spec"] |= PLACES[path]
    assert list(manifests.problems(edited)) == [f"spec.{path}"]


def test_a_parallel_setting_that_asks_for_nothing_is_accepted():
    idle = {"tensor_parallel_size": 1, "parallel_config": {"use_hsdp": False, "hsdp_shard_size": -1}}
    assert manifests.warnings(manifest("any", denoiser=idle)) == {}


def test_an_encoder_can_fill_a_larger_batch_than_its_own():
    assert (
        manifests.warnings(manifest("any", encoder={"max_num_seqs": 1}, denoiser={"max_num_seqs": 8})) == {}
    )


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("image", ["cheap", "fast", "cheap"]),
        ("image-edit", ["cheap", "fast"]),
        ("image-rewrite", ["cheap", "fast"]),
    ],
)
def test_only_the_denoiser_of_a_shipped_manifest_takes_a_fast_device(tmp_path, capsys, name, nodes):
    cluster = {"apiVersion": "v1", "kind": "List", "items": [gpus("fast", "H100", 8), gpus("cheap", "L4", 4)]}
    (tmp_path / "cluster").write_text(json.dumps(cluster))
    assert (
        main(["plan", f"--file={DEPLOY / name}.yaml", f"--cluster={tmp_path}/cluster", "--output=json"]) == 0
    )
    (plan,) = json.loads(capsys.readouterr().out)["pipelines"]
    assert ([pod["node"] for pod in plan["pods"]], plan["warnings"]) == (nodes, [])
