"""How much of a HAMi card a pod gets, and what other pods leave free."""

import pytest

from omnistage_operator import names
from tests.support.devices import fleet
from tests.support.objects import GPU, node, tenant
from tests.support.operator.simulated_cluster import plan
from tests.support.placement.scenarios import one_stage

GPU_MEMORY, CARD = "nvidia.com/gpumem", 81559


def hami_node(cards):
    body = node("hami", {GPU: cards * 10, "cpu": 256, "memory": "2Ti"})
    body["metadata"]["annotations"] = {fleet.REGISTER: fleet.register(cards, CARD, "NVIDIA H100 80GB HBM3")}
    return body


def limits(pod):
    found = pod.body["spec"]["containers"][0]["resources"]["limits"]
    return int(found[GPU]), int(found[GPU_MEMORY])


def granted(pod, card, mebibytes):
    record = {"hami.io/vgpu-devices-allocated": f"GPU-{card},NVIDIA,{mebibytes},0:;"}
    pod["metadata"].setdefault("annotations", {}).update(record)
    return pod


def on_cards(*cards):
    small = {GPU: 1, GPU_MEMORY: 1000}
    return [granted(tenant(f"t{n}", "hami", small), card, 1000) for n, card in enumerate(cards)]


@pytest.mark.parametrize(
    ("manifest", "mebibytes"),
    [
        (one_stage(), CARD),
        (one_stage(weights="50GB"), CARD),
        (one_stage(weights="50GB", minMemory="16GB"), CARD),
        (one_stage(weights="10GB", sizing={"cpu_offload_gb": 9}), CARD),
        (one_stage(weights="1GB", sizing={"kv_cache_memory_bytes": 40 << 30}), CARD),
        (one_stage(weights="10GB"), 4 * 8155),
        (one_stage(weights="10GB", minMemory="16GB"), 2 * 8155),
        (one_stage(minMemory="24GB"), 3 * 8155),
    ],
)
def test_hami_grants_a_whole_card_unless_less_is_known_to_be_enough(manifest, mebibytes):
    assert list(map(limits, plan(manifest, hami_node(1)).pods)) == [(1, mebibytes)]


def test_a_grant_is_reserved_and_a_card_is_the_most_that_hami_gives():
    (pod,) = plan(one_stage(weights="25GB"), hami_node(1)).pods
    assert (
        "hami has 3 free, of the 4 shares"
        in plan(one_stage("next", "10GB"), hami_node(1), pod.body).reasons[0]
    )
    assert "hami has 80 GB shares" in plan(one_stage(weights="100GB"), hami_node(1)).reasons[0]


def test_hami_gives_a_pod_several_whole_cards():
    wide = one_stage(weights="20GB", sizing={"tensor_parallel_size": 4})
    (pod,) = plan(wide, hami_node(6)).pods
    assert limits(pod) == (4, CARD)
    assert pod.body["metadata"]["annotations"][names.BOOKED] == "40"
    other = one_stage("next", sizing={"tensor_parallel_size": 4})
    assert "hami has 2 cards that no pod uses, of the 4" in plan(other, hami_node(6), pod.body).reasons[0]
    assert "the largest has 2" in plan(wide, hami_node(2)).reasons[0]


def test_a_card_with_any_pod_on_it_cannot_be_granted_whole():
    assert plan(one_stage(), hami_node(2), *on_cards(0, 0)).placed
    assert "hami has 0 cards that no pod uses" in plan(one_stage(), hami_node(2), *on_cards(0, 1)).reasons[0]
    assert plan(one_stage(weights="10GB"), hami_node(2), *on_cards(0, 1)).placed


def test_a_card_that_only_the_pipeline_s_own_pod_uses_is_whole_once_that_pod_is_gone():
    (pod,) = plan(one_stage(weights="1GB"), hami_node(1)).pods
    running = granted(pod.body, 0, limits(pod)[1])
    assert plan(one_stage(), hami_node(1), running).placed
    assert "0 cards that no pod uses" in plan(one_stage("other"), hami_node(1), running).reasons[0]


@pytest.mark.parametrize(
    ("asked", "free"), [({}, 0), ({GPU_MEMORY: 60000}, 2), ({f"{GPU_MEMORY}-percentage": 65}, 3)]
)
def test_another_pod_is_charged_the_memory_that_it_asks_hami_for(asked, free):
    result = plan(one_stage(weights="10GB"), hami_node(1), tenant("t", "hami", {GPU: 1} | asked))
    assert f"hami has {free} free, of the 4 shares" in result.reasons[0]
