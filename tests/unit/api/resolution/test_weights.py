"""The sizes of weights: their precision, offloading, downloads, and the reason why a device is too small."""

import pytest

from omnistage_api import loader
from omnistage_api.resolution import precision
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.api.manifests import omni, warnings

GB = 10**9
GIB = 1 << 30


def groups(manifest, platform="cuda"):
    return resolve(loader.parse(manifest).spec).groups(Accelerator(platform=platform))


def thinker(model="x/Qwen3-Omni", size=None, **keys):
    """The pod of Qwen3-Omni's thinker, which has 60 GB of weights at 16 bits."""
    stages = [{"name": "thinker", "weightsSize": size}] if size else []
    return groups(omni(model=model, stageOverrides={"0": keys}, stages=stages))[0]


@pytest.mark.parametrize(
    ("model", "method", "stored", "loaded"),
    [
        ("x/omni-30b-a3b", "", 16, 16),
        ("x/omni-8b", "", 16, 16),
        ("x/omni-gptq-int8", "", 8, 8),
        ("x/omni-gptq-int8", "gptq_marlin", 8, 8),
        ("x/omni-awq-8bit", "awq", 8, 8),
        ("x/omni-bnb-8-bit", "bitsandbytes", 8, 8),
        ("x/omni-gguf-q6_k", "", 6, 6),
        ("x/omni-gptq-3bit", "", 3, 3),
        ("x/omni-awq", "", 4, 4),
        ("x/omni-w4a16g128", "compressed-tensors", 4, 4),
        ("x/omni-w8a8", "ascend", 8, 8),
        ("x/omni-w4afp8", "", 4, 4),
        ("x/omni-nvfp4-fp8-kv", "", 4, 4),
        ("awq-lab/omni", "", 16, 16),
        ("/weights/fp8/omni", "", 8, 8),
        ("/weights/omni", "{'method': 'gptq', 'bits': 8}", 8, 8),
        ("x/omni", "fp8", 16, 8),
        ("x/omni", "bitsandbytes", 16, 4),
    ],
)
def test_a_stated_width_overrides_the_usual_one_of_a_method(model, method, stored, loaded):
    assert precision.infer(model, method)[:2] == (stored, loaded)


def test_an_eight_bit_gptq_checkpoint_is_half_the_size():
    assert thinker("x/Qwen3-Omni-30B-A3B-Instruct-GPTQ-Int8").weights == 30 * GB


def test_a_width_that_nothing_states_gets_a_warning():
    assert "4 bits are assumed" in warnings(omni(model="x/Qwen3-Omni-GPTQ"))["spec.model"]
    assert warnings(omni(model="x/Qwen3-Omni-GPTQ-Int4")) == {}


def test_a_checkpoint_that_is_already_quantized_keeps_its_written_size():
    assert thinker("/weights/omni", size="17GB", quantization="awq").weights == 17 * GB


@pytest.mark.parametrize(
    ("keys", "on_host"),
    [
        ({}, 0),
        ({"offload_group_size": 2, "offload_num_in_group": 1}, 30 * GB),
        ({"offload_group_size": 4}, 15 * GB),
        ({"offload_group_size": 4, "offload_num_in_group": 3, "cpu_offload_gb": 1}, 45 * GB),
        ({"offload_group_size": 4, "cpu_offload_gb": 1, "offload_backend": "uva"}, GIB),
        ({"cpu_offload_gb": 1, "offload_backend": "prefetch"}, 0),
        ({"cpu_offload_gb": 100}, 60 * GB),
        ({"enable_layerwise_offload": True}, 60 * GB),
    ],
    ids=str,
)
def test_offloaded_weights_move_from_the_device_to_the_host(keys, on_host):
    group = thinker(**keys)
    assert (group.weights, group.host_weights) == (60 * GB - on_host, on_host)


def test_each_worker_offloads_for_itself_even_if_the_size_is_unknown():
    stage = {"stage_id": 0, "tensor_parallel_size": 2, "cpu_offload_gb": 3}
    (group,) = groups(omni("newer", runtime="vllm-omni", deploy={"stages": [stage]}))
    assert group.host_weights == 6 * GIB


def test_on_the_cpu_all_weights_are_in_host_memory():
    (group,) = groups(omni("qwen3_tts", "x/Qwen3-TTS-1.7B"), "cpu")
    assert group.host_weights == round(3.6 * GB)


@pytest.mark.parametrize(
    ("manifest", "gigabytes"),
    [(omni(), 66.4), (omni("hunyuan_image_3_moe"), 160), (omni(model="/weights/omni"), 0)],
    ids=["each stage has its own", "the stages load the same", "mounted"],
)
def test_every_pod_of_a_cell_downloads_the_whole_checkpoint(manifest, gigabytes):
    assert [group.download for group in groups(manifest)] == [round(gigabytes * GB)] * 2


def test_a_share_that_is_too_small_is_named_with_the_real_weights():
    manifest = omni("qwen3_tts", "x/Qwen3-TTS-1.7B", stageOverrides={"0": {"gpu_memory_utilization": 0.05}})
    (group,) = groups(manifest)
    assert group.why_too_small(24 * GB).startswith(
        "qwen3_tts has 3.4 GB of weights and may use 0.05 of a device; raise its gpu_memory_utilization."
    )


def test_a_guessed_precision_is_named_with_its_remedy():
    assert thinker("/mnt/checkpoint").why_too_small(48 * GB) == (
        "thinker has 60 GB of weights on each device; split them over more devices, offload them or quantize "
        "them. That size assumes 16-bit weights, based on the model's name; to correct it, set weightsSize "
        "for thinker in spec.stages."
    )
    assert "assumes" not in thinker(size="60GB").why_too_small(48 * GB)


def test_weights_that_are_too_large_only_together_are_each_named():
    sizes = [{"name": "thinker", "weightsSize": "9GB"}, {"name": "dit", "weightsSize": "20GB"}]
    (group,) = groups(omni("bagel", stages=sizes))
    assert group.why_too_small(24 * GB).startswith(
        "The weights of thinker (9 GB) and dit (20 GB) share a device"
    )
