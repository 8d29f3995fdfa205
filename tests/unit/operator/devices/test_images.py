"""Placement keeps a stage off the devices that its image cannot run on, and picks the Ascend build."""

import pytest

from omnistage_operator.capacity import constraints
from tests.support.objects import GPU, NPU, catalogued, dra_slice, gpus, node, pipeline
from tests.support.operator.simulated_cluster import nodes_of, plan

CHIP, DRIVER = "node.kubernetes.io/npu.chip.name", "nvidia.com/cuda.driver-version.major"
ASCEND = "quay.io/ascend/vllm-omni:v0.30.0"
COMPATIBILITY = "VLLM_ENABLE_CUDA_COMPATIBILITY"


def speech(**entry):
    placement = {"accelerators": [{"platform": "cuda"} | entry]}
    return catalogued("qwen3_tts", "Qwen/Qwen3-TTS-12Hz-1.7B-Base", placement=placement)


def card(name, product, memory, compute=None):
    labels = {f"{GPU}.product": product, f"{GPU}.memory": str(memory)}
    if compute:
        labels |= {f"{GPU}.compute.major": str(compute[0]), f"{GPU}.compute.minor": str(compute[1])}
    return node(name, {GPU: 1}, labels)


def ascend(chip):
    return node("ascend", {NPU: 8}, {CHIP: chip} if chip else {})


def images(result):
    return {pod.body["spec"]["containers"][0]["image"] for pod in result.pods}


def stage_template(**fields):
    return {"spec": {"containers": [{"name": "stage", **fields}]}}


VOLTA = card("old", "Tesla-V100-PCIE-16GB", 16384, (7, 0))
T4 = card("t4", "Tesla-T4", 15360, (7, 5))


@pytest.mark.parametrize("manifest", [speech(), pipeline(count=1, on=["cuda"])], ids=["cell", "native"])
@pytest.mark.parametrize(
    "old",
    [
        VOLTA,
        card("old", "NVIDIA-TITAN-V", 12288, (7, 0)),
        card("old", "Tesla-V100-SXM2-32GB", 32768),
        node("old", {GPU: 1}, {"cloud.google.com/gke-accelerator": "nvidia-tesla-v100"}),
        node("old", {GPU: 1}, {"node.kubernetes.io/instance-type": "p3.2xlarge"}),
    ],
)
def test_a_card_that_is_too_old_for_the_image_is_skipped_with_the_reason(manifest, old):
    sentence = "old has compute capability 7.0, and the image needs 7.5 or later."
    (pod,) = plan(manifest, old, gpus("new", "H200", 8)).pods
    assert (pod.node, pod.why.endswith(sentence)) == ("new", True)
    (reason,) = plan(manifest, old).reasons
    assert sentence in reason


@pytest.mark.parametrize(
    "labels",
    [
        {DRIVER: "570"},
        {"nvidia.com/cuda.driver.major": "570"},
        {"nvidia.com/cuda.driver-version.full": "570.8.1"},
    ],
)
def test_a_driver_that_is_too_old_is_skipped_with_the_reason(labels):
    old, new = gpus("old", "L4", 1, labels), gpus("new", "H200", 8, {DRIVER: "580"})
    assert nodes_of(plan(speech(), old, new)) == {"qwen3_tts": "new"}
    clause = f"old has driver 570, and the image needs 580 or later (535 with {COMPATIBILITY}=1)."
    assert clause in plan(speech(), old).reasons[0]


@pytest.mark.parametrize(
    ("attribute", "version", "clause"),
    [
        ("cudaComputeCapability", "7.0.0", "compute capability 7.0,"),
        ("driverVersion", "550.54.15", "driver 550,"),
    ],
)
def test_the_attributes_of_dra_devices_are_checked_too(attribute, version, clause):
    published = dra_slice("a", "H100")
    assert plan(speech(), node("a"), published).placed
    published["spec"]["devices"][0]["attributes"][attribute] = {"version": version}
    assert f"a has {clause}" in plan(speech(), node("a"), published).reasons[0]


@pytest.mark.parametrize(
    "entry",
    [
        {"podTemplate": stage_template(env=[{"name": COMPATIBILITY, "value": "1"}])},
        {"deploy": {"stages": [{"stage_id": n, "env": {COMPATIBILITY: "1"}} for n in (0, 1)]}},
    ],
)
def test_cuda_s_compatibility_mode_allows_drivers_back_to_535(entry):
    assert plan(speech(**entry), gpus("a", "L4", 1, {DRIVER: "535"})).placed
    assert "needs 535 or later." in plan(speech(**entry), gpus("a", "L4", 1, {DRIVER: "525"})).reasons[0]


def test_an_unquoted_variable_in_the_helm_values_does_not_stop_planning():
    values = {"stagePodTemplate": stage_template(env=[{"name": COMPATIBILITY, "value": 1}])}
    assert plan(speech(), gpus("a", "L4", 1, {DRIVER: "535"}), values=values).placed


def test_a_node_that_says_nothing_is_not_ruled_out():
    assert plan(speech(), node("bare", {GPU: 1})).placed
    assert images(plan(speech(platform="npu"), ascend(None))) == {ASCEND}


@pytest.mark.parametrize(
    ("entry", "values", "placed"),
    [
        ({"image": "example.com/omni:volta"}, {}, True),
        ({"podTemplate": stage_template(image="example.com/omni:volta")}, {}, True),
        ({}, {"images": {"vllmOmni": {"cuda": "example.com/omni:volta"}}}, True),
        ({}, {"images": {"vllmOmni": {"cuda": "vllm/vllm-omni:v0.30.0-cu129"}}}, True),
        ({}, {"accelerators": {"cuda": {"minCompute": [7, 0]}}}, True),
        ({}, {"images": {"registry": "example.com:5000/mirror"}}, False),
        ({}, {"images": {"vllmOmni": {"cuda": "example.com/vllm-omni:v0.32.0rc1@sha256:12ab"}}}, False),
    ],
)
def test_the_user_s_own_image_lifts_the_check_and_a_mirror_does_not(entry, values, placed):
    assert plan(speech(**entry), VOLTA, values=values).placed is placed


def test_a_native_image_in_the_values_is_checked_whatever_its_name():
    old, manifest = gpus("a", "L4", 1, {DRIVER: "550"}), pipeline(count=1, on=["cuda"])
    values = {"images": {"runtime": {"cuda": "example.com/stages:1"}}}
    assert not plan(manifest, old, values=values).placed
    assert plan(manifest, old, values=values | {"accelerators": {"cuda": {"minDriver": 0}}}).placed


@pytest.mark.parametrize("strategy", ["Pack", "Spread"])
@pytest.mark.parametrize("other", [gpus("z", "H200", 8), node("z", {GPU: 8})], ids=["h200", "unlabelled"])
def test_a_card_without_bfloat16_is_the_last_choice(strategy, other):
    manifest = speech()
    manifest["spec"]["placement"]["strategy"] = strategy
    result = plan(manifest, T4, other)
    assert nodes_of(result) == {"qwen3_tts": "z"}
    assert result.decisions[0].endswith("other nodes' devices lack bfloat16.")


def test_a_stage_that_asks_for_bfloat16_is_warned_of_a_card_that_lacks_it():
    assert any("asks for bfloat16, which the devices of t4 lack" in w for w in plan(speech(), T4).warnings)
    assert not any("bfloat16" in warning for warning in plan(pipeline(count=1), T4).warnings)


def test_of_two_cards_of_one_size_the_newer_is_chosen():
    assert nodes_of(plan(speech(), card("a10g", "NVIDIA-A10G", 23028), gpus("l4", "L4", 1))) == {
        "qwen3_tts": "l4"
    }


@pytest.mark.parametrize(
    ("value", "chip", "image"),
    [
        (ASCEND, "910B3", ASCEND),
        (ASCEND, "Ascend910", f"{ASCEND}-a3"),
        ("example.com/vllm-omni:v0.32.0", "Ascend910", "example.com/vllm-omni:v0.32.0-a3"),
        (f"{ASCEND}-a3", "Ascend910", f"{ASCEND}-a3"),
        (f"{ASCEND}-a3", None, f"{ASCEND}-a3"),
        (f"{ASCEND}-310p", "310P3", f"{ASCEND}-310p"),
        ("example.com/omni:1", "Ascend910", "example.com/omni:1"),
    ],
)
def test_the_ascend_image_is_chosen_by_chip(value, chip, image):
    values = {"images": {"vllmOmni": {"npu": value}}}
    assert images(plan(speech(platform="npu"), ascend(chip), values=values)) == {image}


@pytest.mark.parametrize(
    ("value", "chip", "clause"),
    [
        (ASCEND, "310P3", "has 310P chips, and the image is built for A2 or A3."),
        (ASCEND, "Ascend950DT", "has A5 chips, and the image is built for A2 or A3."),
        (ASCEND, "910ProB", "has 910A chips, and the image is built for A2 or A3."),
        (f"{ASCEND}-a3", "910B3", "has A2 chips, and the image is built for A3."),
        (f"{ASCEND}@sha256:12ab", "Ascend910", "has A3 chips, and the image is built for A2."),
    ],
)
def test_a_chip_with_no_build_is_skipped_with_the_reason(value, chip, clause):
    values = {"images": {"vllmOmni": {"npu": value}}}
    assert clause in plan(speech(platform="npu"), ascend(chip), values=values).reasons[0]


def test_an_administrator_can_add_a_published_build():
    values = {"accelerators": {"npu": {"publishedFamilies": ["310P"]}}}
    assert images(plan(speech(platform="npu"), ascend("310P3"), values=values)) == {f"{ASCEND}-310p"}


def test_the_build_changes_neither_the_revision_nor_the_sizing_nor_an_image_in_a_template():
    a2, a3 = (plan(speech(platform="npu"), ascend(chip)).pods[0] for chip in ("910B3", "Ascend910"))
    assert (a2.name, a2.revision, a2.sizing) == (a3.name, a3.revision, a3.sizing)
    own = speech(platform="npu", podTemplate=stage_template(image="example.com/omni:1"))
    assert images(plan(own, ascend("Ascend910"))) == {"example.com/omni:1"}


def test_a_native_ascend_image_is_kept_to_the_chip_that_its_tag_names():
    manifest, values = pipeline(count=1, on=["npu"]), {"images": {"runtime": {"npu": "stages:1-a2"}}}
    assert plan(manifest, ascend("Ascend910")).placed
    assert plan(manifest, ascend("910B3"), values=values).placed
    assert "the image is built for A2." in plan(manifest, ascend("Ascend910"), values=values).reasons[0]


def unpinned(manifest):
    """The spec of the pod that asks an autoscaler for a node."""
    manifest["spec"]["placement"]["whenFull"] = "Provision"
    (pod,) = (body for body in plan(manifest, node("plain")).objects if body["kind"] == "Pod")
    return pod["spec"]


def admits(spec, labels):
    return constraints.node_matches(
        constraints.required_terms(spec), "new", {"kubernetes.io/arch": "amd64"} | labels
    )


@pytest.mark.parametrize(
    "labels",
    [
        {"karpenter.k8s.aws/instance-gpu-name": "v100"},
        {"node.kubernetes.io/instance-type": "p2.xlarge"},
        {f"{GPU}.compute.major": "6"},
        {DRIVER: "570"},
    ],
)
def test_a_pod_for_an_autoscaler_excludes_what_its_image_cannot_run_on(labels):
    stock = unpinned(pipeline(count=1, on=["cuda"]))
    own = unpinned(pipeline(count=1, on=[{"platform": "cuda", "image": "example.com/stages:1"}]))
    assert (admits(stock, labels), admits(stock, {}), admits(own, labels)) == (False, True, True)


def test_a_stage_that_asks_for_bfloat16_asks_for_no_t4_unless_it_names_one():
    t4, l4 = ({"cloud.google.com/gke-accelerator": name} for name in ("nvidia-tesla-t4", "nvidia-l4"))
    assert (admits(unpinned(speech()), t4), admits(unpinned(speech()), l4)) == (False, True)
    assert admits(unpinned(speech(products=["T4"])), t4)


@pytest.mark.parametrize(
    ("products", "image", "chip"), [([], ASCEND, "910B3"), (["A3", "A2"], f"{ASCEND}-a3", "Ascend910")]
)
def test_a_pod_for_an_autoscaler_gets_one_ascend_build_and_only_its_chips(products, image, chip):
    spec = unpinned(speech(platform="npu", products=products))
    assert spec["containers"][0]["image"] == image
    assert [name for name in ("910B3", "Ascend910", "310P3") if admits(spec, {CHIP: name})] == [chip]


def test_the_values_that_karpenter_makes_up_for_such_a_pod_s_node_are_ignored():
    made_up = dict.fromkeys([f"{GPU}.product", "cloud.google.com/gke-accelerator"], "5577006791947779410")
    new = node("new", {GPU: 1}, made_up | {"karpenter.k8s.aws/instance-gpu-name": "l4"})
    assert plan(speech(products=["L4"]), new).placed
